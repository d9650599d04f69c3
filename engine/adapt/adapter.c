#include "engine/adapt/adapter.h"

#include "engine/adapt/fit.h"
#include "engine/base/file.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/kernels/kernels.h"

#include <string.h>
#include <unistd.h>

/* In the file's name too, so that no release overwrites what it cannot read. */
#define FORMAT_VERSION "1"

enum { TENSORS = 2 };

static void list_tensors(struct safetensors_entry entries[TENSORS], const struct loaded *loaded)
{
    const struct stack_spec *spec = &checkpoint_spec(loaded->checkpoint)->decoder;
    struct predictor predictor = model_predictor(loaded->model);
    int lists = spec->layers * spec->kv_heads, width = ROUND_UP(spec->width, BLOCK);
    entries[0] = (struct safetensors_entry){"score.weight", predictor.weights, lists, width, false};
    entries[1] = (struct safetensors_entry){"score.bias", predictor.biases, 1, lists, true};
}

static bool says(const struct safetensors *file, const char *key, const char *value)
{
    const char *stored = safetensors_metadata(file, key);
    return stored && strcmp(stored, value) == 0;
}

static int load(const struct loaded *loaded, const char *path, struct error *err)
{
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    TRY(safetensors_open(&file, path, err));
    if (!says(file, "format_version", FORMAT_VERSION))
        return error_set(err, -EINVAL, "%s: not an adapter of format " FORMAT_VERSION, path);
    if (!says(file, "weights_sha256", loaded->hash))
        return error_set(err, -EINVAL, "%s: made for other weights", path);
    struct safetensors_entry entries[TENSORS];
    list_tensors(entries, loaded);
    for (int i = 0; i < TENSORS; i++)
        TRY(safetensors_read((float *)entries[i].values, file, entries[i].name, entries[i].rows,
                             entries[i].columns, err));
    return 0;
}

static int store(const struct loaded *loaded, const char *path, struct error *err)
{
    const char *const metadata[] = {"format_version", FORMAT_VERSION, "weights_sha256",
                                    loaded->hash, NULL};
    struct safetensors_entry entries[TENSORS];
    list_tensors(entries, loaded);
    return safetensors_write(path, entries, TENSORS, metadata, err);
}

static void warn(const struct reporter *reporter, const char *consequence, struct error *cause)
{
    error_prefix(cause, "%s", consequence);
    report_warning(reporter, cause->message);
}

int adapter_attach(const struct loaded *loaded, const struct reporter *reporter, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/adapters/%s.v" FORMAT_VERSION ".safetensors",
                    loaded->cache_folder, loaded->hash));
    int status = load(loaded, path, err);
    if (status == 0 || status == -ENOMEM)
        return status;
    if (access(path, F_OK) == 0)
        warn(reporter, "fitting the adapter again", err);
    TRY(fit_predictor(loaded, reporter, err));
    if (store(loaded, path, err) < 0)
        warn(reporter, "the adapter cannot be stored, so the next start will fit it again", err);
    return model_reserve_pages(loaded->model, 0, err);
}
