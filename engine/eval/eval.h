/* Measures a model's quality and speed, one sequence at a time, on the path that generation takes.
 * Each call loads the model that the engine's options name, and covers the chunk sizes on offer. */
#pragma once

#include "engine/engine.h"
#include "engine/eval/tally.h"

enum { EVAL_MAX_LENGTHS = 8, EVAL_DEPTHS = 4, EVAL_REPLY_TOKENS = 32 };

/* What was measured, and on what. */
struct eval_subject {
    char hash[65], weights[16], kv[16], kernels[32], processor[128];
    const char *predictor; /* "fitted", "shipped", "tuned" or a fixed pattern; NULL if none ran */
    int threads;
    int chunk_sizes[ENGINE_MAX_CHUNK_SIZES], chunk_size_count;
    int lengths[EVAL_MAX_LENGTHS], length_count; /* ascending */
};

/* Prompt lengths in tokens. With none, a measurement chooses some that suit the model. */
struct eval_lengths {
    const int *items;
    int count;
};

enum recall_test {
    RECALL_CODES,   /* six-digit codes in sentences of one form */
    RECALL_DETAILS, /* names, words and numbers, each in a sentence of another form */
    RECALL_TESTS,
};

extern const char *const recall_test_names[RECALL_TESTS];

/* Which old entries a dense model keeps. The fixed patterns keep as many, for comparison. */
enum keep { KEEP_LEARNT, KEEP_WINDOW, KEEP_STRIDE, KEEP_CHOICES };

extern const char *const keep_names[KEEP_CHOICES];

struct eval_settings {
    const char *text_path;
    const char *questions_path; /* in SQuAD's format, or NULL */
    const char *ids_path;       /* for eval_divergence() only: token ids to use instead of a text */
    struct eval_lengths lengths;
    int contexts; /* for each test at each length */
    uint64_t seed;
    bool tests[RECALL_TESTS];
    enum keep keep;
    bool store; /* for engine_info(); a fixed pattern's result never is */
};

/* One chunk size at one length. Every chunk size reads the same contexts. */
struct eval_cell {
    struct tally loss, extra_loss; /* nats a token; the second is over the smallest chunk size's */
    struct tally recall[RECALL_TESTS], recall_by_depth[RECALL_TESTS][EVAL_DEPTHS];
    struct tally exact_match, f1, contained; /* of the answers to questions */
    /* Logarithms of seconds. A request is the prompt and EVAL_REPLY_TOKENS new tokens. */
    struct tally prefill, each_token, request;
    size_t cache_bytes; /* at such a request's peak */
};

struct eval_results {
    struct eval_subject subject;
    struct eval_cell cells[EVAL_MAX_LENGTHS][ENGINE_MAX_CHUNK_SIZES];
};

int eval_quality(struct eval_results *results, const struct engine_options *options,
                 const struct eval_settings *settings, struct error *err);

/* How far the predictions at the smallest chunk size on offer are from the exact model's. The text
 * is cut into `contexts` windows of the first length, and each window's second half is scored. */
struct eval_divergence {
    struct eval_subject subject;
    struct tally kl, same_top; /* each prediction is a group */
};

int eval_divergence(struct eval_divergence *result, const struct engine_options *options,
                    const struct eval_settings *settings, struct error *err);

/* Rates are tokens a second. A share is of what the machine's limit allows: for prefill its int8
 * multiply-adds, and for decode its reading of weights and cache. */
struct speed_cell {
    double prefill, prefill_share, decode, decode_share;
};

enum { SPEED_SAMPLERS = 6 };

struct speed_results {
    struct eval_subject subject;
    double load_time, bytes_a_second, multiply_adds_a_second;
    struct speed_cell cells[EVAL_MAX_LENGTHS][ENGINE_MAX_CHUNK_SIZES];
    int vocabulary;
    struct sampler_time {
        const char *name;
        double time; /* for one token, from the model's own logits */
    } samplers[SPEED_SAMPLERS];
    double tokenized_bytes_a_second, tokenized_tokens_a_second;
};

/* Gives the best of `rounds` runs. Prompts are the start of `text`, repeated if need be. */
int eval_speed(struct speed_results *results, const struct engine_options *options,
               struct eval_lengths lengths, int rounds, struct text text, struct error *err);
