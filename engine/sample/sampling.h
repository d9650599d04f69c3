/* How a token is chosen from logits. */
#pragma once

#include <stdint.h>

enum { MAX_TOP_LOGPROBS = 20 };

struct sampling {
    float temperature; /* 0 is greedy */
    int top_k;         /* 0 is off */
    float top_p, typical_p, min_p;
    float repetition_penalty;                  /* over the prompt and the reply */
    float frequency_penalty, presence_penalty; /* over the reply */
    uint64_t seed;
};

#define SAMPLING_GREEDY ((struct sampling){.top_p = 1, .typical_p = 1, .repetition_penalty = 1})

/* A log-probability is the model's own, before penalties, temperature and truncation. */
struct scored_token {
    int32_t id;
    float logprob;
};
