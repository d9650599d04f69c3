#include "engine/hub/demo.h"

#include "engine/base/macros.h"

#include <libgen.h>

static bool holds(char path[PATH_MAX], const char *folder, const char *below, const char *name)
{
    struct error ignored;
    char joined[PATH_MAX];
    return path_format(joined, &ignored, "%s/%s/%s", folder, below, name) == 0 &&
           realpath(joined, path);
}

bool shipped_find(char path[PATH_MAX], const char *name)
{
    char program[PATH_MAX];
    const char *folder = realpath("/proc/self/exe", program) ? dirname(program) : NULL;
    /* The second place serves an installed tree that was staged or moved. */
    if (folder &&
        (holds(path, folder, "models", name) || holds(path, folder, "../share/catd", name)))
        return true;
    return holds(path, PKGDATADIR, ".", name);
}

int demo_find(char path[PATH_MAX], struct error *err)
{
    if (shipped_find(path, DEMO_MODEL))
        return 0;
    return error_set(err, -ENOENT, "the demo model is not installed in " PKGDATADIR "/" DEMO_MODEL);
}
