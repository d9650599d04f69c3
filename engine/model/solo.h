/* Runs one sequence with no scheduler, for fitting, measuring and tests. It takes over the model's
 * pages and retires none, so it can go back. */
#pragma once

#include "engine/model/lists.h"
#include "engine/model/model.h"

struct solo;

/* The sequence may reach position `capacity`. */
int solo_open(struct solo **solo, struct model *model, const struct layout *layout, int capacity,
              struct error *err);
void solo_close(struct solo *solo);
DEFINE_CLEANUP(struct solo *, solo_close)

/* Changes the rule for old entries, before the first run. */
void solo_keep(struct solo *solo, enum keeping keeping);

/* Runs tokens from where the sequence stands up to `end`, in slices of about `rows` rows. `tokens`
 * starts at position 0. Logits come for every position from the prompt's last token on, and for all
 * of them if the layout scores the prompt. `reader` may be NULL. */
int solo_run(struct solo *solo, const int32_t *tokens, int end, int rows, logits_reader *reader,
             void *context, struct error *err);

/* Forgets the tokens from `position` on. A CAT goes back to the start of that position's chunk, so
 * the next run may give some earlier positions' logits again. */
void solo_rewind(struct solo *solo, int position);

/* Runs a dense model's tokens uncompressed, showing every layer to the tracer. */
int solo_trace(struct model *model, const struct tracer *tracer, const int32_t *tokens, int count,
               int rows, struct error *err);
