/* Cuts what is left of a sequence into steps, and prices them for the timeline. */
#pragma once

#include "engine/sched/cost.h"
#include "engine/sched/timeline.h"

struct pricing {
    const struct cost_model *cost;
    double shared_cost;
    bool fresh_pages; /* the table still has pages that were never touched */
};

/* Tokens from `position` to `known` are prefill; each one from there to `end` is a step. */
struct run {
    struct layout layout;
    int position, known, end;
    bool resumes;
};

/* Each sets the task's steps and costs for its phase, and nothing else. */
void price_prefill(struct task *task, const struct pricing *pricing, const struct run *run);
void price_decode(struct task *task, const struct pricing *pricing, const struct run *run);

/* Where the run's next slice ends, if it may take `most_rows` rows. */
int next_slice_end(const struct pricing *pricing, const struct run *run, int most_rows);

/* What the slice to `end` adds to a step. */
double price_slice(const struct pricing *pricing, const struct run *run, int end);

static inline bool run_decodes(const struct run *run)
{
    return run->known - run->position <= 1 && run->known > run->layout.prompt_tokens;
}
