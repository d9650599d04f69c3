/* The requests of a load test, and the idle times from which their budgets follow. */
#pragma once

#include "engine/base/error.h"

#include <stdint.h>

enum { IDLE_MAX_POINTS = 8 };

/* One server's times for one request at a time. */
struct idle_times {
    double bytes_per_token; /* of the text, so that every server gets the same prompts */
    int count;
    struct idle_point {
        double prompt_tokens, first_token, each_token;
    } points[IDLE_MAX_POINTS]; /* by rising length */
};

/* Between and beyond the points, a time is a power of the prompt's length. */
double idle_time(const struct idle_times *idle, int prompt_tokens, int new_tokens);

/* -ENOENT if there is no such file. */
int idle_times_load(struct idle_times *idle, const char *path, struct error *err);
int idle_times_save(const struct idle_times *idle, const char *path, struct error *err);

struct range {
    double low, high;
};

struct workload {
    int requests;
    uint64_t seed;
    double rate;      /* requests a second, or 0 to go by `intensity` */
    double intensity; /* 1 fills a server that takes one request at a time */
    struct range prompt_tokens, new_tokens, budget_factor;
    double skew; /* 1 spreads lengths evenly on a log scale; more makes more of them short */
};

struct offer {
    double arrival; /* from the test's start */
    double text_start;
    int prompt_tokens, new_tokens;
    double idle, budget;
};

/* Fills `workload->requests` offers in order of arrival, and returns their rate. A seed gives the
 * same requests at every rate. */
double workload_draw(struct offer *offers, const struct workload *workload,
                     const struct idle_times *idle);
