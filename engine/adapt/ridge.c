#include "engine/adapt/ridge.h"

#include <cblas.h>

#define PENALTY 30

/* Fixed, so that the result does not depend on the number of threads. */
enum { TASK_OUTPUTS = 512 };

/* OpenBLAS has LAPACK's routines and no header for them. They read by columns, so our upper
 * triangle is their lower one. */
void spotrf_(const char *triangle, const blasint *order, float *matrix, const blasint *stride,
             blasint *info, size_t triangle_length);
void spotrs_(const char *triangle, const blasint *order, const blasint *sides, const float *matrix,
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

struct job {
    struct ridge *ridge;
    const float *x, *y;
    int rows;
    float *biases;
};

static void run(struct pool *pool, int count, pool_task *task, struct job *job)
{
    if (pool)
        pool_run(pool, count, task, job);
    for (int i = 0; !pool && i < count; i++)
        task(job, i, 0);
}

static void add_rows(double *sums, const float *x, int rows, int columns, int stride)
{
    for (int row = 0; row < rows; row++, x += stride)
        for (int i = 0; i < columns; i++)
            sums[i] += x[i];
}

/* Task 0 is the inputs' own products. */
static void add_products(void *context, int task, int worker)
{
    (void)worker;
    const struct job *job = context;
    struct ridge *ridge = job->ridge;
    int n = ridge->inputs, first = (task - 1) * TASK_OUTPUTS;
    if (task == 0) {
        cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, n, job->rows, 1, job->x, n, 1,
                    ridge->gram, n);
        add_rows(ridge->input_sums, job->x, job->rows, n, n);
        return;
    }
    int count = MIN(TASK_OUTPUTS, ridge->outputs - first);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, count, n, job->rows, 1, job->y + first,
                ridge->outputs, job->x, n, 1, ridge->cross + (size_t)first * n, n);
    add_rows(ridge->output_sums + first, job->y + first, job->rows, count, ridge->outputs);
}

void ridge_add(struct ridge *ridge, const float *x, const float *y, int rows, struct pool *pool)
{
    run(pool, 1 + DIV_UP(ridge->outputs, TASK_OUTPUTS), add_products,
        &(struct job){ridge, x, y, rows, NULL});
    ridge->rows += rows;
}

/* Takes the means' part out of a matrix of products. */
static void centre(float *products, const double *row_sums, int rows, const struct ridge *ridge)
{
    for (int row = 0; row < rows; row++, products += ridge->inputs) {
        double mean = row_sums[row] / ridge->rows;
        for (int i = 0; i < ridge->inputs; i++)
            products[i] = (float)(products[i] - mean * ridge->input_sums[i]);
    }
}

static void solve_outputs(void *context, int task, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct ridge *ridge = job->ridge;
    blasint n = ridge->inputs, first = task * TASK_OUTPUTS, info;
    blasint count = MIN(TASK_OUTPUTS, ridge->outputs - first);
    float *weights = ridge->cross + (size_t)first * n;
    centre(weights, ridge->output_sums + first, count, ridge);
    spotrs_("L", &n, &count, ridge->gram, &n, weights, &n, &info, 1);
    for (int output = first; output < first + count; output++, weights += n) {
        double sum = ridge->output_sums[output];
        for (int i = 0; i < n; i++)
            sum -= weights[i] * ridge->input_sums[i];
        job->biases[output] = (float)(sum / ridge->rows);
    }
}

int ridge_solve(struct ridge *ridge, float *biases, struct pool *pool, struct error *err)
{
    blasint n = ridge->inputs, info;
    centre(ridge->gram, ridge->input_sums, n, ridge);
    for (int i = 0; i < n; i++)
        ridge->gram[(size_t)i * n + i] += PENALTY;
    spotrf_("L", &n, ridge->gram, &n, &info, 1);
    if (info)
        return error_set(err, -EDOM, "the model's activations allow no regression");
    struct job job = {.ridge = ridge};
    job.biases = biases;
    run(pool, DIV_UP(ridge->outputs, TASK_OUTPUTS), solve_outputs, &job);
    return 0;
}
