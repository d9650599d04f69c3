/* Packed weights, and their product with rows of activations on the worker pool. */
#pragma once

#include "engine/base/pool.h"
#include "engine/batch/batch.h"
#include "engine/kernels/kernels.h"
#include "engine/model/arena.h"

/* What every part of a model computes with. */
struct compute {
    const struct kernels *kernels;
    struct pool *pool;
    float *scratch;
    size_t scratch_floats; /* for each worker */
};

enum { MIN_SCRATCH_FLOATS = BATCH_MAX_ROWS * HEAD_MAX_BLOCKS * BLOCK };

static inline float *compute_scratch(const struct compute *compute, int worker)
{
    return compute->scratch + worker * compute->scratch_floats;
}

struct matrix {
    enum format format;
    int blocks; /* of inputs */
    /* A group is the panels whose outputs are used together: a head, or a gate and its partner. */
    int groups, group_panels;
    char *data;
    const struct matrix *next; /* the one that is usually read after it, to prefetch */
    /* While the model is being balanced, a number for each input: products add the inputs' squares
     * to it, and packing multiplies the weights by it. Otherwise NULL. */
    float *balance;
};

void matrix_place(struct matrix *matrix, struct arena *arena, enum format format, int blocks,
                  int groups, int group_panels);
size_t matrix_bytes(const struct matrix *matrix);
char *matrix_panel(const struct matrix *matrix, int panel);

/* Takes one group's outputs for some rows, one row after another, and may overwrite them. */
typedef void group_reader(void *context, int group, int first_row, int rows, float *outputs);

struct multiplication {
    const struct matrix *matrix;
    int rows;
    const char *operand;
    /* Outputs go to `reader` if there is one, and else to rows of `out`. */
    group_reader *reader;
    void *context;
    float *out;
    bool accumulate;
};

/* How many equal bands a product cuts so many rows into. Other steps keep to them. */
int matrix_bands(const struct compute *compute, int rows);

void matrix_multiply(const struct compute *compute, const struct multiplication *job);
