/* The scheduling policy: at which of the coming steps each promised sequence starts.
 *
 * A step costs a shared part, for streaming the weights, plus what each sequence in it adds. From
 * its start a task is in every step: first its prefill slices, then one token a step. Tasks are
 * placed earliest deadline first, each at the first step where
 *   - the prefill before it has ended or leaves room in the step,
 *   - its pages are free, and
 *   - what it adds leaves every task placed before it on time, with a cushion.
 * So work is batched as far as deadlines allow, and no further. The scheduler runs step 0 of a
 * timeline, and the planner admits a request only if a timeline with it in has nobody late.
 *
 * Times are predicted seconds from the start of step 0. */
#pragma once

#include <stdbool.h>

enum { TIMELINE_MAX_TASKS = 1024, TIMELINE_LANES = 8 };

struct task {
    int slices;                /* steps of prefill; the last gives the first token */
    float prefill, slice_cost; /* what they add in all, and the most that the next one adds */
    float lone_saving;         /* how much less they cost in steps of their own */
    float last_slice_share;    /* of the room that a step has for prefill */
    int tokens;                /* steps of decode after them */
    float token_cost;
    float first_token_limit, limit; /* INFINITY for none */
    float cushion;                  /* of its slack, what later tasks may not borrow */
    int pages_needed, pages_freed;  /* at its start, and at its end */
    bool sibling;                   /* of the same request as the task before */
    /* Set by placing. */
    int start;
    bool dropped;     /* it could not be on time, so it was left out */
    bool lacks_pages; /* that is why */
    int first_mark, end_mark;
};

/* Columns, so that the loops over them become vector code. */
struct timeline {
    float shared_cost;
    int count, mark_count;
    int sibling_marks; /* where the marks of the request being placed begin */
    float prefill_end; /* in steps; a fraction means that a step has room left */
    int free_pages, least_free_pages, pages_step;
    struct {
        float start[TIMELINE_MAX_TASKS], decode_start[TIMELINE_MAX_TASKS];
        float prefill[TIMELINE_MAX_TASKS], slice_cost[TIMELINE_MAX_TASKS];
        float tokens[TIMELINE_MAX_TASKS], token_cost[TIMELINE_MAX_TASKS];
        int end[TIMELINE_MAX_TASKS], pages[TIMELINE_MAX_TASKS];
    } placed;
    /* A mark is a deadline: so many steps must be over, and so much time is then to spare. */
    struct {
        float step[2 * TIMELINE_MAX_TASKS], slack[2 * TIMELINE_MAX_TASKS];
        float cushion[2 * TIMELINE_MAX_TASKS];
    } marks;
};

void timeline_reset(struct timeline *timeline, double shared_cost, int free_pages);

/* The first step at which the policy would start the task. */
int timeline_earliest(struct timeline *timeline, const struct task *task);

/* Places it at `start`, or as soon after as prefill and pages allow. Drops it instead if its pages
 * never come free, or if it would take more than `patience` times its limit. */
void timeline_place(struct timeline *timeline, struct task *task, int start, double patience);

/* Adds a task with no deadline behind the others, to forecast when it ends. */
void timeline_append(struct timeline *timeline, struct task *task);

/* The steps until every task has ended. */
int timeline_steps(const struct timeline *timeline);

/* When so many steps are over. */
double timeline_time(const struct timeline *timeline, int steps);

/* How much earlier than its limits a placed task ends, given all that was placed since. */
double timeline_slack(const struct timeline *timeline, const struct task *task);

static inline int task_end(const struct task *task)
{
    return task->start + task->slices + task->tokens;
}
