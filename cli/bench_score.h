/* What became of a load test's requests, by the client's clock. */
#pragma once

#include "cli/bench_client.h"
#include "cli/bench_workload.h"

#include <jansson.h>
#include <stdio.h>

/* What a reply, streamed or not, says of itself. Zero where it does not say. */
struct reply_facts {
    int prompt_tokens, new_tokens, chunk_size;
    double predicted;
    bool stopped; /* at an end token, which some servers do despite ignore_eos */
};

struct reply_facts reply_facts(const struct text_buffer *reply);

/* Names the status and quotes the start of the reply, or says why there was none. */
int exchange_error(const struct exchange *exchange, struct error *err);

/* The exchanges with a body answer the offers, in order; the rest asked for /health. Returns NULL
 * without memory. */
json_t *load_score(const struct offer *offers, const struct exchange *exchanges, int count,
                   double rate);

void load_score_print(FILE *out, const json_t *score);
