#include "engine/hub/hf_cache.h"

#include "engine/base/file.h"
#include "engine/hub/remote.h"

#include <string.h>
#include <unistd.h>

static bool repository_folder(char folder[PATH_MAX], const char *repository)
{
    static const char *const places[][2] = {
        {"HF_HUB_CACHE", ""},
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
        {"HOME", "/.cache/huggingface/hub"},
    };
    int owner = (int)strcspn(repository, "/");
    struct error ignored;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (environment(places[i][0]))
            return path_format(folder, &ignored, "%s%s/models--%.*s--%s", environment(places[i][0]),
                               places[i][1], owner, repository, repository + owner + 1) == 0;
    return false;
}

bool hf_cache_blob(char path[PATH_MAX], const char *repository, const char *hash)
{
    char folder[PATH_MAX];
    struct error ignored;
    return repository_folder(folder, repository) &&
           path_format(path, &ignored, "%s/blobs/%s", folder, hash) == 0;
}

bool hf_cache_snapshot(char folder[PATH_MAX], const char *repository, const char *file)
{
    char top[PATH_MAX], path[PATH_MAX];
    struct error ignored;
    CLEANUP(text_release) struct text_buffer commit = {0};
    return repository_folder(top, repository) &&
           path_format(path, &ignored, "%s/refs/main", top) == 0 &&
           file_read(&commit, path, 128, &ignored) == 0 && commit.size &&
           path_format(folder, &ignored, "%s/snapshots/%.*s", top,
                       (int)strspn(commit.data, "0123456789abcdef"), commit.data) == 0 &&
           path_format(path, &ignored, "%s/%s", folder, file) == 0 && access(path, R_OK) == 0;
}
