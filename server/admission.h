/* A prepared call as the planner sees it, and the planner's answers that run nothing. */
#pragma once

#include "server/call.h"

/* When a reply must be cut if it is to arrive within its budget; 0 for no budget. */
double budget_cut_time(double arrival, double budget);
double first_token_cut_time(const struct call *call);

struct engine_request admission_request(const struct call *call, struct text *stops);

/* Both end the call. */
void admission_refuse(struct call *call, const struct engine_plan *plan);
void admission_estimate(struct call *call);
