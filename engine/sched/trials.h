/* The steps that calibration times: few, short, and between them telling every price apart. */
#pragma once

#include "engine/batch/batch.h"

enum { TRIAL_COUNT = 11, ESSENTIAL_TRIALS = 5, TRIAL_MOST_STREAMS = 16, TRIAL_FARTHEST = 2048 };

/* A step of so many like slices. One token is a decode. */
struct trial {
    int streams, position, tokens;
    bool coarsest; /* at the largest chunk size, not the smallest */
    bool fresh;    /* on pages that were never written */
};

/* Most telling first. Only the first is fresh. */
extern const struct trial TRIALS[TRIAL_COUNT];

/* Sets the slice's layout, start and end. `layout` has the trial's chunk size. */
struct slice trial_slice(const struct trial *trial, struct layout layout, int context);
