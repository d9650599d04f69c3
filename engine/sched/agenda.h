/* Turns the scheduler's sequences into a timeline. The planner and the scheduler both come through
 * here, so a forecast follows the policy that will be run. */
#pragma once

#include "engine/sched/scheduler.h"

/* Differences in predicted seconds below this are rounding. */
#define AGENDA_EPSILON 1e-4

/* Seconds from a step's end until the client has its token. */
#define AGENDA_DELIVERY 0.002

/* The deadline that the sequence is working towards, or its place among those that have none. */
double scheduler_rank(const struct sequence *sequence);

bool sequence_has_deadline(const struct sequence *sequence);
bool sequence_is_promised(const struct sequence *sequence);

/* What is left of a sequence's plan after the running step. */
struct run sequence_run(const struct sequence *sequence);

/* The position that its claim should reach now. */
int sequence_claim_end(const struct sequence *sequence);

/* Sorts the sequences, prices the promised ones and places them on the scheduler's timeline. */
void agenda_build(struct scheduler *scheduler, double now);

/* Of a promised sequence's time, what is left for those with no budget. One that was admitted
 * before they came owes them nothing. */
double agenda_share(const struct agenda *agenda, const struct sequence *sequence);

/* The predicted seconds that may pass on the timeline before a deadline. */
float agenda_limit(const struct agenda *agenda, double deadline, double share);
