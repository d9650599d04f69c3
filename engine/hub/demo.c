#include "engine/hub/demo.h"

#include "engine/base/macros.h"

#include <libgen.h>

static bool holds_demo(char path[PATH_MAX], const char *folder, const char *below)
{
    struct error ignored;
    char joined[PATH_MAX];
    return path_format(joined, &ignored, "%s/%s/" DEMO_MODEL, folder, below) == 0 &&
           realpath(joined, path);
}

int demo_find(char path[PATH_MAX], struct error *err)
{
    char program[PATH_MAX];
    const char *folder = realpath("/proc/self/exe", program) ? dirname(program) : NULL;
    /* The second place serves an installed tree that was staged or moved. */
    if (folder && (holds_demo(path, folder, "models") || holds_demo(path, folder, "../share/catd")))
        return 0;
    if (holds_demo(path, PKGDATADIR, "."))
        return 0;
    return error_set(err, -ENOENT, "the demo model is not installed in " PKGDATADIR "/" DEMO_MODEL);
}
