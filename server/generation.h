/* A prepared call on the engine: admission, its events, and its deadline. A function that takes a
 * call may end it, so the caller must not touch it afterwards. */
#pragma once

#include "server/call.h"

void generation_start(struct call *call);

/* Ends the reply now, with the text so far. */
void generation_cut(struct call *call);

/* Passes on what the engine has produced, for every call. */
void generations_collect(struct server *server);
