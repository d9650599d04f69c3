#include "engine/model/matrix.h"

/* With rows enough, each worker has a band of them: activations then stay in the cache of the core
 * that made them, which saves more than reading the weights again costs. A band's rows are split
 * further until there are enough tasks to balance. */
enum { MIN_BAND_ROWS = 64, TASKS_PER_THREAD = 8, MIN_TASK_ROWS = 24 };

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

int matrix_bands(const struct compute *compute, int rows)
{
    int threads = pool_threads(compute->pool);
    return rows / threads >= MIN_BAND_ROWS ? threads : 1;
}

struct plan {
    const struct compute *compute;
    const struct multiplication *job;
    int bands, splits; /* tasks go by band, then by group, then by split of the band */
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
    int tasks = plan->bands * matrix->groups * plan->splits;
    if (task + 1 == pool_share_start(pool, tasks, worker + 1) && next) {
        int group = pool_share_start(pool, plan->bands * next->groups, worker) % next->groups;
        return panel_ahead(next, group * next->group_panels);
    }
    if (task + 1 == tasks || (task + 1) % plan->splits)
        return (struct ahead){0};
    return panel_ahead(matrix, (task + 1) / plan->splits % matrix->groups * matrix->group_panels);
}

static void multiply_group(void *context, int task, int worker)
{
    const struct plan *plan = context;
    const struct multiplication *job = plan->job;
    const struct matrix *matrix = job->matrix;
    int group = task / plan->splits % matrix->groups, band = task / plan->splits / matrix->groups;
    int piece = band * plan->splits + task % plan->splits, pieces = plan->bands * plan->splits;
    int first_row = job->rows * piece / pieces;
    size_t stride = operand_bytes(matrix->format, matrix->blocks);
    size_t group_width = (size_t)matrix->group_panels * BLOCK;
    size_t out_stride = job->reader ? group_width : matrix->groups * group_width;
    float *outputs = job->reader ? compute_scratch(plan->compute, worker)
                                 : job->out + first_row * out_stride + group * group_width;
    struct ahead ahead;
    struct product product = {
        .format = matrix->format,
        .rows = job->rows * (piece + 1) / pieces - first_row,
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
    int threads = pool_threads(compute->pool), groups = job->matrix->groups;
    int bands = matrix_bands(compute, job->rows);
    int wanted = DIV_UP(TASKS_PER_THREAD * threads, bands * groups);
    struct plan plan = {compute, job, bands, CLAMP(job->rows / bands / MIN_TASK_ROWS, 1, wanted)};
    if (job->matrix->balance)
        pool_run(compute->pool, job->matrix->blocks, measure_inputs, &plan);
    pool_run(compute->pool, bands * groups * plan.splits, multiply_group, &plan);
}
