#include "engine/adapt/adapter.h"

#include "engine/adapt/fit.h"
#include "engine/base/file.h"
#include "engine/base/random.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/hub/demo.h"
#include "engine/kernels/kernels.h"

#include <cblas.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* In the files' names too, so that no release overwrites what it cannot read. */
#define FORMAT_VERSION "1"
#define FIT_NAME "adapters/%s.v" FORMAT_VERSION ".safetensors"
#define TUNED_NAME "adapters/%s.tuned.v" FORMAT_VERSION ".safetensors"

enum { PREDICTOR_TENSORS = 2, MAX_TENSORS = 4 };

/* What a file holds. A tuned one has only the exit map's rows of scores. */
struct contents {
    struct safetensors_entry entries[MAX_TENSORS];
    int count, exit_layer;
};

static const struct stack_spec *decoder_of(const struct loaded *loaded)
{
    return &checkpoint_spec(loaded->checkpoint)->decoder;
}

static struct contents contents_of(const struct stack_spec *spec, struct predictor predictor,
                                   const struct exit_map *exit)
{
    int lists = spec->layers * spec->kv_heads;
    return (struct contents){
        .entries = {{"score.weight", predictor.weights, lists, ROUND_UP(spec->width, BLOCK), false},
                    {"score.bias", predictor.biases, 1, lists, true},
                    {"exit.weight", exit->weights, exit->outputs, exit->inputs, false},
                    {"exit.bias", exit->biases, 1, exit->outputs, true}},
        .count = exit->layer ? MAX_TENSORS : PREDICTOR_TENSORS,
        .exit_layer = exit->layer,
    };
}

static struct contents fit_contents(const struct adapter *adapter)
{
    return contents_of(decoder_of(adapter->loaded), model_predictor(adapter->loaded->model),
                       &adapter->exit);
}

static struct contents scorer_contents(const struct scorer *scorer)
{
    struct exit_map scores = {.layer = scorer->exit_layer,
                              .inputs = 2 * scorer->width,
                              .outputs = scorer->exit_lists,
                              .weights = scorer->exit_weights,
                              .biases = scorer->exit_biases};
    return contents_of(scorer->spec, (struct predictor){scorer->weights, scorer->biases}, &scores);
}

/* Copies a scorer's numbers into the adapter, or out of it. */
static void exchange_scores(const struct adapter *adapter, const struct scorer *scorer, bool into)
{
    struct contents whole = fit_contents(adapter), part = scorer_contents(scorer);
    size_t first = adapter->exit.first_score;
    const size_t offsets[MAX_TENSORS] = {0, 0, first * adapter->exit.inputs, first};
    for (int i = 0; i < MIN(part.count, whole.count); i++) {
        float *there = (float *)whole.entries[i].values + offsets[i];
        float *here = (float *)part.entries[i].values;
        memcpy(into ? there : here, into ? here : there,
               sizeof(float) * part.entries[i].rows * part.entries[i].columns);
    }
}

static bool says(const struct safetensors *file, const char *key, const char *value)
{
    const char *stored = safetensors_metadata(file, key);
    return stored && strcmp(stored, value) == 0;
}

static int read_exit_layer(const struct safetensors *file, int layers)
{
    const char *text = safetensors_metadata(file, "exit_layer");
    char *end = NULL;
    long layer = text ? strtol(text, &end, 10) : -1;
    return layer >= 0 && layer < layers && !*end ? (int)layer : -1;
}

/* Returns the file's exit layer. The caller closes it, after a failure too. */
static int open_file(struct safetensors **file, const struct loaded *loaded, const char *path,
                     struct error *err)
{
    TRY(safetensors_open(file, path, err));
    if (!says(*file, "weights_sha256", loaded->hash))
        return error_set(err, -EINVAL, "%s: made for other weights", path);
    int layer = read_exit_layer(*file, decoder_of(loaded)->layers);
    if (!says(*file, "format_version", FORMAT_VERSION) || layer < 0)
        return error_set(err, -EINVAL, "%s: not an adapter of format " FORMAT_VERSION, path);
    return layer;
}

static int read_contents(struct contents contents, const struct safetensors *file,
                         struct error *err)
{
    for (struct safetensors_entry *entry = contents.entries;
         entry < contents.entries + contents.count; entry++)
        TRY(safetensors_read((float *)entry->values, file, entry->name, entry->rows, entry->columns,
                             err));
    return 0;
}

static int store(const struct loaded *loaded, struct contents contents, const char *path,
                 struct error *err)
{
    char layer[16];
    snprintf(layer, sizeof layer, "%d", contents.exit_layer);
    const char *const metadata[] = {"format_version",
                                    FORMAT_VERSION,
                                    "weights_sha256",
                                    loaded->hash,
                                    "exit_layer",
                                    layer,
                                    NULL};
    return safetensors_write(path, contents.entries, contents.count, metadata, err);
}

static void warn(const struct reporter *reporter, const char *consequence, struct error *cause)
{
    error_prefix(cause, "%s", consequence);
    report_warning(reporter, cause->message);
}

static int load_tuned(struct adapter *adapter, struct error *err)
{
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    int layer = open_file(&file, adapter->loaded, adapter->tuned_path, err);
    TRY(layer);
    CLEANUP(free) struct scorer *scorer = scorer_new(decoder_of(adapter->loaded), layer);
    if (!scorer)
        return error_memory(err);
    TRY(read_contents(scorer_contents(scorer), file, err));
    adapter->tuned = TAKE(scorer);
    return 0;
}

static int try_tuned(struct adapter *adapter, const char *origin, const struct reporter *reporter,
                     struct error *err)
{
    int status = load_tuned(adapter, err);
    if (status == 0)
        adapter->loaded->predictor = origin;
    else if (status != -ENOMEM && access(adapter->tuned_path, F_OK) == 0)
        warn(reporter, "ignoring a tuned predictor", err);
    return status == -ENOMEM ? status : 0;
}

/* The user's comes before the one that is shipped. */
static int find_tuned(struct adapter *adapter, const struct reporter *reporter, struct error *err)
{
    char name[PATH_MAX];
    TRY(adapter_tuned_path(adapter->tuned_path, adapter->loaded, err));
    TRY(try_tuned(adapter, "tuned", reporter, err));
    TRY(path_format(name, err, TUNED_NAME, adapter->loaded->hash));
    if (!adapter->tuned && shipped_find(adapter->tuned_path, name))
        TRY(try_tuned(adapter, "shipped", reporter, err));
    return 0;
}

static void place_exit(struct adapter *adapter)
{
    struct exit_map *exit = &adapter->exit;
    ARENA_PLACE(&adapter->arena, exit->weights, (size_t)exit->outputs * exit->inputs);
    ARENA_PLACE(&adapter->arena, exit->biases, exit->outputs);
}

/* Checks every row of the exit map, but keeps only the scores. */
static int read_exit(struct exit_map *exit, const struct safetensors *file, struct error *err)
{
    const struct tensor *stored = safetensors_tensor(file, "exit.weight");
    if (!stored || stored->rows != exit->outputs || stored->columns != exit->inputs)
        return error_set(err, -EINVAL, "the exit map is missing, or has the wrong shape");
    for (int row = 0; row < exit->outputs; row++) {
        size_t place = MAX(row, exit->first_score);
        TRY(tensor_read(exit->weights + place * exit->inputs, stored, row, 1, err));
    }
    exit->stored = stored;
    return safetensors_read(exit->biases, file, "exit.bias", 1, exit->outputs, err);
}

/* Returns 0 if the stored fit is sound, but has another exit than the tuned scorer needs. */
static int load_fit(struct adapter *adapter, struct error *err)
{
    int layer = open_file(&adapter->file, adapter->loaded, adapter->path, err);
    TRY(layer);
    if (adapter->tuned && adapter->tuned->exit_layer != layer)
        return 0;
    if (layer)
        adapter->exit = exit_map_shape(decoder_of(adapter->loaded), layer);
    place_exit(adapter);
    TRY(arena_map(&adapter->arena, err));
    place_exit(adapter);
    struct contents predictor = fit_contents(adapter);
    predictor.count = PREDICTOR_TENSORS;
    TRY(read_contents(predictor, adapter->file, err));
    if (layer)
        TRY(read_exit(&adapter->exit, adapter->file, err));
    return 1;
}

static int choose_exit_layer(const struct adapter *adapter, const struct sample *samples,
                             struct adapter_options options, struct error *err)
{
    if (options.exit_layer)
        return fit_check_exit_layer(adapter->loaded, options.exit_layer, samples, err);
    if (adapter->tuned)
        return adapter->tuned->exit_layer;
    return fit_exit_layer(adapter->loaded, samples, options.reporter, err);
}

static int fit(struct adapter *adapter, struct adapter_options options, struct error *err)
{
    const struct loaded *loaded = adapter->loaded;
    CLEANUP(free) struct sample *samples = calloc(SAMPLE_COUNT, sizeof *samples);
    if (!samples)
        return error_memory(err);
    TRY(samples_write(samples, loaded, options.reporter, err));
    TRY(fit_predictor(loaded, samples, options.reporter, err));
    int layer = choose_exit_layer(adapter, samples, options, err);
    TRY(layer);
    arena_release(&adapter->arena);
    adapter->exit = (struct exit_map){0};
    if (layer)
        TRY(fit_exit(&adapter->exit, &adapter->arena, loaded, layer, samples, SAMPLE_COUNT, err));
    return model_reserve_pages(loaded->model, 0, err);
}

static int find_fit(struct adapter *adapter, struct adapter_options options, struct error *err)
{
    int status = options.refit ? 0 : load_fit(adapter, err);
    if (status > 0 || status == -ENOMEM)
        return status;
    if (status < 0 && access(adapter->path, F_OK) == 0)
        warn(options.reporter, "fitting the adapter again", err);
    TRY(fit(adapter, options, err));
    status = store(adapter->loaded, fit_contents(adapter), adapter->path, err);
    if (status < 0 && !options.refit)
        warn(options.reporter, "the adapter cannot be stored, so the next start will fit it again",
             err);
    return options.refit ? status : 0;
}

int adapter_open(struct adapter **out, struct loaded *loaded, struct adapter_options options,
                 struct error *err)
{
    CLEANUP(adapter_close) struct adapter *adapter = calloc(1, sizeof *adapter);
    if (!adapter)
        return error_memory(err);
    /* The pool's workers call OpenBLAS; threads of its own would only compete with them. */
    openblas_set_num_threads(1);
    adapter->loaded = loaded;
    loaded->predictor = "fitted";
    TRY(path_format(adapter->path, err, "%s/" FIT_NAME, loaded->cache_folder, loaded->hash));
    TRY(find_tuned(adapter, options.reporter, err));
    TRY((options.exit_layer ? fit : find_fit)(adapter, options, err));
    if (!(adapter->fitted = scorer_new(decoder_of(loaded), adapter->exit.layer)))
        return error_memory(err);
    exchange_scores(adapter, adapter->fitted, false);
    if (adapter->tuned && !options.exit_layer)
        exchange_scores(adapter, adapter->tuned, true);
    TRY(model_set_exit(loaded->model, adapter->exit.layer ? &adapter->exit : NULL, err));
    *out = TAKE(adapter);
    return 0;
}

void adapter_close(struct adapter *adapter)
{
    if (!adapter)
        return;
    arena_release(&adapter->arena);
    safetensors_close(adapter->file);
    free(adapter->fitted);
    free(adapter->tuned);
    free(adapter);
}

int adapter_tuned_path(char path[PATH_MAX], const struct loaded *loaded, struct error *err)
{
    return path_format(path, err, "%s/" TUNED_NAME, loaded->cache_folder, loaded->hash);
}

int adapter_check_storage(const struct loaded *loaded, struct error *err)
{
    char path[PATH_MAX];
    TRY(adapter_tuned_path(path, loaded, err));
    TRY(file_make_parents(path, err));
    const char *folder = dirname(path);
    return access(folder, W_OK) < 0 ? error_errno(err, "%s", folder) : 0;
}

int adapter_store_tuned(const struct loaded *loaded, const struct scorer *scorer, struct error *err)
{
    char path[PATH_MAX];
    TRY(adapter_tuned_path(path, loaded, err));
    return store(loaded, scorer_contents(scorer), path, err);
}

uint32_t adapter_mark(const struct loaded *loaded)
{
    const struct stack_spec *decoder = decoder_of(loaded);
    const unsigned char *bytes = (const unsigned char *)model_predictor(loaded->model).biases;
    struct random hash = {0};
    for (size_t i = 0; i < sizeof(float) * decoder->layers * decoder->kv_heads; i++)
        hash.state = random_next(&hash) ^ bytes[i];
    return (uint32_t)hash.state;
}
