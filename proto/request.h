/* A request's body as a plain struct, the same for every dialect. Safe on any thread. */
#pragma once

#include "proto/budget.h"

/* What a body is posted to. */
enum wire_form {
    WIRE_FORM_GENERATE,
    WIRE_FORM_GENERATE_STREAM,
    WIRE_FORM_ROOT, /* TGI's POST /: a one-element array, or a stream */
    WIRE_FORM_COMPLETION,
    WIRE_FORM_CHAT,
    WIRE_FORM_ESTIMATE, /* the body of any of those */
    WIRE_FORM_TOKENIZE,
    WIRE_FORM_DETOKENIZE,
};

struct wire_prompt {
    struct text_buffer text;
    int32_t *ids; /* in place of the text, unless NULL; none is negative */
    int id_count;
};

struct wire_message {
    const char *role; /* static */
    struct text_buffer content;
};

struct wire_sampling {
    float temperature; /* 0 is greedy */
    int top_k;         /* 0 is off */
    float top_p, typical_p, min_p;
    float repetition_penalty, frequency_penalty, presence_penalty;
    bool seeded;
    uint64_t seed;
};

/* How the reply is to look. */
struct wire_style {
    enum wire_dialect dialect;
    bool stream, in_array, stream_usage;
    bool echo;                      /* the text starts with the prompt */
    bool score_prompt, score_reply; /* tokens are listed, with log-probabilities */
    int top_logprobs;
};

struct wire_request {
    struct wire_prompt *prompts; /* or else messages */
    int prompt_count;
    struct wire_message *messages;
    int message_count;
    bool add_special_tokens;
    int truncate;           /* keep so many of a prompt's last tokens; 0 keeps all */
    int max_new_tokens;     /* -1 for no limit */
    const char *limit_name; /* the field that gave it */
    bool ignore_eos;
    struct text_buffer stops[WIRE_MAX_STOPS]; /* none is empty */
    int stop_count;
    struct wire_sampling sampling;
    struct wire_style style;
    struct wire_budget budget;
};

/* `request` starts zeroed, but for the budget of the headers, and is released after a failure too.
 * It keeps nothing of `body`. Fails with -EBADMSG (not JSON), -E2BIG (past a limit on the body),
 * -EINVAL (the message names the field) or -ENOMEM. */
int wire_request_parse(struct wire_request *request, enum wire_form form, struct wire_text body,
                       struct error *err);
void wire_request_release(struct wire_request *request);
