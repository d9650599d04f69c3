/* A stack of transformer blocks and its final norm, run forward with everything kept that the
 * backward pass needs. It serves every family: grouped queries, biases and QK-norm are the spec's.
 * A tape belongs to one thread.
 *
 * To use it, set `rows`, `sights` and `input`; run forward and read `output`; set `d_output`; run
 * backward and read `d_input`. */
#pragma once

#include "engine/train/bank.h"
#include "engine/train/sparse.h"

struct block_tape;

/* One layer's attention, as the backward pass leaves it. The arrays are sparse.h's. */
struct attention_view {
    int layer;
    const float *qkv, *out, *d_out, *log_sums;
};

struct tape {
    int rows;
    struct sight *sights;
    float *input, *output, *d_output, *d_input; /* [rows][width] */

    /* For rows that follow a context; otherwise NULL. */
    const struct memory *memories; /* by layer and KV head */
    void (*observe)(void *context, const struct attention_view *view);
    void *context;

    const struct stack_spec *spec;
    const struct kernels *kernels;
    struct block_tape *blocks;
    float *last;            /* the final norm's input */
    float *turns, *returns; /* RoPE by position, and its inverse */
    float *scores, *d_scores, *log_sums, *d_wide, *d_narrow;
};

struct tape_limits {
    int rows, positions;
    int remembered; /* entries in one memory */
};

/* See arena.h for the two calls. */
void tape_place(struct tape *tape, struct arena *arena, const struct stack_spec *spec,
                struct tape_limits limits);

void tape_forward(struct tape *tape, const struct layer *weights);

/* Adds to the gradients, or to none if `gradients` is NULL. Overwrites `d_output`. */
void tape_backward(struct tape *tape, const struct layer *gradients, const struct layer *weights);
