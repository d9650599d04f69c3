/* A generation's reply, in the dialect of its request. Tokens go in as they come; a stream's events
 * come out at once, and a plain reply at the end. A failed allocation shows in `out->failed`. */
#pragma once

#include "proto/request.h"

struct wire_reply;

struct wire_token {
    int32_t id;    /* -1 for no token */
    float logprob; /* NaN for a prompt's first */
    bool control;
    struct wire_text bytes;
};

enum wire_finish { WIRE_UNFINISHED, WIRE_END_TOKEN, WIRE_STOP_STRING, WIRE_LENGTH };

struct wire_event {
    int sequence;
    bool in_prompt;
    struct wire_token token;
    const struct wire_token *top;
    int top_count;
    struct wire_text text; /* what the reply's text grows by */
    enum wire_finish finish;
};

/* The `budget` object. Durations are seconds, and NaN where there is none. */
struct wire_report {
    int chunk_size;
    double latency_budget_ms, first_token_budget_ms; /* 0 for none */
    double predicted, elapsed, queue, first_token;
    int cached_tokens;
    size_t cache_bytes;
    const char *outcome;
};

struct wire_heading {
    const char *id, *model; /* must outlive the reply */
    int64_t created;
    int sequences, prompt_tokens;
    bool has_seed;
    uint64_t seed;
};

/* NULL without memory. */
struct wire_reply *wire_reply_new(const struct wire_style *style,
                                  const struct wire_heading *heading);
void wire_reply_free(struct wire_reply *reply);

/* Starts a sequence's text with its prompt. */
void wire_reply_echo(struct wire_reply *reply, int sequence, struct wire_text prompt);

/* `report` comes with the last event of the last sequence to finish, and ends the reply. */
void wire_reply_add(struct text_buffer *out, struct wire_reply *reply,
                    const struct wire_event *event, const struct wire_report *report);

/* About how many bytes the reply holds that it has yet to give out. */
size_t wire_reply_held(const struct wire_reply *reply);

/* Writes `,"budget":{...}`. */
void wire_emit_report(struct text_buffer *out, const struct wire_report *report);
