#include "engine/adapt/ridge.h"

#include <cblas.h>

#define PENALTY 30

/* OpenBLAS has LAPACK's routines and no header for them. */
void sposv_(const char *triangle, const blasint *order, const blasint *sides, float *matrix,
            const blasint *stride, float *solutions, const blasint *solution_stride, blasint *info,
            size_t triangle_length);

void ridge_place(struct ridge *ridge, struct arena *arena, int inputs, int outputs)
{
    *ridge = (struct ridge){.inputs = inputs, .outputs = outputs};
    ARENA_PLACE(arena, ridge->gram, (size_t)inputs * inputs);
    ARENA_PLACE(arena, ridge->cross, (size_t)inputs * outputs);
    ARENA_PLACE(arena, ridge->input_sums, inputs);
    ARENA_PLACE(arena, ridge->output_sums, outputs);
}

static void add_rows(double *sums, const float *x, int rows, int columns)
{
    for (int row = 0; row < rows; row++, x += columns)
        for (int i = 0; i < columns; i++)
            sums[i] += x[i];
}

void ridge_add(struct ridge *ridge, const float *x, const float *y, int rows)
{
    int n = ridge->inputs;
    cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, n, rows, 1, x, n, 1, ridge->gram, n);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, ridge->outputs, n, rows, 1, y,
                ridge->outputs, x, n, 1, ridge->cross, n);
    add_rows(ridge->input_sums, x, rows, n);
    add_rows(ridge->output_sums, y, rows, ridge->outputs);
    ridge->rows += rows;
}

/* Takes the means' part out of a matrix of products. */
static void centre(float *products, const double *row_sums, int rows, const struct ridge *ridge)
{
    for (int row = 0; row < rows; row++, products += ridge->inputs)
        for (int i = 0; i < ridge->inputs; i++)
            products[i] = (float)(products[i] - row_sums[row] * ridge->input_sums[i] / ridge->rows);
}

int ridge_solve(struct ridge *ridge, float *biases, struct error *err)
{
    blasint n = ridge->inputs, outputs = ridge->outputs, info;
    centre(ridge->gram, ridge->input_sums, n, ridge);
    centre(ridge->cross, ridge->output_sums, outputs, ridge);
    for (int i = 0; i < n; i++)
        ridge->gram[(size_t)i * n + i] += PENALTY;
    /* LAPACK reads by columns, so our upper triangle is its lower one. */
    sposv_("L", &n, &outputs, ridge->gram, &n, ridge->cross, &n, &info, 1);
    if (info)
        return error_set(err, -EDOM, "the model's activations allow no regression");
    for (int output = 0; output < outputs; output++) {
        double sum = ridge->output_sums[output];
        for (int i = 0; i < n; i++)
            sum -= ridge->cross[(size_t)output * n + i] * ridge->input_sums[i];
        biases[output] = (float)(sum / ridge->rows);
    }
    return 0;
}
