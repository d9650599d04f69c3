/* The event loop, its signals, and the phases of a stop. Nothing on this thread waits. */
#include "server/state.h"

#include "engine/base/process.h"
#include "server/embedded.h"
#include "server/generation.h"
#include "server/http.h"
#include "server/log.h"
#include "server/page.h"

#include <math.h>
#include <sys/random.h>
#include <unistd.h>

static const double DEFAULT_RECEIVE_TIME = 30;
static const double FIRST_REQUEST_TIME = 0.25; /* for a client that connected just before a stop */
static const double LAST_REPLY_TIME = 1;       /* for replies to leave once they were cut */

static void call_hook(const struct server *server, void (*hook)(void *context))
{
    if (hook)
        hook(server->options.hooks.context);
}

static void enter_phase(struct server *server, enum phase phase)
{
    double now = clock_now(), next = 0;
    server->phase = phase;
    if (phase == PHASE_DRAINING) {
        server->drain_began = now;
        next = now + fmin(FIRST_REQUEST_TIME, server->options.drain_time);
    } else if (phase == PHASE_SETTLED) {
        next = server->drain_began + server->options.drain_time;
    } else if (phase == PHASE_CUT) {
        calls_cut(server);
        next = now + LAST_REPLY_TIME;
    }
    alarm_set(&server->alarms, &server->next_phase, next);
}

static void on_next_phase(void *context)
{
    struct server *server = context;
    enter_phase(server, server->phase + 1);
}

static void on_stop_signal(uv_signal_t *signal, int number)
{
    (void)number;
    struct server *server = signal->loop->data;
    if (server->phase == PHASE_SERVING) {
        enter_phase(server, PHASE_DRAINING);
        http_stop_accepting(server);
        log_line(LOG_NOTICE, "stopping: running requests have up to %g s",
                 server->options.drain_time);
        call_hook(server, server->options.hooks.draining);
    } else if (server->phase < PHASE_CUT) {
        enter_phase(server, PHASE_CUT);
    }
}

static void on_hang_up(uv_signal_t *signal, int number)
{
    (void)number;
    const struct server *server = signal->loop->data;
    if (server->engine)
        call_hook(server, server->options.hooks.reload);
}

static void on_tick(uv_timer_t *timer)
{
    const struct server *server = timer->loop->data;
    call_hook(server, server->options.hooks.tick);
}

static void on_wake(uv_async_t *wake)
{
    generations_collect(wake->loop->data);
}

static void on_alarm(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct server *server = poll->loop->data;
    alarms_ring(&server->alarms);
}

static bool has_drained(const struct server *server)
{
    if (server->phase == PHASE_SERVING || server->phase == PHASE_OVER)
        return server->phase == PHASE_OVER;
    return LIST_EMPTY(&server->http.exchanges) &&
           (server->phase > PHASE_DRAINING || server->http.unused_connections == 0);
}

static void before_sleep(uv_prepare_t *prepare)
{
    struct server *server = prepare->loop->data;
    http_run(server);
    if (has_drained(server))
        uv_stop(&server->loop);
}

static void do_nothing(uv_work_t *task)
{
    (void)task;
}

static int open_loop(struct server *server)
{
    uv_loop_t *loop = &server->loop;
    TRY(uv_loop_init(loop));
    loop->data = server;
    /* libuv starts its pool at the first task, and aborts if it cannot: better now than later. */
    TRY(uv_queue_work(loop, &server->first_task, do_nothing, NULL));
    TRY(uv_async_init(loop, &server->wake, on_wake));
    TRY(uv_prepare_init(loop, &server->before_sleep));
    TRY(uv_timer_init(loop, &server->tick));
    TRY(uv_poll_init(loop, &server->alarm_poll, server->alarms.fd));
    TRY(uv_signal_init(loop, &server->terminate));
    TRY(uv_signal_init(loop, &server->interrupt));
    TRY(uv_signal_init(loop, &server->hang_up));
    return uv_signal_start(&server->hang_up, on_hang_up, SIGHUP);
}

static int loop_error(int status, struct error *err)
{
    return status < 0 ? error_set(err, status, "event loop: %s", uv_strerror(status)) : 0;
}

static int open_parts(struct server *server, struct error *err)
{
    TRY(listener_open(&server->listener, &server->options, err));
    TRY(alarms_open(&server->alarms, err));
    TRY(loop_error(open_loop(server), err));
    if (getrandom(&server->ids, sizeof server->ids, 0) < 0)
        return error_errno(err, "cannot get random bytes");
    page_policy(&server->page_policy, embedded_playground);
    return server->page_policy.failed ? error_memory(err) : 0;
}

int server_open(struct server **server, const struct server_options *options, struct error *err)
{
    CLEANUP(server_close) struct server *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return error_memory(err);
    fresh->options = *options;
    if (options->drain_time <= 0)
        fresh->options.drain_time = SERVER_DEFAULT_DRAIN_SECONDS;
    if (options->receive_time <= 0)
        fresh->options.receive_time = DEFAULT_RECEIVE_TIME;
    fresh->alarms.fd = -1;
    fresh->next_phase = (struct alarm){.ring = on_next_phase, .context = fresh};
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit();
    TRY(open_parts(fresh, err));
    *server = TAKE(fresh);
    return 0;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_close(struct server *server)
{
    if (server->loop.data) {
        uv_walk(&server->loop, close_handle, NULL);
        uv_run(&server->loop, UV_RUN_DEFAULT);
        uv_loop_close(&server->loop);
    }
    if (server->alarms.fd >= 0)
        close(server->alarms.fd);
    listener_close(&server->listener);
    text_release(&server->page_policy);
    free(server);
}

const char *server_url(const struct server *server)
{
    return server->listener.url;
}

void server_wake(void *server)
{
    uv_async_send(&((struct server *)server)->wake);
}

int server_set_policy(struct server *server, const struct server_policy *policy, struct error *err)
{
    int smallest = server->engine ? engine_info(server->engine)->chunk_sizes[0] : 0;
    if (policy->largest_chunk_size > 0 && policy->largest_chunk_size < smallest)
        return error_set(err, -EINVAL, "max-chunk-size is %d, and the model's smallest is %d",
                         policy->largest_chunk_size, smallest);
    server->options.policy = *policy;
    return 0;
}

static size_t longest_token(const struct engine *engine)
{
    size_t longest = 1;
    for (int id = 0; id < engine_info(engine)->vocabulary; id++) {
        size_t size = engine_token_bytes(engine, id).size;
        longest = MAX(longest, size);
    }
    return longest;
}

static int start_handles(struct server *server)
{
    uint64_t tick_ms = (uint64_t)fmax(1, 1e3 * server->options.hooks.tick_interval);
    if (server->options.hooks.tick)
        TRY(uv_timer_start(&server->tick, on_tick, tick_ms, tick_ms));
    TRY(uv_poll_start(&server->alarm_poll, UV_READABLE, on_alarm));
    TRY(uv_signal_start(&server->terminate, on_stop_signal, SIGTERM));
    TRY(uv_signal_start(&server->interrupt, on_stop_signal, SIGINT));
    return uv_prepare_start(&server->before_sleep, before_sleep);
}

static int serve(struct server *server, struct error *err)
{
    TRY(http_start(server, err));
    TRY(loop_error(start_handles(server), err));
    ask_for_short_slice();
    return_large_blocks();
    log_line(LOG_NOTICE, "listening on %s", server_url(server));
    call_hook(server, server->options.hooks.ready);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    return 0;
}

int server_run(struct server *server, struct engine *engine, struct error *err)
{
    server->engine = engine;
    server->started = time(NULL);
    server->longest_token = longest_token(engine);
    TRY(server_set_policy(server, &server->options.policy, err));

    int status = serve(server, err);
    enter_phase(server, PHASE_OVER);
    uv_prepare_stop(&server->before_sleep);
    http_stop(server);
    while (!LIST_EMPTY(&server->calls)) /* the pool may still be reading the engine's tokenizer */
        uv_run(&server->loop, UV_RUN_ONCE);
    server->engine = NULL;
    return status;
}
