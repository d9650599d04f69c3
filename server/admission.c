#include "server/admission.h"

#include <math.h>
#include <microhttpd.h>
#include <stdio.h>

/* Writing a reply takes a tenth of a millisecond, but a client on the same busy cores may wait a
 * few for its turn to read it. A long budget can spare them. */
static double sending_time(double budget)
{
    return fmin(CLAMP(budget / 100, 0.002, 0.005), budget / 4);
}

double budget_cut_time(double arrival, double budget)
{
    return budget > 0 ? arrival + budget - sending_time(budget) : 0;
}

/* A budget that leaves the engine `needed` seconds, rounded up. */
static double budget_ms_for(double needed)
{
    return ceil(1e4 * (needed + sending_time(needed * 4 / 3))) / 10;
}

double first_token_cut_time(const struct call *call)
{
    return budget_cut_time(call->arrival, call->budget.first_token_ms / 1e3);
}

struct engine_request admission_request(const struct call *call, struct text *stops)
{
    struct engine_request request = prepare_engine_request(&call->work, stops);
    request.arrival = call->arrival;
    request.deadline = budget_cut_time(call->arrival, call->budget.latency_ms / 1e3);
    request.first_token_deadline = first_token_cut_time(call);
    request.chunk_size = (int)call->budget.chunk_size;
    request.max_chunk_size = (int)call->budget.max_chunk_size;
    return request;
}

void admission_refuse(struct call *call, const struct engine_plan *plan)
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

void admission_estimate(struct call *call)
{
    static const char *const verdicts[] = {
        [ENGINE_ADMITTED] = "admitted", [ENGINE_IMPOSSIBLE] = "impossible", [ENGINE_BUSY] = "busy"};
    const struct engine_info *info = engine_info(call->server->engine);
    struct text stops[WIRE_MAX_STOPS];
    struct engine_request request = admission_request(call, stops);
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
    call_reply(call, &body, estimate.chunk_size);
    call_end(call);
}
