/* All the numbers that decide which entries stay, in one array: the predictor, and the exit map's
 * rows of scores. A gradient has the same form. */
#pragma once

#include "engine/checkpoint/spec.h"

#include <stddef.h>

struct scorer {
    const struct stack_spec *spec;
    int exit_layer; /* 0 for none */
    int lists, exit_lists, width;
    float *weights, *exit_weights, *biases, *exit_biases; /* as in predictor.h */
    size_t size;                                          /* whole blocks */
    _Alignas(64) float values[];
};

/* All zeros, or NULL without memory. Release it with free(). */
struct scorer *scorer_new(const struct stack_spec *spec, int exit_layer);

/* `inputs` and the scores are a lesson's, as in rehearsal.h. Its first spans are scored as if they
 * had exited and the others as if they had been generated, so that both sets of rows learn. */
void scorer_forward(float *scores, const struct scorer *scorer, const float *inputs);
/* Adds to the gradient. */
void scorer_backward(struct scorer *gradient, const float *d_scores, const float *inputs);

/* Over every row of weights that reads the residual stream past the embedding. Both add. */
void scorer_sum_rows(float *sum, const struct scorer *scorer);
void scorer_add_to_rows(struct scorer *scorer, const float *row);

/* Rewrites the scorer to give the same scores for x as it gave for scales * x + shifts. Both have
 * a number for each layer and input. */
void scorer_substitute(struct scorer *scorer, const float *scales, const float *shifts);
