/* The weights of a stack of transformer blocks, in the form that the kernels read. */
#pragma once

#include "engine/model/pack.h"

struct layer {
    float *attention_norm, *mlp_norm;
    float *query_norm, *key_norm, *qkv_bias; /* NULL if the model has none */
    struct matrix qkv;                       /* a group is a head: queries, keys, then values */
    struct matrix attention_output;
    struct matrix gate_up; /* a group is 64 gates and their partners */
    struct matrix down;
};

struct stack_weights {
    const struct stack_spec *spec;
    enum format format;
    int blocks, head_blocks, hidden_blocks;
    struct layer *layers;
    float *final_norm;
};

void stack_place(struct stack_weights *stack, struct arena *arena, const struct stack_spec *spec,
                 enum format format);
int stack_load(struct stack_weights *stack, const struct checkpoint *checkpoint, enum stack which,
               const struct compute *compute, struct error *err);

/* In one layer, for one row. */
double stack_multiply_adds(const struct stack_spec *spec);

static inline int stack_qkv_heads(const struct stack_spec *spec)
{
    return spec->heads + 2 * spec->kv_heads;
}
