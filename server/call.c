/* A call has two stages of preparation: parsing, which reveals the budget, and tokenizing. Each
 * runs on the loop if it is brief, since a change of thread would cost more, and otherwise on
 * libuv's pool, so that it delays no other request's deadline. Huge bodies take turns there: each
 * can need seconds and forty times its size in memory, and a few would fill the pool. */
#include "server/call.h"

#include "server/admission.h"
#include "server/generation.h"
#include "server/report.h"

#include <malloc.h>
#include <math.h>
#include <microhttpd.h>
#include <stdio.h>
#include <string.h>

enum { PARSE_ON_LOOP_BYTES = 32 << 10, TOKENIZE_ON_LOOP_BYTES = 4 << 10, HUGE_BYTES = 256 << 10 };

/* In a burst, stages leave the loop once it has been busy for this long. */
static const double LONGEST_TURN = 0.001;

/* A hopeless budget is still given this long, so that its refusal can say what would do. A body
 * that is not huge needs a fraction of it; a huge one is refused at its deadline. */
static const double TOKENIZING_GRACE = 0.050;

static void call_free(struct call *call)
{
    prepare_release_inputs(&call->work);
    wire_reply_free(call->work.reply);
    text_release(&call->work.answer);
    LIST_REMOVE(call, link);
    free(call);
}

void call_end(struct call *call)
{
    call->exchange = NULL;
    alarm_set(&call->server->alarms, &call->alarm, 0);
    if (call->job)
        job_release(TAKE(call->job));
    if (!call->working) {
        call_free(call);
        return;
    }
    call->work.abandoned = true;
    uv_cancel((uv_req_t *)&call->task);
}

void call_reply(const struct call *call, struct text_buffer *body, int chunk_size)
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

void call_refuse(struct call *call, const struct wire_error *error)
{
    exchange_refuse(call->exchange, error);
    call_end(call);
}

void call_fail(struct call *call, int code, const struct error *err)
{
    unsigned status = MHD_HTTP_UNPROCESSABLE_CONTENT;
    if (code == -EBADMSG)
        status = MHD_HTTP_BAD_REQUEST;
    else if (code == -E2BIG && !call->parsed)
        status = MHD_HTTP_CONTENT_TOO_LARGE;
    else if (code == -ENOMEM)
        status = MHD_HTTP_SERVICE_UNAVAILABLE;
    call_refuse(call, &(struct wire_error){.status = status, .message = err->message});
}

static void on_gone(void *context)
{
    struct call *call = context;
    if (call->job)
        report_ending(call, OUTCOME_CANCELLED);
    call_end(call);
}

static bool generates(const struct call *call)
{
    enum wire_form form = call->work.form;
    return form != WIRE_FORM_ESTIMATE && form != WIRE_FORM_TOKENIZE && form != WIRE_FORM_DETOKENIZE;
}

static bool is_huge(const struct call *call)
{
    return call->body_size > HUGE_BYTES;
}

static bool shares_the_pool(const struct call *call)
{
    for (struct call *other = LIST_FIRST(&call->server->calls); other;
         other = LIST_NEXT(other, link))
        if (other != call && other->working)
            return true;
    return false;
}

/* The deadline passed on the pool, before the engine could say what the request needs. */
static void on_slow_preparation(void *context)
{
    struct call *call = context;
    const struct wire_budget *budget = &call->budget;
    bool first_token = budget->first_token_ms > 0 && budget->first_token_ms < budget->latency_ms;
    struct engine_plan plan = {.verdict = shares_the_pool(call) ? ENGINE_BUSY : ENGINE_IMPOSSIBLE,
                               .first_token_limits = first_token,
                               .min_budget = 2 * (clock_now() - call->arrival),
                               .retry_after = 1};
    admission_refuse(call, &plan);
}

static double tighter(double a, double b)
{
    return a > 0 && b > 0 ? fmin(a, b) : fmax(a, b);
}

static void watch_preparation(struct call *call)
{
    if (!call->parsed)
        wire_budget_peek(&call->budget, wire_text_of(&call->work.body));
    double budget = tighter(call->budget.latency_ms, call->budget.first_token_ms) / 1e3;
    if (budget == 0 || !generates(call))
        return;
    double grace = is_huge(call) ? 0 : TOKENIZING_GRACE;
    call->alarm.ring = on_slow_preparation;
    alarm_set(&call->server->alarms, &call->alarm,
              fmax(budget_cut_time(call->arrival, budget), call->began + grace));
}

static int apply_policy(struct wire_budget *budget, const struct server_policy *policy,
                        struct error *err)
{
    if (budget->latency_ms == 0)
        budget->latency_ms = 1e3 * policy->default_budget;
    budget->latency_ms = tighter(budget->latency_ms, 1e3 * policy->largest_budget);
    if (policy->largest_chunk_size > 0 && budget->chunk_size > policy->largest_chunk_size)
        return error_set(err, -EINVAL, "`chunk_size` is %.0f, and this server allows at most %d",
                         budget->chunk_size, policy->largest_chunk_size);
    budget->max_chunk_size = tighter(budget->max_chunk_size, policy->largest_chunk_size);
    return 0;
}

static void run_stage(uv_work_t *task)
{
    struct call *call = task->data;
    call->taken = clock_now();
    (call->parsed ? prepare_tokens : prepare_parse)(&call->work);
    if (is_huge(call) && !call->parsed)
        malloc_trim(0); /* its tree was small blocks, which malloc would keep */
}

static void start_stage(struct call *call);

static void finish_stage(struct call *call)
{
    struct preparation *work = &call->work;
    alarm_set(&call->server->alarms, &call->alarm, 0);
    if (work->status == 0 && !call->parsed) {
        call->parsed = true;
        call->budget = work->request.budget;
        work->status = apply_policy(&call->budget, &call->server->options.policy, &work->err);
        if (work->status == 0) {
            start_stage(call);
            return;
        }
    }
    exchange_drop_body(call->exchange);
    if (work->status < 0) {
        call_fail(call, work->status, &work->err);
    } else if (generates(call)) {
        generation_start(call);
    } else if (work->form == WIRE_FORM_ESTIMATE) {
        admission_estimate(call);
    } else {
        exchange_reply(call->exchange, MHD_HTTP_OK, &work->answer, NULL);
        call_end(call);
    }
}

static void start_next_huge(struct server *server);

static void on_stage_done(uv_work_t *task, int status)
{
    (void)status; /* only a call that has ended cancels its task */
    struct call *call = task->data;
    struct server *server = call->server;
    bool huge = is_huge(call);
    call->working = false;
    call->waited += call->queued > 0 ? call->taken - call->queued : 0;
    if (call->exchange)
        finish_stage(call);
    else
        call_free(call);
    if (huge)
        start_next_huge(server);
}

static void send_to_pool(struct call *call)
{
    call->waiting = false;
    call->working = true;
    uv_queue_work(&call->server->loop, &call->task, run_stage, on_stage_done);
}

static void start_next_huge(struct server *server)
{
    struct call *oldest = NULL;
    for (struct call *call = LIST_FIRST(&server->calls); call; call = LIST_NEXT(call, link)) {
        if (call->working && is_huge(call))
            return;
        if (call->waiting)
            oldest = call;
    }
    if (oldest)
        send_to_pool(oldest);
}

static void start_stage(struct call *call)
{
    struct server *server = call->server;
    size_t brief = call->parsed ? TOKENIZE_ON_LOOP_BYTES : PARSE_ON_LOOP_BYTES;
    if (call->body_size <= brief && clock_now() - server->http.turn_began < LONGEST_TURN) {
        run_stage(&call->task);
        finish_stage(call);
        return;
    }
    call->queued = shares_the_pool(call) ? clock_now() : 0;
    watch_preparation(call);
    call->waiting = is_huge(call);
    if (call->waiting)
        start_next_huge(server);
    else
        send_to_pool(call);
}

static enum MHD_Result read_budget_field(void *context, enum MHD_ValueKind kind, const char *name,
                                         const char *value)
{
    (void)kind;
    struct preparation *work = context;
    work->status = wire_budget_from_text(&work->request.budget, name, value, &work->err);
    return work->status == 0 ? MHD_YES : MHD_NO;
}

/* Time spent behind a proxy counts. Its clock may be ahead of ours, but that gives no time back. */
static int read_request_start(struct call *call)
{
    const char *header = exchange_header(call->exchange, "X-Request-Start");
    if (!header)
        return 0;
    double start;
    struct timespec now;
    TRY(wire_request_start(&start, header, &call->work.err));
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec - start;
    double after_boot = fmax(clock_now() - age, 1e-3); /* a deadline before it would mean none */
    call->arrival = fmin(call->arrival, after_boot);
    return 0;
}

static int read_headers(struct call *call)
{
    MHD_get_connection_values(call->exchange->connection, MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND,
                              read_budget_field, &call->work);
    call->budget = call->work.request.budget;
    return call->work.status < 0 ? call->work.status : read_request_start(call);
}

static struct call *call_new(struct exchange *exchange, enum wire_form form)
{
    struct server *server = exchange->server;
    struct call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    call->server = server;
    call->exchange = exchange;
    call->arrival = exchange->arrival;
    call->began = clock_now();
    call->alarm.context = call->task.data = call;
    call->body_size = exchange->body.size;
    memcpy(call->id, exchange->id, sizeof call->id);

    struct preparation *work = &call->work;
    work->engine = server->engine;
    work->longest_token = server->longest_token;
    work->form = form;
    work->body = exchange->body;
    exchange->body = (struct text_buffer){0};
    work->heading = (struct wire_heading){
        .id = call->id,
        .model = engine_info(server->engine)->model,
        .created = time(NULL),
        .seed = random_next(&server->ids) >> 11, /* JavaScript can send these 53 bits back */
    };
    LIST_INSERT_HEAD(&server->calls, call, link);
    return call;
}

void call_start(struct exchange *exchange, enum wire_form form)
{
    if (exchange->server->phase >= PHASE_CUT) {
        exchange_refuse(exchange, &CALL_STOPPING);
        return;
    }
    struct call *call = call_new(exchange, form);
    if (!call) {
        exchange_reply(exchange, 0, &(struct text_buffer){.failed = true}, NULL);
        return;
    }
    exchange_wait(exchange, on_gone, call);
    int status = read_headers(call);
    if (status < 0)
        call_fail(call, status, &call->work.err);
    else
        start_stage(call);
}

void calls_cut(struct server *server)
{
    for (struct call *call = LIST_FIRST(&server->calls), *next; call; call = next) {
        next = LIST_NEXT(call, link);
        if (call->job)
            generation_cut(call);
        else if (call->exchange)
            call_refuse(call, &CALL_STOPPING);
    }
}
