/* The deadline belongs to the loop. The engine plans for it, but an alarm here enforces it: it
 * takes the tokens so far and replies, whatever the engine's threads are doing. */
#include "server/generation.h"

#include <math.h>
#include <microhttpd.h>
#include <stdio.h>

/* The engine can make events faster than the loop writes them, and other calls have deadlines. */
enum { EVENTS_A_TURN = 32 };

static const double SENDING_BYTES_A_SECOND = 200e6;

/* Writing a reply takes a tenth of a millisecond, but a client on the same busy cores may wait a
 * few for its turn to read it. A long budget can spare them. */
static double sending_time(double budget)
{
    return fmin(CLAMP(budget / 100, 0.002, 0.005), budget / 4);
}

double generation_cut_time(double arrival, double budget)
{
    return budget > 0 ? arrival + budget - sending_time(budget) : 0;
}

/* A budget that leaves the engine `needed` seconds, rounded up. */
static double budget_ms_for(double needed)
{
    return ceil(1e4 * (needed + sending_time(needed * 4 / 3))) / 10;
}

static double first_token_cut_time(const struct call *call)
{
    return generation_cut_time(call->arrival, call->budget.first_token_ms / 1e3);
}

static struct engine_request engine_request_of(const struct call *call, struct text *stops)
{
    struct engine_request request = prepare_engine_request(&call->work, stops);
    request.arrival = call->arrival;
    request.deadline = generation_cut_time(call->arrival, call->budget.latency_ms / 1e3);
    request.first_token_deadline = first_token_cut_time(call);
    request.chunk_size = (int)call->budget.chunk_size;
    request.max_chunk_size = (int)call->budget.max_chunk_size;
    return request;
}

static struct wire_report report_of(const struct call *call, enum outcome outcome)
{
    struct job_progress progress = job_progress(call->job);
    double elapsed = clock_now() - call->arrival;
    return (struct wire_report){
        .chunk_size = call->forecast.chunk_size,
        .latency_budget_ms = call->budget.latency_ms,
        .first_token_budget_ms = call->budget.first_token_ms,
        .predicted = call->forecast.total,
        .elapsed = elapsed,
        .queue = progress.started > 0 ? progress.started - call->arrival : elapsed,
        .first_token = progress.first_token > 0 ? progress.first_token - call->arrival : NAN,
        .cached_tokens = progress.cached_tokens,
        .cache_bytes = progress.cache_bytes,
        .outcome = outcome_name(outcome),
    };
}

void generation_account(struct call *call, enum outcome outcome)
{
    struct metrics *metrics = &call->server->metrics;
    struct wire_report report = report_of(call, outcome);
    metrics->outcomes[outcome]++;
    metrics->prompt_tokens += (uint64_t)call->work.heading.prompt_tokens;
    metrics->cached_tokens += (uint64_t)report.cached_tokens;
    metrics_observe(metrics, HISTOGRAM_QUEUE, report.queue);
    metrics_observe(metrics, HISTOGRAM_FIRST_TOKEN, report.first_token);
    metrics_observe(metrics, HISTOGRAM_REQUEST, report.elapsed);
    if (outcome == OUTCOME_COMPLETE &&
        call->generated == call->forecast.new_tokens * call->work.heading.sequences)
        metrics_observe(metrics, HISTOGRAM_PREDICTION_ERROR,
                        fabs(report.predicted / report.elapsed - 1));
    snprintf(call->exchange->note, sizeof call->exchange->note,
             " outcome=%s prompt_tokens=%d cached_tokens=%d new_tokens=%d budget_ms=%g "
             "chunk_size=%d predicted_ms=%.1f queue_ms=%.1f first_token_ms=%.1f",
             report.outcome, call->work.heading.prompt_tokens, report.cached_tokens,
             call->generated, report.latency_budget_ms, report.chunk_size, 1e3 * report.predicted,
             1e3 * report.queue, isnan(report.first_token) ? 0 : 1e3 * report.first_token);
}

static void send_reply(const struct call *call, struct text_buffer *body, int chunk_size)
{
    char size[16];
    snprintf(size, sizeof size, "%d", chunk_size);
    const struct header headers[] = {
        {"X-Chunk-Size", chunk_size > 0 ? size : NULL},
        {"X-Accel-Buffering", body ? NULL : "no"}, /* nginx would hold a stream back */
        {0},
    };
    if (body)
        exchange_reply(call->exchange, MHD_HTTP_OK, body, headers);
    else
        exchange_open_stream(call->exchange, headers);
}

static void fail(struct call *call, struct text reason)
{
    struct exchange *exchange = call->exchange;
    struct error err;
    error_format(&err, "generation failed: %.*s", (int)reason.size, reason.data);
    struct wire_error error = {.status = MHD_HTTP_INTERNAL_SERVER_ERROR, .message = err.message};
    generation_account(call, OUTCOME_FAILED);
    if (!exchange->streaming) {
        call_refuse(call, &error);
        return;
    }
    struct wire_report report = report_of(call, OUTCOME_FAILED);
    wire_write_error_event(&exchange->unsent, exchange->openai, &error, &report);
    exchange_flush(exchange, true);
    call_end(call);
}

static void add_event(struct call *call, const struct engine_event *event,
                      const struct wire_report *report)
{
    static const enum wire_finish finishes[] = {
        [FINISH_NONE] = WIRE_UNFINISHED,
        [FINISH_END_TOKEN] = WIRE_END_TOKEN,
        [FINISH_STOP_STRING] = WIRE_STOP_STRING,
        [FINISH_LENGTH] = WIRE_LENGTH,
        [FINISH_CUT] = WIRE_LENGTH, /* clients reject a reason that they do not know */
    };
    const struct engine *engine = call->server->engine;
    struct wire_token top[MAX_TOP_LOGPROBS];
    for (int i = 0; i < event->top_count; i++)
        top[i] = prepare_wire_token(engine, event->top[i]);
    struct wire_event wire = {
        .sequence = event->prompt,
        .in_prompt = event->in_prompt,
        .token = prepare_wire_token(engine, event->token),
        .top = top,
        .top_count = event->top_count,
        .text = {event->text.data, event->text.size},
        .finish = finishes[event->finish],
    };
    wire_reply_add(&call->exchange->unsent, call->work.reply, &wire, report);
}

static void finish(struct call *call, const struct engine_event *last)
{
    enum outcome outcome = call->was_cut ? OUTCOME_DEADLINE : OUTCOME_COMPLETE;
    struct wire_report report = report_of(call, outcome);
    add_event(call, last, &report);
    generation_account(call, outcome);
    if (call->exchange->streaming)
        exchange_flush(call->exchange, true);
    else
        send_reply(call, &call->exchange->unsent, report.chunk_size);
    call_end(call);
}

/* The next time at which the call must be cut, or 0. */
static double next_cut_time(const struct call *call)
{
    double cut = call->cut_at;
    if (cut > 0) { /* in whole milliseconds, so that the alarm seldom moves */
        double bytes = (double)wire_reply_held(call->work.reply);
        cut -= floor(1e3 * bytes / SENDING_BYTES_A_SECOND) / 1e3;
    }
    bool awaited = call->budget.first_token_ms > 0 && job_progress(call->job).first_token == 0;
    double first = awaited ? first_token_cut_time(call) : 0;
    return first != 0 && (cut == 0 || first < cut) ? first : cut;
}

static void update_alarm(struct call *call)
{
    double cut = next_cut_time(call);
    if (cut != call->alarm.time)
        alarm_set(&call->server->alarms, &call->alarm, cut);
}

/* Passes on up to `most` events. Returns false if that ended the call. */
static bool collect(struct call *call, int most)
{
    struct engine_event event;
    int count = 0;
    for (; count < most && job_next(call->job, &event); count++) {
        bool generated = !event.in_prompt && event.token.id >= 0;
        call->generated += generated;
        call->server->metrics.generated_tokens += generated;
        call->was_cut |= event.finish == FINISH_CUT;
        if (event.finish == FINISH_FAILED) {
            fail(call, event.text);
            return false;
        }
        if (event.finish != FINISH_NONE && --call->unfinished == 0) {
            finish(call, &event);
            return false;
        }
        add_event(call, &event, NULL);
    }
    if (count == most)
        server_wake(call->server);
    if (count > 0 && call->exchange->streaming)
        exchange_flush(call->exchange, false);
    if (count > 0)
        update_alarm(call);
    return true;
}

void generations_collect(struct server *server)
{
    for (struct call *call = LIST_FIRST(&server->calls), *next; call; call = next) {
        next = LIST_NEXT(call, link);
        if (call->job)
            collect(call, EVENTS_A_TURN);
    }
}

void generation_cut(struct call *call)
{
    job_cut(call->job);
    collect(call, INT_MAX);
}

/* A first token may have come since we last looked. */
static void on_deadline(void *context)
{
    struct call *call = context;
    if (!collect(call, EVENTS_A_TURN))
        return;
    double cut = next_cut_time(call);
    if (cut != 0 && cut <= clock_now())
        generation_cut(call);
    else
        update_alarm(call);
}

void generation_refuse(struct call *call, const struct engine_plan *plan)
{
    bool first_token = plan->first_token_limits || call->budget.latency_ms == 0;
    double budget_ms = first_token ? call->budget.first_token_ms : call->budget.latency_ms;
    /* An idle server would not have kept the request waiting for a thread. */
    double min_budget_ms = budget_ms_for(plan->min_budget - call->waited);
    bool busy = plan->verdict == ENGINE_BUSY || min_budget_ms <= budget_ms;
    struct error err;
    struct wire_error error = {.message = err.message, .over_budget = true};
    if (busy) {
        error.status = MHD_HTTP_TOO_MANY_REQUESTS;
        error.retry_after = plan->retry_after;
        error_format(&err, "the server is too busy to serve this request in time");
    } else {
        error.status = MHD_HTTP_UNPROCESSABLE_CONTENT;
        error.min_budget_ms = min_budget_ms;
        error_format(&err, "`%s` is %g, and this request needs %.1f ms for its first token",
                     first_token ? "first_token_budget_ms" : "latency_budget_ms", budget_ms,
                     min_budget_ms);
    }
    enum outcome outcome = busy ? OUTCOME_BUSY : OUTCOME_IMPOSSIBLE;
    call->server->metrics.outcomes[outcome]++;
    snprintf(call->exchange->note, sizeof call->exchange->note,
             " outcome=%s prompt_tokens=%d budget_ms=%g", outcome_name(outcome),
             call->working ? 0 : call->work.heading.prompt_tokens, call->budget.latency_ms);
    call_refuse(call, &error);
}

static void count_chunk_size(struct server *server, int chunk_size)
{
    const struct engine_info *info = engine_info(server->engine);
    for (int i = 0; i < info->chunk_size_count; i++)
        server->metrics.chunk_sizes[i] += info->chunk_sizes[i] == chunk_size;
}

void generation_start(struct call *call)
{
    struct text stops[WIRE_MAX_STOPS];
    struct engine_request request = engine_request_of(call, stops);
    struct engine_plan plan;
    struct error err;
    int status = engine_submit(&call->job, &plan, call->server->engine, &request, &err);
    if (status < 0) {
        call_fail(call, status, &err);
        return;
    }
    if (plan.verdict != ENGINE_ADMITTED) {
        generation_refuse(call, &plan);
        return;
    }
    call->forecast = plan.chosen;
    call->unfinished = request.prompt_count;
    call->cut_at = request.deadline;
    if (call->budget.latency_ms > 0)
        call->exchange->deadline = call->arrival + call->budget.latency_ms / 1e3;
    count_chunk_size(call->server, plan.chosen.chunk_size);
    if (call->work.request.style.stream)
        send_reply(call, NULL, plan.chosen.chunk_size);
    prepare_release_inputs(&call->work);
    call->alarm.ring = on_deadline;
    update_alarm(call);
}

static struct wire_forecast wire_forecast_of(const struct engine_forecast *forecast,
                                             const struct engine_quality *quality)
{
    return (struct wire_forecast){
        .chunk_size = forecast->chunk_size,
        .first_token = forecast->first_token,
        .total = forecast->total,
        .new_tokens = forecast->new_tokens,
        .cached_tokens = forecast->cached_tokens,
        .cache_bytes = forecast->cache_bytes,
        .has_quality = quality->measured,
        .perplexity = quality->perplexity,
        .recall = quality->recall,
    };
}

void generation_estimate(struct call *call)
{
    static const char *const verdicts[] = {
        [ENGINE_ADMITTED] = "admitted", [ENGINE_IMPOSSIBLE] = "impossible", [ENGINE_BUSY] = "busy"};
    const struct engine_info *info = engine_info(call->server->engine);
    struct text stops[WIRE_MAX_STOPS];
    struct engine_request request = engine_request_of(call, stops);
    struct engine_forecast forecasts[ENGINE_MAX_CHUNK_SIZES];
    struct engine_plan plan;
    struct error err;
    int status = engine_estimate(&plan, forecasts, call->server->engine, &request, &err);
    if (status < 0) {
        call_fail(call, status, &err);
        return;
    }
    struct wire_forecast rows[ENGINE_MAX_CHUNK_SIZES];
    for (int i = 0; i < info->chunk_size_count; i++)
        rows[i] = wire_forecast_of(&forecasts[i], &info->quality[i]);
    struct wire_estimate estimate = {
        .verdict = verdicts[plan.verdict],
        .chunk_size = plan.verdict == ENGINE_ADMITTED ? plan.chosen.chunk_size : 0,
        .latency_budget_ms = call->budget.latency_ms,
        .min_budget_ms = plan.verdict == ENGINE_IMPOSSIBLE ? budget_ms_for(plan.min_budget) : 0,
        .retry_after = plan.verdict == ENGINE_BUSY ? plan.retry_after : 0,
        .prompt_tokens = call->work.heading.prompt_tokens,
        .forecasts = rows,
        .forecast_count = info->chunk_size_count,
    };
    struct text_buffer body = {0};
    wire_write_estimate(&body, &estimate);
    send_reply(call, &body, estimate.chunk_size);
    call_end(call);
}
