#include "tests/unit/models.h"

#include "engine/checkpoint/safetensors.h"
#include "engine/model/solo.h"
#include "tests/unit/suite.h"

#include <string.h>

struct loaded *open_test_model(const char *name, struct engine_options options)
{
    options.model = name ? test_data(name) : getenv("CATD_TEST_MODEL");
    ck_assert_msg(options.model, "CATD_TEST_MODEL must name SmolLM2-135M-Instruct's folder");
    options.threads = options.threads ?: 2;
    options.cache_folder = options.cache_folder ?: "tests/cache";
    if (!options.chunk_size_count && !(name && strstr(name, "/cat")))
        options.chunk_sizes[options.chunk_size_count++] = 1;
    struct loaded *loaded;
    struct error err;
    ck_assert_ok(loaded_open(&loaded, &options, &err), err);
    return loaded;
}

float *read_test_tensor(const char *file, const char *name, int *count)
{
    struct error err;
    CLEANUP(safetensors_close) struct safetensors *tensors = NULL;
    ck_assert_ok(safetensors_open(&tensors, test_data(file), &err), err);
    const struct tensor *tensor = safetensors_tensor(tensors, name);
    ck_assert_ptr_nonnull(tensor);
    *count = tensor->rows * tensor->columns;
    float *values = calloc(*count, sizeof *values);
    ck_assert_ok(tensor_read(values, tensor, 0, tensor->rows, &err), err);
    return values;
}

int32_t *read_test_tokens(const char *file, int *count)
{
    CLEANUP(free) float *values = read_test_tensor(file, "tokens", count);
    int32_t *tokens = calloc(*count, sizeof *tokens);
    for (int i = 0; i < *count; i++)
        tokens[i] = (int32_t)values[i];
    return tokens;
}

void record_logits(void *recording, const struct slice *slice, int position, float *logits,
                   int worker)
{
    (void)worker;
    const struct recording *out = slice->owner ?: recording;
    memcpy(out->logits + (size_t)position * out->vocabulary, logits,
           out->vocabulary * sizeof *logits);
}

float *run_alone(const struct loaded *loaded, struct layout layout, const int32_t *tokens,
                 int count, int rows)
{
    int vocabulary = model_info(loaded->model)->vocabulary;
    struct recording recording = {calloc((size_t)count * vocabulary, sizeof(float)), vocabulary};
    struct error err;
    CLEANUP(solo_close) struct solo *solo = NULL;
    ck_assert_ok(solo_open(&solo, loaded->model, &layout, count, &err), err);
    ck_assert_ok(solo_run(solo, tokens, count, rows, record_logits, &recording, &err), err);
    return recording.logits;
}
