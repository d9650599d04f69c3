/* The last evaluation of a model, kept in the cache folder under the hash of its weights. */
#pragma once

#include "engine/eval/eval.h"
#include "engine/loaded.h"

/* Keeps the figures of the longest length, in place of any before: figures from different runs
 * could not be compared. */
int quality_store(const struct loaded *loaded, const struct eval_results *results,
                  struct error *err);

/* Fills an entry for each of the model's chunk sizes. One is `measured` only if a readable file has
 * it, from the same formats of weights and cache, and from the same adapter. */
void quality_load(struct engine_quality *quality, const struct loaded *loaded);
