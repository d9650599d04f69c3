/* A few of a layer's inputs are far larger than the rest, and nearly constant. Adam's steps suit
 * inputs of one size, so while it is tuned the scorer reads them standardised. */
#include "engine/adapt/tuner.h"

#include "engine/adapt/choice.h"
#include "engine/adapt/rehearsal.h"
#include "engine/train/adamw.h"

#define PEAK_RATE 0.002
#define FIRST_TEMPERATURE 0.45
#define LAST_TEMPERATURE 0.15
#define LEAST_VARIANCE 1e-3

/* A step takes two of these, in turn. The sizes beyond them follow from the same ranking. */
static const int chunk_sizes[] = {4, 16, 8, 16, 4, 32};
enum { PASSES = 2 };

struct tuner {
    const struct loaded *loaded;
    struct arena arena;
    struct rehearsal *rehearsal;
    struct choosing choosing;
    struct scorer *scorer, *gradient;
    struct adam own, shared; /* of each weight, and of one row that is added to all */
    float *d_shared;
    float *scales, *shifts; /* standardised = scale * input + shift */
    float *standardised, *effects, *d_scores;
    struct random random;
    int steps;
};

static size_t count_features(const struct scorer *scorer)
{
    return (size_t)scorer->spec->layers * scorer->width;
}

static void place(struct tuner *tuner)
{
    const struct scorer *scorer = tuner->scorer;
    choosing_place(&tuner->choosing, &tuner->arena, scorer->lists);
    tuner->own = (struct adam){.weights = tuner->scorer->values, .size = scorer->size};
    ARENA_PLACE(&tuner->arena, tuner->own.means, scorer->size);
    ARENA_PLACE(&tuner->arena, tuner->own.squares, scorer->size);
    tuner->shared.size = scorer->width;
    ARENA_PLACE(&tuner->arena, tuner->shared.weights, scorer->width);
    ARENA_PLACE(&tuner->arena, tuner->shared.means, scorer->width);
    ARENA_PLACE(&tuner->arena, tuner->shared.squares, scorer->width);
    ARENA_PLACE(&tuner->arena, tuner->d_shared, scorer->width);
    ARENA_PLACE(&tuner->arena, tuner->scales, count_features(scorer));
    ARENA_PLACE(&tuner->arena, tuner->shifts, count_features(scorer));
    ARENA_PLACE(&tuner->arena, tuner->standardised, count_features(scorer) * LESSON_OLD);
    ARENA_PLACE(&tuner->arena, tuner->effects, (size_t)scorer->lists * LESSON_OLD);
    ARENA_PLACE(&tuner->arena, tuner->d_scores, (size_t)scorer->lists * LESSON_OLD);
}

int tuner_open(struct tuner **out, const struct loaded *loaded, const struct scorer *start,
               struct error *err)
{
    CLEANUP(tuner_close) struct tuner *tuner = calloc(1, sizeof *tuner);
    if (!tuner || !(tuner->scorer = scorer_new(start->spec, start->exit_layer)) ||
        !(tuner->gradient = scorer_new(start->spec, start->exit_layer)))
        return error_memory(err);
    tuner->loaded = loaded;
    memcpy(tuner->scorer->values, start->values, start->size * sizeof(float));
    TRY(rehearsal_open(&tuner->rehearsal, loaded, err));
    place(tuner);
    TRY(arena_map(&tuner->arena, err));
    place(tuner);
    *out = TAKE(tuner);
    return 0;
}

void tuner_close(struct tuner *tuner)
{
    if (!tuner)
        return;
    rehearsal_close(tuner->rehearsal);
    arena_release(&tuner->arena);
    free(tuner->scorer);
    free(tuner->gradient);
    free(tuner);
}

/* Rewrites the scorer for the other kind of input, and the scales and shifts for the way back. */
static void change_inputs(struct tuner *tuner)
{
    scorer_substitute(tuner->scorer, tuner->scales, tuner->shifts);
    for (size_t i = 0; i < count_features(tuner->scorer); i++) {
        tuner->scales[i] = 1 / tuner->scales[i];
        tuner->shifts[i] *= -tuner->scales[i];
    }
}

/* One lesson is enough: any scales give the same scores, and only the steps depend on them. */
static void measure_inputs(struct tuner *tuner)
{
    size_t width = tuner->scorer->width, count = LESSON_OLD - SINK_TOKENS;
    for (size_t i = 0; i < count_features(tuner->scorer); i++) {
        const float *input = rehearsal_inputs(tuner->rehearsal) +
                             (i / width * LESSON_OLD + SINK_TOKENS) * width + i % width;
        double mean = 0, square = 0;
        for (size_t token = 0; token < count; token++, input += width) {
            mean += *input / (double)count;
            square += *input * *input / (double)count;
        }
        tuner->scales[i] = (float)sqrt(square - mean * mean + LEAST_VARIANCE);
        tuner->shifts[i] = (float)mean;
    }
    change_inputs(tuner);
}

static void standardise_row(float *restrict out, const float *restrict x,
                            const float *restrict scales, const float *restrict shifts, int blocks)
{
    for (int i = 0; i < blocks * BLOCK; i++)
        out[i] = scales[i] * x[i] + shifts[i];
}

static void standardise_layer(void *context, int layer, int worker)
{
    (void)worker;
    const struct tuner *tuner = context;
    size_t width = tuner->scorer->width, at = layer * width * LESSON_OLD;
    for (int token = 0; token < LESSON_OLD; token++, at += width)
        standardise_row(tuner->standardised + at, rehearsal_inputs(tuner->rehearsal) + at,
                        tuner->scales + layer * width, tuner->shifts + layer * width,
                        (int)(width / BLOCK));
}

/* A lesson tells each list little. But all layers read one residual stream, and what makes a token
 * matter to one often does to the others, so they also take a step together. */
static int descend(struct tuner *tuner, double rate, struct error *err)
{
    tuner->steps++;
    scorer_sum_rows(tuner->d_shared, tuner->gradient);
    memset(tuner->shared.weights, 0, tuner->shared.size * sizeof(float));
    TRY(adam_step(&tuner->shared, tuner->d_shared, rate, tuner->steps, err));
    scorer_add_to_rows(tuner->scorer, tuner->shared.weights);
    return adam_step(&tuner->own, tuner->gradient->values, rate, tuner->steps, err);
}

int tuner_step(struct tuner *tuner, const struct lesson *lesson, double done, struct error *err)
{
    struct scorer *scorer = tuner->scorer;
    struct choosing *choosing = &tuner->choosing;
    TRY(rehearsal_read(tuner->rehearsal, lesson, &tuner->random, err));
    if (!tuner->steps)
        measure_inputs(tuner);
    pool_run(tuner->loaded->pool, scorer->spec->layers, standardise_layer, tuner);
    scorer_forward(choosing->scores, scorer, tuner->standardised);

    float temperature =
        (float)(FIRST_TEMPERATURE * pow(LAST_TEMPERATURE / FIRST_TEMPERATURE, done));
    memset(tuner->d_scores, 0, sizeof(float) * scorer->lists * LESSON_OLD);
    for (int pass = 0; pass < PASSES; pass++) {
        int chunk_size =
            chunk_sizes[((size_t)tuner->steps * PASSES + pass) % COUNT_OF(chunk_sizes)];
        choosing_forward(choosing, chunk_size);
        rehearsal_divergence(tuner->rehearsal, choosing->kept);
        rehearsal_effects(tuner->effects, tuner->rehearsal);
        choosing_backward(tuner->d_scores, choosing, tuner->effects, temperature);
    }
    scorer_backward(tuner->gradient, tuner->d_scores, tuner->standardised);
    return descend(tuner, PEAK_RATE * (1 - done), err);
}

const struct scorer *tuner_finish(struct tuner *tuner)
{
    if (tuner->steps)
        change_inputs(tuner);
    return tuner->scorer;
}

int tuner_compare(double divergences[2], struct tuner *tuner, const struct scorer *const scorers[2],
                  const struct lesson *lesson, struct error *err)
{
    TRY(rehearsal_read(tuner->rehearsal, lesson, &tuner->random, err));
    for (int i = 0; i < 2; i++) {
        scorer_forward(tuner->choosing.scores, scorers[i], rehearsal_inputs(tuner->rehearsal));
        for (int pass = 0; pass < PASSES; pass++) {
            choosing_forward(&tuner->choosing, chunk_sizes[pass]);
            divergences[i] += rehearsal_divergence(tuner->rehearsal, tuner->choosing.kept) / PASSES;
        }
    }
    return 0;
}
