/* A made-up machine. Its steps' times have another form than the cost model's. */
#pragma once

#include "engine/sched/scheduler.h"

enum { SIM_CONTEXT = 8192 };

/* What steps really take, in seconds. The cost model is never told. */
struct machine {
    double stream, row, output, logit_row, attended, entry, fold, fresh_page;
    double jitter, hiccups; /* relative spread, and the share of steps that stall */
    double slow_from, slow_until, slowdown;
    bool exact;       /* every step takes what the cost model says, so no promise may break */
    double misjudged; /* calibration saw times so many times the truth */
};

extern const struct machine USUAL_MACHINE;
extern const struct scheduler_options USUAL_DENSE, USUAL_CAT;

void machine_calibrate(struct cost_model *cost, const struct machine *machine,
                       const struct scheduler_options *options);
double machine_seconds(const struct machine *machine, const struct load *load);
