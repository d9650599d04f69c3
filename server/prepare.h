/* The work on a request whose time grows with its size. It touches nothing of the loop's, so any
 * thread can do it. */
#pragma once

#include "engine/engine.h"
#include "proto/reply.h"

#include <stdatomic.h>

struct preparation {
    const struct engine *engine;
    size_t longest_token;
    enum wire_form form;
    struct text_buffer body;
    struct wire_heading heading; /* its seed is used if the request has none */
    atomic_bool abandoned;       /* set by the loop, to end the work early */

    struct wire_request request;
    struct tokens *prompts;
    int longest_reply;
    struct wire_reply *reply;  /* of a generation */
    struct text_buffer answer; /* of /tokenize and /detokenize, which end here */

    int status;
    struct error err;
};

/* These run in turn, and leave their result in `status`. */
void prepare_parse(struct preparation *work);
void prepare_tokens(struct preparation *work);

/* All but the times and chunk sizes. It borrows from `work`, and from `stops`. */
struct engine_request prepare_engine_request(const struct preparation *work,
                                             struct text stops[WIRE_MAX_STOPS]);

/* Frees the texts and tokens, which an admitted request no longer needs. */
void prepare_release_inputs(struct preparation *work);

struct wire_token prepare_wire_token(const struct engine *engine, struct scored_token token);
