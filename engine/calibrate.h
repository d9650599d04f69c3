/* Times steps of throwaway sequences, for the cost model. */
#pragma once

#include "engine/loaded.h"
#include "engine/sched/cost.h"

enum { PROBE_PAGES = 2 };

/* Takes about half a second, and replaces the model's pages: at most `most_pages` are touched. */
int calibrate(struct cost_model *cost, const struct loaded *loaded, int most_pages,
              struct error *err);

/* Times one short step, in the PROBE_PAGES pages from `first_page`. */
int calibrate_probe(struct cost_sample *sample, const struct loaded *loaded, int first_page,
                    struct error *err);
