#include "engine/sched/offer.h"

#include "engine/sched/agenda.h"

#include <math.h>

/* The margin shrinks with the time that is left; a hiccup in the last steps does not. */
static const double CUSHION_SHARE = 0.06, LONGEST_CUSHION = 0.15;

struct layout offer_layout(const struct scheduler *scheduler, const struct demand *demand,
                           int chunk_size, int prompt)
{
    return (struct layout){
        .summarises = scheduler->options.summarises,
        .chunk_size = chunk_size,
        .prompt_tokens = demand->prompts[prompt].count,
        .scores_prompt = demand->scores_prompt,
        .can_exit = scheduler->options.can_exit,
    };
}

int tokens_within_pages(const struct layout *layout, int most, int pages)
{
    /* The last token is never consumed, and needs no entry. */
    if (layout_peak_pages(layout, most - 1) <= pages)
        return most;
    int fits = 0;
    while (most - fits > 1) {
        int middle = (fits + most) / 2;
        if (layout_peak_pages(layout, middle - 1) <= pages)
            fits = middle;
        else
            most = middle;
    }
    return fits;
}

double demand_cushion(const struct demand *demand)
{
    return MIN(CUSHION_SHARE * (demand_deadline(demand) - demand->arrival), LONGEST_CUSHION);
}

static struct run prompt_run(const struct offer *offer, int index)
{
    const struct prompt *prompt = &offer->demand->prompts[index];
    return (struct run){
        .layout = offer_layout(offer->scheduler, offer->demand, offer->chunk_size, index),
        .position = offer->prefixes[index].tokens,
        .known = prompt->count,
        .end = MIN(prompt->count + offer->new_tokens, prompt->most) - 1,
        .resumes = true,
    };
}

static int find_room(const struct offer *offer, int wanted)
{
    for (int i = 0; i < offer->demand->prompt_count; i++) {
        const struct prompt *prompt = &offer->demand->prompts[i];
        struct layout layout = offer_layout(offer->scheduler, offer->demand, offer->chunk_size, i);
        int most = tokens_within_pages(&layout, prompt->most, offer->scheduler->table.count);
        if (most < prompt->most)
            wanted = CLAMP(most - prompt->count, 0, wanted);
    }
    return wanted;
}

/* A borrowed page takes room from now on, and a claim only from the sequence's start. */
static struct prefix find_prefix(const struct offer *offer, int index, int spare_pages)
{
    const struct page_table *table = &offer->scheduler->table;
    struct run run = prompt_run(offer, index);
    int peak = layout_peak_pages(&run.layout, run.end);
    int room = prefix_claim(&run.layout, 1, run.end) < peak ? spare_pages - peak
                                                            : MIN(spare_pages, table->count - peak);
    struct prefix prefix =
        prefix_find(table, &run.layout, offer->demand->prompts[index].tokens, run.end, room);
    return prefix.newly_borrowed <= spare_pages ? prefix : (struct prefix){0};
}

void offer_init(struct offer *offer, struct scheduler *scheduler, const struct demand *demand,
                int chunk_size, int new_tokens, int spare_pages)
{
    offer->scheduler = scheduler;
    offer->demand = demand;
    offer->chunk_size = chunk_size;
    offer->room = find_room(offer, INT32_MAX);
    offer->new_tokens = CLAMP(offer->room, 1, new_tokens);
    offer->compresses = scheduler->options.summarises;
    offer->cached_tokens = offer->newly_borrowed = 0;
    offer->prefill = offer->prefill_steps = offer->lone_saving = 0;
    for (int i = 0; i < demand->prompt_count; i++) {
        struct task *task = &offer->tasks[i];
        offer->prefixes[i] = (struct prefix){0};
        offer->prefixes[i] = find_prefix(offer, i, MAX(spare_pages - offer->newly_borrowed, 0));
        offer->cached_tokens += offer->prefixes[i].tokens;
        offer->newly_borrowed += offer->prefixes[i].newly_borrowed;
        struct run run = prompt_run(offer, i);
        offer->compresses |= layout_kept_pages(&run.layout, run.end - 1) > 0;
        *task = (struct task){.cushion = (float)demand_cushion(demand), .sibling = i > 0};
        price_prefill(task, &scheduler->agenda.pricing, &run);
        offer->lone_saving += i ? 0 : task->lone_saving;
        offer->prefill += task->prefill;
        offer->prefill_steps += task->slices - 1 + MIN(task->last_slice_share, 1.0);
    }
    offer_set_tokens(offer, offer->new_tokens);
}

void offer_set_tokens(struct offer *offer, int new_tokens)
{
    int turns = 1, turn_pages = 0;
    offer->new_tokens = new_tokens;
    offer->pages = 0;
    offer->decode = offer->decode_steps = 0;
    for (int i = 0; i < offer->demand->prompt_count; i++) {
        struct task *task = &offer->tasks[i];
        struct run run = prompt_run(offer, i);
        price_decode(task, &offer->scheduler->agenda.pricing, &run);
        int promised_end = isinf(offer->demand->deadline) ? run.known : run.end;
        task->pages_needed = prefix_claim(&run.layout, offer->prefixes[i].pages, promised_end);
        task->pages_freed = task->pages_needed + offer->prefixes[i].newly_borrowed;
        int pages = layout_peak_pages(&run.layout, run.end);
        offer->pages += pages;
        /* Prompts that do not fit in the cache together take turns. */
        turn_pages += pages;
        if (i && turn_pages > offer->scheduler->table.count) {
            turns++;
            turn_pages = pages;
        }
        offer->decode += (double)task->tokens * task->token_cost;
        offer->decode_steps = MAX(offer->decode_steps, task->tokens);
    }
    offer->decode_steps *= turns;
}

double offer_first_token_alone(const struct offer *offer)
{
    double shared = ceil(offer->prefill_steps) * offer->scheduler->agenda.pricing.shared_cost;
    return offer->prefill + shared - offer->lone_saving;
}

double offer_total_alone(const struct offer *offer)
{
    double shared = offer->decode_steps * offer->scheduler->agenda.pricing.shared_cost;
    return offer_first_token_alone(offer) + offer->decode + shared;
}

int offer_tokens_alone(struct offer *offer, double seconds)
{
    int wanted = offer->new_tokens, tokens = wanted;
    double first_token = offer_first_token_alone(offer);
    if (first_token > seconds)
        return 0;
    if (offer_total_alone(offer) <= seconds)
        return wanted;
    /* A token's cost grows slowly with the reply, so a few rounds settle the count. */
    for (int round = 0; round < 3 && tokens > 1; round++) {
        offer_set_tokens(offer, tokens);
        double each = (offer_total_alone(offer) - first_token) / (tokens - 1);
        tokens = (int)MIN(1 + (seconds - first_token) / each, wanted - 1);
    }
    offer_set_tokens(offer, wanted);
    return tokens;
}

double offer_work(const struct offer *offer)
{
    return offer_first_token_alone(offer) + offer->decode;
}

/* A budget that an idle server meets only without the margin is taken if nothing is in the way. */
static float limit_for(const struct offer *offer, double deadline, double alone)
{
    const struct agenda *agenda = &offer->scheduler->agenda;
    bool just_fits =
        !offer->scheduler->count && agenda->origin + alone + AGENDA_DELIVERY <= deadline;
    float limit = agenda_limit(agenda, deadline, agenda->share);
    return just_fits ? MAX(limit, (float)(alone + offer->lone_saving + AGENDA_EPSILON)) : limit;
}

static bool place_offer(struct offer *offer, double patience)
{
    const struct demand *demand = offer->demand;
    struct timeline *timeline = &offer->scheduler->timeline;
    float first = limit_for(offer, demand->first_token_deadline, offer_first_token_alone(offer));
    float limit = limit_for(offer, demand->deadline, offer_total_alone(offer));
    bool placed = true;
    for (int i = 0; i < demand->prompt_count; i++) {
        struct task *task = &offer->tasks[i];
        int tokens = task->tokens;
        task->first_token_limit = first;
        task->limit = limit;
        /* With no deadline but the first token's, nothing after it is promised. */
        task->tokens = isinf(limit) ? 0 : tokens;
        timeline_place(timeline, task, timeline_earliest(timeline, task), patience);
        task->tokens = tokens;
        placed &= !task->dropped;
    }
    return placed;
}

/* Of the pages that a sequence would free, those that the offer would go on borrowing. */
static int pages_shared(const struct offer *offer, const struct sequence *sequence)
{
    int shared = 0;
    for (int i = 0; sequence->borrowed && i < offer->demand->prompt_count; i++)
        shared += sequence_pages_shared(sequence, &offer->prefixes[i]);
    return MIN(shared, sequence->borrowed);
}

static int free_pages(const struct offer *offer)
{
    const struct scheduler *scheduler = offer->scheduler;
    int pages = scheduler->agenda.free_pages - scheduler->agenda.elder_pages;
    for (int i = 0; i < scheduler->count; i++)
        if (!sequence_is_promised(scheduler->sequences[i]))
            pages -= pages_shared(offer, scheduler->sequences[i]);
    return pages - offer->newly_borrowed;
}

static bool place_admitted(const struct offer *offer, int from, int to, bool goes_on)
{
    struct agenda *agenda = &offer->scheduler->agenda;
    struct timeline *timeline = &offer->scheduler->timeline;
    bool fine = true;
    for (int i = from; i < to && (fine || goes_on); i++) {
        struct task *task = &agenda->tasks[i];
        if (task->dropped)
            continue;
        int shared = pages_shared(offer, agenda->sequences[i]);
        task->pages_freed -= shared;
        timeline_place(timeline, task, timeline_earliest(timeline, task), INFINITY);
        task->pages_freed += shared;
        fine &= !task->dropped &&
                timeline_slack(timeline, task) >= MIN(agenda->slack[i], 0) - AGENDA_EPSILON;
        task->dropped = false;
    }
    return fine;
}

static bool place_in_order(struct offer *offer, bool goes_on)
{
    struct scheduler *scheduler = offer->scheduler;
    const struct agenda *agenda = &scheduler->agenda;
    int before = 0;
    while (before < agenda->count &&
           scheduler_rank(agenda->sequences[before]) <= demand_deadline(offer->demand))
        before++;
    bool fine = place_admitted(offer, 0, before, goes_on);
    if (fine || goes_on)
        fine &= place_offer(offer, goes_on ? INFINITY : 1);
    if (fine || goes_on)
        fine &= place_admitted(offer, before, agenda->count, goes_on);
    for (int i = 0; fine && i < offer->demand->prompt_count; i++)
        fine = timeline_slack(&scheduler->timeline, &offer->tasks[i]) >= 0;
    return fine;
}

/* A request with no budget goes behind everything admitted. */
static void place_last(struct offer *offer)
{
    struct scheduler *scheduler = offer->scheduler;
    place_admitted(offer, 0, scheduler->agenda.count, true);
    for (int i = 0; i < scheduler->count; i++) {
        if (sequence_is_promised(scheduler->sequences[i]))
            continue;
        struct run run = sequence_run(scheduler->sequences[i]);
        struct task task = {0};
        price_prefill(&task, &scheduler->agenda.pricing, &run);
        price_decode(&task, &scheduler->agenda.pricing, &run);
        timeline_append(&scheduler->timeline, &task);
    }
    for (int i = 0; i < offer->demand->prompt_count; i++)
        timeline_append(&scheduler->timeline, &offer->tasks[i]);
}

static bool has_place(const struct offer *offer)
{
    return offer->scheduler->count + offer->demand->prompt_count <= SCHEDULER_MAX_SEQUENCES;
}

struct forecast offer_forecast(const struct offer *offer)
{
    const struct scheduler *scheduler = offer->scheduler;
    double first_token = offer_first_token_alone(offer), total = offer_total_alone(offer);
    if (scheduler->count && has_place(offer)) {
        int first_step = 0, last_step = 0;
        for (int i = 0; i < offer->demand->prompt_count; i++) {
            first_step = MAX(first_step, offer->tasks[i].start + offer->tasks[i].slices);
            last_step = MAX(last_step, task_end(&offer->tasks[i]));
        }
        double decode = total - first_token;
        first_token = timeline_time(&scheduler->timeline, first_step);
        total = timeline_time(&scheduler->timeline, last_step);
        if (isinf(offer->demand->deadline) && isfinite(offer->demand->first_token_deadline))
            total = MAX(total, first_token + decode);
    }
    double waited = scheduler->agenda.origin - offer->demand->arrival;
    return (struct forecast){offer->chunk_size, waited + first_token, waited + total,
                             offer->new_tokens, offer->cached_tokens, offer->pages};
}

bool offer_try(struct offer *offer, bool goes_on)
{
    struct scheduler *scheduler = offer->scheduler;
    if (!has_place(offer))
        return false;
    timeline_reset(&scheduler->timeline, scheduler->agenda.pricing.shared_cost, free_pages(offer));
    if (isinf(demand_deadline(offer->demand))) {
        place_last(offer);
        return true;
    }
    /* An idle server refuses nothing that it can begin. */
    bool idle = scheduler_is_idle(scheduler);
    return place_in_order(offer, goes_on || idle) || idle;
}
