/* The data that an adapter is fitted on: texts that the model writes itself, with a fixed seed,
 * each followed by a request to repeat it and by the text again. */
#pragma once

#include "engine/loaded.h"

enum {
    SAMPLE_COUNT = 24,
    SAMPLE_TEXT = 384,
    SAMPLE_REQUEST = 64, /* at most */
    SAMPLE_CAPACITY = 2 * SAMPLE_TEXT + SAMPLE_REQUEST,
    LONGEST_TEXT = 768,
};

struct sample {
    int32_t tokens[SAMPLE_CAPACITY];
    int repeat_start, end;
};

/* Has the model write SAMPLE_COUNT texts of `length` tokens, one after another in `texts`. `length`
 * is whole pages, and at most LONGEST_TEXT. Both functions take over the model's pages. */
int samples_write_texts(int32_t *texts, int length, uint64_t seed, const struct loaded *loaded,
                        const struct reporter *reporter, struct error *err);

int samples_write(struct sample samples[SAMPLE_COUNT], const struct loaded *loaded,
                  const struct reporter *reporter, struct error *err);
