/* What is fitted to give a dense model its chunk sizes. */
#pragma once

#include "engine/checkpoint/spec.h"
#include "engine/checkpoint/tensor.h"

/* A linear score for each entry, from its layer's input normalised without a gain. The entries with
 * the best scores stay. */
struct predictor {
    float *weights; /* for each layer and KV head, a row padded to whole blocks */
    float *biases;
};

/* The linear compressor that stands in for the layers from `layer` up, for old prompt tokens.
 *
 * Its inputs are that layer's input and the embedding, each normalised without a gain and padded to
 * whole blocks. Its outputs are each upper layer's bare keys and values, padded as a tracer sees
 * them, and then each upper layer's scores, padded to a whole head. */
struct exit_map {
    int layer;
    int inputs, outputs, first_score;
    float *weights; /* a row for each output */
    float *biases;
    /* If set, has the rows before `first_score`: as floats they would be a start's peak memory. */
    const struct tensor *stored;
};

/* Fills in the sizes. */
struct exit_map exit_map_shape(const struct stack_spec *spec, int layer);
