#include "engine/hub/hub.h"
#include "engine/loaded.h"

int engine_pull(char path[PATH_MAX], const struct engine_options *options, struct error *err)
{
    char cache_folder[PATH_MAX];
    TRY(hub_cache_folder(cache_folder, options->cache_folder, err));
    TRY(hub_find_model(path, options->model, cache_folder, options->reporter, err));
    if (options->chunk_size_count == 1 && options->chunk_sizes[0] == 1)
        return 0;

    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    return loaded_open(&loaded, options, err);
}
