/* The engine's thread: plan, run, commit. */
#include "engine/calibrate.h"
#include "engine/runtime.h"

static void score(struct stream *stream, struct sampler *sampler, const float *logits, int position,
                  int32_t token)
{
    int top_count = stream->job->top_count;
    size_t index = position - stream->first;
    stream->logprobs[index] =
        sampler_score(sampler, logits, token, stream->top + index * top_count, top_count);
}

static void read_logits(void *context, const struct slice *slice, int position, float *logits,
                        int worker)
{
    const struct engine *engine = context;
    struct sampler *sampler = engine->loaded->samplers[worker];
    struct stream *stream = slice->owner;
    const struct job *job = stream->job;
    int next = position + 1, prompt_tokens = slice->layout.prompt_tokens;
    /* A preempted sequence passes again over what it has already given. */
    if (next < stream->published)
        return;
    if (next < prompt_tokens) {
        score(stream, sampler, logits, next, slice->tokens[next]);
    } else if (job->generates) {
        stream->picked =
            sampler_pick(sampler, &job->sampling, logits, slice->tokens, prompt_tokens, next);
        if (job->score_reply)
            score(stream, sampler, logits, next, stream->picked);
    }
}

static int run(struct engine *engine, struct batch *batch, struct error *err)
{
    struct model *model = engine->loaded->model;
    for (int i = 0; i < batch->count; i++) {
        struct slice *slice = &batch->slices[i];
        struct stream *stream = slice->owner;
        if (stream->sequence.resumes) {
            free(stream->lists);
            stream->lists = model_new_lists(model, &slice->layout, stream->sequence.most);
        }
        slice->lists = stream->lists;
        if (!slice->lists)
            return error_memory(err);
    }
    return model_run(model, batch, read_logits, engine, err);
}

/* Returns whether any job has a new event. */
static bool commit(struct engine *engine, const struct batch *batch, const struct error *failure)
{
    int count = batch->count;
    bool news = failure;
    double now = clock_now();
    scheduler_commit(engine->scheduler, now, !failure);
    engine->steps++;
    for (int i = 0; i < count; i++) {
        struct stream *stream = batch->slices[i].owner;
        struct job *job = stream->job;
        if (failure)
            job_abort(job, failure);
        news |= stream_advance(stream, now);
        if (--job->slices_running == 0 && job->released)
            job_free(job);
    }
    return news;
}

static void step(struct engine *engine)
{
    double now = clock_now();
    struct batch *batch = scheduler_plan(engine->scheduler, now);
    for (int i = 0; i < batch->count; i++) {
        struct job *job = ((struct stream *)batch->slices[i].owner)->job;
        job->slices_running++;
        if (job->started <= 0)
            job->started = now;
    }
    pthread_mutex_unlock(&engine->lock);
    struct error err;
    int status = run(engine, batch, &err);
    pthread_mutex_lock(&engine->lock);
    if (commit(engine, batch, status < 0 ? &err : NULL) && engine->wake) {
        pthread_mutex_unlock(&engine->lock);
        engine->wake(engine->wake_context);
        pthread_mutex_lock(&engine->lock);
    }
}

/* A probe that fails teaches nothing, and harms nobody. */
static void probe(struct engine *engine)
{
    struct cost_sample sample;
    struct error ignored;
    int first_page = engine->scheduler->table.count;
    engine->probes--;
    pthread_mutex_unlock(&engine->lock);
    int status = calibrate_probe(&sample, engine->loaded, first_page, &ignored);
    pthread_mutex_lock(&engine->lock);
    if (status == 0)
        cost_observe(&engine->scheduler->cost, &sample, clock_now());
}

void *step_loop(void *context)
{
    struct engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    while (!engine->closing) {
        if (engine->scheduler->count) {
            engine->probes = 0;
            step(engine);
        } else if (engine->probes) {
            probe(engine);
        } else {
            pthread_cond_wait(&engine->work, &engine->lock);
        }
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
