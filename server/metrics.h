/* What the daemon counts, and its text for Prometheus. Only the loop's thread touches it. */
#pragma once

#include "engine/engine.h"

enum outcome {
    OUTCOME_COMPLETE,
    OUTCOME_DEADLINE,
    OUTCOME_CANCELLED,
    OUTCOME_FAILED,
    OUTCOME_IMPOSSIBLE,
    OUTCOME_BUSY,
    OUTCOME_COUNT
};

enum histogram_name {
    HISTOGRAM_QUEUE,
    HISTOGRAM_FIRST_TOKEN,
    HISTOGRAM_REQUEST,
    HISTOGRAM_OVERSHOOT,
    HISTOGRAM_PREDICTION_ERROR,
    HISTOGRAM_COUNT
};

enum { METRICS_BUCKETS = 16, METRICS_REPLY_KINDS = 256 };

/* Zero-initialise it. */
struct metrics {
    uint64_t outcomes[OUTCOME_COUNT];
    uint64_t chunk_sizes[ENGINE_MAX_CHUNK_SIZES];
    uint64_t prompt_tokens, cached_tokens, generated_tokens;
    struct histogram {
        uint64_t buckets[METRICS_BUCKETS + 1];
        double sum;
    } histograms[HISTOGRAM_COUNT];
    struct reply_count {
        const char *route;
        unsigned status;
        uint64_t count;
    } replies[METRICS_REPLY_KINDS];
    int connections;
};

const char *outcome_name(enum outcome outcome);

/* `route` is a static string. */
void metrics_count_reply(struct metrics *metrics, const char *route, unsigned status);
/* Ignores NaN. */
void metrics_observe(struct metrics *metrics, enum histogram_name name, double value);

void metrics_write(struct text_buffer *out, const struct metrics *metrics,
                   const struct engine_info *info, const struct engine_stats *stats);
