#include "server/report.h"

#include <math.h>
#include <stdio.h>

struct wire_report report_of(const struct call *call, enum outcome outcome)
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

void report_ending(struct call *call, enum outcome outcome)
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
