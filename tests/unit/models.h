/* Opens models for tests, and runs token sequences through them. */
#pragma once

#include "engine/loaded.h"

/* `name` is under tests/data, or NULL for the real model in $CATD_TEST_MODEL. With no chunk sizes
 * in the options, a dense model offers only 1 and needs no adapter. */
struct loaded *open_test_model(const char *name, struct engine_options options);

/* A float32 tensor from a file under tests/data. The caller frees it. */
float *read_test_tensor(const char *file, const char *name, int *count);
int32_t *read_test_tokens(const char *file, int *count);

/* Logits by position, `vocabulary` a row. Rows that got none are zeros. */
struct recording {
    float *logits;
    int vocabulary;
};

void record_logits(void *recording, const struct slice *slice, int position, float *logits,
                   int worker);

/* The logits of `count` tokens run alone, in slices of `rows` rows. The caller frees them. */
float *run_alone(const struct loaded *loaded, struct layout layout, const int32_t *tokens,
                 int count, int rows);
