#include "engine/sched/planner.h"

#include "engine/sched/agenda.h"
#include "engine/sched/offer.h"

#include <math.h>

/* A reply of unknown length is sized for this share of replies, and given time for that share if
 * there is time to give. */
static const double LIKELY_REPLIES = 0.75, NEARLY_ALL_REPLIES = 0.97;

/* Of the tokens that an idle server could give, when that is not all: the share that a finer size
 * must reach, and the shares to promise. Promising all would leave no room for anyone to batch. */
static const double NEARLY_AS_MANY = 0.9, PARTIAL_PROMISE = 0.75, LEAST_PROMISE = 0.5;

/* A coarser size is worth its loss only if it saves this share of the time. */
static const double WORTHWHILE_SAVING = 0.03;

/* A sequence with no budget ranks as if it had so many times its prefill: a short prompt overtakes
 * a long one, but only for a while. */
static const double PATIENCE_WITHOUT_BUDGET = 2;

static const double LEAST_RETRY_AFTER = 0.1;

struct planning {
    struct scheduler *scheduler;
    const struct demand *demand;
    double now, start; /* a budget is spent up to `start` whatever runs */
    double backlog;
    int wanted, hoped; /* new tokens */
    struct offer offers[MAX_CHUNK_SIZES];
    /* What an idle server would do. */
    bool usable[MAX_CHUNK_SIZES]; /* allowed, and good for the first token */
    int idle_choice, idle_tokens;
};

static bool has_budget(const struct demand *demand)
{
    return isfinite(demand_deadline(demand));
}

static void count_tokens(struct planning *planning)
{
    const struct demand *demand = planning->demand;
    const struct lengths *lengths = &planning->scheduler->lengths;
    int limit = 0;
    for (int i = 0; i < demand->prompt_count; i++)
        limit = MAX(limit, demand->prompts[i].most - demand->prompts[i].count);
    planning->wanted = planning->hoped = limit;
    if (demand->may_end && !demand->has_limit) {
        int likely = lengths_quantile(lengths, LIKELY_REPLIES);
        int nearly_all = lengths_quantile(lengths, NEARLY_ALL_REPLIES);
        planning->wanted = MIN(limit, likely);
        planning->hoped = MIN(limit, nearly_all);
    }
}

static int refuse_size(const struct planning *planning, int coarsest, struct error *err)
{
    const struct scheduler_options *options = &planning->scheduler->options;
    const struct demand *demand = planning->demand;
    int longest = 0;
    for (int i = 1; i < demand->prompt_count; i++)
        longest = demand->prompts[i].count > demand->prompts[longest].count ? i : longest;
    int tokens = demand->prompts[longest].count, chunk_size = options->chunk_sizes[coarsest];
    struct layout layout = offer_layout(planning->scheduler, demand, chunk_size, longest);
    return error_set(
        err, -EINVAL, "the prompt has %d tokens, and the server's memory holds %d at chunk size %d",
        tokens, tokens_within_pages(&layout, tokens + 1, options->pages) - 1, chunk_size);
}

static bool can_buy_time(const struct planning *planning, int size)
{
    const struct offer *offer = &planning->offers[size];
    return offer->compresses ||
           offer->cached_tokens > planning->offers[planning->demand->finest].cached_tokens;
}

/* Prices every size. With no budget, only the best allowed is usable. */
static int make_offers(struct planning *planning, bool all_sizes, struct error *err)
{
    struct scheduler *scheduler = planning->scheduler;
    const struct demand *demand = planning->demand;
    int coarsest = has_budget(demand) ? demand->coarsest : demand->finest, room = 0;
    int spare = MIN(scheduler_spare_pages(scheduler), scheduler->timeline.least_free_pages);
    for (int size = 0; size < scheduler->options.chunk_size_count; size++) {
        planning->usable[size] = size >= demand->finest && size <= coarsest;
        if (planning->usable[size] || all_sizes)
            offer_init(&planning->offers[size], scheduler, demand,
                       scheduler->options.chunk_sizes[size], planning->wanted, spare);
        if (planning->usable[size])
            room = MAX(room, planning->offers[size].room);
    }
    if (!room)
        return refuse_size(planning, coarsest, err);
    planning->wanted = MIN(planning->wanted, room);
    for (int size = demand->finest; size <= coarsest; size++)
        planning->usable[size] = planning->offers[size].room >= planning->wanted &&
                                 (size == demand->finest || can_buy_time(planning, size));
    return 0;
}

/* Leaves usable the sizes whose first token an idle server gives in time, if there are any. */
static bool check_first_token(struct planning *planning, struct decision *decision)
{
    const struct demand *demand = planning->demand;
    double seconds = demand_deadline(demand) - planning->start;
    double soonest = INFINITY;
    for (int size = demand->finest; size <= demand->coarsest; size++) {
        if (!planning->usable[size])
            continue;
        double first_token = offer_first_token_alone(&planning->offers[size]);
        soonest = MIN(soonest, first_token);
        planning->usable[size] = first_token <= seconds;
    }
    decision->first_token_limits = demand->first_token_deadline < demand->deadline;
    decision->min_budget =
        planning->start - demand->arrival + soonest * cost_margin(&planning->scheduler->cost);
    return soonest <= seconds;
}

/* The longer of the offer's two times on an idle server, each as a share of its budget. */
static double budget_used(const struct planning *planning, int size)
{
    const struct demand *demand = planning->demand;
    const struct offer *offer = &planning->offers[size];
    double now = planning->start;
    double first_token =
        offer_first_token_alone(offer) / MAX(demand->first_token_deadline - now, AGENDA_EPSILON);
    double total = offer_total_alone(offer) / MAX(demand->deadline - now, AGENDA_EPSILON);
    return MAX(first_token, total);
}

static void choose_for_idle_server(struct planning *planning)
{
    const struct demand *demand = planning->demand;
    int tokens[MAX_CHUNK_SIZES], most = 0;
    double least_used = INFINITY;
    for (int size = demand->finest; size <= demand->coarsest; size++) {
        if (!planning->usable[size])
            continue;
        tokens[size] =
            offer_tokens_alone(&planning->offers[size], demand->deadline - planning->start);
        most = MAX(most, tokens[size]);
        least_used = MIN(least_used, budget_used(planning, size));
    }
    /* Within the margin if a size can be; if none can, as near as makes no difference. */
    double safe = 1 / cost_margin(&planning->scheduler->cost);
    double enough = MAX(safe, least_used / (1 - WORTHWHILE_SAVING));
    for (int size = demand->coarsest; size >= demand->finest; size--) {
        if (!planning->usable[size])
            continue;
        bool good = most == planning->wanted
                        ? tokens[size] == most && budget_used(planning, size) <= enough
                        : tokens[size] >= NEARLY_AS_MANY * most;
        if (good || planning->idle_choice < 0)
            planning->idle_choice = size;
    }
    planning->idle_tokens = most;
}

/* Under sustained overload, the time that a request leaves unspent serves the next one. */
static int choose_for_load(const struct planning *planning)
{
    double level = pressure_level(&planning->scheduler->pressure, planning->now, planning->backlog);
    int size = planning->idle_choice;
    double finest = offer_work(&planning->offers[size]), cheapest = finest;
    for (int other = size; other <= planning->demand->coarsest; other++)
        if (planning->usable[other])
            cheapest = MIN(cheapest, offer_work(&planning->offers[other]));
    double enough = MAX(finest - level * (finest - cheapest), cheapest / (1 - WORTHWHILE_SAVING));
    while (!planning->usable[size] || offer_work(&planning->offers[size]) > enough)
        size++;
    return size;
}

/* The finest size from `first` on that fits behind the admitted work with so many tokens, or -1. */
static int find_size(struct planning *planning, int first, int tokens)
{
    double failed_work = INFINITY;
    int failed_pages = INT32_MAX;
    for (int size = first; size <= planning->demand->coarsest; size++) {
        struct offer *offer = &planning->offers[size];
        if (!planning->usable[size])
            continue;
        offer_set_tokens(offer, tokens);
        if (offer_work(offer) >= failed_work && offer->pages >= failed_pages)
            continue;
        if (offer_try(offer, false))
            return size;
        failed_work = offer_work(offer);
        failed_pages = offer->pages;
    }
    return -1;
}

/* Returns the size to admit at, with its offer set to the tokens to promise, or -1. */
static int fit(struct planning *planning, int first)
{
    int size = -1;
    if (planning->idle_tokens < planning->wanted) {
        int least = (int)ceil(LEAST_PROMISE * planning->idle_tokens);
        int usual = (int)(PARTIAL_PROMISE * planning->idle_tokens);
        size = usual > least ? find_size(planning, first, usual) : -1;
        return size < 0 ? find_size(planning, first, least) : size;
    }
    size = find_size(planning, first, planning->wanted);
    if (size < 0 || planning->hoped == planning->wanted || isinf(planning->demand->deadline))
        return size;
    struct offer *offer = &planning->offers[size];
    offer_set_tokens(offer, MIN(planning->hoped, offer->room));
    int idle_tokens = offer_tokens_alone(offer, planning->demand->deadline - planning->start);
    int tokens = MIN(offer->new_tokens, (int)(LEAST_PROMISE * idle_tokens));
    offer_set_tokens(offer, idle_tokens == offer->new_tokens ? idle_tokens : MAX(tokens, 1));
    if (offer->new_tokens < planning->wanted || !offer_try(offer, false))
        offer_set_tokens(offer, planning->wanted);
    return size;
}

/* When the prompts now admitted will have been read, and one sequence at least will have ended. */
static double time_to_retry(const struct scheduler *scheduler)
{
    const struct timeline *timeline = &scheduler->timeline;
    int first_end = timeline->count ? INT32_MAX : 0;
    for (int i = 0; i < timeline->count; i++)
        first_end = MIN(first_end, timeline->placed.end[i]);
    double seconds = timeline_time(timeline, MAX(first_end, (int)timeline->prefill_end));
    return MAX(seconds, LEAST_RETRY_AFTER);
}

static void place_with(struct offer *offer, int tokens)
{
    offer_set_tokens(offer, tokens);
    offer_try(offer, true);
}

static void choose(struct planning *planning, struct decision *decision)
{
    const struct demand *demand = planning->demand;
    if (!check_first_token(planning, decision)) {
        decision->verdict = VERDICT_IMPOSSIBLE;
        return;
    }
    choose_for_idle_server(planning);
    decision->work = offer_work(&planning->offers[planning->idle_choice]);
    int size = fit(planning, choose_for_load(planning));

    if (size < 0) {
        decision->verdict = VERDICT_BUSY;
        return;
    }
    struct offer *offer = &planning->offers[size];
    int promised = offer->new_tokens;
    /* The forecast is for the reply expected, which may be shorter or longer than the promise. */
    bool differs = promised != planning->wanted || planning->hoped != planning->wanted;
    if (differs)
        place_with(offer, planning->wanted);
    decision->chosen = offer_forecast(offer);
    if (differs)
        place_with(offer, promised);
    decision->chosen.new_tokens = promised;
    decision->chosen.total = MIN(decision->chosen.total, demand->deadline - demand->arrival);
    for (int i = 0; i < demand->prompt_count; i++) {
        decision->prefixes[i] = offer->prefixes[i];
        decision->starts[i] = offer->tasks[i].start;
    }
    decision->prefill = offer_first_token_alone(offer);
}

int planner_decide(struct decision *decision, struct forecast *forecasts,
                   struct scheduler *scheduler, const struct demand *demand, double now,
                   struct error *err)
{
    if (scheduler_is_idle(scheduler))
        cost_rest(&scheduler->cost, now);
    agenda_build(scheduler, now);
    *decision = (struct decision){.now = now, .retry_after = time_to_retry(scheduler)};
    struct planning planning;
    planning.scheduler = scheduler;
    planning.demand = demand;
    planning.now = now;
    planning.start = now + AGENDA_DELIVERY;
    planning.backlog = timeline_time(&scheduler->timeline, timeline_steps(&scheduler->timeline));
    planning.idle_choice = -1;
    count_tokens(&planning);
    TRY(make_offers(&planning, forecasts != NULL, err));
    for (int size = 0; forecasts && size < scheduler->options.chunk_size_count; size++) {
        offer_try(&planning.offers[size], true);
        forecasts[size] = offer_forecast(&planning.offers[size]);
    }
    choose(&planning, decision);
    return 0;
}

static void enrol(struct scheduler *scheduler, const struct demand *demand,
                  const struct decision *decision, int index, struct sequence *sequence)
{
    int tokens = decision->chosen.new_tokens;
    /* A generous limit must not keep others waiting for pages that will never be used. */
    if (isinf(demand->deadline) && demand->may_end) {
        int likely = lengths_quantile(&scheduler->lengths, LIKELY_REPLIES);
        tokens = MIN(tokens, likely);
    }
    sequence->request = scheduler->requests;
    sequence->deadline = demand->deadline;
    sequence->first_token_deadline = demand->first_token_deadline;
    sequence->cushion = demand_cushion(demand);
    sequence->share = scheduler->agenda.share;
    sequence->due = decision->now + PATIENCE_WITHOUT_BUDGET * decision->prefill;
    sequence->planned = MIN(sequence->count + tokens, sequence->most);
    sequence->may_end = demand->may_end;
    sequence->planned_step = decision->starts[index];
    /* A promise rests on the cached pages, so they must stay. */
    if (has_budget(demand))
        sequence_borrow(sequence, &scheduler->table, decision->prefixes[index]);
    scheduler->sequences[scheduler->count++] = sequence;
}

bool planner_apply(struct scheduler *scheduler, const struct demand *demand,
                   const struct decision *decision, struct sequence *const *sequences)
{
    if (has_budget(demand) && decision->verdict != VERDICT_IMPOSSIBLE)
        pressure_note(&scheduler->pressure, decision->now, decision->work,
                      demand_deadline(demand) - demand->arrival, decision->verdict == VERDICT_BUSY);
    if (decision->verdict != VERDICT_ADMITTED)
        return true;
    for (int i = 0; i < demand->prompt_count; i++) {
        const struct prompt *prompt = &demand->prompts[i];
        struct layout layout = offer_layout(scheduler, demand, decision->chosen.chunk_size, i);
        int most = tokens_within_pages(&layout, prompt->most, scheduler->table.count);
        if (!sequence_init(sequences[i], &layout, prompt->tokens, most))
            return false;
    }
    /* The timeline that admitted it is the one to fall back on. */
    const struct agenda *agenda = &scheduler->agenda;
    for (int i = 0; has_budget(demand) && i < agenda->count; i++)
        agenda->sequences[i]->planned_step = agenda->tasks[i].start;
    scheduler->requests++;
    for (int i = 0; i < demand->prompt_count; i++)
        enrol(scheduler, demand, decision, i, sequences[i]);
    return true;
}
