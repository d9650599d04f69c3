/* The worlds to simulate. */
#include "tests/sim/sim.h"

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

double time_alone(const struct scenario *scenario, double prompt, double reply)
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
    struct scenario scenario = {
        .seed = seed, .replicas = 1, .options = chance(random, 0.25) ? USUAL_CAT : USUAL_DENSE};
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
    struct scenario scenario = {
        seed, 1, USUAL_DENSE, USUAL_MACHINE, {.requests = 1000, .rate = rate}};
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

struct scenario scenario_fleet(int replicas, int requests, double rate, bool all_finest)
{
    struct scenario scenario = scenario_load_test(0, replicas * rate, all_finest);
    scenario.replicas = replicas;
    scenario.traffic.requests = requests;
    scenario.traffic.peer_budgets = false;
    return scenario;
}

bool scenario_is_calm(const struct scenario *scenario)
{
    return scenario->machine.jitter <= 0;
}
