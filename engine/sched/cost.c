#include "engine/sched/cost.h"

#include "engine/base/macros.h"

#include <math.h>

enum { LEVEL = COST_TERMS, STATES };

static const double KNOT_ROWS[COST_KNOTS] = {1, 4, 16, 64, 256};

/* A middling machine. Calibration rescales it, so only the proportions matter. */
static const double BYTES_A_SECOND = 25e9, MULTIPLY_ADDS_A_SECOND = 600e9;

/* Standard deviations, relative to a price or a step; drifts are over one second. */
static const double GUESS_SPREAD = 0.7, CALIBRATED_SPREAD = 0.1;
static const double SAMPLE_NOISE = 0.03, STEP_NOISE = 0.08;
static const double PRICE_DRIFT = 0.01, LEVEL_DRIFT = 0.3;
static const double LEAST_PRICE = 0.02;

/* In a virtual machine a page's first touch costs ten times more or less from one second to the
 * next, by whether the host has to supply it too. That must not pass for a change of speed. */
static const double FRESH_PAGE_DRIFT = 4, FRESH_PAGE_SPREAD = 5;

/* Seconds. */
static const double SLOWNESS_MEMORY = 0.7, LEAST_EVIDENCE = 0.1, LONGEST_HICCUP = 0.02;
static const double REST_MEMORY = 8, CALM_FALL = 2, CALM_RISE = 300;
static const double ERROR_WINDOW = 0.25, ERROR_MEMORY = 3;

static const double RESTING_ERROR = 0.02, LEAST_MARGIN = 1.03, MOST_MARGIN = 1.6;

void load_add_slice(struct load *load, const struct layout *layout, int start, int end,
                    bool resumes)
{
    struct work work = layout_work(layout, start, end, resumes);
    work_add(&load->work, &work, 1);
    load->summaries += work.compressor_rows / (layout->chunk_size + 2);
    load->slices++;
    load->folding_slices += layout_kept_pages(layout, end) > 0;
}

static double whole_rows(const struct cost_model *cost, const struct work *work)
{
    return MAX(work->rows + cost->exited_share * work->exited_rows, 1);
}

static void count_terms(double terms[COST_TERMS], const struct cost_model *cost,
                        const struct load *load)
{
    const struct work *work = &load->work;
    double rows = whole_rows(cost, work);
    int upper = 1;
    while (upper < COST_KNOTS - 1 && rows > KNOT_ROWS[upper])
        upper++;
    for (int knot = 0; knot < COST_KNOTS; knot++)
        terms[knot] = 0;
    double along = (rows - KNOT_ROWS[upper - 1]) / (KNOT_ROWS[upper] - KNOT_ROWS[upper - 1]);
    terms[upper - 1] = MAX(1 - along, 0);
    terms[upper] = along > 1 ? rows / KNOT_ROWS[upper] : along;
    terms[COST_EXITED_ROW] = work->exited_rows;
    terms[COST_OUTPUT_PASS] = MIN(work->logit_rows, 1);
    terms[COST_LOGIT_ROW] = work->logit_rows;
    terms[COST_COMPRESSOR_PASS] = MIN(load->summaries, 1);
    terms[COST_COMPRESSOR_ROW] = work->compressor_rows;
    terms[COST_ATTENDED] = work->attended;
    terms[COST_ENTRY] = work->entries;
    terms[COST_FOLD] = work->folds;
    terms[COST_SLICE] = load->slices;
    terms[COST_FOLDING_SLICE] = load->folding_slices;
    terms[COST_FRESH_PAGE] = load->fresh_pages;
}

static double price(const struct cost_model *cost, int term)
{
    return cost->guess[term] * cost->state[term];
}

static double base_time(const struct cost_model *cost, const struct load *load)
{
    double terms[COST_TERMS], sum = 0;
    count_terms(terms, cost, load);
    for (int term = 0; term < COST_TERMS; term++)
        sum += terms[term] * price(cost, term);
    return sum;
}

void cost_init(struct cost_model *cost, const struct cost_shape *shape)
{
    const struct work *ops = &shape->multiply_adds;
    *cost = (struct cost_model){
        .exited_share = ops->exited_rows > 0 ? MIN(ops->exited_rows / ops->rows, 1) : 1,
        .slowness = 1,
        .calm_slowness = 1,
        .error = RESTING_ERROR,
    };
    double stream = (double)shape->step_bytes / BYTES_A_SECOND / (ops->rows + ops->logit_rows);
    double row = ops->rows / MULTIPLY_ADDS_A_SECOND;
    double page = (double)shape->page_bytes / BYTES_A_SECOND;
    for (int knot = 0; knot < COST_KNOTS; knot++)
        cost->guess[knot] = hypot(stream * ops->rows, row * KNOT_ROWS[knot]);
    cost->guess[COST_EXITED_ROW] = 0.05 * row;
    cost->guess[COST_OUTPUT_PASS] = stream * ops->logit_rows;
    cost->guess[COST_LOGIT_ROW] = ops->logit_rows / MULTIPLY_ADDS_A_SECOND;
    cost->guess[COST_COMPRESSOR_PASS] = stream * ops->compressor_rows;
    cost->guess[COST_COMPRESSOR_ROW] = ops->compressor_rows / MULTIPLY_ADDS_A_SECOND;
    cost->guess[COST_ATTENDED] = 1.5 * ops->attended / MULTIPLY_ADDS_A_SECOND;
    cost->guess[COST_ENTRY] = page / PAGE_ENTRIES;
    cost->guess[COST_FOLD] = 10 * page;
    cost->guess[COST_SLICE] = cost->guess[COST_FOLDING_SLICE] = 0.2 * row;
    cost->guess[COST_FRESH_PAGE] = 10 * page;
    for (int term = 0; term < COST_TERMS; term++) {
        cost->state[term] = 1;
        cost->covariance[term][term] = GUESS_SPREAD * GUESS_SPREAD;
    }
}

/* Lifts each price that went too low, and moves the others as their covariance says. */
static void keep_prices_positive(struct cost_model *cost)
{
    for (int term = 0; term < COST_TERMS; term++) {
        double lift = (LEAST_PRICE - cost->state[term]) / cost->covariance[term][term];
        for (int other = 0; lift > 0 && other < STATES; other++)
            cost->state[other] += lift * cost->covariance[other][term];
    }
    for (int term = 0; term < COST_TERMS; term++)
        cost->state[term] = MAX(cost->state[term], LEAST_PRICE);
}

/* One Kalman update. `surprise` and `noise` are in units of `scale` seconds of base time. */
static void correct(struct cost_model *cost, const struct load *load, double scale, double surprise,
                    double noise)
{
    double slope[STATES], gain[STATES] = {0}, variance = noise * noise;
    count_terms(slope, cost, load);
    for (int term = 0; term < COST_TERMS; term++)
        slope[term] *= cost->guess[term] / scale;
    slope[LEVEL] = 1;
    for (int i = 0; i < STATES; i++) {
        for (int j = 0; j < STATES; j++)
            gain[i] += cost->covariance[i][j] * slope[j];
        variance += gain[i] * slope[i];
    }
    for (int i = 0; i < STATES; i++) {
        cost->state[i] += gain[i] * surprise / variance;
        for (int j = 0; j < STATES; j++)
            cost->covariance[i][j] -= gain[i] * gain[j] / variance;
    }
    keep_prices_positive(cost);
}

static void loosen_prices(struct cost_model *cost, double variance)
{
    for (int term = 0; term < COST_TERMS; term++) {
        double size = MAX(cost->state[term], 0.3);
        if (cost->covariance[term][term] < GUESS_SPREAD * GUESS_SPREAD)
            cost->covariance[term][term] += variance * size * size;
    }
}

void cost_calibrate(struct cost_model *cost, const struct cost_sample *samples, int count,
                    double now)
{
    double log_ratio = 0;
    for (int i = 0; i < count; i++)
        log_ratio += log(samples[i].seconds / base_time(cost, &samples[i].load)) / count;
    for (int term = 0; term < COST_TERMS; term++)
        cost->guess[term] *= exp(log_ratio);
    for (int i = 0; i < count; i++) {
        double surprise = 1 - base_time(cost, &samples[i].load) / samples[i].seconds;
        correct(cost, &samples[i].load, samples[i].seconds, surprise, SAMPLE_NOISE);
    }
    loosen_prices(cost, CALIBRATED_SPREAD * CALIBRATED_SPREAD);
    cost->covariance[LEVEL][LEVEL] = CALIBRATED_SPREAD * CALIBRATED_SPREAD;
    cost->updated = cost->observed = now;
}

/* Moves `value` as far towards `target` as it would relax in `seconds`. */
static void relax(double *value, double target, double seconds, double memory)
{
    *value += (target - *value) * -expm1(-seconds / memory);
}

static void learn_prices(struct cost_model *cost, const struct cost_sample *sample, double elapsed)
{
    double base = base_time(cost, &sample->load);
    double surprise = log(sample->seconds / base) - cost->state[LEVEL];
    loosen_prices(cost, PRICE_DRIFT * PRICE_DRIFT * MIN(sample->seconds, 1));
    double *fresh = &cost->covariance[COST_FRESH_PAGE][COST_FRESH_PAGE];

    if (*fresh < FRESH_PAGE_SPREAD * FRESH_PAGE_SPREAD)
        *fresh += FRESH_PAGE_DRIFT * FRESH_PAGE_DRIFT * MIN(sample->seconds, 1);
    cost->covariance[LEVEL][LEVEL] += LEVEL_DRIFT * LEVEL_DRIFT * MIN(elapsed, 1);
    /* The further a step lies from the prediction, the less it is believed. */
    correct(cost, &sample->load, base, surprise, MAX(STEP_NOISE, fabs(surprise)));
}

/* Steps' errors mostly cancel. What does not cancel over a window is what a plan has to fear. */
static void learn_error(struct cost_model *cost, double base, double seconds)
{
    if (cost->window.observed <= 0)
        cost->window.slowness = cost->slowness;
    cost->window.predicted += base * cost->window.slowness;
    cost->window.observed += seconds;
    if (cost->window.observed < ERROR_WINDOW)
        return;
    double error = fabs(log(cost->window.observed / cost->window.predicted));
    relax(&cost->error, error, cost->window.observed, ERROR_MEMORY);
    cost->window.predicted = cost->window.observed = 0;
}

void cost_observe(struct cost_model *cost, const struct cost_sample *sample, double now)
{
    if (!(sample->seconds > 0))
        return;
    double elapsed = MAX(now - cost->observed, sample->seconds);
    double base = base_time(cost, &sample->load), predicted = base * cost->slowness;
    /* A process that was stopped for a while says little about its next step. */
    double seconds = MIN(sample->seconds, 3 * predicted + LONGEST_HICCUP);
    learn_error(cost, base, seconds);
    learn_prices(cost, sample, elapsed);

    cost->evidence = MAX(cost->evidence * exp(-elapsed / SLOWNESS_MEMORY), LEAST_EVIDENCE);
    cost->evidence += predicted;
    double ratio = seconds / base_time(cost, &sample->load);
    cost->slowness += (ratio - cost->slowness) * predicted / cost->evidence;
    relax(&cost->calm_slowness, cost->slowness, seconds,
          cost->slowness < cost->calm_slowness ? CALM_FALL : CALM_RISE);
    cost->updated = cost->observed = now;
}

void cost_rest(struct cost_model *cost, double now)
{
    double elapsed = MAX(now - cost->updated, 0);
    relax(&cost->slowness, MIN(cost->slowness, cost->calm_slowness), elapsed, REST_MEMORY);
    relax(&cost->error, MIN(cost->error, RESTING_ERROR), elapsed, REST_MEMORY);
    cost->updated += elapsed;
}

double cost_of_step(const struct cost_model *cost, const struct load *load)
{
    return cost->slowness * base_time(cost, load);
}

/* The steepest chord, so that a batch never costs more than its parts were charged. */
static double batched_row(const struct cost_model *cost)
{
    double row = 0;
    for (int knot = 2; knot < COST_KNOTS; knot++)
        row = MAX(row, (price(cost, knot) - price(cost, 0)) / (KNOT_ROWS[knot] - 1));
    return MIN(row, price(cost, 0));
}

double cost_shared(const struct cost_model *cost)
{
    return cost->slowness * (price(cost, 0) - batched_row(cost) + price(cost, COST_OUTPUT_PASS));
}

double cost_added(const struct cost_model *cost, const struct load *load)
{
    double terms[COST_TERMS], alone = 0, rest = 0, row = batched_row(cost);
    count_terms(terms, cost, load);
    terms[COST_OUTPUT_PASS] = 0;
    for (int term = 0; term < COST_TERMS; term++)
        *(term < COST_KNOTS ? &alone : &rest) += terms[term] * price(cost, term);
    /* Rows that hide behind the weights' streaming in a small step do not in a full one. */
    double rows = MAX(alone - (price(cost, 0) - row), row * whole_rows(cost, &load->work));
    return cost->slowness * (rows + rest);
}

double cost_margin(const struct cost_model *cost)
{
    return MIN(LEAST_MARGIN + 2 * cost->error, MOST_MARGIN);
}
