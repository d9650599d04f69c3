/* What a step costs on this machine, learnt from the steps themselves.
 *
 * A step's time is a sum of terms with non-negative prices, times one factor for the machine's
 * present speed. A Kalman filter learns the prices from the contrast between steps of different
 * shapes, and discounts outliers. The factor is a plain recent mean, because a deadline pays for
 * outliers too. The margin follows the error that recent predictions have shown. */
#pragma once

#include "engine/batch/batch.h"

#include <stddef.h>

/* Streaming the weights overlaps with arithmetic, so time is not linear in rows: it is interpolated
 * between the prices of steps of 1, 4, 16, 64 and 256 rows. */
enum { COST_KNOTS = 5 };

enum cost_term {
    COST_EXITED_ROW = COST_KNOTS, /* beyond its share of a whole row */
    COST_OUTPUT_PASS,
    COST_LOGIT_ROW,
    COST_COMPRESSOR_PASS,
    COST_COMPRESSOR_ROW,
    COST_ATTENDED,
    COST_ENTRY,
    COST_FOLD,
    COST_SLICE,
    COST_FOLDING_SLICE,
    COST_FRESH_PAGE,
    COST_TERMS,
};

/* One step, or the mean of several. */
struct load {
    struct work work;
    double summaries, slices, folding_slices;
    double fresh_pages; /* written for the first time, so the kernel has to supply them */
};

/* The model's sizes, from which the first prices are guessed. */
struct cost_shape {
    size_t step_bytes, page_bytes;
    struct work multiply_adds;
};

struct cost_sample {
    struct load load;
    double seconds;
};

struct cost_model {
    double exited_share; /* of a whole row's arithmetic */
    double guess[COST_TERMS];
    /* The filter: each price as a multiple of its guess, then the logarithm of a common factor. */
    double state[COST_TERMS + 1], covariance[COST_TERMS + 1][COST_TERMS + 1];
    double slowness, evidence; /* the factor, and the seconds of steps that it rests on */
    double calm_slowness;      /* where it returns to while nothing runs */
    double error;
    struct {
        double slowness, predicted, observed;
    } window;
    double updated, observed; /* times */
};

void load_add_slice(struct load *load, const struct layout *layout, int start, int end,
                    bool resumes);

void cost_init(struct cost_model *cost, const struct cost_shape *shape);

/* Fits the guesses to a few timed steps, however wrong they were. */
void cost_calibrate(struct cost_model *cost, const struct cost_sample *samples, int count,
                    double now);

/* Learns from a step that ended at `now`. */
void cost_observe(struct cost_model *cost, const struct cost_sample *sample, double now);

/* Nothing has run until `now`: a slow spell is slowly forgotten, or it could refuse for ever. */
void cost_rest(struct cost_model *cost, double now);

double cost_of_step(const struct cost_model *cost, const struct load *load);

/* The part of a decode step that sequences share when they run together. */
double cost_shared(const struct cost_model *cost);

/* What the load adds to a step that others share. */
double cost_added(const struct cost_model *cost, const struct load *load);

/* What a predicted time is multiplied by before anything is promised. */
double cost_margin(const struct cost_model *cost);
