#include "server/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* They suit seconds and ratios alike. */
static const double bounds[METRICS_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                               0.5,   1,      2.5,   5,    10,    25,   60,  300};

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[OUTCOME_COUNT] = {"complete", "deadline",   "cancelled",
                                                     "failed",   "impossible", "busy"};
    return names[outcome];
}

void metrics_count_reply(struct metrics *metrics, const char *route, unsigned status)
{
    for (size_t i = 0; i < COUNT_OF(metrics->replies); i++) {
        struct reply_count *kind = &metrics->replies[i];
        if (!kind->route || (kind->status == status && strcmp(kind->route, route) == 0)) {
            *kind = (struct reply_count){route, status, kind->count + 1};
            return;
        }
    }
}

void metrics_observe(struct metrics *metrics, enum histogram_name name, double value)
{
    if (isnan(value))
        return;
    int bucket = 0;
    while (bucket < METRICS_BUCKETS && value > bounds[bucket])
        bucket++;
    metrics->histograms[name].buckets[bucket]++;
    metrics->histograms[name].sum += value;
}

static void describe(struct text_buffer *out, const char *name, const char *type, const char *help)
{
    text_printf(out, "# HELP catd_%s %s\n# TYPE catd_%s %s\n", name, help, name, type);
}

static void write_labelled(struct text_buffer *out, const struct metrics *metrics,
                           const struct engine_info *info, const struct engine_stats *stats)
{
    describe(out, "requests_total", "counter", "Generation requests, by how they ended.");
    for (int i = 0; i < OUTCOME_COUNT; i++)
        text_printf(out, "catd_requests_total{outcome=\"%s\"} %" PRIu64 "\n", outcome_name(i),
                    metrics->outcomes[i]);
    describe(out, "chunk_size_requests_total", "counter", "Admitted requests, by chunk size.");
    for (int i = 0; i < info->chunk_size_count; i++)
        text_printf(out, "catd_chunk_size_requests_total{chunk_size=\"%d\"} %" PRIu64 "\n",
                    info->chunk_sizes[i], metrics->chunk_sizes[i]);
    describe(out, "http_requests_total", "counter", "HTTP requests; 499 means the client left.");
    for (size_t i = 0; i < COUNT_OF(metrics->replies) && metrics->replies[i].route; i++)
        text_printf(out, "catd_http_requests_total{route=\"%s\",status=\"%u\"} %" PRIu64 "\n",
                    metrics->replies[i].route, metrics->replies[i].status,
                    metrics->replies[i].count);
    describe(out, "sequences", "gauge", "Sequences that the engine has admitted.");
    text_printf(out, "catd_sequences{state=\"waiting\"} %d\ncatd_sequences{state=\"running\"} %d\n",
                stats->waiting, stats->running);
}

static void write_plain(struct text_buffer *out, const struct metrics *metrics,
                        const struct engine_info *info, const struct engine_stats *stats)
{
    const struct {
        const char *name, *help;
        double value;
    } series[] = {
        {"prompt_tokens_total", "Tokens in admitted prompts.", (double)metrics->prompt_tokens},
        {"cached_tokens_total", "Prompt tokens found in the prefix cache.",
         (double)metrics->cached_tokens},
        {"generated_tokens_total", "Tokens generated.", (double)metrics->generated_tokens},
        {"steps_total", "Steps that the engine has run.", (double)stats->steps},
        {"cache_capacity_bytes", "Size of the KV cache.", (double)info->cache_bytes},
        {"cache_used_bytes", "Cache that running sequences hold.", (double)stats->used_bytes},
        {"cache_prefix_bytes", "Cache kept only for reuse.", (double)stats->cached_bytes},
        {"cost_model_error_ratio", "Typical relative error of a step's predicted time.",
         stats->cost_error},
        {"connections", "Open client connections.", metrics->connections},
    };
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        const char *name = series[i].name;
        describe(out, name, strstr(name, "_total") ? "counter" : "gauge", series[i].help);
        text_printf(out, "catd_%s %.15g\n", name, series[i].value);
    }
}

static void write_histogram(struct text_buffer *out, const struct histogram *histogram,
                            const char *name, const char *help)
{
    describe(out, name, "histogram", help);
    uint64_t count = 0;
    for (int i = 0; i < METRICS_BUCKETS; i++) {
        count += histogram->buckets[i];
        text_printf(out, "catd_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds[i], count);
    }
    count += histogram->buckets[METRICS_BUCKETS];
    text_printf(out, "catd_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    text_printf(out, "catd_%s_sum %.15g\ncatd_%s_count %" PRIu64 "\n", name, histogram->sum, name,
                count);
}

void metrics_write(struct text_buffer *out, const struct metrics *metrics,
                   const struct engine_info *info, const struct engine_stats *stats)
{
    static const char *const histograms[HISTOGRAM_COUNT][2] = {
        {"queue_seconds", "From a request's first byte to its first step."},
        {"first_token_seconds", "From a request's first byte to its first token."},
        {"request_seconds", "From a request's first byte to its last token."},
        {"overshoot_seconds", "How long after its deadline a reply was sent; 0 if in time."},
        {"prediction_error_ratio", "Relative error of predicted_ms, for replies that reached "
                                   "their token limit."},
    };
    write_labelled(out, metrics, info, stats);
    write_plain(out, metrics, info, stats);
    for (int i = 0; i < HISTOGRAM_COUNT; i++)
        write_histogram(out, &metrics->histograms[i], histograms[i][0], histograms[i][1]);
}
