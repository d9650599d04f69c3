#include "cli/engine_options.h"

#include "engine/base/pool.h"

#include <string.h>

enum { LARGEST_CHUNK_SIZE = 4096 };

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Its field is the whole struct, because it sets the sizes and their count. */
static int parse_chunk_sizes(void *field, const char *text, const struct option_spec *spec,
                             struct error *err)
{
    struct option_ints sizes;
    TRY(parse_ints(&sizes, text, spec, err));
    if (sizes.count > ENGINE_MAX_CHUNK_SIZES)
        return error_set(err, -EINVAL, "expected at most %d sizes", ENGINE_MAX_CHUNK_SIZES);
    qsort(sizes.items, sizes.count, sizeof sizes.items[0], compare_ints);
    for (int i = 1; i < sizes.count; i++)
        if (sizes.items[i] == sizes.items[i - 1])
            return error_set(err, -EINVAL, "%d is listed twice", sizes.items[i]);

    struct engine_options *options = field;
    memcpy(options->chunk_sizes, sizes.items, sizes.count * sizeof sizes.items[0]);
    options->chunk_size_count = sizes.count;
    return 0;
}

const struct option_spec engine_option_specs[] = {
    {"model", "MODEL", OPTION_TEXT(struct engine_options, model),
     "A folder, a file, a Hugging Face name, or 'demo' for the small CAT that comes with catd"},
    {"threads", "N", OPTION_INT(struct engine_options, threads, 1, POOL_MAX_THREADS),
     "Worker threads (default: the smallest of physical cores, CPU affinity and cgroup quota)"},
    {"weights", "TYPE", OPTION_TEXT(struct engine_options, weights),
     "How weights are held: int8 (the default), int4 or f32"},
    {"kv", "TYPE", OPTION_TEXT(struct engine_options, kv),
     "How the KV cache is held: int8 (the default) or f32, which with f32 weights is exact"},
    {"kernels", "NAME", OPTION_TEXT(struct engine_options, kernels),
     "An instruction set to use (default: the best that the processor has)"},
    {"memory", "SIZE", OPTION_SIZE(struct engine_options, memory),
     "Memory for weights and KV cache together, such as 4G"},
    {"chunk-sizes",
     "LIST",
     {parse_chunk_sizes, 0, 1, LARGEST_CHUNK_SIZE},
     "Chunk sizes to offer, such as 1,4,16 (default: all the model's). With 1 alone, nothing is "
     "fitted"},
    {"cache-dir", "FOLDER", OPTION_TEXT(struct engine_options, cache_folder),
     "Where downloads and fitted adapters are kept (default: $CATD_CACHE or ~/.cache/catd)"},
    {0},
};

int require_model(const struct usage *usage, const struct engine_options *options)
{
    return options->model ? 0 : usage_fail(usage, "name a model with --model");
}
