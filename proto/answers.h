/* The replies that are written in one go: errors, estimates, and facts about the model. */
#pragma once

#include "proto/reply.h"

struct wire_error {
    unsigned status; /* of HTTP */
    const char *message;
    bool over_budget;     /* refused for lack of time, so a retry would only spend more of it */
    double min_budget_ms; /* 0 for none */
    double retry_after;   /* seconds; 0 for none */
};

void wire_write_error(struct text_buffer *out, bool openai, const struct wire_error *error);
/* The last event of a stream that fails. */
void wire_write_error_event(struct text_buffer *out, bool openai, const struct wire_error *error,
                            const struct wire_report *report);

/* Durations are seconds. */
struct wire_forecast {
    int chunk_size, new_tokens, cached_tokens;
    bool has_quality;
    double first_token, total;
    size_t cache_bytes;
    double perplexity, recall;
};

struct wire_estimate {
    const char *verdict;
    int chunk_size;                                       /* 0 if refused */
    double latency_budget_ms, min_budget_ms, retry_after; /* 0 for none */
    int prompt_tokens;
    const struct wire_forecast *forecasts;
    int forecast_count;
};

void wire_write_estimate(struct text_buffer *out, const struct wire_estimate *estimate);

struct wire_info {
    const char *model, *family, *hash, *weights, *kv, *kernels, *version;
    int threads, context, vocabulary, max_sequences;
    const int *chunk_sizes;
    int chunk_size_count;
    size_t cache_bytes;
    bool chat;
    int64_t started; /* Unix time */
};

void wire_write_info(struct text_buffer *out, const struct wire_info *info);
void wire_write_models(struct text_buffer *out, const struct wire_info *info);

void wire_write_tokens(struct text_buffer *out, const int32_t *ids, int count);
void wire_write_prompt(struct text_buffer *out, struct wire_text prompt);
