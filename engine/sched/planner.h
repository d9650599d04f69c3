/* Admission: maps a request's budget to a chunk size, against the work already promised.
 *
 * The planner first asks what an idle server would do for the request, which fixes the finest size
 * worth having and the tokens owed. It then tries that size, and coarser ones, on a timeline with
 * everything admitted, and takes the first with which nobody is late. */
#pragma once

#include "engine/base/error.h"
#include "engine/sched/scheduler.h"

enum { PLANNER_MAX_PROMPTS = 256 };

struct prompt {
    const int32_t *tokens;
    int count;
    int most; /* tokens of prompt and reply together: more than `count` */
};

struct demand {
    const struct prompt *prompts;
    int prompt_count;
    bool has_limit; /* the client chose `most`, not the context */
    bool may_end;   /* the model may end a reply sooner */
    bool scores_prompt;
    double arrival, deadline, first_token_deadline; /* INFINITY for no deadline */
    int finest, coarsest;                           /* the indexes of the chunk sizes allowed */
};

/* The earlier of its two. */
static inline double demand_deadline(const struct demand *demand)
{
    return MIN(demand->deadline, demand->first_token_deadline);
}

enum verdict { VERDICT_ADMITTED, VERDICT_IMPOSSIBLE, VERDICT_BUSY };

/* Durations count from the request's arrival, and have no margin. */
struct forecast {
    int chunk_size;
    double first_token, total;
    int new_tokens; /* for each prompt */
    int cached_tokens;
    int pages;
};

struct decision {
    enum verdict verdict;
    bool first_token_limits;
    double min_budget, retry_after;
    struct forecast chosen; /* its new tokens are the ones promised */

    /* For planner_apply(). */
    double now, prefill, work;
    struct prefix prefixes[PLANNER_MAX_PROMPTS];
    int starts[PLANNER_MAX_PROMPTS];
};

/* Changes nothing that a later decision depends on. Fills `forecasts` for every chunk size unless
 * it is NULL. Fails with -EINVAL if the cache could never hold a prompt. */
int planner_decide(struct decision *decision, struct forecast *forecasts,
                   struct scheduler *scheduler, const struct demand *demand, double now,
                   struct error *err);

/* Acts on the decision just made, a refusal too. If it admits, `sequences` are initialised, one for
 * each prompt, and belong to the scheduler until they are removed. Without memory, returns false
 * and admits nothing. Either way the caller destroys them. */
bool planner_apply(struct scheduler *scheduler, const struct demand *demand,
                   const struct decision *decision, struct sequence *const *sequences);
