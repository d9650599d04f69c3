/* Divides a layer's attention among the workers.
 *
 * A row's entries are its kept list and then its ordered pages, each cut into segments from its own
 * start. Segments merge in that order, whether one task does them all or one task each, so the bits
 * are the same in prefill and in decode. */
#pragma once

#include "engine/model/pass.h"

struct attention *attention_place(struct arena *arena, const struct stack_spec *spec);
size_t attention_scratch_floats(const struct stack_spec *spec);

/* From the pass's queries and its cache to its `attended` operand. */
void attention_run(const struct pass *pass, int layer);
