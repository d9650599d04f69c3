/* Turns a row of logits into a token and log-probabilities. A sampler is one thread's scratch
 * memory and keeps nothing between calls. Logits are as a logits_reader gets them. */
#pragma once

#include "engine/base/macros.h"
#include "engine/kernels/kernels.h"
#include "engine/sample/sampling.h"

struct sampler;

/* NULL without memory. */
struct sampler *sampler_new(int vocabulary, const struct kernels *kernels);
void sampler_free(struct sampler *sampler);
DEFINE_CLEANUP(struct sampler *, sampler_free)

/* The token that follows `tokens`, of which the first `prompt_tokens` are the prompt. The draw
 * depends on the seed and on `count` alone. Leaves the logits as it found them. */
int32_t sampler_pick(struct sampler *sampler, const struct sampling *sampling, float *logits,
                     const int32_t *tokens, int prompt_tokens, int count);

/* Returns the log-probability of `token`, and writes the `top_count` likeliest tokens, best first.
 * `top_count` is at most MAX_TOP_LOGPROBS and the vocabulary's size. */
float sampler_score(struct sampler *sampler, const float *logits, int32_t token,
                    struct scored_token *top, int top_count);
