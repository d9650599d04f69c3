/* Checks a request and puts it to the planner, on the caller's thread. */
#include "engine/runtime.h"

#include <math.h>

_Static_assert((int)ENGINE_MAX_PROMPTS == PLANNER_MAX_PROMPTS, "the planner takes any request");
_Static_assert((int)ENGINE_MAX_SEQUENCES == SCHEDULER_MAX_SEQUENCES, "engine.h names the cap");
_Static_assert((int)ENGINE_MAX_CHUNK_SIZES == MAX_CHUNK_SIZES, "engine.h names the cap");

/* A refusal by an idle engine may rest on old timings, and brings no new ones. So it has the engine
 * time steps for about so many seconds, unless it has just done so. */
static const double PROBE_SECONDS = 0.15, PROBE_INTERVAL = 1;
enum { MOST_PROBES = 64 };

static int read_prompt(struct prompt *prompt, const struct engine_info *info,
                       const struct tokens *tokens, const struct engine_request *request,
                       struct error *err)
{
    int max_new_tokens = request->max_new_tokens;
    if (tokens->count < 1)
        return error_set(err, -EINVAL, "the prompt is empty");
    if (tokens->count > info->context)
        return error_set(err, -EINVAL, "the prompt has %d tokens, and the context holds %d",
                         tokens->count, info->context);
    if (tokens->count == info->context && max_new_tokens)
        return error_set(err, -EINVAL,
                         "the prompt has %d tokens, which fill the context of %d and leave no room "
                         "for a reply",
                         tokens->count, info->context);
    for (int i = 0; i < tokens->count; i++)
        if (tokens->ids[i] < 0 || tokens->ids[i] >= info->vocabulary)
            return error_set(err, -EINVAL, "token id %d is outside the vocabulary of %d",
                             tokens->ids[i], info->vocabulary);
    int room = info->context - tokens->count;
    int new_tokens =
        MIN(max_new_tokens < 0 ? request->longest_reply ?: room : max_new_tokens, room);
    /* To the scheduler, reading a prompt is making one token. */
    *prompt = (struct prompt){tokens->ids, tokens->count, tokens->count + MAX(new_tokens, 1)};
    return 0;
}

static int refuse_chunk_size(const struct engine_info *info, const char *field, int value,
                             struct error *err)
{
    CLEANUP(text_release) struct text_buffer sizes = {0};
    for (int i = 0; i < info->chunk_size_count; i++)
        text_printf(&sizes, "%s%d", i ? ", " : "", info->chunk_sizes[i]);
    if (sizes.failed)
        return error_memory(err);
    return error_set(err, -EINVAL, "%s %d allows none of this server's chunk sizes: %s", field,
                     value, sizes.data);
}

static int read_chunk_sizes(struct demand *demand, const struct engine_info *info,
                            const struct engine_request *request, struct error *err)
{
    int pinned = request->chunk_size, most = request->max_chunk_size;
    if (pinned && most && pinned > most)
        return error_set(err, -EINVAL, "chunk_size %d is above max_chunk_size %d", pinned, most);
    demand->finest = demand->coarsest = -1;
    for (int i = 0; i < info->chunk_size_count; i++) {
        if ((pinned && info->chunk_sizes[i] != pinned) || (most && info->chunk_sizes[i] > most))
            continue;
        demand->finest = demand->finest < 0 ? i : demand->finest;
        demand->coarsest = i;
    }
    if (demand->finest < 0)
        return refuse_chunk_size(info, pinned ? "chunk_size" : "max_chunk_size", pinned ?: most,
                                 err);
    return 0;
}

static int read_request(struct demand *demand, struct prompt *prompts,
                        const struct engine_info *info, const struct engine_request *request,
                        struct error *err)
{
    if (request->prompt_count < 1 || request->prompt_count > ENGINE_MAX_PROMPTS)
        return error_set(err, -EINVAL, "a request takes 1 to %d prompts, not %d",
                         ENGINE_MAX_PROMPTS, request->prompt_count);
    if (request->top_logprobs < 0 || request->top_logprobs > MAX_TOP_LOGPROBS)
        return error_set(err, -EINVAL, "top_logprobs must be 0 to %d, not %d", MAX_TOP_LOGPROBS,
                         request->top_logprobs);
    for (int i = 0; i < request->prompt_count; i++) {
        int status = read_prompt(&prompts[i], info, &request->prompts[i], request, err);
        if (status < 0)
            return request->prompt_count > 1 ? error_wrap(err, status, "prompt %d", i) : status;
    }
    *demand = (struct demand){
        .prompts = prompts,
        .prompt_count = request->prompt_count,
        .has_limit = request->max_new_tokens >= 0,
        .may_end = !request->ignore_end_tokens,
        .scores_prompt = request->score_prompt,
        .arrival = request->arrival > 0 ? request->arrival : clock_now(),
        .deadline = request->deadline > 0 ? request->deadline : INFINITY,
        .first_token_deadline =
            request->first_token_deadline > 0 ? request->first_token_deadline : INFINITY,
    };
    return read_chunk_sizes(demand, info, request, err);
}

static struct engine_forecast show_forecast(const struct engine *engine,
                                            const struct engine_request *request,
                                            const struct forecast *forecast)
{
    return (struct engine_forecast){
        .chunk_size = forecast->chunk_size,
        .first_token = forecast->first_token,
        .total = forecast->total,
        .new_tokens = request->max_new_tokens ? forecast->new_tokens : 0,
        .cached_tokens = forecast->cached_tokens,
        .cache_bytes = forecast->pages * model_info(engine->loaded->model)->page_bytes,
    };
}

static struct engine_plan show_plan(const struct engine *engine,
                                    const struct engine_request *request,
                                    const struct decision *decision)
{
    static const enum engine_verdict verdicts[] = {[VERDICT_ADMITTED] = ENGINE_ADMITTED,
                                                   [VERDICT_IMPOSSIBLE] = ENGINE_IMPOSSIBLE,
                                                   [VERDICT_BUSY] = ENGINE_BUSY};
    return (struct engine_plan){
        .verdict = verdicts[decision->verdict],
        .first_token_limits = decision->first_token_limits,
        .min_budget = decision->min_budget,
        .retry_after = decision->retry_after,
        .chosen = show_forecast(engine, request, &decision->chosen),
    };
}

static int decide(struct decision *decision, struct forecast *forecasts, struct engine *engine,
                  const struct demand *demand, struct error *err)
{
    struct scheduler *scheduler = engine->scheduler;
    double now = clock_now();
    TRY(planner_decide(decision, forecasts, scheduler, demand, now, err));
    if (decision->verdict != VERDICT_ADMITTED && now > scheduler->cost.observed + PROBE_INTERVAL) {
        engine->probes = (int)MIN(ceil(PROBE_SECONDS / cost_shared(&scheduler->cost)), MOST_PROBES);
        pthread_cond_signal(&engine->work);
    }
    return 0;
}

int engine_estimate(struct engine_plan *plan, struct engine_forecast *forecasts,
                    struct engine *engine, const struct engine_request *request, struct error *err)
{
    struct prompt prompts[ENGINE_MAX_PROMPTS];
    struct demand demand;
    TRY(read_request(&demand, prompts, &engine->info, request, err));
    struct decision decision;
    struct forecast each[MAX_CHUNK_SIZES];
    pthread_mutex_lock(&engine->lock);
    int status = decide(&decision, each, engine, &demand, err);
    pthread_mutex_unlock(&engine->lock);
    TRY(status);
    *plan = show_plan(engine, request, &decision);
    for (int i = 0; i < engine->info.chunk_size_count; i++)
        forecasts[i] = show_forecast(engine, request, &each[i]);
    return 0;
}

static int admit(struct decision *decision, struct job *job, const struct demand *demand,
                 struct error *err)
{
    struct sequence *sequences[ENGINE_MAX_PROMPTS];
    for (int i = 0; i < job->stream_count; i++)
        sequences[i] = &job->streams[i].sequence;
    TRY(decide(decision, NULL, job->engine, demand, err));
    if (!planner_apply(job->engine->scheduler, demand, decision, sequences))
        return error_memory(err);
    for (int i = 0; i < job->stream_count; i++)
        sequences[i]->owner = &job->streams[i];
    return 0;
}

int engine_submit(struct job **out, struct engine_plan *plan, struct engine *engine,
                  const struct engine_request *request, struct error *err)
{
    struct prompt prompts[ENGINE_MAX_PROMPTS];
    struct demand demand;
    TRY(read_request(&demand, prompts, &engine->info, request, err));
    CLEANUP(job_free) struct job *job = job_new(engine, request, prompts);
    if (!job)
        return error_memory(err);
    struct decision decision;
    pthread_mutex_lock(&engine->lock);
    int status = admit(&decision, job, &demand, err);
    pthread_mutex_unlock(&engine->lock);
    TRY(status);
    *plan = show_plan(engine, request, &decision);
    if (decision.verdict == VERDICT_ADMITTED) {
        *out = TAKE(job);
        pthread_cond_signal(&engine->work);
    }
    return 0;
}
