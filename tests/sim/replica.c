/* Plays one daemon's event loop and engine thread. Requests arrive, leave and are cut while a step
 * runs, as they do in the server. */
#include "tests/sim/sim.h"

#include <stdarg.h>
#include <stdio.h>

static const double GOOD_FORECAST = 0.05;

void sim_fail(const struct replica *replica, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "seed %llu fails at %.4f s: ", (unsigned long long)replica->scenario->seed,
            replica->now);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void free_request(struct sim_request *request)
{
    for (int i = 0; i < request->demand.prompt_count; i++)
        sequence_destroy(&request->sequences[i].sequence);
    free(request);
}

static void admit(struct replica *replica, struct sim_request *request,
                  const struct forecast *forecast)
{
    const struct demand *demand = &request->demand;
    double budget = MIN(demand->deadline, demand->first_token_deadline) - demand->arrival;
    request->forecast = *forecast;
    request->unfinished = demand->prompt_count;
    request->alone = !replica->live_count;
    for (int i = 0; i < demand->prompt_count; i++)
        request->sequences[i].sequence.owner = &request->sequences[i];
    if (replica->live_count)
        replica->live[0]->alone = false;
    replica->live[replica->live_count++] = request;
    /* An idle server takes on what it can only just do, and promises nothing by that. */
    request->firm =
        replica->scheduler->count > demand->prompt_count || plainly_fits(replica, demand, forecast);
    if (isfinite(budget)) {
        double whole = isfinite(demand->deadline) ? demand->deadline - demand->arrival : budget;
        replica->longest_budget = MAX(replica->longest_budget, whole);
        replica->tally->promised++;
    }
    replica->tally->at_size[__builtin_ctz(forecast->chunk_size)]++;
}

enum reply replica_offer(struct replica *replica, struct sim_request *request)
{
    struct decision decision;
    struct forecast each[MAX_CHUNK_SIZES];
    struct forecast *forecasts =
        !replica->live_count || replica->tally->offered % 8 == 0 ? each : NULL;
    struct error err;
    if (planner_decide(&decision, forecasts, replica->scheduler, &request->demand, replica->now,
                       &err))
        return REPLY_TOO_LARGE;
    check_decision(replica, &request->demand, &decision, forecasts);
    struct sequence *sequences[SIM_MAX_PROMPTS];
    for (int i = 0; i < request->demand.prompt_count; i++)
        sequences[i] = &request->sequences[i].sequence;
    REQUIRE(replica, planner_apply(replica->scheduler, &request->demand, &decision, sequences),
            "out of memory");
    if (decision.verdict != VERDICT_ADMITTED)
        return decision.verdict == VERDICT_BUSY ? REPLY_BUSY : REPLY_IMPOSSIBLE;
    admit(replica, request, &decision.chosen);
    return REPLY_ADMITTED;
}

static void end_sequence(struct replica *replica, struct sim_sequence *sim, bool by_model)
{
    if (sim->ended)
        return;
    sim->ended = true;
    sim->request->unfinished--;
    replica->tally->cached_tokens += sim->sequence.cached_tokens;
    scheduler_remove(replica->scheduler, &sim->sequence, by_model);
}

static double deadline_of(const struct sim_request *request)
{
    const struct demand *demand = &request->demand;
    for (int i = 0; i < demand->prompt_count; i++)
        if (!sequence_generated(&request->sequences[i].sequence))
            return MIN(demand->deadline, demand->first_token_deadline);
    return demand->deadline;
}

static void cut(struct replica *replica, struct sim_request *request)
{
    bool cancelled = request->cancel_at < deadline_of(request), broken = false;
    for (int i = 0; i < request->demand.prompt_count; i++) {
        struct sim_sequence *sim = &request->sequences[i];
        broken |= request->firm && !sim->ended &&
                  sequence_generated(&sim->sequence) < request->forecast.new_tokens;
        end_sequence(replica, sim, false);
    }
    REQUIRE(replica, !broken || cancelled || !replica->scenario->machine.exact,
            "the request of %.4f s lost tokens that were planned for it", request->demand.arrival);
    replica->tally->cancelled += cancelled;
    replica->tally->cut += !cancelled;
    replica->tally->broken += broken && !cancelled;
}

static double end_time(const struct sim_request *request)
{
    return MIN(request->cancel_at, deadline_of(request));
}

/* Cancellations and deadlines up to `until`, in order. */
static void pass_time(struct replica *replica, double until)
{
    for (;;) {
        struct sim_request *first = NULL;
        for (int i = 0; i < replica->live_count; i++)
            if (replica->live[i]->unfinished &&
                (!first || end_time(replica->live[i]) < end_time(first)))
                first = replica->live[i];
        if (!first || end_time(first) > until)
            break;
        replica->now = end_time(first);
        cut(replica, first);
    }
    replica->now = until;
}

static void complete(struct replica *replica, const struct sim_request *request)
{
    const struct demand *demand = &request->demand;
    replica->tally->whole++;
    if (!request->alone || demand->may_end || demand->prompt_count > 1)
        return;
    double error = request->forecast.total / (replica->now - demand->arrival) - 1;
    replica->tally->idle_forecasts++;
    replica->tally->good_idle_forecasts += fabs(error) <= GOOD_FORECAST;
}

static void give_token(struct replica *replica, struct sim_sequence *sim)
{
    struct sequence *sequence = &sim->sequence;
    if (sim->ended || sequence->position < sequence->count)
        return;
    sequence_append(sequence, (sequence->tokens[sequence->count - 1] * 5L + 1) % 1000);
    bool by_model = sequence_generated(sequence) == sim->natural_length;
    if (!by_model && sequence->count < sequence->most)
        return;
    end_sequence(replica, sim, by_model);
    if (!sim->request->unfinished)
        complete(replica, sim->request);
}

static void forget_ended(struct replica *replica)
{
    int kept = 0;
    for (int i = 0; i < replica->live_count; i++) {
        if (replica->live[i]->unfinished)
            replica->live[kept++] = replica->live[i];
        else
            free_request(replica->live[i]);
    }
    replica->live_count = kept;
}

static bool begin_step(struct replica *replica)
{
    replica->batch = scheduler_plan(replica->scheduler, replica->now);
    if (!replica->batch)
        return false;
    check_step(replica, replica->batch);
    replica->step_end = replica->now + fake_run(replica, replica->batch);
    return true;
}

static void end_step(struct replica *replica)
{
    const struct batch *batch = TAKE(replica->batch);
    int count = batch->count;
    check_pages(replica);
    scheduler_commit(replica->scheduler, replica->now, true);
    for (int i = 0; i < count; i++)
        give_token(replica, batch->slices[i].owner);
    forget_ended(replica);
    replica->tally->steps++;
}

void replica_advance(struct replica *replica, double until)
{
    while (replica->now < until) {
        if (!replica->batch && !begin_step(replica)) {
            replica->now = replica->unbudgeted_served = until;
            return;
        }
        pass_time(replica, MIN(replica->step_end, until));
        if (replica->step_end < until)
            end_step(replica);
    }
}

void replica_start(struct replica *replica, const struct scenario *scenario, uint64_t seed,
                   struct tally *tally)
{
    struct cost_model cost;
    machine_calibrate(&cost, &scenario->machine, &scenario->options);
    *replica = (struct replica){
        .scenario = scenario,
        .random = {seed},
        .scheduler = scheduler_new(&scenario->options, &cost),
        .contents = calloc(scenario->options.pages, sizeof(uint64_t)),
        .counts = calloc(scenario->options.pages, 2 * sizeof(int)),
        .tally = tally,
    };
    REQUIRE(replica, replica->scheduler && replica->contents && replica->counts, "out of memory");
}

void replica_drain(struct replica *replica)
{
    replica_advance(replica, INFINITY);
    check_pages(replica);
    REQUIRE(replica, !replica->scheduler->table.held, "pages are held after the last request");
    replica->tally->preemptions += (long)replica->scheduler->preemptions;
    scheduler_free(replica->scheduler);
    free(replica->contents);
    free(replica->counts);
}
