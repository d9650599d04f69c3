/* What the files that implement engine.h share.
 *
 * One mutex guards the scheduler and all that a job has published. The engine's thread holds it to
 * plan and to commit, never while the model runs. Meanwhile the workers write only what is not yet
 * published, and a released job stays allocated until the step that it is in has ended. */
#pragma once

#include "engine/loaded.h"
#include "engine/sched/planner.h"
#include "engine/text/reply_text.h"

#include <pthread.h>

struct engine {
    struct loaded *loaded;
    struct engine_info info;
    char *model_name;
    void (*wake)(void *context);
    void *wake_context;

    pthread_t thread;
    bool thread_started;
    pthread_mutex_t lock;
    pthread_cond_t work;
    struct scheduler *scheduler;
    uint64_t steps;
    int probes; /* steps to time while there is nothing else to run */
    bool closing;
};

/* One prompt of a job. Its events are not stored as such: they are read off these arrays, which are
 * indexed by position from the first token that has an event. */
struct stream {
    struct job *job;
    struct sequence sequence;
    struct lists *lists;
    struct reply_text *reply;
    float *logprobs;
    struct scored_token *top;
    size_t *text_ends; /* for each generated token */
    struct text_buffer text;
    int32_t picked;              /* in the running step */
    int first, published, taken; /* positions of events */
    enum engine_finish finish;
    bool ends_without_token, finish_taken;
    int peak_pages;
};

struct job {
    struct engine *engine;
    struct sampling sampling;
    bool generates, ignore_end_tokens, score_prompt, score_reply;
    int top_count;
    double started, first_token;
    int streams_begun; /* that have their first token */
    int slices_running;
    bool released;
    struct error failure;
    struct text_buffer event_text;
    int next_stream; /* where job_next() looks first */
    int stream_count;
    struct stream streams[];
};

/* A job whose sequences are still to be initialised, or NULL without memory. */
struct job *job_new(struct engine *engine, const struct engine_request *request,
                    const struct prompt *prompts);
void job_free(struct job *job);
DEFINE_CLEANUP(struct job *, job_free)

/* The rest of these need the lock. */

/* Publishes what the step gave. Returns whether there is a new event. */
bool stream_advance(struct stream *stream, double now);
void job_abort(struct job *job, const struct error *err);

/* The engine's thread. */
void *step_loop(void *engine);
