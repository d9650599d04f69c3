/* Fits a dense model's adapter, with forward passes only. All take over the model's pages. */
#pragma once

#include "engine/adapt/samples.h"
#include "engine/model/arena.h"

/* Fills in the model's predictor. */
int fit_predictor(const struct loaded *loaded, const struct sample samples[SAMPLE_COUNT],
                  const struct reporter *reporter, struct error *err);

/* Returns the layer at which old tokens can stop, or 0 if none is safe. The model must have its
 * predictor, and is left with no exit. */
int fit_exit_layer(const struct loaded *loaded, const struct sample samples[SAMPLE_COUNT],
                   const struct reporter *reporter, struct error *err);

/* Puts a layer to the same test, with no margin. Returns it, or fails. */
int fit_check_exit_layer(const struct loaded *loaded, int layer,
                         const struct sample samples[SAMPLE_COUNT], struct error *err);

/* Fits the map that stands in for the layers from `layer` up. Its memory is in `arena`, which the
 * caller releases. */
int fit_exit(struct exit_map *map, struct arena *arena, const struct loaded *loaded, int layer,
             const struct sample *samples, int count, struct error *err);
