/* Draws the requests of a scenario's traffic. */
#include "tests/sim/sim.h"

double draw_gap(struct clients *clients)
{
    const struct traffic *traffic = &clients->scenario->traffic;
    if (chance(&clients->random, traffic->bursts))
        return 0;
    return -log1p(-random_uniform(&clients->random)) / traffic->rate / (1 - traffic->bursts);
}

/* Mostly short. A shared document is followed by a question of the prompt's own. */
static int draw_prompt(int32_t *tokens, struct clients *clients)
{
    const struct traffic *traffic = &clients->scenario->traffic;
    struct random *random = &clients->random;
    double ratio = (double)traffic->longest_prompt / traffic->shortest_prompt;
    int count = (int)(traffic->shortest_prompt * pow(ratio, pow(random_uniform(random), 2)));
    int shared = chance(random, traffic->shared_documents) ? count - random_below(random, 40) : 0;
    int document = random_below(random, SIM_DOCUMENTS), own = random_below(random, 1 << 30);
    for (int i = 0; i < count; i++)
        tokens[i] = i < shared ? document + i % 7 : own + i;
    return count;
}

static void draw_sizes(struct demand *demand, struct clients *clients)
{
    const struct traffic *traffic = &clients->scenario->traffic;
    struct random *random = &clients->random;
    int sizes = clients->scenario->options.chunk_size_count;
    demand->coarsest = traffic->all_finest ? 0 : sizes - 1;
    if (chance(random, traffic->pinned))
        demand->finest = demand->coarsest = random_below(random, sizes);
    else if (chance(random, traffic->capped))
        demand->coarsest = random_below(random, sizes);
}

static void draw_budgets(struct sim_request *request, struct clients *clients, double tokens,
                         int reply)
{
    const struct traffic *traffic = &clients->scenario->traffic;
    struct random *random = &clients->random;
    struct demand *demand = &request->demand;
    double factor = traffic->least_budget +
                    random_uniform(random) * (traffic->most_budget - traffic->least_budget);
    double alone = time_alone(clients->scenario, tokens, reply);
    demand->deadline = demand->first_token_deadline = request->cancel_at = INFINITY;
    if (chance(random, traffic->cancelled))
        request->cancel_at = clients->now + 2 * alone * random_uniform(random);
    if (chance(random, traffic->no_budget))
        return;
    demand->deadline = clients->now + factor * alone;
    if (!chance(random, traffic->first_token_budget))
        return;
    demand->first_token_deadline = clients->now + factor * time_alone(clients->scenario, tokens, 2);
    if (chance(random, 0.5))
        demand->deadline = INFINITY;
}

void draw_request(struct sim_request *request, struct clients *clients)
{
    const struct traffic *traffic = &clients->scenario->traffic;
    struct random *random = &clients->random;
    struct demand *demand = &request->demand;
    *demand = (struct demand){.prompts = request->prompts, .arrival = clients->now};
    demand->prompt_count =
        1 + (chance(random, traffic->lists) ? random_below(random, SIM_MAX_PROMPTS) : 0);
    demand->scores_prompt = chance(random, traffic->scored);
    demand->may_end = chance(random, traffic->no_limit);
    demand->has_limit = !demand->may_end;
    int spread = traffic->longest_reply - traffic->shortest_reply + 1;
    int reply = traffic->shortest_reply + random_below(random, spread), tokens = 0;
    for (int i = 0; i < demand->prompt_count; i++) {
        int count = draw_prompt(clients->prompt_tokens[i], clients);
        int most = demand->has_limit ? count + reply : SIM_CONTEXT;
        request->prompts[i] = (struct prompt){clients->prompt_tokens[i], count, most};
        request->sequences[i] = (struct sim_sequence){
            .request = request,
            .name = random_next(random),
            .natural_length = demand->may_end ? 1 + random_below(random, spread) : SIM_CONTEXT,
        };
        tokens += count;
    }
    draw_sizes(demand, clients);
    draw_budgets(request, clients, tokens, reply);
}
