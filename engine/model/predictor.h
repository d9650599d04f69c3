/* What gives a dense model a chunk size: a linear score for each entry, from its layer's input
 * normalised without a gain. The entries with the best scores stay. */
#pragma once

struct predictor {
    float *weights; /* for each layer and KV head, a row padded to whole blocks */
    float *biases;
};
