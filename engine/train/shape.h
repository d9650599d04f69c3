/* From what the user asked for, and the time, to a model's sizes. */
#pragma once

#include "engine/checkpoint/spec.h"
#include "engine/train/train.h"

/* Measures one core for some milliseconds. Returns the operations that training could do. */
double shape_affordable_work(double seconds, int threads);

/* Fills in what `asked` leaves open, with the largest model that `work` operations on `text_bytes`
 * of text train well. The spec's vocabulary is the size to learn. */
int shape_choose(struct model_spec *spec, const struct train_shape *asked, double work,
                 double text_bytes, struct error *err);

/* Borrows the spec's chunk sizes. */
struct train_shape shape_of(const struct model_spec *spec);

/* Refuses a request that contradicts the spec of a run under way. */
int shape_check(const struct model_spec *spec, const struct train_shape *asked, struct error *err);
