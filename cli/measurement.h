/* What the reports of `catd bench` and `catd eval` share. */
#pragma once

#include "engine/eval/eval.h"

#include <jansson.h>

/* One line: formats, kernels, threads, processor and predictor. */
void subject_print(const struct eval_subject *subject);

/* The same as the head of a JSON report, or NULL without memory. */
json_t *subject_json(const struct eval_subject *subject);

/* Takes the report, which is NULL if memory ran out. With no path it is only released. */
int report_save(const char *path, json_t *report, struct error *err);
