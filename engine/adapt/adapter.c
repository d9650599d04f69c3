#include "engine/adapt/adapter.h"

#include "engine/adapt/fit.h"
#include "engine/base/file.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/kernels/kernels.h"

#include <cblas.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* In the file's name too, so that no release overwrites what it cannot read. */
#define FORMAT_VERSION "1"

enum { PREDICTOR_TENSORS = 2, MAX_TENSORS = 4 };

static const struct stack_spec *decoder_of(const struct loaded *loaded)
{
    return &checkpoint_spec(loaded->checkpoint)->decoder;
}

/* Returns their number. */
static int list_tensors(struct safetensors_entry entries[MAX_TENSORS], const struct loaded *loaded,
                        const struct exit_map *exit)
{
    const struct stack_spec *spec = decoder_of(loaded);
    struct predictor predictor = model_predictor(loaded->model);
    int lists = spec->layers * spec->kv_heads, width = ROUND_UP(spec->width, BLOCK);
    entries[0] = (struct safetensors_entry){"score.weight", predictor.weights, lists, width, false};
    entries[1] = (struct safetensors_entry){"score.bias", predictor.biases, 1, lists, true};
    entries[2] = (struct safetensors_entry){"exit.weight", exit->weights, exit->outputs,
                                            exit->inputs, false};
    entries[3] = (struct safetensors_entry){"exit.bias", exit->biases, 1, exit->outputs, true};
    return exit->layer ? MAX_TENSORS : PREDICTOR_TENSORS;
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

static int load(const struct loaded *loaded, const char *path, struct error *err)
{
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    TRY(safetensors_open(&file, path, err));
    if (!says(file, "weights_sha256", loaded->hash))
        return error_set(err, -EINVAL, "%s: made for other weights", path);
    int layer = read_exit_layer(file, decoder_of(loaded)->layers);
    if (!says(file, "format_version", FORMAT_VERSION) || layer < 0)
        return error_set(err, -EINVAL, "%s: not an adapter of format " FORMAT_VERSION, path);

    struct exit_map exit = layer ? exit_map_shape(decoder_of(loaded), layer) : (struct exit_map){0};
    CLEANUP(free)
    float *memory = calloc(1 + (size_t)exit.outputs * (exit.inputs + 1), sizeof(float));
    if (!memory)
        return error_memory(err);
    exit.biases = memory;
    exit.weights = memory + exit.outputs;
    struct safetensors_entry entries[MAX_TENSORS];
    for (int i = 0, count = list_tensors(entries, loaded, &exit); i < count; i++)
        TRY(safetensors_read((float *)entries[i].values, file, entries[i].name, entries[i].rows,
                             entries[i].columns, err));
    return model_set_exit(loaded->model, layer ? &exit : NULL, err);
}

static int store(const struct loaded *loaded, const struct exit_map *exit, const char *path,
                 struct error *err)
{
    char layer[16];
    snprintf(layer, sizeof layer, "%d", exit->layer);
    const char *const metadata[] = {"format_version",
                                    FORMAT_VERSION,
                                    "weights_sha256",
                                    loaded->hash,
                                    "exit_layer",
                                    layer,
                                    NULL};
    struct safetensors_entry entries[MAX_TENSORS];
    return safetensors_write(path, entries, list_tensors(entries, loaded, exit), metadata, err);
}

static void warn(const struct reporter *reporter, const char *consequence, struct error *cause)
{
    error_prefix(cause, "%s", consequence);
    report_warning(reporter, cause->message);
}

static int fit(struct exit_map *exit, struct arena *arena, const struct loaded *loaded,
               const struct reporter *reporter, struct error *err)
{
    /* The pool's workers call OpenBLAS; threads of its own would only compete with them. */
    openblas_set_num_threads(1);
    CLEANUP(free) struct sample *samples = calloc(SAMPLE_COUNT, sizeof *samples);
    if (!samples)
        return error_memory(err);
    TRY(samples_write(samples, loaded, reporter, err));
    TRY(fit_predictor(loaded, samples, reporter, err));
    TRY(fit_exit(exit, arena, loaded, samples, reporter, err));
    TRY(model_set_exit(loaded->model, exit->layer ? exit : NULL, err));
    return model_reserve_pages(loaded->model, 0, err);
}

int adapter_path(char path[PATH_MAX], const struct loaded *loaded, struct error *err)
{
    return path_format(path, err, "%s/adapters/%s.v" FORMAT_VERSION ".safetensors",
                       loaded->cache_folder, loaded->hash);
}

int adapter_attach(const struct loaded *loaded, const struct reporter *reporter, struct error *err)
{
    char path[PATH_MAX];
    TRY(adapter_path(path, loaded, err));
    int status = load(loaded, path, err);
    if (status == 0 || status == -ENOMEM)
        return status;
    if (access(path, F_OK) == 0)
        warn(reporter, "fitting the adapter again", err);
    CLEANUP(arena_release) struct arena arena = {0};
    struct exit_map exit;
    TRY(fit(&exit, &arena, loaded, reporter, err));
    if (store(loaded, &exit, path, err) < 0)
        warn(reporter, "the adapter cannot be stored, so the next start will fit it again", err);
    return 0;
}

int adapter_refit(int *exit_layer, const struct loaded *loaded, const struct reporter *reporter,
                  struct error *err)
{
    char path[PATH_MAX];
    TRY(adapter_path(path, loaded, err));
    CLEANUP(arena_release) struct arena arena = {0};
    struct exit_map exit;
    TRY(fit(&exit, &arena, loaded, reporter, err));
    *exit_layer = exit.layer;
    return store(loaded, &exit, path, err);
}
