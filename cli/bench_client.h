/* An open-loop HTTP client: each request leaves at its own time, whatever became of the others.
 * It runs on the calling thread, and while it runs it only stamps and keeps what arrives. */
#pragma once

#include "cli/options.h"
#include "engine/base/macros.h"
#include "engine/base/text_buffer.h"

struct client;

/* The owner frees both buffers with exchanges_free(). */
struct exchange {
    struct text_buffer body; /* for /v1/completions; if it is empty, /health is asked instead */
    double start;            /* from the run's start */
    double patience;         /* after which the client hangs up */

    double lag;                 /* how late the client sent it */
    double first_text, elapsed; /* from the sending; `first_text` is 0 if no text came */
    long status;                /* 0 if no whole reply came */
    bool abandoned;
    const char *failure; /* why there is no status */
    struct text_buffer reply;

    /* The client's own. */
    void *handle;
    double sent;
};

void exchanges_free(struct exchange *exchanges, int count);

/* `url` may end in /v1 or /v1/completions, or neither. */
int client_open(struct client **out, const char *url, const struct option_texts *headers,
                struct error *err);
void client_close(struct client *client);
DEFINE_CLEANUP(struct client *, client_close)

/* Makes the exchanges, which are in order of `start`. Requests for /health are left out once no
 * other request is open or to come; their `elapsed` stays 0. A failed exchange is no error. */
int client_run(struct client *client, struct exchange *exchanges, int count, struct error *err);
