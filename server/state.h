/* The daemon's state, shared by the files of this folder. It belongs to the loop's thread.
 *
 * A request reads through them in this order: http.c receives it, routes.c checks and dispatches
 * it, call.c has it parsed and tokenized (prepare.c), generation.c runs it on the engine, and
 * exchange.c sends the reply. */
#pragma once

#include "engine/base/random.h"
#include "server/alarm.h"
#include "server/listener.h"
#include "server/metrics.h"

#include <uv.h>

/* Each phase of a stop follows the one before. */
enum phase {
    PHASE_SERVING,
    PHASE_DRAINING, /* no new connections */
    PHASE_SETTLED,  /* connections that have sent nothing are no longer waited for */
    PHASE_CUT,      /* every generation was ended; replies are being sent */
    PHASE_OVER,
};

struct http {
    struct MHD_Daemon *daemon;
    uv_poll_t activity;
    uv_timer_t timeout;
    bool due;          /* libmicrohttpd has work */
    double turn_began; /* when it was last given the thread */
    int arrivals_fd;   /* an epoll set of the connections that are between requests */
    int departures_fd; /* an epoll set of the connections that wait for us */
    uv_poll_t departures;
    int unused_connections; /* accepted, and yet to send a request */
    size_t large_body_bytes;
    size_t unread_bytes; /* of the large replies that are being sent */
    LIST_HEAD(, exchange) exchanges;
};

struct server {
    struct server_options options;
    struct listener listener;
    struct engine *engine;
    size_t longest_token; /* in bytes */
    int64_t started;      /* Unix time */
    struct text_buffer page_policy;
    struct random ids;

    uv_loop_t loop;
    uv_work_t first_task;
    uv_async_t wake;
    uv_prepare_t before_sleep;
    uv_signal_t terminate, interrupt, hang_up;
    uv_timer_t tick;
    uv_poll_t alarm_poll;
    struct alarms alarms;
    struct alarm next_phase;
    enum phase phase;
    double drain_began;

    struct http http;
    LIST_HEAD(, call) calls;
    struct metrics metrics;
};
