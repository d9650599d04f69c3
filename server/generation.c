/* The deadline belongs to the loop. The engine plans for it, but an alarm here enforces it: it
 * takes the tokens so far and replies, whatever the engine's threads are doing. */
#include "server/generation.h"

#include "server/admission.h"
#include "server/report.h"

#include <math.h>
#include <microhttpd.h>

/* The engine can make events faster than the loop writes them, and other calls have deadlines. */
enum { EVENTS_A_TURN = 32 };

static const double SENDING_BYTES_A_SECOND = 200e6;

static void fail(struct call *call, struct text reason)
{
    struct exchange *exchange = call->exchange;
    struct error err;
    error_format(&err, "generation failed: %.*s", (int)reason.size, reason.data);
    struct wire_error error = {.status = MHD_HTTP_INTERNAL_SERVER_ERROR, .message = err.message};
    report_ending(call, OUTCOME_FAILED);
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
    report_ending(call, outcome);
    if (call->exchange->streaming)
        exchange_flush(call->exchange, true);
    else
        call_reply(call, &call->exchange->unsent, report.chunk_size);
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

static void count_chunk_size(struct server *server, int chunk_size)
{
    const struct engine_info *info = engine_info(server->engine);
    for (int i = 0; i < info->chunk_size_count; i++)
        server->metrics.chunk_sizes[i] += info->chunk_sizes[i] == chunk_size;
}

void generation_start(struct call *call)
{
    struct text stops[WIRE_MAX_STOPS];
    struct engine_request request = admission_request(call, stops);
    struct engine_plan plan;
    struct error err;
    int status = engine_submit(&call->job, &plan, call->server->engine, &request, &err);
    if (status < 0) {
        call_fail(call, status, &err);
        return;
    }
    if (plan.verdict != ENGINE_ADMITTED) {
        admission_refuse(call, &plan);
        return;
    }
    call->forecast = plan.chosen;
    call->unfinished = request.prompt_count;
    call->cut_at = request.deadline;
    if (call->budget.latency_ms > 0)
        call->exchange->deadline = call->arrival + call->budget.latency_ms / 1e3;
    count_chunk_size(call->server, plan.chosen.chunk_size);
    if (call->work.request.style.stream)
        call_reply(call, NULL, plan.chosen.chunk_size);
    prepare_release_inputs(&call->work);
    call->alarm.ring = on_deadline;
    update_alarm(call);
}
