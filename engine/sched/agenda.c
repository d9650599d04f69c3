#include "engine/sched/agenda.h"

#include <limits.h>
#include <math.h>

/* Of the machine's time, for sequences with no budget. */
static const double GUARANTEED_SHARE = 0.1;

/* A limit that is as good as none, but keeps the timeline's floats finite. */
static const double LONGEST_LIMIT = 1e6;

/* The running step counts as done. */
static int tokens_known(const struct sequence *sequence)
{
    return sequence->count + (sequence->slice_end == sequence->count);
}

static double first_token_deadline(const struct sequence *sequence)
{
    bool awaited = tokens_known(sequence) == sequence->layout.prompt_tokens;
    return awaited ? sequence->first_token_deadline : INFINITY;
}

static double next_deadline(const struct sequence *sequence)
{
    double first_token = first_token_deadline(sequence);
    return MIN(first_token, sequence->deadline);
}

bool sequence_has_deadline(const struct sequence *sequence)
{
    return isfinite(next_deadline(sequence));
}

bool sequence_is_promised(const struct sequence *sequence)
{
    return sequence_has_deadline(sequence) && tokens_known(sequence) < sequence->planned;
}

double scheduler_rank(const struct sequence *sequence)
{
    return sequence_has_deadline(sequence) ? next_deadline(sequence) : sequence->due;
}

struct run sequence_run(const struct sequence *sequence)
{
    int known = tokens_known(sequence);
    bool first_token_only = sequence_has_deadline(sequence) && isinf(sequence->deadline);
    return (struct run){
        .layout = sequence->layout,
        .position = MAX(sequence->position, sequence->slice_end),
        .known = known,
        .end = first_token_only ? known : MAX(sequence->planned - 1, known),
        .resumes = sequence->resumes && !sequence->slice_end,
    };
}

int sequence_claim_end(const struct sequence *sequence)
{
    struct run run = sequence_run(sequence);
    if (sequence->count < sequence->planned)
        return MIN(run.end, sequence->most - 1);
    return MIN(ROUND_UP(run.known, PAGE_ENTRIES), sequence->most - 1);
}

double agenda_share(const struct agenda *agenda, const struct sequence *sequence)
{
    return MIN(agenda->share, sequence->share);
}

float agenda_limit(const struct agenda *agenda, double deadline, double share)
{
    if (isinf(deadline))
        return INFINITY;
    double seconds = (deadline - AGENDA_DELIVERY - agenda->origin) * (1 - share) / agenda->margin;
    return (float)MIN(seconds, LONGEST_LIMIT);
}

/* Insertion sort: the order hardly changes from one call to the next, and ties must keep theirs. */
static void sort_by_rank(struct scheduler *scheduler)
{
    struct sequence **sequences = scheduler->sequences;
    for (int i = 1; i < scheduler->count; i++) {
        struct sequence *moved = sequences[i];
        double rank = scheduler_rank(moved);
        int at = i;
        for (; at > 0 && scheduler_rank(sequences[at - 1]) > rank; at--)
            sequences[at] = sequences[at - 1];
        sequences[at] = moved;
    }
}

static void add_task(struct agenda *agenda, struct sequence *sequence,
                     const struct page_table *table)
{
    int index = agenda->count++;
    struct run run = sequence_run(sequence);
    int needed = sequence->claimed_end ? 0 : prefix_claim(&run.layout, sequence->borrowed, run.end);
    double share = agenda_share(agenda, sequence);
    agenda->sequences[index] = sequence;
    agenda->tasks[index] = (struct task){
        .first_token_limit = agenda_limit(agenda, first_token_deadline(sequence), share),
        .limit = agenda_limit(agenda, sequence->deadline, share),
        .cushion = (float)sequence->cushion,
        .pages_needed = needed,
        .pages_freed = needed + sequence_pages_freed(sequence, table),
        .sibling = index && agenda->sequences[index - 1]->request == sequence->request,
    };
    price_prefill(&agenda->tasks[index], &agenda->pricing, &run);
    price_decode(&agenda->tasks[index], &agenda->pricing, &run);
}

static void gather(struct scheduler *scheduler, double now)
{
    struct agenda *agenda = &scheduler->agenda;
    const struct page_table *table = &scheduler->table;
    agenda->origin = scheduler->step.batch.count ? MAX(scheduler->step.expected_end, now) : now;
    agenda->pricing = (struct pricing){&scheduler->cost, cost_shared(&scheduler->cost),
                                       table->touched < table->count};
    const struct sequence *elder = NULL;
    agenda->count = agenda->elder_pages = 0;
    agenda->free_pages = scheduler_spare_pages(scheduler);
    for (int i = 0; i < scheduler->count; i++) {
        const struct sequence *sequence = scheduler->sequences[i];
        if (!sequence_is_promised(sequence))
            agenda->free_pages += sequence_pages_freed(sequence, table);
        if (!elder && !sequence_has_deadline(sequence))
            elder = sequence;
    }
    for (int i = 0; i < scheduler->step.batch.count; i++)
        if (scheduler->step.sequences[i]->leaving)
            agenda->free_pages += sequence_pages_freed(scheduler->step.sequences[i], table);
    /* It gives way once, so that a small cache does not refuse everything else while it runs. */
    if (elder && elder->displaced)
        agenda->elder_pages = layout_peak_pages(&elder->layout, sequence_claim_end(elder));
    agenda->share = elder ? GUARANTEED_SHARE : 0;
    agenda->margin = cost_margin(&scheduler->cost);
    for (int i = 0; i < scheduler->count; i++)
        if (sequence_is_promised(scheduler->sequences[i]))
            add_task(agenda, scheduler->sequences[i], table);
}

struct attempt {
    bool follows;      /* the last timeline's starts, not the policy's */
    bool spares_elder; /* its pages */
};

/* At its planned step, counted from `first_step`; or, if that is negative, by the policy. */
static void place(struct scheduler *scheduler, int index, int first_step, double patience)
{
    struct task *task = &scheduler->agenda.tasks[index];
    int start = first_step < 0 ? timeline_earliest(&scheduler->timeline, task)
                               : scheduler->agenda.sequences[index]->planned_step - first_step;
    timeline_place(&scheduler->timeline, task, start, patience);
}

/* Returns a measure of the promises at risk: 0 if there are none. */
static double place_all(struct scheduler *scheduler, struct attempt attempt)
{
    struct agenda *agenda = &scheduler->agenda;
    struct timeline *timeline = &scheduler->timeline;
    agenda->elder_fits = attempt.spares_elder;
    timeline_reset(timeline, agenda->pricing.shared_cost,
                   agenda->free_pages - (attempt.spares_elder ? agenda->elder_pages : 0));
    /* A sequence that will be late even if the error falls in its favour must not make the ones
     * behind it late too. */
    double patience = agenda->margin * agenda->margin / (1 - agenda->share);
    int first_step = INT_MAX;
    for (int i = 0; i < agenda->count; i++)
        first_step = MIN(first_step, agenda->sequences[i]->planned_step);
    for (int i = 0, waiting = 0; i < agenda->count; i++) {
        place(scheduler, i, attempt.follows ? first_step : -1, patience);
        /* The pages that a task lacks may be freed by one that ranks after it. */
        for (; waiting < i; waiting++) {
            if (!agenda->tasks[waiting].lacks_pages)
                continue;
            place(scheduler, waiting, attempt.follows ? first_step : -1, patience);
            if (agenda->tasks[waiting].lacks_pages)
                break;
        }
    }
    double risk = 0;
    for (int i = 0; i < agenda->count; i++) {
        const struct task *task = &agenda->tasks[i];
        agenda->slack[i] = task->dropped ? 0 : (float)timeline_slack(timeline, task);
        double limit = MAX(MIN(task->limit, task->first_token_limit), AGENDA_EPSILON);
        double lateness = MAX(-agenda->slack[i], 0) / limit;
        risk += task->dropped ? 1 : MIN(lateness / (patience - 1), 1);
    }
    return risk;
}

void agenda_build(struct scheduler *scheduler, double now)
{
    /* The policy is greedy, so a small change can give a worse timeline than the one before. The
     * elder's pages are given up last, and only to what was admitted before it came. */
    static const struct attempt attempts[] = {
        {.spares_elder = true}, {.spares_elder = true, .follows = true}, {0}, {.follows = true}};
    sort_by_rank(scheduler);
    gather(scheduler, now);
    int count = scheduler->agenda.elder_pages ? 4 : 2, best = 0, tried = 0;
    double least = INFINITY;
    for (; tried < count && least > 0; tried++) {
        double risk = place_all(scheduler, attempts[tried]);
        if (risk < least) {
            least = risk;
            best = tried;
        }
    }
    if (best != tried - 1)
        place_all(scheduler, attempts[best]);
}
