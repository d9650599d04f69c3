/* The sending side of HTTP. While a reply waits for the engine its connection is suspended, which
 * takes it out of libmicrohttpd's sight, so we watch for the client's leaving ourselves. */
#include "server/exchange.h"

#include "server/routes.h"

#include <math.h>
#include <microhttpd.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

enum {
    STREAM_BLOCK = 4096,
    MAX_STREAM_BACKLOG = 32 << 20,
    SMALL_REPLY_BYTES = 64 << 10, /* these are never dropped for others' sake */
    MAX_UNREAD_BYTES = 128 << 20, /* of all the others together */
};

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

int exchange_fd(const struct exchange *exchange)
{
    return MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

void exchange_drop_body(struct exchange *exchange)
{
    text_release(&exchange->body);
    exchange->server->http.large_body_bytes -= exchange->charged;
    exchange->charged = 0;
}

void exchange_watch(struct exchange *exchange)
{
    if (exchange->watched)
        return;
    /* A reset is reported too. A half-close cannot be told from a close. */
    struct epoll_event event = {.events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = exchange};
    exchange->watched = epoll_ctl(exchange->server->http.departures_fd, EPOLL_CTL_ADD,
                                  exchange_fd(exchange), &event) == 0;
}

void exchange_suspend(struct exchange *exchange)
{
    MHD_suspend_connection(exchange->connection);
    exchange->suspended = true;
    exchange_watch(exchange);
}

static void resume(struct exchange *exchange)
{
    /* Resuming a connection that is not suspended would cancel its next suspension. */
    if (exchange->suspended)
        MHD_resume_connection(exchange->connection);
    exchange->suspended = false;
    exchange->server->http.due = true;
}

static void count_unread(struct exchange *exchange, size_t bytes)
{
    size_t counted = bytes > SMALL_REPLY_BYTES && !exchange->gone ? bytes : 0;
    if (!exchange->unread)
        exchange->unread_since = clock_now();
    exchange->server->http.unread_bytes += counted - exchange->unread;
    exchange->unread = counted;
}

/* libmicrohttpd then closes the connection, and completes the exchange. */
static void break_off(struct exchange *exchange)
{
    exchange->gone = true;
    count_unread(exchange, 0);
    shutdown(exchange_fd(exchange), SHUT_RDWR);
    resume(exchange);
}

/* Room is made by dropping the clients that have left their replies unread the longest. */
static void hold_unread(struct exchange *exchange, size_t bytes)
{
    const struct http *http = &exchange->server->http;
    count_unread(exchange, bytes);
    while (http->unread_bytes > MAX(MAX_UNREAD_BYTES, exchange->unread)) {
        struct exchange *slowest = exchange;
        for (struct exchange *other = LIST_FIRST(&http->exchanges); other;
             other = LIST_NEXT(other, link))
            if (other->unread && (!slowest->unread || other->unread_since < slowest->unread_since))
                slowest = other;
        break_off(slowest);
    }
}

void exchange_abandon(struct exchange *exchange)
{
    if (exchange->finished)
        return;
    break_off(exchange);
    void (*on_gone)(void *) = TAKE(exchange->on_gone);
    if (on_gone)
        on_gone(exchange->context);
}

void exchange_wait(struct exchange *exchange, void (*on_gone)(void *context), void *context)
{
    exchange->on_gone = on_gone;
    exchange->context = context;
}

/* From here the client has a fixed time to read the rest, however slowly it drips. */
static void finish(struct exchange *exchange)
{
    struct server *server = exchange->server;
    exchange->finished = true;
    exchange->on_gone = NULL;
    alarm_set(&server->alarms, exchange->patience, clock_now() + server->options.receive_time);
}

static bool add_headers(struct MHD_Response *response, const struct header *headers)
{
    for (const struct header *header = headers; header && header->name; header++)
        if (header->value && *header->value &&
            !MHD_add_response_header(response, header->name, header->value))
            return false;
    return true;
}

static bool add_common_headers(struct MHD_Response *response, const struct exchange *exchange,
                               const char *type)
{
    const struct header common[] = {
        {"Content-Type", MHD_get_response_header(response, "Content-Type") ? NULL : type},
        {"X-Request-Id", exchange->id},
        {"X-Content-Type-Options", "nosniff"},
        {"Cache-Control", "no-store"},
        {"Connection", exchange->server->phase == PHASE_SERVING ? NULL : "close"},
        {0},
    };
    const struct header cross_origin[] = {
        {"Access-Control-Allow-Origin", exchange_header(exchange, "Origin")},
        {"Access-Control-Expose-Headers", "*"},
        {0},
    };
    return add_headers(response, common) &&
           (!exchange->cross_origin || add_headers(response, cross_origin));
}

/* Takes `response`, which is NULL if it could not be made. */
static void queue(struct exchange *exchange, unsigned status, struct MHD_Response *response,
                  const char *type, const struct header *headers)
{
    if (response && add_headers(response, headers) &&
        add_common_headers(response, exchange, type) &&
        MHD_queue_response(exchange->connection, status, response)) {
        exchange->status = status;
        resume(exchange);
    } else {
        exchange->status = MHD_HTTP_SERVICE_UNAVAILABLE; /* for the log: the client did not leave */
        break_off(exchange);
    }
    if (response)
        MHD_destroy_response(response);
}

static struct MHD_Response *out_of_memory(void)
{
    static char body[] = "{\"error\":\"out of memory\",\"error_type\":\"overloaded\"}\n";
    return MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_PERSISTENT);
}

void exchange_reply(struct exchange *exchange, unsigned status, struct text_buffer *body,
                    const struct header *headers)
{
    struct MHD_Response *response = NULL;
    if (!body->failed)
        response = MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_MUST_FREE);
    if (response) {
        body->data = NULL;
        queue(exchange, status, response, "application/json", headers);
        hold_unread(exchange, body->size);
    } else {
        static const struct header retry[] = {{"Retry-After", "1"}, {0}};
        queue(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, out_of_memory(), "application/json", retry);
    }
    text_release(body);
    finish(exchange);
}

void exchange_refuse(struct exchange *exchange, const struct wire_error *error)
{
    unsigned status = error->status;
    bool temporary = status == MHD_HTTP_TOO_MANY_REQUESTS || status == MHD_HTTP_SERVICE_UNAVAILABLE;
    char seconds[32];
    snprintf(seconds, sizeof seconds, "%.0f", CLAMP(ceil(error->retry_after), 1, 86400));
    const struct header headers[] = {
        {"Retry-After", temporary ? seconds : NULL},
        {"x-should-retry", error->over_budget ? "false" : NULL},
        {"WWW-Authenticate", status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {"Allow", status == MHD_HTTP_METHOD_NOT_ALLOWED ? route_methods(exchange->route) : NULL},
        {0},
    };
    struct text_buffer body = {0};
    wire_write_error(&body, exchange->openai, error);
    exchange_reply(exchange, status, &body, headers);
}

static ssize_t read_stream(void *context, uint64_t position, char *buffer, size_t room)
{
    (void)position;
    struct exchange *exchange = context;
    if (exchange->gone)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = MIN(room, exchange->unsent.size - exchange->sent);
    if (size == 0 && exchange->finished)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        exchange_suspend(exchange); /* or this would be called again at once, for ever */
        return 0;
    }
    memcpy(buffer, exchange->unsent.data + exchange->sent, size);
    exchange->sent += size;
    if (exchange->sent == exchange->unsent.size) {
        exchange->sent = exchange->unsent.size = 0;
        if (exchange->unread) /* a buffer that grew large is not kept */
            text_release(&exchange->unsent);
        count_unread(exchange, 0);
    }
    return (ssize_t)size;
}

void exchange_open_stream(struct exchange *exchange, const struct header *headers)
{
    struct MHD_Response *response = MHD_create_response_from_callback(
        MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, exchange, NULL);
    exchange->streaming = true;
    queue(exchange, MHD_HTTP_OK, response, "text/event-stream", headers);
}

void exchange_flush(struct exchange *exchange, bool last)
{
    hold_unread(exchange, exchange->unsent.size);
    if (exchange->unsent.failed || exchange->unsent.size > MAX_STREAM_BACKLOG)
        break_off(exchange);
    else if (exchange->unsent.size > 0 || last)
        resume(exchange);
    if (last)
        finish(exchange);
}
