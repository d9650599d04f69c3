/* Clients, replicas, and between them nginx as docs/examples/nginx.conf sets it up: a request's id
 * is hashed onto a ring, and after a 429 it goes to the next replica there that it has not tried.
 */
#include "tests/sim/sim.h"

enum { RING_POINTS_EACH = 160, PROXY_TRIES = 3 };

/* Seconds that a refusal takes. X-Request-Start counts them against the budget. */
static const double REFUSAL_TIME = 0.001;

struct ring_point {
    double position;
    struct replica *replica;
};

struct world {
    struct clients clients;
    struct replica replicas[SIM_MAX_REPLICAS];
    struct random ids;
    int ring_size;
    struct ring_point ring[SIM_MAX_REPLICAS * RING_POINTS_EACH];
};

static int by_position(const void *a, const void *b)
{
    const struct ring_point *left = a, *right = b;
    return (left->position > right->position) - (left->position < right->position);
}

/* The points fall at random, so some replicas get a fifth more than their share, as under nginx. */
static void make_ring(struct world *world, int replicas)
{
    world->ring_size = replicas * RING_POINTS_EACH;
    for (int i = 0; i < world->ring_size; i++)
        world->ring[i] =
            (struct ring_point){random_uniform(&world->ids), &world->replicas[i % replicas]};
    qsort(world->ring, world->ring_size, sizeof *world->ring, by_position);
}

/* The replicas that a new request may try, in order. Returns how many. */
static int route(struct replica *order[PROXY_TRIES], struct world *world)
{
    double position = random_uniform(&world->ids);
    int point = 0, count = 0;
    while (point < world->ring_size && world->ring[point].position < position)
        point++;
    for (; count < MIN(PROXY_TRIES, world->clients.scenario->replicas); point++) {
        struct replica *next = world->ring[point % world->ring_size].replica;
        bool tried = false;
        for (int i = 0; i < count; i++)
            tried |= order[i] == next;
        if (!tried)
            order[count++] = next;
    }
    return count;
}

static void send_request(struct world *world, struct tally *tally)
{
    struct sim_request *request = malloc(sizeof *request);
    REQUIRE(world->replicas, request, "out of memory");
    draw_request(request, &world->clients);
    tally->offered++;
    struct replica *order[PROXY_TRIES];
    enum reply reply = REPLY_BUSY;
    for (int i = 0, tries = route(order, world); i < tries && reply == REPLY_BUSY; i++) {
        replica_advance(order[i], world->clients.now + i * REFUSAL_TIME);
        reply = replica_offer(order[i], request);
    }
    tally->busy += reply == REPLY_BUSY;
    tally->impossible += reply == REPLY_IMPOSSIBLE;
    tally->too_large += reply == REPLY_TOO_LARGE;
    if (reply != REPLY_ADMITTED)
        free_request(request);
}

void world_run(struct tally *tally, const struct scenario *scenario)
{
    static struct world world; /* too large for the stack */
    world.clients = (struct clients){.scenario = scenario, .random = {scenario->seed * 3 + 1}};
    world.ids = (struct random){scenario->seed * 3 + 3};
    make_ring(&world, scenario->replicas);
    for (int i = 0; i < scenario->replicas; i++)
        replica_start(&world.replicas[i], scenario, (scenario->seed + i) * 3 + 2, tally);
    for (int i = 0; i < scenario->traffic.requests; i++) {
        send_request(&world, tally);
        world.clients.now += draw_gap(&world.clients);
    }
    for (int i = 0; i < scenario->replicas; i++)
        replica_drain(&world.replicas[i]);
}
