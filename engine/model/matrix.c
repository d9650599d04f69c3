#include "engine/model/matrix.h"

/* Rows are split as well as columns until there are enough tasks to balance, but never so thin that
 * reading the weights again would show. */
enum { TASKS_PER_THREAD = 8, MIN_TASK_ROWS = 24, ROW_GRAIN = 6 };

void matrix_place(struct matrix *matrix, struct arena *arena, enum format format, int blocks,
                  int groups, int group_panels)
{
    *matrix = (struct matrix){
        .format = format, .blocks = blocks, .groups = groups, .group_panels = group_panels};
    ARENA_PLACE(arena, matrix->data, matrix_bytes(matrix));
}

size_t matrix_bytes(const struct matrix *matrix)
{
    return panel_bytes(matrix->format, matrix->blocks) * matrix->groups * matrix->group_panels;
}

char *matrix_panel(const struct matrix *matrix, int panel)
{
    return matrix->data + panel * panel_bytes(matrix->format, matrix->blocks);
}

struct plan {
    const struct compute *compute;
    const struct multiplication *job;
    int splits, split_rows;
};

static struct ahead panel_ahead(const struct matrix *matrix, int panel)
{
    return (struct ahead){
        {matrix_panel(matrix, panel)}, 1, panel_bytes(matrix->format, matrix->blocks)};
}

/* The panel that this worker will probably read when it has finished `task`. */
static struct ahead ahead_of_task(const struct plan *plan, int task, int worker)
{
    const struct pool *pool = plan->compute->pool;
    const struct matrix *matrix = plan->job->matrix, *next = matrix->next;
    int tasks = matrix->groups * plan->splits;
    if (task + 1 == pool_share_start(pool, tasks, worker + 1) && next) {
        int group = MIN(pool_share_start(pool, next->groups, worker), next->groups - 1);
        return panel_ahead(next, group * next->group_panels);
    }
    if (task + 1 == tasks || (task + 1) % plan->splits)
        return (struct ahead){0};
    return panel_ahead(matrix, (task + 1) / plan->splits * matrix->group_panels);
}

static void multiply_group(void *context, int task, int worker)
{
    const struct plan *plan = context;
    const struct multiplication *job = plan->job;
    const struct matrix *matrix = job->matrix;
    int group = task / plan->splits, first_row = task % plan->splits * plan->split_rows;
    size_t stride = operand_bytes(matrix->format, matrix->blocks);
    size_t group_width = (size_t)matrix->group_panels * BLOCK;
    size_t out_stride = job->reader ? group_width : matrix->groups * group_width;
    float *outputs = job->reader ? compute_scratch(plan->compute, worker)
                                 : job->out + first_row * out_stride + group * group_width;
    struct ahead ahead;
    struct product product = {
        .format = matrix->format,
        .rows = MIN(plan->split_rows, job->rows - first_row),
        .blocks = matrix->blocks,
        .operand = job->operand + first_row * stride,
        .operand_stride = stride,
        .out = outputs,
        .out_stride = out_stride,
        .accumulate = job->accumulate,
        .ahead = &ahead,
    };
    for (int i = 0; i < matrix->group_panels; i++, product.out += BLOCK) {
        int panel = group * matrix->group_panels + i;
        product.panel = matrix_panel(matrix, panel);
        ahead = i + 1 < matrix->group_panels ? panel_ahead(matrix, panel + 1)
                                             : ahead_of_task(plan, task, worker);
        plan->compute->kernels->multiply(&product);
    }
    if (job->reader)
        job->reader(job->context, group, first_row, product.rows, outputs);
}

static void measure_inputs(void *context, int block, int worker)
{
    (void)worker;
    const struct plan *plan = context;
    const struct matrix *matrix = plan->job->matrix;
    const struct int8_block *inputs = (const struct int8_block *)plan->job->operand + block;
    for (int row = 0; row < plan->job->rows; row++, inputs += matrix->blocks)
        plan->compute->kernels->add_energy(matrix->balance + (size_t)block * BLOCK, inputs);
}

void matrix_multiply(const struct compute *compute, const struct multiplication *job)
{
    if (!job->rows)
        return;
    int groups = job->matrix->groups;
    int wanted = DIV_UP(TASKS_PER_THREAD * pool_threads(compute->pool), groups);
    int splits = MAX(MIN(wanted, job->rows / MIN_TASK_ROWS), 1);
    int split_rows = ROUND_UP(DIV_UP(job->rows, splits), ROW_GRAIN);
    struct plan plan = {compute, job, DIV_UP(job->rows, split_rows), split_rows};
    if (job->matrix->balance)
        pool_run(compute->pool, job->matrix->blocks, measure_inputs, &plan);
    pool_run(compute->pool, groups * plan.splits, multiply_group, &plan);
}
