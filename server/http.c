/* libmicrohttpd runs with no thread of its own: the loop polls its epoll descriptor, and calls
 * MHD_run() when that is ready, when its time-out passes, or after we resumed a connection. */
#include "server/http.h"

#include "server/exchange.h"
#include "server/log.h"
#include "server/routes.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <microhttpd.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    MAX_CONNECTIONS = 4096,
    MAX_DRAINED_BYTES = 64 << 20,    /* of a refused body */
    SMALL_BODY_BYTES = 64 << 10,     /* these are never refused for others' sake */
    MAX_LARGE_BODY_BYTES = 64 << 20, /* of all the others together */
    ROUNDS_A_TURN = 8,
    STATUS_CLIENT_LEFT = 499, /* as nginx logs it */
};

struct connection {
    int fd;
    bool used;
    double first_byte; /* of the coming request; 0 until it is seen */
    struct alarm patience;
};

/* libmicrohttpd's own time-out starts again at every byte, so a client that drips outlives it. */
static void lose_patience(void *context)
{
    const struct connection *connection = context;
    shutdown(connection->fd, SHUT_RDWR);
}

static void restart_patience(struct server *server, struct alarm *patience)
{
    alarm_set(&server->alarms, patience, clock_now() + server->options.receive_time);
}

/* libmicrohttpd says nothing of a request until its first line is whole, so we look first. */
static void await_first_byte(struct server *server, struct connection *connection, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT, .data.ptr = connection};
    connection->first_byte = 0;
    epoll_ctl(server->http.arrivals_fd, operation, connection->fd, &event);
}

static void note_first_bytes(const struct http *http)
{
    struct epoll_event arrivals[256];
    int count = epoll_wait(http->arrivals_fd, arrivals, COUNT_OF(arrivals), 0);
    for (int i = 0; i < count; i++) {
        struct connection *connection = arrivals[i].data.ptr;
        char byte; /* some clients follow a body with a line end, which begins no request */
        if (recv(connection->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && !isspace(byte & 0xff))
            connection->first_byte = http->turn_began;
    }
}

static struct connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static struct connection *connection_open(struct server *server, struct MHD_Connection *handle)
{
    int fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    *connection = (struct connection){.fd = fd, .patience = {lose_patience, connection}};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    restart_patience(server, &connection->patience);
    await_first_byte(server, connection, EPOLL_CTL_ADD);
    server->metrics.connections++;
    server->http.unused_connections++;
    return connection;
}

static void on_connection(void *context, struct MHD_Connection *handle, void **slot,
                          enum MHD_ConnectionNotificationCode change)
{
    struct server *server = context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = connection_open(server, handle);
        return;
    }
    /* At its limit of connections or descriptors, it accepts again only on one more run. */
    server->http.due = true;
    struct connection *connection = TAKE(*slot);
    if (!connection)
        return;
    alarm_set(&server->alarms, &connection->patience, 0);
    epoll_ctl(server->http.arrivals_fd, EPOLL_CTL_DEL, connection->fd, NULL);
    server->metrics.connections--;
    server->http.unused_connections -= !connection->used;
    free(connection);
}

/* How long a request lay in the kernel, before its connection was accepted or read, at least. */
static double time_in_kernel(int fd)
{
    const double longest_tick = 0.010; /* the kernel counts this in ticks */
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
        return 0;
    return fmax(0, info.tcpi_last_data_recv / 1e3 - longest_tick);
}

static void *on_request_line(void *context, const char *uri, struct MHD_Connection *handle)
{
    (void)uri;
    struct server *server = context;
    struct connection *connection = connection_of(handle);
    struct exchange *exchange = connection ? calloc(1, sizeof *exchange) : NULL;
    if (!exchange)
        return NULL;
    exchange->server = server;
    exchange->connection = handle;
    exchange->patience = &connection->patience;
    exchange->arrival = server->http.turn_began - time_in_kernel(connection->fd);
    if (connection->first_byte > 0)
        exchange->arrival = fmin(exchange->arrival, connection->first_byte);
    snprintf(exchange->id, sizeof exchange->id, "%016" PRIx64, random_next(&server->ids));
    server->http.unused_connections -= !connection->used;
    connection->used = true;
    restart_patience(server, exchange->patience);
    LIST_INSERT_HEAD(&server->http.exchanges, exchange, link);
    return exchange;
}

static void refuse_size(struct exchange *exchange)
{
    exchange->refusal = error_set(&exchange->refusal_reason, MHD_HTTP_CONTENT_TOO_LARGE,
                                  "the body is larger than %d bytes", WIRE_MAX_BODY);
}

static void send_refusal(struct exchange *exchange)
{
    exchange_refuse(exchange, &(struct wire_error){.status = exchange->refusal,
                                                   .message = exchange->refusal_reason.message});
}

/* A reply made now would close the connection, and a client that is still sending would see a
 * broken pipe in place of it. So a refusal waits for the body's end, unless that is far off. */
static void on_headers(struct exchange *exchange, const char *method, const char *path)
{
    const char *length = exchange_header(exchange, "Content-Length");
    unsigned long long declared = length ? strtoull(length, NULL, 10) : 0;
    exchange->refusal = route_admit(exchange, method, path, &exchange->refusal_reason);
    if (!exchange->refusal && declared > WIRE_MAX_BODY)
        refuse_size(exchange);
    if (exchange->refusal && (declared > MAX_DRAINED_BYTES || exchange_header(exchange, "Expect")))
        send_refusal(exchange);
}

static void on_body(struct exchange *exchange, const char *bytes, size_t size)
{
    struct http *http = &exchange->server->http;
    exchange->received += size;
    if (exchange->refusal)
        return;
    if (exchange->received > SMALL_BODY_BYTES) {
        http->large_body_bytes += exchange->received - exchange->charged;
        exchange->charged = exchange->received;
        /* libmicrohttpd misses a close that arrives with data, and would hold all this. */
        exchange_watch(exchange);
    }
    text_append(&exchange->body, bytes, size);
    if (exchange->received > WIRE_MAX_BODY)
        refuse_size(exchange);
    else if (exchange->body.failed)
        exchange->refusal =
            error_set(&exchange->refusal_reason, MHD_HTTP_SERVICE_UNAVAILABLE, "out of memory");
    else if (exchange->charged && http->large_body_bytes > MAX_LARGE_BODY_BYTES)
        exchange->refusal = error_set(&exchange->refusal_reason, MHD_HTTP_TOO_MANY_REQUESTS,
                                      "there is no room for another large body just now");
    if (exchange->refusal)
        exchange_drop_body(exchange);
}

static void on_whole_request(struct exchange *exchange)
{
    alarm_set(&exchange->server->alarms, exchange->patience, 0);
    if (exchange->refusal)
        send_refusal(exchange);
    else
        route_serve(exchange);
    if (!exchange->status && !exchange->gone)
        exchange_suspend(exchange);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *path,
                                  const char *method, const char *version, const char *bytes,
                                  size_t *size, void **slot)
{
    (void)context, (void)handle, (void)version;
    struct exchange *exchange = *slot;
    if (!exchange || exchange->gone || exchange->received > MAX_DRAINED_BYTES)
        return MHD_NO;
    if (!exchange->method) {
        on_headers(exchange, method, path);
    } else if (*size > 0) {
        on_body(exchange, bytes, *size);
        *size = 0;
    } else {
        on_whole_request(exchange);
    }
    return exchange->gone ? MHD_NO : MHD_YES;
}

/* Nothing that a client wrote goes in the log, since a path or a message may quote a secret. */
static void account(const struct exchange *exchange, bool delivered)
{
    struct metrics *metrics = &exchange->server->metrics;
    const char *path = route_path(exchange->route);
    unsigned status = exchange->status ? exchange->status : STATUS_CLIENT_LEFT;
    double now = clock_now();
    metrics_count_reply(metrics, path, status);
    if (delivered && status == MHD_HTTP_OK && exchange->deadline > 0)
        metrics_observe(metrics, HISTOGRAM_OVERSHOOT, fmax(0, now - exchange->deadline));

    int priority = status >= 500 ? LOG_WARNING : status >= 400 ? LOG_NOTICE : LOG_INFO;
    log_line(priority, "id=%s method=%s route=%s status=%u ms=%.1f%s", exchange->id,
             exchange->method ? exchange->method : "other", path, status,
             1e3 * (now - exchange->arrival), exchange->note);
}

static void on_completed(void *context, struct MHD_Connection *handle, void **slot,
                         enum MHD_RequestTerminationCode ending)
{
    struct server *server = context;
    struct exchange *exchange = TAKE(*slot);
    if (!exchange)
        return;
    if (exchange->on_gone)
        exchange->on_gone(exchange->context);
    if (exchange->watched)
        epoll_ctl(server->http.departures_fd, EPOLL_CTL_DEL, exchange_fd(exchange), NULL);
    account(exchange, ending == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    restart_patience(server, exchange->patience);
    await_first_byte(server, connection_of(handle), EPOLL_CTL_MOD);
    exchange_drop_body(exchange);
    server->http.unread_bytes -= exchange->unread;
    text_release(&exchange->unsent);
    LIST_REMOVE(exchange, link);
    free(exchange);
}

static void on_departures(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    const struct server *server = poll->loop->data;
    struct epoll_event departures[64];
    int count = epoll_wait(server->http.departures_fd, departures, COUNT_OF(departures), 0);
    for (int i = 0; i < count; i++)
        exchange_abandon(departures[i].data.ptr);
}

static void on_timeout(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    server->http.due = true;
}

static void on_activity(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct server *server = poll->loop->data;
    server->http.due = true;
}

/* A run takes each connection one step, so a reply needs a few. Deadlines get in between them. */
void http_run(struct server *server)
{
    struct http *http = &server->http;
    if (!http->due)
        return;
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    for (int round = 0; round < ROUNDS_A_TURN && wait_ms == 0; round++) {
        http->due = false;
        http->turn_began = clock_now();
        note_first_bytes(http);
        MHD_run(http->daemon);
        alarms_ring(&server->alarms);
        if (!http->due && !MHD_get_timeout(http->daemon, &wait_ms)) {
            uv_timer_stop(&http->timeout);
            return;
        }
    }
    uv_timer_start(&http->timeout, on_timeout, wait_ms, 0);
}

static int start_polling(struct server *server)
{
    struct http *http = &server->http;
    int fd = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    TRY(uv_timer_init(&server->loop, &http->timeout));
    TRY(uv_poll_init(&server->loop, &http->activity, fd));
    TRY(uv_poll_start(&http->activity, UV_READABLE, on_activity));
    TRY(uv_poll_init(&server->loop, &http->departures, http->departures_fd));
    return uv_poll_start(&http->departures, UV_READABLE, on_departures);
}

int http_start(struct server *server, struct error *err)
{
    struct http *http = &server->http;
    http->arrivals_fd = epoll_create1(EPOLL_CLOEXEC);
    http->departures_fd = epoll_create1(EPOLL_CLOEXEC);
    if (http->arrivals_fd < 0 || http->departures_fd < 0)
        return error_errno(err, "cannot start the HTTP server");
    unsigned idle_seconds = (unsigned)fmin(ceil(server->options.receive_time), 1e6);
    // clang-format off
    http->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, server->listener.fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, idle_seconds,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_END);
    // clang-format on
    if (!http->daemon)
        return error_errno(err, "cannot start the HTTP server");
    http->due = true;
    int status = start_polling(server);
    return status < 0 ? error_set(err, status, "cannot poll: %s", uv_strerror(status)) : 0;
}

void http_stop_accepting(struct server *server)
{
    int before;
    do {
        before = server->metrics.connections;
        server->http.due = true;
        http_run(server);
    } while (server->metrics.connections > before);
    MHD_quiesce_daemon(server->http.daemon);
    listener_close(&server->listener);
}

void http_stop(struct server *server)
{
    struct http *http = &server->http;
    uv_handle_t *handles[] = {(uv_handle_t *)&http->activity, (uv_handle_t *)&http->departures,
                              (uv_handle_t *)&http->timeout};
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        if (handles[i]->loop)
            uv_close(handles[i], NULL);
    if (http->daemon) {
        /* MHD_stop_daemon() aborts if a connection is suspended, and closes an active listener. */
        for (struct exchange *exchange = LIST_FIRST(&http->exchanges); exchange;
             exchange = LIST_NEXT(exchange, link))
            exchange_abandon(exchange);
        MHD_quiesce_daemon(http->daemon);
        MHD_stop_daemon(TAKE(http->daemon));
    }
    if (http->arrivals_fd >= 0)
        close(http->arrivals_fd);
    if (http->departures_fd >= 0)
        close(http->departures_fd);
}
