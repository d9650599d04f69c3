/* Attention in which every row says what it sees: some leading rows, and one range of others. That
 * covers causal attention, a CAT's decoder with its summaries first, and its compressor.
 *
 * Rows go in tiles, and a tile is multiplied only by the keys that one of its rows sees. So a CAT's
 * work is T (T / C + C), not T^2. The backward pass computes the probabilities again, which keeps
 * memory linear in the rows. */
#pragma once

#include "engine/checkpoint/spec.h"
#include "engine/kernels/kernels.h"

/* A row sees rows [0, leading) and [first, end). The two do not overlap, and the second has one. */
struct sight {
    int position; /* for RoPE */
    int leading, first, end;
};

struct sparse {
    const struct kernels *kernels;
    const struct stack_spec *spec;
    const struct sight *sights;
    int rows;
    float *scores, *d_scores; /* each of sparse_scratch() floats */
};

size_t sparse_scratch(int rows);

/* A row of `qkv` has every head's query, then the keys, then the values. */
static inline int qkv_width(const struct stack_spec *spec)
{
    return (spec->heads + 2 * spec->kv_heads) * spec->head_size;
}

void sparse_forward(float *out, const float *qkv, const struct sparse *sparse);
/* Stores d_qkv. */
void sparse_backward(float *d_qkv, const float *d_out, const float *out, const float *qkv,
                     const struct sparse *sparse);
