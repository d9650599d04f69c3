#include "engine/sched/scheduler.h"

#include "engine/sched/agenda.h"

#include <math.h>
#include <string.h>

/* Sequences with no budget may save up so many seconds, and take this share of the time while no
 * promised sequence needs more than half of what it has. */
static const double MOST_CREDIT = 0.05, EASY_SHARE = 0.5;

/* Of a cushion, what must be left after work that is not promised. */
static const double CUSHION_KEPT = 0.5;

/* The second is the least that any sequence can move on with: a CAT's largest chunk. */
enum { LEAST_PREFILL_ROWS = 8, ROWS_KEPT_FOR_OTHERS = MAX_CHUNK_SIZE + 2 };

struct scheduler *scheduler_new(const struct scheduler_options *options,
                                const struct cost_model *cost)
{
    CLEANUP(scheduler_free) struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler)
        return NULL;
    scheduler->options = *options;
    scheduler->cost = *cost;
    int largest = options->summarises ? options->chunk_sizes[options->chunk_size_count - 1] : 1;
    if (!pages_init(&scheduler->table, options->pages, PAGE_ENTRIES * largest))
        return NULL;
    return TAKE(scheduler);
}

void scheduler_free(struct scheduler *scheduler)
{
    pages_destroy(&scheduler->table);
    free(scheduler);
}

static void release_pages(struct scheduler *scheduler, struct sequence *sequence)
{
    scheduler->claimed -= sequence->claim;
    sequence_rewind(sequence, &scheduler->table);
}

static bool is_kept_on_time(const struct sequence *sequence)
{
    return sequence_is_promised(sequence) && !sequence->given_up;
}

static bool can_preempt(const struct sequence *sequence)
{
    bool has_pages = sequence->ordered_count || sequence->claim;
    return !is_kept_on_time(sequence) && !sequence->slice_end && has_pages;
}

/* Preempts from the last sequence back to the one at `first`, until so many pages are spare. Those
 * past their promise go before those with no budget, whose eldest thus goes last. */
static bool make_room(struct scheduler *scheduler, int pages, int first,
                      const struct sequence *asker)
{
    for (int pass = 0; pass < 2; pass++) {
        for (int i = scheduler->count - 1; i >= (pass ? first : 0); i--) {
            if (scheduler_spare_pages(scheduler) >= pages)
                return true;
            struct sequence *victim = scheduler->sequences[i];
            bool protected = !pass && i < first && sequence_has_deadline(asker) && victim->claim;
            if (victim == asker || protected || !can_preempt(victim) ||
                sequence_has_deadline(victim) == pass)
                continue;
            scheduler->preemptions += victim->claim > 0;
            victim->displaced = true;
            release_pages(scheduler, victim);
        }
    }
    return scheduler_spare_pages(scheduler) >= pages;
}

static int pages_lacking(const struct sequence *sequence, int end)
{
    return prefix_claim(&sequence->layout, sequence->borrowed, end) - sequence->claim;
}

static void claim(struct scheduler *scheduler, struct sequence *sequence, int end)
{
    int pages = pages_lacking(sequence, end);
    sequence->claim += pages;
    sequence->claimed_end = end;
    scheduler->claimed += pages;
}

/* The cache may have gained pages while the sequence waited. `spare` pages may be used. */
static struct prefix look_again(struct scheduler *scheduler, struct sequence *sequence, int end,
                                int spare)
{
    return prefix_find(&scheduler->table, &sequence->layout, sequence->tokens, end,
                       spare - layout_peak_pages(&sequence->layout, end));
}

/* Starts a waiting sequence if `spare` pages are enough. */
static bool start(struct scheduler *scheduler, struct sequence *sequence, int spare)
{
    int end = sequence_claim_end(sequence);
    struct prefix prefix = look_again(scheduler, sequence, end, spare);
    if (prefix.pages > sequence->borrowed &&
        prefix.newly_borrowed + prefix_claim(&sequence->layout, prefix.pages, end) <= spare) {
        sequence_rewind(sequence, &scheduler->table);
        sequence_borrow(sequence, &scheduler->table, prefix);
    } else if (pages_lacking(sequence, end) > spare) {
        return false;
    }
    claim(scheduler, sequence, end);
    return true;
}

/* A running sequence that has outgrown its claim preempts those from `first` on, or waits. */
static bool extend(struct scheduler *scheduler, struct sequence *sequence, int first)
{
    if (sequence->count <= sequence->claimed_end)
        return true;
    int end = sequence_claim_end(sequence);
    if (!make_room(scheduler, pages_lacking(sequence, end), first, sequence)) {
        sequence->displaced = true;
        return false;
    }
    claim(scheduler, sequence, end);
    return true;
}

/* Where the sequence's slice would end in what is left of the step; 0 if there is no room. */
static int fit_slice(const struct scheduler *scheduler, const struct run *run, int most_rows)
{
    int rows = BATCH_MAX_ROWS - scheduler->step.rows;
    if (scheduler->step.batch.count == BATCH_MAX_SLICES || rows <= 0)
        return 0;
    int end = next_slice_end(&scheduler->agenda.pricing, run, MIN(rows, most_rows));
    return layout_slice_rows(&run->layout, run->position, end) <= rows ? end : 0;
}

static void add_slice(struct scheduler *scheduler, struct sequence *sequence, int end)
{
    __auto_type step = &scheduler->step;
    int touched = scheduler->table.touched;
    load_add_slice(&step->load, &sequence->layout, sequence->position, end, sequence->resumes);
    step->rows += layout_slice_rows(&sequence->layout, sequence->position, end);
    step->sequences[step->batch.count] = sequence;
    step->batch.slices[step->batch.count++] =
        sequence_begin_slice(sequence, &scheduler->table, end);
    step->load.fresh_pages += scheduler->table.touched - touched;
}

/* Time set aside for sequences with no budget is no use to them without a place in the batch. */
static int fit_promised_slice(const struct scheduler *scheduler, const struct run *run)
{
    bool owed = scheduler->agenda.share > 0 && scheduler->credit > 0;
    int rows = BATCH_MAX_ROWS - scheduler->step.rows - (owed ? ROWS_KEPT_FOR_OTHERS : 0);
    if (rows <= 0 || scheduler->step.batch.count + owed >= BATCH_MAX_SLICES)
        return 0;
    return fit_slice(scheduler, run, MIN(rows, SLICE_MAX_ROWS));
}

/* Runs step 0 of the timeline. Returns the pages that promised sequences still wait for. */
static int add_promised(struct scheduler *scheduler)
{
    struct agenda *agenda = &scheduler->agenda;
    int awaited = 0;
    for (int i = 0; i < agenda->count; i++) {
        agenda->sequences[i]->given_up = agenda->tasks[i].dropped;
        agenda->sequences[i]->planned_step = MAX(agenda->tasks[i].start - 1, 0);
    }
    for (int i = 0; i < agenda->count; i++) {
        struct sequence *sequence = agenda->sequences[i];
        const struct task *task = &agenda->tasks[i];
        if (task->dropped)
            continue;
        if (!task->start && !sequence->claimed_end &&
            make_room(scheduler, task->pages_needed, 0, sequence)) {
            /* A longer prefix may use only pages that nobody else is counting on. */
            int unplanned = MAX(scheduler->timeline.least_free_pages, 0);
            start(scheduler, sequence,
                  MIN(scheduler_spare_pages(scheduler), task->pages_needed + unplanned));
        }
        awaited += sequence->claimed_end ? 0 : task->pages_needed;
        if (task->start || !sequence->claimed_end)
            continue;
        struct run run = sequence_run(sequence);
        int end = fit_promised_slice(scheduler, &run);
        if (end)
            add_slice(scheduler, sequence, end);
    }
    return awaited;
}

/* What the promised sequences leave for the others in this step. */
struct leftover {
    double seconds;
    double share;
    int awaited_pages;
    bool alone;      /* nothing promised runs */
    bool elder_next; /* no sequence without a budget has been looked at yet */
    bool queue_stuck;
};

static struct leftover find_leftover(const struct scheduler *scheduler, int awaited_pages)
{
    const struct agenda *agenda = &scheduler->agenda;
    struct leftover leftover = {INFINITY, EASY_SHARE, awaited_pages, .elder_next = true};
    leftover.alone = scheduler->step.batch.count == 0;
    if (leftover.alone) {
        leftover.awaited_pages = 0;
        return leftover;
    }
    for (int i = 0; i < agenda->count; i++) {
        const struct task *task = &agenda->tasks[i];
        if (task->dropped)
            continue;
        double limit = MIN(task->limit, task->first_token_limit);
        double share = agenda_share(agenda, agenda->sequences[i]);
        double set_aside = limit * share / (1 - share);
        double seconds = agenda->slack[i] + set_aside - CUSHION_KEPT * task->cushion;
        leftover.seconds = MIN(leftover.seconds, seconds);
        if (agenda->slack[i] < EASY_SHARE * limit)
            leftover.share = agenda->share;
    }
    return leftover;
}

/* Gives the sequence at `index` its pages if it may have them. Sequences start in order, or a
 * stream of small ones would starve a large one. */
static bool find_pages(struct scheduler *scheduler, int index, struct leftover *leftover)
{
    struct sequence *sequence = scheduler->sequences[index];
    if (sequence->claimed_end)
        return extend(scheduler, sequence, index + 1);
    if (leftover->queue_stuck)
        return false;
    bool elder = leftover->elder_next && !sequence_has_deadline(sequence);
    bool entitled = elder && sequence->displaced && scheduler->agenda.elder_fits;
    if (entitled)
        make_room(scheduler, scheduler->agenda.elder_pages, scheduler->count, sequence);
    int spare = scheduler_spare_pages(scheduler) - (entitled ? 0 : leftover->awaited_pages);
    leftover->queue_stuck = !start(scheduler, sequence, spare);
    sequence->displaced |= leftover->queue_stuck;
    return !leftover->queue_stuck;
}

/* The longest slice that the leftover can pay for; 0 if there is none worth running. */
static int afford_slice(const struct scheduler *scheduler, const struct run *run, double seconds)
{
    for (int rows = SLICE_MAX_ROWS; rows >= LEAST_PREFILL_ROWS; rows /= 2) {
        int end = fit_slice(scheduler, run, rows);
        if (!end || price_slice(&scheduler->agenda.pricing, run, end) <= seconds)
            return end;
    }
    return 0;
}

/* Adds what is not promised, and returns the seconds that went to sequences with no budget. */
static double add_others(struct scheduler *scheduler, struct leftover *leftover)
{
    double spent = 0;
    int prefill_rows = 0;
    for (int i = 0; i < scheduler->count; i++) {
        struct sequence *sequence = scheduler->sequences[i];
        if (sequence->slice_end || is_kept_on_time(sequence))
            continue;
        struct run run = sequence_run(sequence);
        bool budgeted = sequence_has_deadline(sequence), decodes = run_decodes(&run);
        /* A prompt that cannot be finished in time gets only what nobody else wants. */
        bool its_turn = leftover->alone || (budgeted ? decodes : scheduler->credit > 0);
        bool has_room = decodes || prefill_rows <= SLICE_MAX_ROWS / 2;
        if (its_turn && has_room && leftover->seconds > 0 && find_pages(scheduler, i, leftover)) {
            run = sequence_run(sequence);
            int end = afford_slice(scheduler, &run, leftover->seconds);
            double seconds = end ? price_slice(&scheduler->agenda.pricing, &run, end) : 0;
            if (end)
                add_slice(scheduler, sequence, end);
            if (!decodes)
                prefill_rows += end < run.known ? SLICE_MAX_ROWS : end - run.position;
            leftover->seconds -= seconds;
            spent += budgeted ? 0 : seconds;
        }
        leftover->elder_next &= budgeted;
    }
    return spent;
}

/* Every sequence waits for pages that others, waiting too, have borrowed. */
static void break_deadlock(struct scheduler *scheduler)
{
    for (int i = 0; i < scheduler->count; i++)
        release_pages(scheduler, scheduler->sequences[i]);
    struct sequence *first = scheduler->sequences[0];
    start(scheduler, first, scheduler_spare_pages(scheduler));
    struct run run = sequence_run(first);
    add_slice(scheduler, first, fit_slice(scheduler, &run, SLICE_MAX_ROWS));
}

struct batch *scheduler_plan(struct scheduler *scheduler, double now)
{
    __auto_type step = &scheduler->step;
    if (!scheduler->count)
        return NULL;
    step->load = (struct load){0};
    step->rows = 0;
    agenda_build(scheduler, now);
    struct leftover leftover = find_leftover(scheduler, add_promised(scheduler));
    double spent = add_others(scheduler, &leftover);
    if (!step->batch.count)
        break_deadlock(scheduler);

    double seconds = cost_of_step(&scheduler->cost, &step->load);
    double credit = scheduler->credit + leftover.share * seconds - spent;
    scheduler->credit = leftover.alone ? MOST_CREDIT : MIN(credit, MOST_CREDIT);
    step->started = now;
    step->expected_end = now + seconds;
    return &step->batch;
}

void scheduler_commit(struct scheduler *scheduler, double now, bool ran)
{
    __auto_type step = &scheduler->step;
    if (ran)
        cost_observe(&scheduler->cost, &(struct cost_sample){step->load, now - step->started}, now);
    for (int i = 0; i < step->batch.count; i++) {
        struct sequence *sequence = step->sequences[i];
        if (ran)
            sequence_end_slice(sequence, &scheduler->table);
        if (!ran || sequence->leaving)
            release_pages(scheduler, sequence);
    }
    step->batch.count = 0;
}

void scheduler_remove(struct scheduler *scheduler, struct sequence *sequence, bool ended)
{
    int index = 0;
    while (scheduler->sequences[index] != sequence)
        index++;
    memmove(&scheduler->sequences[index], &scheduler->sequences[index + 1],
            (--scheduler->count - index) * sizeof(struct sequence *));
    if (sequence->may_end && sequence_generated(sequence))
        lengths_observe(&scheduler->lengths, sequence_generated(sequence), ended);
    sequence->leaving = true;
    if (!sequence->slice_end)
        release_pages(scheduler, sequence);
}
