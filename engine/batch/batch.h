/* One step's work, as data: the scheduler writes it and the model reads it. */
#pragma once

#include "engine/batch/layout.h"

enum { BATCH_MAX_SLICES = 256, BATCH_MAX_ROWS = 384 };

/* Consecutive tokens of one sequence: part of its prompt, or the token it last generated. */
struct slice {
    void *owner;         /* whoever submitted the sequence; the model does not read it */
    struct lists *lists; /* the model's state for the sequence; the scheduler does not read it */
    struct layout layout;
    const int32_t *tokens;        /* from position 0 */
    int start, end;               /* `end` is one that layout_slice_end() can give */
    const int32_t *ordered_pages; /* by index from 0; retired ones are not read */
    const int32_t *kept_pages;
};

/* A sequence has at most one slice in a batch. */
struct batch {
    int count;
    struct slice slices[BATCH_MAX_SLICES];
};

/* The slice yields logits for the positions from this one to its end. */
static inline int slice_first_logits(const struct slice *slice)
{
    int first = slice->layout.scores_prompt ? 0 : slice->layout.prompt_tokens - 1;
    return first > slice->start ? first : slice->start;
}
