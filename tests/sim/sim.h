/* A seeded simulator: the real scheduler, planner and page table, with a fake clock and engine.
 *
 * A seed makes a world: a model, a machine, an amount of memory and a kind of traffic, which a
 * proxy spreads over one replica or many. The world runs until its last request has ended, and is
 * checked at every decision and every step. */
#pragma once

#include "engine/base/random.h"
#include "engine/sched/planner.h"
#include "tests/sim/machine.h"

enum { SIM_MAX_PROMPTS = 6, SIM_DOCUMENTS = 4, SIM_MAX_REPLICAS = 100 };

/* Shares of requests, unless named otherwise. */
struct traffic {
    int requests;
    double rate;   /* a second */
    double bursts; /* that come with the one before */
    int shortest_prompt, longest_prompt, shortest_reply, longest_reply;
    double least_budget, most_budget; /* multiples of a request's time alone */
    bool peer_budgets;                /* on a server several times slower */
    double no_budget, first_token_budget, no_limit, pinned, capped, lists, scored, cancelled;
    double shared_documents;
    bool all_finest; /* every request pins the finest size */
};

struct scenario {
    uint64_t seed;
    int replicas;
    struct scheduler_options options;
    struct machine machine;
    struct traffic traffic;
};

struct tally {
    long offered, impossible, busy, too_large, cancelled;
    long whole, cut;
    long promised, broken; /* admitted with a budget; cut short of the tokens planned */
    long steps, preemptions, cached_tokens;
    long at_size[MAX_CHUNK_SIZES];
    long idle_forecasts, good_idle_forecasts;
};

struct sim_sequence {
    struct sequence sequence;
    struct sim_request *request;
    uint64_t name;
    int natural_length; /* where the model would end the reply */
    bool ended;
    int hashed;
    uint64_t page_hashes[SIM_CONTEXT / PAGE_ENTRIES + 2];
};

struct sim_request {
    struct demand demand;
    struct prompt prompts[SIM_MAX_PROMPTS];
    struct forecast forecast;
    double cancel_at;
    bool firm;  /* its tokens were promised with a margin */
    bool alone; /* from its arrival to its end */
    int unfinished;
    struct sim_sequence sequences[SIM_MAX_PROMPTS];
};

struct clients {
    const struct scenario *scenario;
    struct random random;
    double now;
    int32_t prompt_tokens[SIM_MAX_PROMPTS][SIM_CONTEXT]; /* of the request drawn last */
};

struct replica {
    const struct scenario *scenario;
    struct random random;
    double now;
    struct scheduler *scheduler;
    struct batch *batch; /* the running step, or NULL */
    double step_end;
    uint64_t *contents; /* for each page, a hash of what was last written there */
    int *counts;        /* scratch, two for each page */
    int touched_pages;
    int live_count;
    struct sim_request *live[2 * SCHEDULER_MAX_SEQUENCES];
    double longest_budget, unbudgeted_served; /* when such a sequence last ran, or none waited */
    struct tally *tally;
};

enum reply { REPLY_ADMITTED, REPLY_BUSY, REPLY_IMPOSSIBLE, REPLY_TOO_LARGE };

static inline bool chance(struct random *random, double share)
{
    return random_uniform(random) < share;
}

/* Names the seed, and exits. */
_Noreturn void sim_fail(const struct replica *replica, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define REQUIRE(replica, condition, ...) ((condition) ? (void)0 : sim_fail(replica, __VA_ARGS__))

/* scenario.c */
struct scenario scenario_random(uint64_t seed);
/* The load test's default traffic, at so many requests a second. */
struct scenario scenario_load_test(uint64_t seed, double rate, bool all_finest);
/* The same with budgets by catd's own idle times, at `rate` for each replica. */
struct scenario scenario_fleet(int replicas, int requests, double rate, bool all_finest);
/* Nothing in it can surprise the cost model. */
bool scenario_is_calm(const struct scenario *scenario);
/* Roughly a request's time alone at the finest size. */
double time_alone(const struct scenario *scenario, double prompt, double reply);

/* clients.c */
void draw_request(struct sim_request *request, struct clients *clients);
double draw_gap(struct clients *clients);

/* engine.c */
/* Checks what the step reads, writes its pages, and returns how long it takes. */
double fake_run(struct replica *replica, const struct batch *batch);

/* checks.c */
bool plainly_fits(const struct replica *replica, const struct demand *demand,
                  const struct forecast *forecast);
void check_decision(struct replica *replica, const struct demand *demand,
                    const struct decision *decision, const struct forecast *forecasts);
void check_step(struct replica *replica, const struct batch *batch);
void check_pages(struct replica *replica);

/* replica.c */
void replica_start(struct replica *replica, const struct scenario *scenario, uint64_t seed,
                   struct tally *tally);
/* Runs it up to that time, unless it is already past. */
void replica_advance(struct replica *replica, double until);
/* The replica owns a request that it admits. Any other is as it was. */
enum reply replica_offer(struct replica *replica, struct sim_request *request);
/* Runs it until it is idle, and frees what it holds. */
void replica_drain(struct replica *replica);
void free_request(struct sim_request *request);

/* world.c: adds the outcome to the tally. */
void world_run(struct tally *tally, const struct scenario *scenario);
