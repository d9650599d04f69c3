#include "engine/memory_plan.h"

enum { DEFAULT_CONTEXTS = 4, LEAST_TOKENS = 512, MEBIBYTE = 1 << 20 };

/* Enough for one sequence of so many tokens at any chunk size on offer. */
static size_t pages_for(const struct loaded *loaded, int tokens)
{
    int pages = 0;
    for (int i = 0; i < loaded->chunk_size_count; i++) {
        struct layout layout = loaded_layout(loaded, loaded->chunk_sizes[i], tokens, false);
        pages = MAX(pages, layout_peak_pages(&layout, tokens));
    }
    return (size_t)pages;
}

int memory_plan(int *pages, const struct loaded *loaded, size_t memory, size_t machine,
                int set_aside, struct error *err)
{
    const struct model_info *model = model_info(loaded->model);
    int context = model->spec->context;
    size_t fixed = model->resident_bytes + set_aside * model->page_bytes;
    size_t least = fixed + pages_for(loaded, MIN(context, LEAST_TOKENS)) * model->page_bytes;
    size_t one_context = pages_for(loaded, context) * model->page_bytes;
    if (!memory) {
        /* Weights that take more than half still get a cache, if it leaves room for the rest. */
        size_t ceiling = MAX(machine / 2, MIN(fixed + one_context, machine / 4 * 3));
        memory = MIN(fixed + DEFAULT_CONTEXTS * one_context, ceiling);
        memory = MAX(memory, MIN(least, machine));
    }
    if (memory < least)
        return error_set(err, -ENOMEM,
                         "memory of %zu MiB is too little for this model: the least that works is "
                         "%zu MiB",
                         memory / MEBIBYTE, DIV_UP(least, MEBIBYTE));
    if (memory > machine)
        return error_set(err, -ENOMEM, "memory of %zu MiB is more than the %zu MiB that there are",
                         DIV_UP(memory, MEBIBYTE), machine / MEBIBYTE);
    size_t useful = MIN(memory - fixed, ENGINE_MAX_SEQUENCES * one_context) / model->page_bytes;
    *pages = (int)MIN(useful, (size_t)INT_MAX / 4);
    return 0;
}
