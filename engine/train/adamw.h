/* AdamW with the CAT authors' settings: betas 0.9 and 0.95, weight decay 0.1 on matrices, and the
 * gradient's norm clipped at 1. */
#pragma once

#include "engine/base/pool.h"
#include "engine/train/bank.h"

struct adamw {
    struct bank *weights, *means, *squares;
};

/* Takes step number `step`, counted from 1, along the sum of `count` gradients, and zeroes them.
 * -ERANGE, with the weights unchanged, if that sum is not finite. */
int adamw_step(const struct adamw *adamw, struct bank *const *gradients, int count, double rate,
               double step, struct pool *pool, struct error *err);

/* The same step with no weight decay, on the calling thread, for one array of whole blocks. */
struct adam {
    float *weights, *means, *squares;
    size_t size;
};

int adam_step(const struct adam *adam, float *gradient, double rate, double step,
              struct error *err);

/* The share of the peak rate when `done` of the run, from 0 to 1, is behind: a short warm-up, and
 * then a straight line to zero. */
double adamw_schedule(double done, double step);
