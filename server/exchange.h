/* One HTTP request and its reply. A route replies at once, or calls exchange_wait() and replies
 * later. The exchange is freed soon after its last byte is handed over, so the route must forget it
 * then, or when told that the client has gone. */
#pragma once

#include "proto/answers.h"
#include "server/state.h"

struct exchange {
    struct server *server;
    struct MHD_Connection *connection;
    const struct route *route; /* NULL until the headers are in, and if there is none */
    const char *method;        /* static */
    char id[17];
    double arrival, deadline; /* 0 for no deadline */
    bool openai;              /* errors take that shape */
    bool cross_origin;        /* an allowed page may read the reply */

    struct text_buffer body;
    size_t received, charged; /* bytes; `charged` to the total of large bodies */
    unsigned refusal;         /* a status to reply with once the body has been drained, or 0 */
    struct error refusal_reason;

    unsigned status; /* 0 until there is a reply */
    char note[320];  /* for the log line */
    struct text_buffer unsent;
    size_t sent;
    size_t unread; /* its part of the total of large replies */
    double unread_since;
    bool streaming, finished, suspended, watched, gone;
    void (*on_gone)(void *context);
    void *context;
    struct alarm *patience; /* the connection's, for a slow client */
    LIST_ENTRY(exchange) link;
};

/* A list of these ends at a NULL name. One with a NULL value is left out. */
struct header {
    const char *name, *value;
};

const char *exchange_header(const struct exchange *exchange, const char *name);

/* Gives up the body, whether or not the route took its bytes. */
void exchange_drop_body(struct exchange *exchange);

/* Takes `body`. The type is JSON unless `headers`, which may be NULL, give another. */
void exchange_reply(struct exchange *exchange, unsigned status, struct text_buffer *body,
                    const struct header *headers);
void exchange_refuse(struct exchange *exchange, const struct wire_error *error);

/* `on_gone` is called if the client leaves before the reply is finished. */
void exchange_wait(struct exchange *exchange, void (*on_gone)(void *context), void *context);

/* Server-sent events: open, append to `unsent`, flush. A failure looks like the client's leaving,
 * and is reported later, never from inside these calls. */
void exchange_open_stream(struct exchange *exchange, const struct header *headers);
void exchange_flush(struct exchange *exchange, bool last);

/* For http.c. A watched exchange is abandoned when its client closes the connection. */
void exchange_watch(struct exchange *exchange);
void exchange_suspend(struct exchange *exchange);
void exchange_abandon(struct exchange *exchange);
int exchange_fd(const struct exchange *exchange);
