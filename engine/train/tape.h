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

struct tape {
    int rows;
    struct sight *sights;
    float *input, *output, *d_output, *d_input; /* [rows][width] */

    const struct stack_spec *spec;
    const struct kernels *kernels;
    struct block_tape *blocks;
    float *last;            /* the final norm's input */
    float *turns, *returns; /* RoPE by position, and its inverse */
    float *scores, *d_scores, *d_wide, *d_narrow;
};

/* For at most `rows` rows, at positions below `positions`. See arena.h for the two calls. */
void tape_place(struct tape *tape, struct arena *arena, const struct stack_spec *spec, int rows,
                int positions);

void tape_forward(struct tape *tape, const struct layer *weights);

/* Adds to the gradients, or to none if `gradients` is NULL. Overwrites `d_output`. */
void tape_backward(struct tape *tape, const struct layer *gradients, const struct layer *weights);
