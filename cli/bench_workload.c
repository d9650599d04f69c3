#include "cli/bench_workload.h"

#include "engine/base/file.h"
#include "engine/base/json_file.h"
#include "engine/base/random.h"

#include <stddef.h>
#include <string.h>

enum { IDLE_FORMAT = 1, IDLE_MAX_BYTES = 1 << 16 };

double idle_time(const struct idle_times *idle, int prompt_tokens, int new_tokens)
{
    const struct idle_point *low = idle->points, *last = low + idle->count - 1;
    while (low + 1 < last && low[1].prompt_tokens < prompt_tokens)
        low++;
    const struct idle_point *high = MIN(low + 1, last);
    double share = high == low ? 0
                               : log(prompt_tokens / low->prompt_tokens) /
                                     log(high->prompt_tokens / low->prompt_tokens);
    return low->first_token * pow(high->first_token / low->first_token, share) +
           low->each_token * pow(high->each_token / low->each_token, share) * (new_tokens - 1);
}

static bool read_idle_times(struct idle_times *idle, json_t *root)
{
    json_t *points;
    if (json_unpack(root, "{s:F, s:o}", "bytes_per_token", &idle->bytes_per_token, "points",
                    &points) < 0 ||
        json_array_size(points) > IDLE_MAX_POINTS)
        return false;
    idle->count = (int)json_array_size(points);
    for (int i = 0; i < idle->count; i++) {
        struct idle_point *point = &idle->points[i];
        if (json_unpack(json_array_get(points, i), "{s:F, s:F, s:F}", "prompt_tokens",
                        &point->prompt_tokens, "first_token_s", &point->first_token, "each_token_s",
                        &point->each_token) < 0 ||
            point->prompt_tokens <= (i ? point[-1].prompt_tokens : 0) || point->first_token <= 0 ||
            point->each_token <= 0)
            return false;
    }
    return idle->count > 0 && idle->bytes_per_token > 0 && idle->bytes_per_token < 100;
}

int idle_times_load(struct idle_times *idle, const char *path, struct error *err)
{
    CLEANUP(json_decref) json_t *root = NULL;
    TRY(json_file_load(&root, path, IDLE_MAX_BYTES, err));
    if (json_number_value(json_object_get(root, "format")) != IDLE_FORMAT ||
        !read_idle_times(idle, root))
        return error_set(err, -EINVAL, "%s: does not hold idle times of format %d", path,
                         IDLE_FORMAT);
    return 0;
}

int idle_times_save(const struct idle_times *idle, const char *path, struct error *err)
{
    CLEANUP(json_decref)
    json_t *root = json_pack("{s:i, s:f, s:[]}", "format", IDLE_FORMAT, "bytes_per_token",
                             idle->bytes_per_token, "points");
    for (int i = 0; i < idle->count; i++) {
        const struct idle_point *point = &idle->points[i];
        json_t *item =
            json_pack("{s:f, s:f, s:f}", "prompt_tokens", point->prompt_tokens, "first_token_s",
                      point->first_token, "each_token_s", point->each_token);
        if (json_array_append_new(json_object_get(root, "points"), item) < 0)
            return error_memory(err);
    }
    return json_file_save(path, root, err);
}

/* Gives the double at `field` of each offer a value from another n-th of [0, 1), in random order.
 * A short test then has its fair share of long prompts and of bursts, which plain draws lack. */
static void draw_strata(struct offer *offers, int count, size_t field, struct random *random)
{
    for (int i = 0; i < count; i++) {
        double *last = (double *)((char *)&offers[i] + field);
        double *other = (double *)((char *)&offers[random_below(random, i + 1)] + field);
        *last = *other;
        *other = (i + random_uniform(random)) / count;
    }
}

static double along(struct range range, double share)
{
    return range.low + share * (range.high - range.low);
}

double workload_draw(struct offer *offers, const struct workload *workload,
                     const struct idle_times *idle)
{
    struct random random = {workload->seed};
    int count = workload->requests;
    memset(offers, 0, count * sizeof *offers);
    draw_strata(offers, count, offsetof(struct offer, arrival), &random);
    draw_strata(offers, count, offsetof(struct offer, idle), &random);
    draw_strata(offers, count, offsetof(struct offer, budget), &random);

    double work = 0;
    for (struct offer *offer = offers; offer < offers + count; offer++) {
        struct range lengths = workload->prompt_tokens;
        double share = pow(offer->idle, workload->skew);
        offer->prompt_tokens = (int)lround(lengths.low * pow(lengths.high / lengths.low, share));
        offer->new_tokens = (int)lround(along(workload->new_tokens, random_uniform(&random)));
        offer->text_start = random_uniform(&random);
        offer->idle = idle_time(idle, offer->prompt_tokens, offer->new_tokens);
        offer->budget = offer->idle * along(workload->budget_factor, offer->budget);
        work += offer->idle;
    }

    double rate = workload->rate > 0 ? workload->rate : workload->intensity * count / work;
    double time = 0;
    for (struct offer *offer = offers; offer < offers + count; offer++) {
        double gap = -log1p(-offer->arrival) / rate;
        offer->arrival = time;
        time += gap;
    }
    return rate;
}
