#pragma once

#include "engine/eval/eval.h"
#include "engine/loaded.h"

/* Describes the model, and checks that `room` tokens fit after each length. With no lengths it
 * takes `defaults`, which ends with 0, and shortens those that do not fit. */
int subject_describe(struct eval_subject *subject, const struct loaded *loaded,
                     struct eval_lengths lengths, const int *defaults, int room, struct error *err);
