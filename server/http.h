/* libmicrohttpd on the loop: connections, and the receiving side of HTTP. */
#pragma once

#include "server/state.h"

int http_start(struct server *server, struct error *err);

/* Lets libmicrohttpd do what it has to. Call it before the loop sleeps. */
void http_run(struct server *server);

/* Accepts the connections that are waiting, and no more after them. */
void http_stop_accepting(struct server *server);

/* Drops every connection. Safe after a failed start. */
void http_stop(struct server *server);
