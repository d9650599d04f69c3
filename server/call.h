/* A POST, from its whole body to its reply. call.c takes it as far as its tokens, and generation.c
 * from there. */
#pragma once

#include "server/exchange.h"
#include "server/prepare.h"

#define CALL_STOPPING ((struct wire_error){.status = 503, .message = "the server is stopping"})

struct call {
    struct server *server;
    struct exchange *exchange; /* NULL once it has its reply, or has gone */
    char id[17];
    double arrival, began; /* of the first byte, and of our work on the whole body */
    struct wire_budget budget;
    struct alarm alarm;

    /* While `working`, another thread owns `work`. */
    struct preparation work;
    uv_work_t task;
    bool working, parsed;
    bool waiting; /* for its turn on the pool */
    size_t body_size;
    double queued, taken; /* when the last stage went to the pool, and when a thread took it */
    double waited;        /* seconds, in all, for a thread while other calls had them */

    struct job *job;
    struct engine_forecast forecast;
    int unfinished, generated;
    double cut_at; /* the deadline, less the time to send the reply; 0 for none */
    bool was_cut;
    LIST_ENTRY(call) link;
};

void call_start(struct exchange *exchange, enum wire_form form);

/* Sends a 200, or with no body opens a stream. */
void call_reply(const struct call *call, struct text_buffer *body, int chunk_size);

/* These free the call, now or when its thread is done. call_end() follows a finished reply. */
void call_end(struct call *call);
void call_refuse(struct call *call, const struct wire_error *error);
/* With the status that suits a negative error code. */
void call_fail(struct call *call, int code, const struct error *err);

/* Ends every call as a deadline would. */
void calls_cut(struct server *server);
