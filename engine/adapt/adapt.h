/* What `catd adapt` does. This is the only way in from outside the engine. */
#pragma once

#include "engine/engine.h"

/* With no time and no steps, nothing is tuned and the automatic fit is made again. */
struct adapt_options {
    double minutes;
    int steps;                /* if given, they replace the time */
    const char *const *texts; /* with none, the model writes its own */
    int text_count;
    bool fresh; /* start from the automatic fit, and not from a predictor that was tuned before */
    int exit_layer; /* for the new predictor, which then starts fresh; 0 keeps the one in use */
};

struct adapt_result {
    char fit_path[PATH_MAX];
    char tuned_path[PATH_MAX]; /* of the tuned predictor that is now in use, or empty */
    int exit_layer, layers;    /* the first is 0 if no exit is safe */
    int steps;
    double before, after; /* the divergence from the exact model, in nats a held-out sample */
    bool replaced;
};

/* Fits a dense model's adapter again, or tunes its predictor. A tuned one is stored only when the
 * run has ended, and only if it is better than the one in use. */
int adapt(struct adapt_result *result, const struct engine_options *engine,
          const struct adapt_options *options, struct error *err);
