/* Attention in which every row says what it sees: some leading rows, and one range of others. That
 * covers causal attention, a CAT's decoder with its summaries first, and its compressor.
 *
 * Rows go in tiles, and a tile is multiplied only by the keys that one of its rows sees. So a CAT's
 * work is T (T / C + C), not T^2. The backward pass computes the probabilities again, which keeps
 * memory linear in the rows. */
#pragma once

#include "engine/checkpoint/spec.h"
#include "engine/kernels/kernels.h"

#include <math.h>

/* A row sees rows [0, leading) and [first, end). The two do not overlap, and the second has one. */
struct sight {
    int position; /* for RoPE */
    int leading, first, end;
};

/* A KV head's entries from before the rows. Every row sees them all, and they get no gradient. */
struct memory {
    const float *entries; /* each is a key, then a value */
    int count;
};

struct sparse {
    const struct kernels *kernels;
    const struct stack_spec *spec;
    const struct sight *sights;
    int rows;
    float *scores, *d_scores;      /* each of sparse_scratch() floats */
    const struct memory *memories; /* by KV head, or NULL */
    float *log_sums; /* receives the logarithm of each softmax's denominator, by head and row */
};

/* `remembered` is the most entries that a memory has. */
size_t sparse_scratch(int rows, int remembered);

/* A row of `qkv` has every head's query, then the keys, then the values. */
static inline int qkv_width(const struct stack_spec *spec)
{
    return (spec->heads + 2 * spec->kv_heads) * spec->head_size;
}

static inline float score_scale(const struct stack_spec *spec)
{
    return 1 / sqrtf((float)spec->head_size);
}

void sparse_forward(float *out, const float *qkv, const struct sparse *sparse);
/* Stores d_qkv. */
void sparse_backward(float *d_qkv, const float *d_out, const float *out, const float *qkv,
                     const struct sparse *sparse);
