/* What `catd adapt` does. This is the only way in from outside the engine. */
#pragma once

#include "engine/engine.h"

struct adapt_result {
    char path[PATH_MAX];    /* of the adapter */
    int exit_layer, layers; /* the first is 0 if no exit is safe */
};

/* Fits a dense model's adapter again, and stores it. */
int adapt(struct adapt_result *result, const struct engine_options *engine, struct error *err);
