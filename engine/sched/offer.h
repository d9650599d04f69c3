/* A request priced at one chunk size: how it would fare alone, and among the admitted work. */
#pragma once

#include "engine/sched/planner.h"

struct offer {
    struct scheduler *scheduler; /* with its agenda built */
    const struct demand *demand;
    int chunk_size;
    int room;       /* the most new tokens that every prompt's pages could hold; may be 0 */
    int new_tokens; /* as priced */
    struct prefix prefixes[PLANNER_MAX_PROMPTS];
    struct task tasks[PLANNER_MAX_PROMPTS];
    bool compresses; /* a dense model does not, within two spans */
    int cached_tokens, newly_borrowed, pages;
    double prefill, prefill_steps, lone_saving;
    double decode, decode_steps;
};

struct layout offer_layout(const struct scheduler *scheduler, const struct demand *demand,
                           int chunk_size, int prompt);

/* The most tokens, up to `most`, that a sequence can reach in so many pages. */
int tokens_within_pages(const struct layout *layout, int most, int pages);

/* Of the time to a deadline, what later requests may not borrow. */
double demand_cushion(const struct demand *demand);

/* Prices the prompts, of which the cached parts may take `spare_pages`, and so many new tokens. */
void offer_init(struct offer *offer, struct scheduler *scheduler, const struct demand *demand,
                int chunk_size, int new_tokens, int spare_pages);
void offer_set_tokens(struct offer *offer, int new_tokens);

/* Predicted seconds on an idle server. */
double offer_first_token_alone(const struct offer *offer);
double offer_total_alone(const struct offer *offer);

/* How many of its tokens an idle server would give in so many seconds. */
int offer_tokens_alone(struct offer *offer, double seconds);

/* What it takes from other requests when it shares its steps with them. */
double offer_work(const struct offer *offer);

/* Builds the scheduler's timeline with the offer in it. Returns whether the offer is on time and
 * no admitted sequence is later for it. Unless it `goes_on`, it stops at the first failure. */
bool offer_try(struct offer *offer, bool goes_on);

/* Reads the timeline that offer_try() has just built to its end. */
struct forecast offer_forecast(const struct offer *offer);
