/* A job's sequences from the scheduler's side to the caller's: tokens in, events out. */
#include "engine/runtime.h"

#include <string.h>

static bool stream_init(struct stream *stream, const struct engine_request *request,
                        const struct prompt *prompt)
{
    const struct job *job = stream->job;
    stream->first = stream->published = stream->taken = job->score_prompt ? 1 : prompt->count;
    stream->reply = stream == job->streams ? reply_text_new(request->stops, request->stop_count)
                                           : reply_text_like(job->streams->reply);
    stream->text_ends = malloc((prompt->most - prompt->count) * sizeof *stream->text_ends);
    size_t scored = (job->score_reply ? prompt->most : prompt->count) - stream->first;
    if (scored) {
        stream->logprobs = malloc(scored * sizeof *stream->logprobs);
        stream->top = malloc((scored * job->top_count + 1) * sizeof *stream->top);
    }
    return stream->reply && stream->text_ends && (!scored || (stream->logprobs && stream->top));
}

struct job *job_new(struct engine *engine, const struct engine_request *request,
                    const struct prompt *prompts)
{
    CLEANUP(job_free)
    struct job *job = calloc(1, sizeof *job + request->prompt_count * sizeof *job->streams);
    if (!job)
        return NULL;
    job->engine = engine;
    job->sampling = request->sampling;
    job->generates = request->max_new_tokens != 0;
    job->ignore_end_tokens = request->ignore_end_tokens;
    job->score_prompt = request->score_prompt;
    job->score_reply = request->score_reply;
    job->top_count = MIN(request->top_logprobs, engine->info.vocabulary);
    job->stream_count = request->prompt_count;
    for (int i = 0; i < job->stream_count; i++) {
        job->streams[i].job = job;
        if (!stream_init(&job->streams[i], request, &prompts[i]))
            return NULL;
    }
    return TAKE(job);
}

void job_free(struct job *job)
{
    for (int i = 0; i < job->stream_count; i++) {
        struct stream *stream = &job->streams[i];
        sequence_destroy(&stream->sequence);
        if (stream->reply)
            reply_text_free(stream->reply);
        text_release(&stream->text);
        free(stream->lists);
        free(stream->logprobs);
        free(stream->top);
        free(stream->text_ends);
    }
    text_release(&job->event_text);
    free(job);
}

static void stream_end(struct stream *stream, enum engine_finish finish, bool with_token)
{
    if (stream->finish)
        return;
    if (finish != FINISH_STOP_STRING)
        reply_text_flush(stream->reply, &stream->text);
    if (stream->text.failed) {
        stream->job->failure = (struct error){"out of memory"};
        finish = FINISH_FAILED;
        with_token = false;
    }
    stream->finish = finish;
    stream->ends_without_token = !with_token;
    scheduler_remove(stream->job->engine->scheduler, &stream->sequence,
                     finish == FINISH_END_TOKEN || finish == FINISH_STOP_STRING);
}

static void job_end(struct job *job, enum engine_finish finish)
{
    for (int i = job->stream_count - 1; i >= 0; i--)
        stream_end(&job->streams[i], finish, false);
}

void job_abort(struct job *job, const struct error *err)
{
    job->failure = *err;
    job_end(job, FINISH_FAILED);
}

static bool is_end_token(const struct loaded *loaded, int32_t token)
{
    for (int i = 0; i < loaded->end_token_count; i++)
        if (loaded->end_tokens[i] == token)
            return true;
    return false;
}

/* Adds the picked token to the reply, and says how that ends it. */
static enum engine_finish extend_reply(struct stream *stream)
{
    const struct loaded *loaded = stream->job->engine->loaded;
    struct sequence *sequence = &stream->sequence;
    bool ends = is_end_token(loaded, stream->picked), stopped = false;
    if (!ends && !tokenizer_is_control(loaded->tokenizer, stream->picked))
        stopped = reply_text_push(stream->reply, tokenizer_bytes(loaded->tokenizer, stream->picked),
                                  &stream->text);
    stream->text_ends[sequence_generated(sequence)] = stream->text.size;
    sequence_append(sequence, stream->picked);
    stream->published = sequence->count;
    if (ends && !stream->job->ignore_end_tokens)
        return FINISH_END_TOKEN;
    if (stopped)
        return FINISH_STOP_STRING;
    return sequence->count == sequence->most ? FINISH_LENGTH : FINISH_NONE;
}

bool stream_advance(struct stream *stream, double now)
{
    struct job *job = stream->job;
    struct sequence *sequence = &stream->sequence;
    int published = stream->published;
    if (stream->finish)
        return false;
    stream->peak_pages =
        MAX(stream->peak_pages, layout_peak_pages(&sequence->layout, sequence->position));
    if (sequence->position < sequence->count) {
        stream->published = MAX(published, sequence->position + 1);
        return stream->published > published;
    }
    if (!sequence_generated(sequence) && ++job->streams_begun == job->stream_count)
        job->first_token = now;
    stream->published = sequence->count;
    enum engine_finish finish = job->generates ? extend_reply(stream) : FINISH_LENGTH;
    if (stream->text.failed)
        job_abort(job, &(struct error){"out of memory"});
    else if (finish)
        stream_end(stream, finish, job->generates);
    return true;
}

/* The text of the events from the one for the token at `position`, up to `end` of the bytes. */
static struct text event_text(const struct stream *stream, int position, size_t end)
{
    int generated = position - stream->sequence.layout.prompt_tokens;
    size_t start = generated > 0 ? stream->text_ends[generated - 1] : 0;
    return (struct text){end > start ? stream->text.data + start : "", end - start};
}

static void take_token(struct stream *stream, struct engine_event *event)
{
    const struct job *job = stream->job;
    int position = stream->taken++, generated = position - stream->sequence.layout.prompt_tokens;
    event->in_prompt = generated < 0;
    event->token.id = stream->sequence.tokens[position];
    if (event->in_prompt || job->score_reply) {
        size_t index = position - stream->first;
        event->token.logprob = stream->logprobs[index];
        event->top_count = job->top_count;
        memcpy(event->top, stream->top + index * job->top_count,
               job->top_count * sizeof *event->top);
    }
    if (event->in_prompt)
        return;
    if (stream->taken == stream->published && !stream->ends_without_token)
        event->finish = stream->finish;
    event->text = event_text(stream, position,
                             event->finish ? stream->text.size : stream->text_ends[generated]);
}

static bool take_event(struct stream *stream, struct engine_event *event)
{
    const char *failure = stream->job->failure.message;
    if (stream->taken < stream->published) {
        take_token(stream, event);
    } else if (stream->finish && !stream->finish_taken) {
        event->finish = stream->finish;
        event->text = stream->finish == FINISH_FAILED
                          ? (struct text){failure, strlen(failure)}
                          : event_text(stream, stream->taken, stream->text.size);
    } else {
        return false;
    }
    stream->finish_taken |= event->finish != FINISH_NONE;
    return true;
}

/* The stream's own text may move as soon as the lock is let go. */
static void copy_text(struct job *job, struct engine_event *event)
{
    job->event_text.size = 0;
    text_append(&job->event_text, event->text.data, event->text.size);
    if (!job->event_text.failed) {
        event->text.data = event->text.size ? job->event_text.data : "";
        return;
    }
    struct stream *stream = &job->streams[event->prompt];
    job_abort(job, &(struct error){"out of memory"});
    stream->taken = stream->published;
    stream->finish_taken = true;
    *event =
        (struct engine_event){.prompt = event->prompt, .token.id = -1, .finish = FINISH_FAILED};
    event->text = (struct text){job->failure.message, strlen(job->failure.message)};
}

bool job_next(struct job *job, struct engine_event *event)
{
    bool found = false;
    *event = (struct engine_event){.token.id = -1, .text = {"", 0}};
    pthread_mutex_lock(&job->engine->lock);
    for (int i = 0; i < job->stream_count && !found; i++) {
        event->prompt = (job->next_stream + i) % job->stream_count;
        found = take_event(&job->streams[event->prompt], event);
    }
    if (found) {
        job->next_stream = event->prompt;
        copy_text(job, event);
    }
    pthread_mutex_unlock(&job->engine->lock);
    return found;
}

struct job_progress job_progress(struct job *job)
{
    size_t page_bytes = model_info(job->engine->loaded->model)->page_bytes;
    pthread_mutex_lock(&job->engine->lock);
    struct job_progress progress = {.started = job->started, .first_token = job->first_token};
    for (int i = 0; i < job->stream_count; i++) {
        const struct stream *stream = &job->streams[i];
        progress.cached_tokens += stream->sequence.cached_tokens;
        progress.cache_bytes += stream->peak_pages * page_bytes;
        progress.unfinished += !stream->finish_taken;
    }
    pthread_mutex_unlock(&job->engine->lock);
    return progress;
}

void job_cut(struct job *job)
{
    pthread_mutex_lock(&job->engine->lock);
    job_end(job, FINISH_CUT);
    pthread_mutex_unlock(&job->engine->lock);
}

void job_release(struct job *job)
{
    if (!job)
        return;
    struct engine *engine = job->engine;
    pthread_mutex_lock(&engine->lock);
    job_end(job, FINISH_CUT);
    job->released = true;
    bool in_use = job->slices_running;
    pthread_mutex_unlock(&engine->lock);
    if (!in_use)
        job_free(job);
}
