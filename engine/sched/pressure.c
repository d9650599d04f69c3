#include "engine/sched/pressure.h"

#include "engine/base/macros.h"

#include <math.h>

/* Seconds. One long request is no overload, so it counts for only so much; a refusal
 * counts for all of that. */
static const double MEMORY = 5, DELAY = 2, MOST_WORK = 1.5;

/* Offered work leaves out what steps share, so a server is never idle well before it reaches 1. */
static const double ONSET = 0.7, FULL = 1;

/* A backlog starts to matter at the first share of the typical budget, and fully at the second. */
static const double HARMLESS_BACKLOG = 0.1, HARMFUL_BACKLOG = 0.4;

static struct pressure advance(struct pressure pressure, double now)
{
    double elapsed = MAX(now - pressure.noted, 0);
    double fade = exp(-elapsed / MEMORY), lag = exp(-elapsed / DELAY);
    double inflow = pressure.offered * (fade - lag) * MEMORY / (MEMORY - DELAY);
    return (struct pressure){now, pressure.offered * fade, pressure.sustained * lag + inflow,
                             pressure.requests * fade, pressure.haste * fade};
}

void pressure_note(struct pressure *pressure, double now, double work, double budget, bool refused)
{
    *pressure = advance(*pressure, now);
    pressure->offered += (refused ? MOST_WORK : MIN(work, MOST_WORK)) / MEMORY;
    pressure->requests++;
    pressure->haste += 1 / budget;
}

static double ramp(double value, double low, double high)
{
    return CLAMP((value - low) / (high - low), 0, 1);
}

double pressure_level(const struct pressure *pressure, double now, double backlog)
{
    struct pressure present = advance(*pressure, now);
    double load = ramp(MIN(present.sustained, present.offered), ONSET, FULL);
    if (load <= 0)
        return 0;
    double budgets = backlog * present.haste / present.requests;
    return load * ramp(budgets, HARMLESS_BACKLOG, HARMFUL_BACKLOG);
}
