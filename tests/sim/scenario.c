/* Draws worlds, and the requests that arrive in them. */
#include "tests/sim/sim.h"

static bool chance(struct random *random, double share)
{
    return random_uniform(random) < share;
}

/* Uniform in the logarithm. */
static double between(struct random *random, double low, double high)
{
    return low * pow(high / low, random_uniform(random));
}

/* Most worlds leave most features out, so that each is also seen by itself. */
static double sometimes(struct random *random, double most)
{
    return chance(random, 0.4) ? most * random_uniform(random) : 0;
}

static struct machine random_machine(struct random *random)
{
    struct machine machine = USUAL_MACHINE;
    double memory = between(random, 0.7, 3), arithmetic = between(random, 0.7, 3);
    machine.stream *= memory;
    machine.output *= memory;
    machine.entry *= memory;
    machine.row *= arithmetic;
    machine.logit_row *= arithmetic;
    machine.attended *= arithmetic * between(random, 0.7, 1.5);
    machine.exact = chance(random, 0.4);
    if (machine.exact || chance(random, 0.3))
        return machine;
    machine.jitter = between(random, 0.01, 0.2);
    machine.hiccups = sometimes(random, 0.02);
    machine.misjudged = chance(random, 0.3) ? between(random, 0.4, 2.5) : 1;
    if (chance(random, 0.5)) {
        machine.slow_from = between(random, 1, 20);
        machine.slow_until = machine.slow_from + between(random, 1, 20);
        machine.slowdown = between(random, 1.3, 3);
    }
    return machine;
}

/* Roughly a request's time alone at the finest size. */
static double time_alone(const struct scenario *scenario, double prompt, double reply)
{
    const struct machine *machine = &scenario->machine;
    if (scenario->traffic.peer_budgets)
        return prompt * (0.9e-3 + 0.36e-6 * prompt) + reply * (7e-3 + 3.2e-6 * prompt);
    double entries = prompt / scenario->options.chunk_sizes[0];
    return 1.3 * entries * (machine->row + machine->attended * entries / 2) +
           reply * (machine->stream + machine->output + machine->entry * entries);
}

struct scenario scenario_random(uint64_t seed)
{
    struct random state = {seed}, *random = &state;
    struct scenario scenario = {.seed = seed,
                                .options = chance(random, 0.25) ? USUAL_CAT : USUAL_DENSE};
    scenario.options.can_exit &= chance(random, 0.7);
    if (chance(random, 0.4))
        scenario.options.pages = (int)between(random, 10, scenario.options.pages);
    scenario.machine = random_machine(random);
    struct traffic *traffic = &scenario.traffic;
    *traffic = (struct traffic){.requests = 100, .shortest_reply = 1};
    traffic->bursts = sometimes(random, 0.9);
    traffic->shortest_prompt = (int)between(random, 1, 300);
    traffic->longest_prompt = (int)between(random, 300, 7000);
    traffic->longest_reply = (int)between(random, 8, 300);
    traffic->least_budget = between(random, 0.2, 3);
    traffic->most_budget = traffic->least_budget * between(random, 1.5, 20);
    double *shares[] = {&traffic->no_budget, &traffic->first_token_budget,
                        &traffic->no_limit,  &traffic->pinned,
                        &traffic->capped,    &traffic->shared_documents};
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        *shares[i] = sometimes(random, 0.9);
    traffic->lists = sometimes(random, 0.2);
    traffic->scored = sometimes(random, 0.2);
    traffic->cancelled = sometimes(random, 0.4);
    double prompt = sqrt((double)traffic->shortest_prompt * traffic->longest_prompt);
    traffic->rate =
        between(random, 0.05, 6) / time_alone(&scenario, prompt, traffic->longest_reply / 2.0);
    return scenario;
}

struct scenario scenario_load_test(uint64_t seed, double rate, bool all_finest)
{
    struct scenario scenario = {seed, USUAL_DENSE, USUAL_MACHINE, {.requests = 1000, .rate = rate}};
    scenario.options.can_exit = false;
    scenario.machine.jitter = 0.05;
    scenario.machine.hiccups = 0.002;
    struct traffic *traffic = &scenario.traffic;
    traffic->shortest_prompt = 300;
    traffic->longest_prompt = 6000;
    traffic->shortest_reply = 32;
    traffic->longest_reply = 128;
    traffic->least_budget = 1.5;
    traffic->most_budget = 6;
    traffic->peer_budgets = true;
    traffic->all_finest = all_finest;
    return scenario;
}

bool scenario_is_calm(const struct scenario *scenario)
{
    return scenario->machine.jitter <= 0;
}

double draw_gap(struct world *world)
{
    const struct traffic *traffic = &world->scenario->traffic;
    if (chance(&world->traffic_random, traffic->bursts))
        return 0;
    return -log1p(-random_uniform(&world->traffic_random)) / traffic->rate / (1 - traffic->bursts);
}

/* Mostly short. A shared document is followed by a question of the prompt's own. */
static int draw_prompt(int32_t *tokens, struct world *world)
{
    const struct traffic *traffic = &world->scenario->traffic;
    struct random *random = &world->traffic_random;
    double ratio = (double)traffic->longest_prompt / traffic->shortest_prompt;
    int count = (int)(traffic->shortest_prompt * pow(ratio, pow(random_uniform(random), 2)));
    int shared = chance(random, traffic->shared_documents) ? count - random_below(random, 40) : 0;
    int document = random_below(random, SIM_DOCUMENTS), own = random_below(random, 1 << 30);
    for (int i = 0; i < count; i++)
        tokens[i] = i < shared ? document + i % 7 : own + i;
    return count;
}

static void draw_sizes(struct demand *demand, struct world *world)
{
    const struct traffic *traffic = &world->scenario->traffic;
    struct random *random = &world->traffic_random;
    int sizes = world->scenario->options.chunk_size_count;
    demand->coarsest = traffic->all_finest ? 0 : sizes - 1;
    if (chance(random, traffic->pinned))
        demand->finest = demand->coarsest = random_below(random, sizes);
    else if (chance(random, traffic->capped))
        demand->coarsest = random_below(random, sizes);
}

static void draw_budgets(struct sim_request *request, struct world *world, double tokens, int reply)
{
    const struct traffic *traffic = &world->scenario->traffic;
    struct random *random = &world->traffic_random;
    struct demand *demand = &request->demand;
    double factor = traffic->least_budget +
                    random_uniform(random) * (traffic->most_budget - traffic->least_budget);
    double alone = time_alone(world->scenario, tokens, reply);
    demand->deadline = demand->first_token_deadline = request->cancel_at = INFINITY;
    if (chance(random, traffic->cancelled))
        request->cancel_at = world->now + 2 * alone * random_uniform(random);
    if (chance(random, traffic->no_budget))
        return;
    demand->deadline = world->now + factor * alone;
    if (!chance(random, traffic->first_token_budget))
        return;
    demand->first_token_deadline = world->now + factor * time_alone(world->scenario, tokens, 2);
    if (chance(random, 0.5))
        demand->deadline = INFINITY;
}

void draw_request(struct sim_request *request, struct world *world)
{
    const struct traffic *traffic = &world->scenario->traffic;
    struct random *random = &world->traffic_random;
    struct demand *demand = &request->demand;
    *demand = (struct demand){.prompts = request->prompts, .arrival = world->now};
    demand->prompt_count =
        1 + (chance(random, traffic->lists) ? random_below(random, SIM_MAX_PROMPTS) : 0);
    demand->scores_prompt = chance(random, traffic->scored);
    demand->may_end = chance(random, traffic->no_limit);
    demand->has_limit = !demand->may_end;
    int spread = traffic->longest_reply - traffic->shortest_reply + 1;
    int reply = traffic->shortest_reply + random_below(random, spread), tokens = 0;
    for (int i = 0; i < demand->prompt_count; i++) {
        int count = draw_prompt(world->prompt_tokens[i], world);
        int most = demand->has_limit ? count + reply : SIM_CONTEXT;
        request->prompts[i] = (struct prompt){world->prompt_tokens[i], count, most};
        request->sequences[i] = (struct sim_sequence){
            .request = request,
            .name = random_next(random),
            .natural_length = demand->may_end ? 1 + random_below(random, spread) : SIM_CONTEXT,
        };
        tokens += count;
    }
    draw_sizes(demand, world);
    draw_budgets(request, world, tokens, reply);
}
