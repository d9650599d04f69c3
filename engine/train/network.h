/* A whole model's loss on one sequence, and its gradient. A network holds one thread's working
 * memory and no weights. */
#pragma once

#include "engine/train/bank.h"

struct network;

/* For sequences of up to `capacity` tokens. Logits past `vocabulary` are padding, and left out.
 * Borrows the spec. Sets OpenBLAS to one thread, since callers bring their own. */
int network_open(struct network **network, const struct model_spec *spec, int capacity,
                 int vocabulary, struct error *err);
void network_close(struct network *network);
DEFINE_CLEANUP(struct network *, network_close)

size_t network_bytes(const struct network *network);

struct sequence {
    const int32_t *tokens;
    int count;      /* at least 2 */
    int chunk_size; /* one of a CAT's; a dense model ignores it */
};

/* The sum of the cross-entropies of every token but the first. */
double network_loss(struct network *network, const struct bank *weights, struct sequence sequence);

/* The same, and adds `scale` times its gradient to `gradients`. */
double network_gradient(struct network *network, struct bank *gradients, float scale,
                        const struct bank *weights, struct sequence sequence);
