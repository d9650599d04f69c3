/* How an admitted call went: for its reply, the metrics and the log. */
#pragma once

#include "server/call.h"

struct wire_report report_of(const struct call *call, enum outcome outcome);

/* Counts the call's ending, and notes it for the log. */
void report_ending(struct call *call, enum outcome outcome);
