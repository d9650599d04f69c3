/* The operations of a transformer in float32, each forward pass beside its backward pass. They run
 * on the calling thread. Outputs come first, and d_x is the loss's gradient with respect to x.
 *
 * R counts rows, I inputs, O outputs, W a row's width and H the MLP's. Rows are aligned to 64 bytes
 * and W and H are multiples of 64. A weight's gradient is added to, and is NULL if it is frozen. */
#pragma once

#include "engine/kernels/kernels.h"

/* Whether a result replaces what is there or is added to it. */
enum store { STORE, ADD };

/* out[R][O] = x[R][I] weight[O][I]^T; the rows of `out` are `stride` apart. */
struct linear {
    int rows, inputs, outputs, stride;
};

static inline struct linear linear_shape(int rows, int inputs, int outputs)
{
    return (struct linear){rows, inputs, outputs, outputs};
}

void linear_forward(float *out, enum store store, const float *x, const float *weight,
                    struct linear shape);
/* Stores d_x. */
void linear_backward(float *d_x, float *d_weight, const float *d_out, const float *x,
                     const float *weight, struct linear shape);

/* RMSNorm of R rows of W. */
struct norm {
    const struct kernels *kernels;
    int rows, width;
    float epsilon;
};

void norm_forward(float *out, const float *x, const float *gain, struct norm shape);
/* Adds to d_x. Overwrites d_out. */
void norm_backward(float *d_x, float *d_gain, float *d_out, const float *x, const float *gain,
                   struct norm shape);

/* out[H] = silu(gate) * up, from one row of gate[H] and then up[H]. */
void swiglu_forward(float *out, const float *gate_up, int hidden, const struct kernels *kernels);
void swiglu_backward(float *d_gate_up, const float *d_out, const float *gate_up, int hidden,
                     const struct kernels *kernels);

/* Replaces `blocks` blocks of x by exp(scale * x), divided by their sum and multiplied by `total`.
 * Minus infinity gives zero. Returns the logarithm of that sum. */
float softmax_forward(float *x, int blocks, float scale, float total,
                      const struct kernels *kernels);
/* Replaces the probabilities' gradient by the scores'. `expected` is its mean under them. */
void softmax_backward(float *gradient, const float *probabilities, float expected, int blocks);

/* Returns one row's cross-entropy, and replaces its logits by `weight` times their gradient. The
 * row has room for whole blocks. */
float cross_entropy(float *logits, int vocabulary, int target, float weight,
                    const struct kernels *kernels);

/* The same, with a weight of 1, against a distribution that is padded with zeros. */
float soft_cross_entropy(float *logits, int vocabulary, const float *target,
                         const struct kernels *kernels);

/* Replaces a row of logits by `total` times their probabilities. Returns what softmax_forward()
 * does. */
float logits_to_probabilities(float *logits, int vocabulary, float total,
                              const struct kernels *kernels);

/* Narrows the summary's matrix, as a whole, to `size` numbers: each is the mean of the middle two
 * of `shrink` stored ones. */
void shrink_forward(float *out, const float *stored, size_t size, int shrink);
void shrink_backward(float *d_stored, const float *d_out, size_t size, int shrink);
