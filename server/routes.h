/* The table of routes, the checks that come before them, and the ones that need no body. */
#pragma once

#include "server/exchange.h"

/* Sets the exchange's method and route from its headers. Returns 0, or the status to refuse it
 * with. */
unsigned route_admit(struct exchange *exchange, const char *method, const char *path,
                     struct error *err);

/* Replies, or sees to it that a reply will come. */
void route_serve(struct exchange *exchange);

/* "other" for NULL. */
const char *route_path(const struct route *route);
/* The value of an Allow header. */
const char *route_methods(const struct route *route);
