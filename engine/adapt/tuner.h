/* Tunes a scorer against the exact model, a lesson at a time. */
#pragma once

#include "engine/adapt/lesson.h"
#include "engine/adapt/scorer.h"
#include "engine/loaded.h"

struct tuner;

/* Starts from a copy of the scorer. The other functions take over the model's pages. */
int tuner_open(struct tuner **tuner, const struct loaded *loaded, const struct scorer *start,
               struct error *err);
void tuner_close(struct tuner *tuner);
DEFINE_CLEANUP(struct tuner *, tuner_close)

/* `done` is the share of the run that is behind, from 0 to 1. */
int tuner_step(struct tuner *tuner, const struct lesson *lesson, double done, struct error *err);

/* Returns the result, which the tuner owns. It takes no more steps after this. */
const struct scorer *tuner_finish(struct tuner *tuner);

/* Adds each scorer's divergence from the exact model on the lesson, in nats: the mean of chunk
 * sizes 4 and 16. */
int tuner_compare(double divergences[2], struct tuner *tuner, const struct scorer *const scorers[2],
                  const struct lesson *lesson, struct error *err);
