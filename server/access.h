/* Who may use the daemon, judged by a request's headers. A header that is absent is NULL. */
#pragma once

#include "server/server.h"

struct credentials {
    const char *host, *origin;
    const char *authorization, *api_key;
};

/* A page can have its own name resolve to this machine, and so become "same-origin" with us (DNS
 * rebinding). It cannot choose the Host header, so only names that no stranger controls pass. */
bool access_allows_host(const struct server_options *options, const struct credentials *request);

/* A browser sends a page's POST anywhere without asking, but always says whose page it is. */
bool access_allows_origin(const struct server_options *options, const struct credentials *request);

/* Takes a time that tells nothing of the key. */
bool access_has_key(const struct server_options *options, const struct credentials *request);
