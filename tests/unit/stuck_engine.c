#include "tests/unit/stuck_engine.h"

struct job {
    struct engine *engine;
    struct engine_event events[2];
    int queued, taken;
    bool gushes;
};

const struct engine_info *engine_info(const struct engine *engine)
{
    (void)engine;
    static const struct engine_info info = {.model = "stuck",
                                            .context = 1 << 16,
                                            .vocabulary = 256,
                                            .chunk_sizes = {4},
                                            .chunk_size_count = 1};
    return &info;
}

struct engine_stats engine_stats(struct engine *engine)
{
    return (struct engine_stats){.running = engine->jobs};
}

int engine_tokenize(struct tokens *out, const struct engine *engine, struct text text,
                    bool add_special, struct error *err)
{
    (void)add_special;
    if (text.data[0] == STUCK_TOKENIZING) {
        sem_post(engine->at_gate);
        while (sem_wait(engine->tokenizer_gate) < 0)
            continue;
    }
    *out = (struct tokens){calloc(text.size, sizeof *out->ids), (int)text.size};
    if (!out->ids)
        return error_memory(err);
    out->ids[0] = (unsigned char)text.data[0];
    return 0;
}

int engine_tokenize_chat(struct tokens *out, const struct engine *engine,
                         const struct chat_message *messages, int count, struct error *err)
{
    return engine_tokenize(out, engine, messages[count - 1].content, false, err);
}

int engine_detokenize(struct text_buffer *out, const struct engine *engine, const int32_t *ids,
                      int count, struct error *err)
{
    for (int i = 0; i < count; i++)
        text_append(out, engine_token_bytes(engine, ids[i]).data, 1);
    return out->failed ? error_memory(err) : 0;
}

struct text engine_token_bytes(const struct engine *engine, int32_t id)
{
    (void)engine, (void)id;
    return text_of("x");
}

bool engine_token_is_control(const struct engine *engine, int32_t id)
{
    (void)engine, (void)id;
    return false;
}

int engine_estimate(struct engine_plan *plan, struct engine_forecast *forecasts,
                    struct engine *engine, const struct engine_request *request, struct error *err)
{
    (void)engine, (void)err;
    bool busy = request->prompts->ids[0] == STUCK_BUSY;
    forecasts[0] = (struct engine_forecast){.chunk_size = 4};
    *plan = (struct engine_plan){
        .verdict = busy ? ENGINE_BUSY : ENGINE_ADMITTED, .retry_after = 2.5, .chosen = *forecasts};
    return 0;
}

static void end_job(struct job *job, enum engine_finish finish, const char *text)
{
    job->events[job->queued++] =
        (struct engine_event){.token = {-1}, .text = text_of(text), .finish = finish};
}

int engine_submit(struct job **job, struct engine_plan *plan, struct engine *engine,
                  const struct engine_request *request, struct error *err)
{
    struct engine_forecast forecast;
    engine_estimate(plan, &forecast, engine, request, err);
    if (plan->verdict != ENGINE_ADMITTED)
        return 0;
    struct job *fresh = *job = calloc(1, sizeof *fresh);
    if (!fresh)
        return error_memory(err);
    fresh->engine = engine;
    fresh->gushes = request->prompts->ids[0] == STUCK_GUSHES;
    engine->jobs++;
    if (request->prompts->ids[0] != STUCK_SILENT)
        fresh->events[fresh->queued++] =
            (struct engine_event){.token = {'x'}, .text = text_of("x")};
    if (request->prompts->ids[0] == STUCK_FAILS)
        end_job(fresh, FINISH_FAILED, "a logit is not finite");
    engine->wake(engine->wake_context);
    return 0;
}

bool job_next(struct job *job, struct engine_event *event)
{
    *event = (struct engine_event){.token = {'x'}, .text = text_of("")};
    if (job->taken == job->queued)
        return job->gushes;
    *event = job->events[job->taken++];
    return true;
}

struct job_progress job_progress(struct job *job)
{
    bool has_token = job->queued > 0 && job->events[0].token.id >= 0;
    return (struct job_progress){.first_token = has_token ? clock_now() : 0};
}

void job_cut(struct job *job)
{
    end_job(job, FINISH_CUT, "");
}

void job_release(struct job *job)
{
    job->engine->jobs--;
    free(job);
}
