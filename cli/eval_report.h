/* The three forms of an evaluation's results. */
#pragma once

#include "engine/eval/eval.h"

#include <jansson.h>

void eval_print(const struct eval_results *results);

/* NULL without memory. */
json_t *eval_json(const struct eval_results *results);

/* Appends an SVG document that plots each measure of quality against a request's time. */
void eval_plot(struct text_buffer *svg, const struct eval_results *results);

/* A column of the results. */
struct measure {
    const char *key, *title;
    size_t offset; /* of its tally in a struct eval_cell */
    enum measure_kind { PERPLEXITY, CHANGE, SHARE, PREFILL_RATE, DECODE_RATE, TIME } kind;
};

extern const struct measure quality_measures[], answer_measures[]; /* each ends with {0} */

/* Changes and shares are in percent, rates in tokens a second, and times in milliseconds. */
struct estimate measure_of(const struct measure *measure, const struct eval_cell *cell, int length);
