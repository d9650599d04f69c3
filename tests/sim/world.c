/* Plays the event loop and the engine's thread. Requests arrive, leave and are cut while a step
 * runs, as they do in the server. */
#include "tests/sim/sim.h"

#include <stdarg.h>
#include <stdio.h>

static const double GOOD_FORECAST = 0.05;

void sim_fail(const struct world *world, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "seed %llu fails at %.4f s: ", (unsigned long long)world->scenario->seed,
            world->now);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void free_request(struct sim_request *request)
{
    for (int i = 0; i < request->demand.prompt_count; i++)
        sequence_destroy(&request->sequences[i].sequence);
    free(request);
}
DEFINE_CLEANUP(struct sim_request *, free_request)

static void admit(struct world *world, struct sim_request *request, const struct forecast *forecast)
{
    const struct demand *demand = &request->demand;
    double budget = MIN(demand->deadline, demand->first_token_deadline) - demand->arrival;
    request->forecast = *forecast;
    request->unfinished = demand->prompt_count;
    request->alone = !world->live_count;
    for (int i = 0; i < demand->prompt_count; i++)
        request->sequences[i].sequence.owner = &request->sequences[i];
    if (world->live_count)
        world->live[0]->alone = false;
    world->live[world->live_count++] = request;
    /* An idle server takes on what it can only just do, and promises nothing by that. */
    request->firm =
        world->scheduler->count > demand->prompt_count || plainly_fits(world, demand, forecast);
    if (isfinite(budget)) {
        double whole = isfinite(demand->deadline) ? demand->deadline - demand->arrival : budget;
        world->longest_budget = MAX(world->longest_budget, whole);
        world->tally->promised++;
    }
    world->tally->at_size[__builtin_ctz(forecast->chunk_size)]++;
}

static void arrive(struct world *world)
{
    CLEANUP(free_request) struct sim_request *request = malloc(sizeof *request);
    REQUIRE(world, request, "out of memory");
    draw_request(request, world);
    world->tally->offered++;
    struct decision decision;
    struct forecast each[MAX_CHUNK_SIZES];
    struct forecast *forecasts = !world->live_count || world->tally->offered % 8 == 0 ? each : NULL;
    struct error err;
    if (planner_decide(&decision, forecasts, world->scheduler, &request->demand, world->now,
                       &err)) {
        world->tally->too_large++;
        return;
    }
    check_decision(world, &request->demand, &decision, forecasts);
    struct sequence *sequences[SIM_MAX_PROMPTS];
    for (int i = 0; i < request->demand.prompt_count; i++)
        sequences[i] = &request->sequences[i].sequence;
    REQUIRE(world, planner_apply(world->scheduler, &request->demand, &decision, sequences),
            "out of memory");
    world->tally->impossible += decision.verdict == VERDICT_IMPOSSIBLE;
    world->tally->busy += decision.verdict == VERDICT_BUSY;
    if (decision.verdict == VERDICT_ADMITTED)
        admit(world, TAKE(request), &decision.chosen);
}

static void end_sequence(struct world *world, struct sim_sequence *sim, bool by_model)
{
    if (sim->ended)
        return;
    sim->ended = true;
    sim->request->unfinished--;
    world->tally->cached_tokens += sim->sequence.cached_tokens;
    scheduler_remove(world->scheduler, &sim->sequence, by_model);
}

static double deadline_of(const struct sim_request *request)
{
    const struct demand *demand = &request->demand;
    for (int i = 0; i < demand->prompt_count; i++)
        if (!sequence_generated(&request->sequences[i].sequence))
            return MIN(demand->deadline, demand->first_token_deadline);
    return demand->deadline;
}

static void cut(struct world *world, struct sim_request *request)
{
    bool cancelled = request->cancel_at < deadline_of(request), broken = false;
    for (int i = 0; i < request->demand.prompt_count; i++) {
        struct sim_sequence *sim = &request->sequences[i];
        broken |= request->firm && !sim->ended &&
                  sequence_generated(&sim->sequence) < request->forecast.new_tokens;
        end_sequence(world, sim, false);
    }
    REQUIRE(world, !broken || cancelled || !world->scenario->machine.exact,
            "the request of %.4f s lost tokens that were planned for it", request->demand.arrival);
    world->tally->cancelled += cancelled;
    world->tally->cut += !cancelled;
    world->tally->broken += broken && !cancelled;
}

static double end_time(const struct sim_request *request)
{
    return MIN(request->cancel_at, deadline_of(request));
}

/* Arrivals, cancellations and deadlines up to `until`, in order. */
static void handle_events(struct world *world, double until, double *arrival, int *to_come)
{
    for (;;) {
        struct sim_request *first = NULL;
        for (int i = 0; i < world->live_count; i++)
            if (world->live[i]->unfinished &&
                (!first || end_time(world->live[i]) < end_time(first)))
                first = world->live[i];
        double ends = first ? end_time(first) : INFINITY, arrives = *to_come ? *arrival : INFINITY;
        if (MIN(ends, arrives) > until)
            break;
        world->now = MIN(ends, arrives);
        if (first && ends <= arrives) {
            cut(world, first);
        } else {
            arrive(world);
            *arrival += draw_gap(world);
            --*to_come;
        }
    }
    world->now = until;
}

static void complete(struct world *world, const struct sim_request *request)
{
    const struct demand *demand = &request->demand;
    world->tally->whole++;
    if (!request->alone || demand->may_end || demand->prompt_count > 1)
        return;
    double error = request->forecast.total / (world->now - demand->arrival) - 1;
    world->tally->idle_forecasts++;
    world->tally->good_idle_forecasts += fabs(error) <= GOOD_FORECAST;
}

static void give_token(struct world *world, struct sim_sequence *sim)
{
    struct sequence *sequence = &sim->sequence;
    if (sim->ended || sequence->position < sequence->count)
        return;
    sequence_append(sequence, (sequence->tokens[sequence->count - 1] * 5L + 1) % 1000);
    bool by_model = sequence_generated(sequence) == sim->natural_length;
    if (!by_model && sequence->count < sequence->most)
        return;
    end_sequence(world, sim, by_model);
    if (!sim->request->unfinished)
        complete(world, sim->request);
}

static void forget_ended(struct world *world)
{
    int kept = 0;
    for (int i = 0; i < world->live_count; i++) {
        if (world->live[i]->unfinished)
            world->live[kept++] = world->live[i];
        else
            free_request(world->live[i]);
    }
    world->live_count = kept;
}

static void play(struct world *world)
{
    int to_come = world->scenario->traffic.requests;
    double arrival = 0;
    while (to_come || world->live_count) {
        struct batch *batch = scheduler_plan(world->scheduler, world->now);
        if (!batch) {
            handle_events(world, arrival, &arrival, &to_come);
            world->unbudgeted_served = world->now;
            continue;
        }
        check_step(world, batch);
        int count = batch->count;
        handle_events(world, world->now + fake_run(world, batch), &arrival, &to_come);
        check_pages(world);
        scheduler_commit(world->scheduler, world->now, true);
        for (int i = 0; i < count; i++)
            give_token(world, batch->slices[i].owner);
        forget_ended(world);
        world->tally->steps++;
    }
    check_pages(world);
    REQUIRE(world, !world->scheduler->table.held, "pages are held after the last request");
}

void world_run(struct tally *tally, const struct scenario *scenario)
{
    struct cost_model cost;
    machine_calibrate(&cost, &scenario->machine, &scenario->options);
    struct world world = {
        .scenario = scenario,
        .traffic_random = {scenario->seed * 3 + 1},
        .machine_random = {scenario->seed * 3 + 2},
        .scheduler = scheduler_new(&scenario->options, &cost),
        .contents = calloc(scenario->options.pages, sizeof(uint64_t)),
        .counts = calloc(scenario->options.pages, 2 * sizeof(int)),
        .tally = tally,
    };
    REQUIRE(&world, world.scheduler && world.contents && world.counts, "out of memory");
    play(&world);
    tally->preemptions += (long)world.scheduler->preemptions;
    scheduler_free(world.scheduler);
    free(world.contents);
    free(world.counts);
}
