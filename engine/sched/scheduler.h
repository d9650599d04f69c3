/* Decides what runs in each step. It has no clock, lock, I/O or tensor: time is an argument, and a
 * step is three calls, scheduler_plan(), the model's run and scheduler_commit().
 *
 * A sequence is promised while it has a deadline and has not had the tokens planned for it. The
 * timeline decides when those run. The rest are served from the slack, and may be preempted when a
 * promised one needs their pages. For those with no budget, admission leaves a share of the time
 * and the pages that the eldest needs, so that none starves. */
#pragma once

#include "engine/base/macros.h"
#include "engine/sched/lengths.h"
#include "engine/sched/pressure.h"
#include "engine/sched/pricing.h"
#include "engine/sched/sequence.h"

enum { SCHEDULER_MAX_SEQUENCES = TIMELINE_MAX_TASKS };

struct scheduler_options {
    bool summarises, can_exit;
    int chunk_sizes[MAX_CHUNK_SIZES], chunk_size_count; /* ascending */
    int pages;
};

/* The promised sequences, earliest deadline first, as they will stand after the running step. */
struct agenda {
    double origin; /* when step 0 is expected to start */
    double margin; /* seconds allowed for one predicted */
    double share;  /* of the time, for sequences with no budget; 0 if there are none */
    struct pricing pricing;
    int free_pages;  /* if all that is not promised were preempted */
    int elder_pages; /* for the first sequence with no budget */
    bool elder_fits; /* the timeline leaves them free */
    int count;
    struct sequence *sequences[SCHEDULER_MAX_SEQUENCES];
    struct task tasks[SCHEDULER_MAX_SEQUENCES];
    float slack[SCHEDULER_MAX_SEQUENCES];
};

struct scheduler {
    struct scheduler_options options;
    struct cost_model cost;
    struct lengths lengths;
    struct page_table table;
    int claimed; /* pages */
    int count;
    struct sequence *sequences[SCHEDULER_MAX_SEQUENCES]; /* by scheduler_rank() */
    uint64_t requests, preemptions;
    double credit; /* seconds owed to sequences with no budget */
    struct pressure pressure;
    struct {
        struct batch batch; /* empty between steps */
        struct sequence *sequences[BATCH_MAX_SLICES];
        struct load load;
        int rows;
        double started, expected_end;
    } step;
    struct agenda agenda;
    struct timeline timeline;
};

/* NULL without memory. */
struct scheduler *scheduler_new(const struct scheduler_options *options,
                                const struct cost_model *cost);
void scheduler_free(struct scheduler *scheduler);
DEFINE_CLEANUP(struct scheduler *, scheduler_free)

/* The next step, or NULL if there is no sequence. The caller fills in each slice's `lists`, with
 * new ones if its sequence `resumes`. */
struct batch *scheduler_plan(struct scheduler *scheduler, double now);

/* The step is over. If it did not run, its sequences are rewound. Before the next plan, each one
 * whose position has reached its count needs a token appended, or to be removed. */
void scheduler_commit(struct scheduler *scheduler, double now, bool ran);

static inline void sequence_append(struct sequence *sequence, int32_t token)
{
    sequence->tokens[sequence->count++] = token;
}

/* `ended` says that the model chose to end the reply. A sequence in the running step keeps its
 * pages, and must itself be kept, until the commit. */
void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence, bool ended);

static inline bool scheduler_is_idle(const struct scheduler *scheduler)
{
    return !scheduler->count && !scheduler->step.batch.count;
}

/* Pages that nobody has claimed or borrowed. */
static inline int scheduler_spare_pages(const struct scheduler *scheduler)
{
    return scheduler->table.count - scheduler->claimed - scheduler->table.borrowed;
}
