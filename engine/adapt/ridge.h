/* Ridge regression with an intercept, from running sums: the rows need not be kept. With a pool,
 * outputs are shared among its workers; with NULL the call runs in place. */
#pragma once

#include "engine/base/pool.h"
#include "engine/model/arena.h"

struct ridge {
    int inputs, outputs;
    double rows;
    float *gram;  /* inputs x inputs, upper triangle */
    float *cross; /* outputs x inputs */
    double *input_sums, *output_sums;
};

void ridge_place(struct ridge *ridge, struct arena *arena, int inputs, int outputs);

/* `x` and `y` are dense rows of `inputs` and `outputs` numbers. */
void ridge_add(struct ridge *ridge, const float *x, const float *y, int rows, struct pool *pool);

/* Leaves a row of weights for each output in `cross`, and writes the biases. Uses up the sums. */
int ridge_solve(struct ridge *ridge, float *biases, struct pool *pool, struct error *err);
