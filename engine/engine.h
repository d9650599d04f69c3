/* The only way into the engine.
 *
 * The engine's own thread plans a step, runs it on the worker pool and commits it. Every call here
 * but engine_open() and engine_close() returns without waiting for a step, so an event loop can
 * make them. One thread makes the calls that take a job; the rest are safe on any.
 *
 * Times are seconds, on clock_now()'s clock. */
#pragma once

#include "engine/base/clock.h"
#include "engine/base/error.h"
#include "engine/base/macros.h"
#include "engine/base/reporter.h"
#include "engine/base/text_buffer.h"
#include "engine/sample/sampling.h"
#include "engine/text/tokens.h"

#include <limits.h>

enum { ENGINE_MAX_CHUNK_SIZES = 7, ENGINE_MAX_PROMPTS = 256, ENGINE_MAX_SEQUENCES = 1024 };

struct engine;
struct job;

/* Zero or NULL asks for the default. */
struct engine_options {
    const char *model; /* a folder, a file or a Hugging Face name */
    const char *cache_folder;
    const char *weights, *kv, *kernels;
    int threads;
    size_t memory; /* for weights and cache together */
    int chunk_sizes[ENGINE_MAX_CHUNK_SIZES], chunk_size_count;
    const struct reporter *reporter;
    /* Called on the engine's thread when jobs have new events. It must not call the engine. */
    void (*wake)(void *context);
    void *wake_context;
};

/* What `catd eval` stored for one chunk size. */
struct engine_quality {
    bool measured;
    double perplexity, recall;
};

struct engine_info {
    const char *model, *family, *hash, *weights, *kv, *kernels;
    int threads, context, vocabulary;
    int chunk_sizes[ENGINE_MAX_CHUNK_SIZES], chunk_size_count; /* ascending */
    struct engine_quality quality[ENGINE_MAX_CHUNK_SIZES];
    size_t resident_bytes, cache_bytes;
    const char *chat_error; /* why chat is refused, or NULL */
};

struct engine_stats {
    int waiting, running; /* sequences */
    size_t used_bytes;    /* pages that running sequences hold */
    size_t cached_bytes;  /* pages that only the prefix cache holds */
    uint64_t steps;
    double step_started; /* 0 between steps; a watchdog can tell a stuck engine by it */
    double cost_error;   /* the cost model's typical relative error */
};

/* Downloads, loads, fits and calibrates, which can take minutes. */
int engine_open(struct engine **engine, const struct engine_options *options, struct error *err);
/* Every job must have been released. */
void engine_close(struct engine *engine);
DEFINE_CLEANUP(struct engine *, engine_close)

/* Downloads and fits as engine_open() would, and says where the model is. If the only chunk size
 * asked for is 1, it only downloads. */
int engine_pull(char path[PATH_MAX], const struct engine_options *options, struct error *err);

const struct engine_info *engine_info(const struct engine *engine);
struct engine_stats engine_stats(struct engine *engine);

/* Text. After a failure there is nothing to free. */
int engine_tokenize(struct tokens *out, const struct engine *engine, struct text text,
                    bool add_special, struct error *err);
int engine_tokenize_chat(struct tokens *out, const struct engine *engine,
                         const struct chat_message *messages, int count, struct error *err);
int engine_detokenize(struct text_buffer *out, const struct engine *engine, const int32_t *ids,
                      int count, struct error *err);
struct text engine_token_bytes(const struct engine *engine, int32_t id);
bool engine_token_is_control(const struct engine *engine, int32_t id);

/* The engine copies what it needs. Each prompt is one sequence; all share the rest. */
struct engine_request {
    const struct tokens *prompts;
    int prompt_count;
    int max_new_tokens; /* negative for no limit; cut to fit the context */
    int longest_reply;  /* 0, or a bound for one with no limit, which is not planned for */
    bool ignore_end_tokens;
    const struct text *stops;
    int stop_count;
    struct sampling sampling;
    bool score_prompt, score_reply; /* log-probabilities */
    int top_logprobs;
    double arrival;                        /* of the request's first byte */
    double deadline, first_token_deadline; /* 0 for none */
    int chunk_size, max_chunk_size;        /* 0 for any */
};

enum engine_verdict {
    ENGINE_ADMITTED,
    ENGINE_IMPOSSIBLE, /* an idle server could not give one token in time; see `min_budget` */
    ENGINE_BUSY,       /* not behind the admitted work; see `retry_after` */
};

/* Durations count from the request's arrival. */
struct engine_forecast {
    int chunk_size;
    double first_token, total;
    int new_tokens; /* for each prompt, as planned */
    int cached_tokens;
    size_t cache_bytes; /* at the request's peak */
};

struct engine_plan {
    enum engine_verdict verdict;
    bool first_token_limits; /* the first-token deadline is the one that cannot be met */
    double min_budget, retry_after;
    struct engine_forecast chosen;
};

/* Both fail with -EINVAL and a message for the client if the request can never run: an empty
 * prompt, a token outside the vocabulary, a prompt past the context or the cache, a chunk size not
 * on offer. A refusal for lack of time is a success with that verdict. */

/* Runs nothing. Gives a forecast for each of engine_info()'s chunk sizes. */
int engine_estimate(struct engine_plan *plan, struct engine_forecast *forecasts,
                    struct engine *engine, const struct engine_request *request, struct error *err);

/* Sets `*job` only if the request is admitted. */
int engine_submit(struct job **job, struct engine_plan *plan, struct engine *engine,
                  const struct engine_request *request, struct error *err);

enum engine_finish {
    FINISH_NONE,
    FINISH_END_TOKEN,
    FINISH_STOP_STRING,
    FINISH_LENGTH,
    FINISH_CUT,    /* by job_cut() */
    FINISH_FAILED, /* `text` is the reason */
};

/* A sequence's events come in order: its prompt's scores from the second token on, if asked for,
 * then its generated tokens. The last has `finish` set, and carries the last token unless the
 * sequence was cut, failed or generated none. An end token is a token with no text. */
struct engine_event {
    int prompt; /* which sequence */
    bool in_prompt;
    struct scored_token token; /* id -1 if the event has none */
    int top_count;
    struct scored_token top[MAX_TOP_LOGPROBS];
    struct text text; /* valid UTF-8, to append to the reply; good until the next call on the job */
    enum engine_finish finish;
};

struct job_progress {
    double started, first_token; /* times; 0 until they happen. The second waits for every prompt */
    int cached_tokens;
    size_t cache_bytes; /* the most that the job's sequences have held */
    int unfinished;     /* sequences whose last event has not been taken */
};

/* Takes the next event, or returns false if there is none yet. */
bool job_next(struct job *job, struct engine_event *event);
struct job_progress job_progress(struct job *job);

/* Ends the job now, whatever the engine is doing: on return every sequence's last event is queued.
 * Deadlines only guide the plan; the caller owns the clock, and calls this when one passes. */
void job_cut(struct job *job);

/* Cancels what is left. Its work stops within one step, and its pages are freed. */
void job_release(struct job *job);
