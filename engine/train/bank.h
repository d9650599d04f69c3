/* One float for every parameter of a model: its weights, their gradients or an optimizer's moments.
 * Tensors follow one another in the order of spec_list_weights(). So a layer's query, key and value
 * rows are one matrix in every family, and so are their biases, and its gate and up rows. */
#pragma once

#include "engine/base/macros.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/model/arena.h"

/* A layer's tensors by kind; NULL where it has none. Layer 0 also has those outside the layers.
 * Among gradients, NULL freezes the weight. */
struct layer {
    float *of[WEIGHT_KINDS];
    const struct frozen_matrix *frozen[WEIGHT_KINDS]; /* in place of `of`; a bank has none */
};

struct bank {
    struct arena arena;
    float *values;
    size_t size;
    struct stored_weight *tensors;
    int tensor_count;
    struct layer *stacks[2]; /* by enum stack, then by layer */
};

/* Refuses a stack with a width that is not a multiple of 64: the backward passes have no padding.
 */
int bank_check_widths(const struct stack_spec *stack, struct error *err);

/* It starts as zeros. */
int bank_open(struct bank **bank, const struct model_spec *spec, struct error *err);
void bank_close(struct bank *bank);
DEFINE_CLEANUP(struct bank *, bank_close)

static inline float *bank_tensor(const struct bank *bank, const struct stored_weight *tensor)
{
    return bank->stacks[tensor->stack][tensor->layer].of[tensor->weight];
}

static inline size_t tensor_size(const struct stored_weight *tensor)
{
    return (size_t)tensor->rows * tensor->columns;
}

/* Starting weights. */
void bank_randomise(struct bank *bank, const struct model_spec *spec, uint64_t seed);

/* The weights of a checkpoint with the same spec. */
int bank_load(struct bank *bank, const struct checkpoint *checkpoint, struct error *err);
