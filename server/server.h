/* The only way into the HTTP daemon.
 *
 *     server_open()   binds the port, so that a taken one fails before the model loads
 *     engine_open()   with server_wake() and the server as its wake callback
 *     server_run()    serves until SIGTERM or SIGINT, then drains
 *     engine_close(), server_close()
 *
 * One thread makes these calls, and the hooks run on it. Times are seconds. */
#pragma once

#include "engine/engine.h"

#define SERVER_DEFAULT_LISTEN "127.0.0.1:8080"
enum { SERVER_DEFAULT_DRAIN_SECONDS = 25 };

struct server;

/* What a reload may change. Zero is none. */
struct server_policy {
    double default_budget;  /* for a request that names no budget */
    double largest_budget;  /* a longer budget, or none, becomes this */
    int largest_chunk_size; /* a floor on quality for every request */
};

/* Any may be NULL. None may block: every deadline waits for it. */
struct server_hooks {
    void (*ready)(void *context);    /* requests and signals are being served */
    void (*reload)(void *context);   /* SIGHUP; it may call server_set_policy() */
    void (*draining)(void *context); /* the first SIGTERM or SIGINT */
    void (*tick)(void *context);     /* every `tick_interval`, while draining too */
    double tick_interval;
    void *context;
};

/* Zero or NULL asks for the default. The strings and lists must outlive the server. */
struct server_options {
    const char *listen;  /* HOST:PORT or [IPV6]:PORT; with port 0 the kernel picks one */
    int listen_fd;       /* an inherited listening socket, TCP or Unix, to use instead */
    const char *api_key; /* the key itself */
    bool allow_no_key;   /* permits listening beyond loopback without one */
    /* Web pages that may call the daemon: "https://app.example", or "*" for all. */
    const char *const *allowed_origins;
    int allowed_origin_count;
    /* Names that it answers to, besides localhost and addresses: "llm.example", or "*" for all. */
    const char *const *allowed_hosts;
    int allowed_host_count;
    double drain_time; /* after it, or at a second signal, running requests end as at a deadline */
    double receive_time; /* for a client to send one request, or to stay idle; 30 by default */
    struct server_policy policy;
    struct server_hooks hooks;
};

/* From here on SIGPIPE is ignored, and a SIGHUP is kept for server_run(). */
int server_open(struct server **server, const struct server_options *options, struct error *err);
/* The engine must have been closed, since it may call server_wake() until then. */
void server_close(struct server *server);
DEFINE_CLEANUP(struct server *, server_close)

/* "http://127.0.0.1:8080" with the real port, or "unix:PATH". */
const char *server_url(const struct server *server);

/* For engine_options.wake, with the server as wake_context. Safe on any thread. */
void server_wake(void *server);

/* Logs "listening on URL" and serves. Returns 0 once a signal's drain has released every job. */
int server_run(struct server *server, struct engine *engine, struct error *err);

/* Applies to later requests. Fails, changing nothing, if the model has no chunk size as small as
 * `largest_chunk_size`; server_run() makes the same check of the first policy. */
int server_set_policy(struct server *server, const struct server_policy *policy, struct error *err);
