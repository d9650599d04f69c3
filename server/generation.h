/* A prepared call on the engine: admission, its events, and its deadline. A function that takes a
 * call may end it, so the caller must not touch it afterwards, generation_account() aside. */
#pragma once

#include "server/call.h"

void generation_start(struct call *call);
void generation_estimate(struct call *call);
void generation_refuse(struct call *call, const struct engine_plan *plan);

/* Ends the reply now, with the text so far. */
void generation_cut(struct call *call);

/* Passes on what the engine has produced, for every call. */
void generations_collect(struct server *server);

/* Counts an admitted call's ending, and notes it for the log. */
void generation_account(struct call *call, enum outcome outcome);

/* When a reply must be cut if it is to arrive within its budget; 0 for no budget. */
double generation_cut_time(double arrival, double budget);
