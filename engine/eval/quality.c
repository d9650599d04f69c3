#include "engine/eval/quality.h"

#include "engine/adapt/adapter.h"
#include "engine/base/file.h"
#include "engine/base/json_file.h"

#include <math.h>

enum { QUALITY_FORMAT = 1, MAX_FILE_BYTES = 1 << 16 };

static int quality_path(char path[PATH_MAX], const struct loaded *loaded, struct error *err)
{
    const struct model_info *info = model_info(loaded->model);
    return path_format(path, err, "%s/quality/%s-%s-%s.json", loaded->cache_folder, loaded->hash,
                       info->weights, info->kv);
}

/* Of the first test that asked anything, or NaN. */
static double first_recall(const struct eval_cell *cell)
{
    for (int test = 0; test < RECALL_TESTS; test++)
        if (cell->recall[test].count > 0)
            return tally_share(&cell->recall[test]).value;
    return NAN;
}

int quality_store(const struct loaded *loaded, const struct eval_results *results,
                  struct error *err)
{
    const struct eval_subject *subject = &results->subject;
    int longest = subject->length_count - 1;
    char path[PATH_MAX];
    TRY(quality_path(path, loaded, err));
    CLEANUP(json_decref)
    json_t *root =
        json_pack("{s:i, s:I, s:i, s:[]}", "format", QUALITY_FORMAT, "adapter",
                  (json_int_t)adapter_mark(loaded), "length", subject->lengths[longest], "sizes");
    for (int i = 0; i < subject->chunk_size_count; i++) {
        const struct eval_cell *cell = &results->cells[longest][i];
        double perplexity = tally_geometric_mean(&cell->loss).value, recall = first_recall(cell);
        if (!isfinite(perplexity) || !isfinite(recall))
            return error_set(err, -EINVAL, "it lacks a perplexity or a recall");
        json_t *entry = json_pack("{s:i, s:f, s:f}", "chunk_size", subject->chunk_sizes[i],
                                  "perplexity", perplexity, "recall", recall);
        if (json_array_append_new(json_object_get(root, "sizes"), entry) < 0)
            return error_memory(err);
    }
    return json_file_save(path, root, err);
}

static struct engine_quality find_size(const json_t *sizes, int chunk_size)
{
    json_t *entry;
    size_t i;
    json_array_foreach (sizes, i, entry) {
        struct engine_quality quality = {.measured = true};
        double size;
        if (json_unpack(entry, "{s:F, s:F, s:F}", "chunk_size", &size, "perplexity",
                        &quality.perplexity, "recall", &quality.recall) == 0 &&
            size == chunk_size)
            return quality;
    }
    return (struct engine_quality){0};
}

void quality_load(struct engine_quality *quality, const struct loaded *loaded)
{
    CLEANUP(json_decref) json_t *root = NULL;
    char path[PATH_MAX];
    struct error ignored;
    double format, adapter;
    memset(quality, 0, loaded->chunk_size_count * sizeof *quality);
    if (quality_path(path, loaded, &ignored) < 0 ||
        json_file_load(&root, path, MAX_FILE_BYTES, &ignored) < 0 ||
        json_unpack(root, "{s:F, s:F}", "format", &format, "adapter", &adapter) < 0 ||
        format != QUALITY_FORMAT)
        return;
    /* The adapter has no part in chunk size 1. */
    for (int i = 0; i < loaded->chunk_size_count; i++)
        if (loaded->chunk_sizes[i] == 1 || adapter == adapter_mark(loaded))
            quality[i] = find_size(json_object_get(root, "sizes"), loaded->chunk_sizes[i]);
}
