/* A lesson under compression, with gradients. The served model reads the prompt once, uncompressed.
 * After that only the tail and the probes run, on a tape, and see whichever old entries are kept.
 *
 * An array "by entry" has LESSON_OLD numbers for each list, a list being one KV head of one layer.
 */
#pragma once

#include "engine/adapt/lesson.h"
#include "engine/loaded.h"

struct rehearsal;

int rehearsal_open(struct rehearsal **rehearsal, const struct loaded *loaded, struct error *err);
void rehearsal_close(struct rehearsal *rehearsal);
DEFINE_CLEANUP(struct rehearsal *, rehearsal_close)

/* Reads a lesson, and takes over the model's pages. With a `random`, its spans are moved apart by a
 * random gap, so that a short prompt has the distances of a long one. */
int rehearsal_read(struct rehearsal *rehearsal, const struct lesson *lesson, struct random *random,
                   struct error *err);

/* What a predictor reads: each layer's normalised input, by layer and old token. */
const float *rehearsal_inputs(const struct rehearsal *rehearsal);

/* The exact model's probabilities for what follows the tail's token at `index`. */
const float *rehearsal_exact(const struct rehearsal *rehearsal, int index);

/* The KL divergence from the exact model if the entries marked in `kept` stay: in nats, summed over
 * the tail and the probes' answers. */
double rehearsal_divergence(struct rehearsal *rehearsal, const bool *kept);

/* After rehearsal_divergence(), estimates by entry how much higher it is with that entry than
 * without. */
void rehearsal_effects(float *effects, struct rehearsal *rehearsal);
