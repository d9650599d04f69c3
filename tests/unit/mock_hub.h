/* A hub and its CDN on two ports of loopback, serving the folder "origin" as the repository
 * owner/name. As on the real hub, weights are redirected to the CDN and have a SHA-256, and other
 * files have Git's SHA-1. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

/* The servers' threads share it. Each fault is a count of the replies that are yet to have it. */
extern struct mock_hub {
    const char *token;                               /* required, unless NULL */
    atomic_int cuts, stalls, corruptions, surpluses; /* of the CDN's replies */
    atomic_int outages;                              /* of the hub's */
    atomic_bool ignores_ranges, hides_hashes, cdn_refuses_head, redirects_to_ftp;
    atomic_int commit_moves_at; /* the request from which main is another commit */

    atomic_int requests, tokens_at_cdn;
    atomic_long weight_bytes; /* handed to the CDN's connections */
} mock_hub;

/* Points HF_ENDPOINT at it. */
void mock_hub_start(void);
void mock_hub_stop(void);
