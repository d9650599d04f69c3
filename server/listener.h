/* The listening socket. */
#pragma once

#include "server/server.h"

struct listener {
    int fd;
    char url[160];
};

/* Binds `options->listen`, or adopts `options->listen_fd`. Refuses an address that other machines
 * can reach, unless there is an API key or leave to do without. */
int listener_open(struct listener *listener, const struct server_options *options,
                  struct error *err);
void listener_close(struct listener *listener);
