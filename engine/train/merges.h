/* Byte-pair encoding's learner. Tokens 0 to 255 are bytes, and merge i makes token 256 + i. */
#pragma once

#include "engine/base/error.h"
#include "engine/text/tokens.h"

enum { BYTE_TOKENS = 256 };

struct token_pair {
    int32_t left, right;
};

/* Merges the commonest pair of neighbours within words, again and again. Returns the number of
 * merges: `most`, or fewer if no pair occurs twice. Sorts the words. */
int merges_learn(struct token_pair *merges, int most, struct text *words, size_t word_count,
                 struct error *err);
