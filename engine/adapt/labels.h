/* What the predictor learns to predict: KVzap's label.
 *
 * An entry's label is the log of the most that it gives to any token of the repeat: the attention
 * weight, times the norm of its value after the output projection, over the norm of the residual
 * that it is added to. Of the heads that share an entry, the largest counts. */
#pragma once

#include "engine/adapt/samples.h"
#include "engine/model/arena.h"

struct labeller {
    const struct loaded *loaded;
    const struct stack_spec *spec;
    size_t width, head; /* padded to whole blocks */

    /* The results for a sample, by layer and then by token of its text. */
    float *inputs; /* normalised without a gain, `width` a token */
    float *labels; /* one for each KV head */

    const struct sample *sample;
    int position, layer, rows;
    const float *residuals;
    struct tracer tracer;
    float *output_grams; /* by layer and head: a value's squared norm after projection is v'Gv */
    float *keys;         /* by layer, KV head and position */
    float *written, *received; /* by layer, head and token of the text */
    float *scratch;
    size_t scratch_floats;
};

void labeller_place(struct labeller *labeller, struct arena *arena, const struct loaded *loaded);
int labeller_load(struct labeller *labeller, struct error *err);

/* Runs a sample through the uncompressed model, and fills in `inputs` and `labels`. */
int labeller_run(struct labeller *labeller, const struct sample *sample, struct error *err);
