/* Fits a dense model's adapter, with forward passes only. Both take over the model's pages. */
#pragma once

#include "engine/adapt/samples.h"
#include "engine/model/arena.h"

/* Fills in the model's predictor. */
int fit_predictor(const struct loaded *loaded, const struct sample samples[SAMPLE_COUNT],
                  const struct reporter *reporter, struct error *err);

/* Finds the layer at which old tokens can stop, and fits the map that stands in for those above it.
 * The map's memory is in `arena`, which the caller releases. With no safe exit, its layer is 0. The
 * model must have its predictor, and is left with no exit. */
int fit_exit(struct exit_map *map, struct arena *arena, const struct loaded *loaded,
             const struct sample samples[SAMPLE_COUNT], const struct reporter *reporter,
             struct error *err);
