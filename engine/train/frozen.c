#include "engine/train/frozen.h"

#include "engine/train/sparse.h"

#include <string.h>

/* Tensors that follow one another in a bank, and that a tape knows by the first. */
static const struct group {
    enum weight first, last;
    bool matrix;
} groups[] = {
    {WEIGHT_ATTENTION_NORM, WEIGHT_ATTENTION_NORM, false},
    {WEIGHT_QUERY, WEIGHT_VALUE, true},
    {WEIGHT_QUERY_BIAS, WEIGHT_VALUE_BIAS, false},
    {WEIGHT_QUERY_NORM, WEIGHT_QUERY_NORM, false},
    {WEIGHT_KEY_NORM, WEIGHT_KEY_NORM, false},
    {WEIGHT_ATTENTION_OUTPUT, WEIGHT_ATTENTION_OUTPUT, true},
    {WEIGHT_MLP_NORM, WEIGHT_MLP_NORM, false},
    {WEIGHT_GATE, WEIGHT_UP, true},
    {WEIGHT_DOWN, WEIGHT_DOWN, true},
    {WEIGHT_FINAL_NORM, WEIGHT_FINAL_NORM, false},
    {WEIGHT_OUTPUT, WEIGHT_OUTPUT, true},
};

/* One group of one layer. */
struct loading {
    struct frozen *frozen;
    const struct checkpoint *checkpoint;
    struct frozen_options options;
    const struct group *group;
    int layer, rows, columns;
    float *values; /* padded with rows of zeros to whole blocks */
    struct frozen_matrix *matrix;
};

static const struct tensor *tensor_of(const struct loading *job, enum weight weight)
{
    return checkpoint_tensor(job->checkpoint, STACK_DECODER, job->layer, weight);
}

static int rows_of(const struct loading *job, enum weight weight)
{
    return weight == WEIGHT_OUTPUT ? job->options.vocabulary : tensor_of(job, weight)->rows;
}

static int read_group(float *values, const struct loading *job, struct error *err)
{
    for (enum weight weight = job->group->first; weight <= job->group->last; weight++) {
        const struct tensor *tensor = tensor_of(job, weight);
        TRY(tensor_read(values, tensor, 0, rows_of(job, weight), err));
        values += (size_t)rows_of(job, weight) * tensor->columns;
    }
    return 0;
}

static void pack_backward(void *context, int panel, int worker)
{
    const struct loading *job = context;
    const struct compute *compute = &job->frozen->compute;
    const struct matrix *matrix = &job->matrix->backward;
    size_t length = (size_t)matrix->blocks * BLOCK;
    float *turned = compute_scratch(compute, worker);
    for (int column = 0; column < BLOCK; column++) {
        for (size_t row = 0; row < length; row++)
            turned[row] = job->values[row * job->columns + panel * BLOCK + column];
        compute->kernels->pack_column(matrix_panel(matrix, panel), matrix->format, column, turned,
                                      matrix->blocks);
    }
}

/* Overwrites the values. */
static void pack_forward(void *context, int panel, int worker)
{
    (void)worker;
    const struct loading *job = context;
    const struct matrix *matrix = &job->matrix->forward;
    for (int column = 0; column < BLOCK; column++)
        job->frozen->compute.kernels->pack_column(
            matrix_panel(matrix, panel), matrix->format, column,
            job->values + ((size_t)panel * BLOCK + column) * job->columns, matrix->blocks);
}

static int add_matrix(struct loading job, struct error *err)
{
    struct frozen *frozen = job.frozen;
    struct frozen_matrix placed = {.owner = frozen};
    int outputs = DIV_UP(job.rows, BLOCK), inputs = job.columns / BLOCK;
    matrix_place(&placed.forward, &frozen->arena, job.options.format, inputs, outputs, 1);
    matrix_place(&placed.backward, &frozen->arena, job.options.format, outputs, inputs, 1);
    if (!ARENA_PLACE(&frozen->arena, job.matrix, 1))
        return 0;
    *job.matrix = placed;
    frozen->layers[job.layer].frozen[job.group->first] = job.matrix;

    size_t bytes = sizeof(float) * outputs * BLOCK * job.columns;
    CLEANUP(free) float *values = job.values = aligned_alloc(64, bytes);
    if (!values)
        return error_memory(err);
    memset(values, 0, bytes);
    TRY(read_group(values, &job, err));
    pool_run(frozen->compute.pool, inputs, pack_backward, &job);
    pool_run(frozen->compute.pool, outputs, pack_forward, &job);
    return 0;
}

static int add_group(struct loading job, struct error *err)
{
    enum weight first = job.group->first;
    if ((first > WEIGHT_DOWN && job.layer) || !tensor_of(&job, first))
        return 0;
    size_t size = 0;
    for (enum weight weight = first; weight <= job.group->last; weight++) {
        job.rows += rows_of(&job, weight);
        job.columns = tensor_of(&job, weight)->columns;
        size += job.columns;
    }
    if (job.group->matrix)
        return add_matrix(job, err);
    if (!ARENA_PLACE(&job.frozen->arena, job.values, size))
        return 0;
    job.frozen->layers[job.layer].of[first] = job.values;
    return read_group(job.values, &job, err);
}

/* Once the arena is mapped, this also reads the weights. */
static int place(struct loading job, struct error *err)
{
    const struct stack_spec *spec = &checkpoint_spec(job.checkpoint)->decoder;
    struct frozen *frozen = job.frozen;
    int widest = MAX(MAX(spec->width, 2 * spec->hidden), qkv_width(spec));
    int blocks = DIV_UP(MAX(widest, job.options.vocabulary), BLOCK);
    frozen->compute.scratch_floats = (size_t)blocks * BLOCK;
    ARENA_PLACE(&frozen->arena, frozen->compute.scratch,
                frozen->compute.scratch_floats * pool_threads(frozen->compute.pool));
    ARENA_PLACE(&frozen->arena, frozen->operand,
                job.options.rows * operand_bytes(job.options.format, blocks));
    ARENA_PLACE(&frozen->arena, frozen->layers, spec->layers);
    for (job.layer = 0; job.layer < spec->layers; job.layer++)
        for (job.group = groups; job.group < groups + COUNT_OF(groups); job.group++)
            TRY(add_group(job, err));
    return 0;
}

int frozen_open(struct frozen **out, const struct checkpoint *checkpoint,
                struct frozen_options options, struct pool *pool, struct error *err)
{
    TRY(bank_check_widths(&checkpoint_spec(checkpoint)->decoder, err));
    CLEANUP(frozen_close) struct frozen *frozen = calloc(1, sizeof *frozen);
    if (!frozen)
        return error_memory(err);
    frozen->compute = (struct compute){.kernels = kernels_best(), .pool = pool};
    struct loading job = {.frozen = frozen, .checkpoint = checkpoint, .options = options};
    TRY(place(job, err));
    TRY(arena_map(&frozen->arena, err));
    TRY(place(job, err));
    *out = TAKE(frozen);
    return 0;
}

void frozen_close(struct frozen *frozen)
{
    if (frozen)
        arena_release(&frozen->arena);
    free(frozen);
}

static void multiply(float *out, enum store store, const float *x, const struct frozen *frozen,
                     const struct matrix *matrix, int rows)
{
    frozen->compute.kernels->encode(frozen->operand, matrix->format, x, rows * matrix->blocks);
    struct multiplication job = {
        .matrix = matrix, .rows = rows, .operand = frozen->operand, .accumulate = store == ADD};
    job.out = out;
    matrix_multiply(&frozen->compute, &job);
}

void frozen_forward(float *out, enum store store, const float *x,
                    const struct frozen_matrix *matrix, int rows)
{
    multiply(out, store, x, matrix->owner, &matrix->forward, rows);
}

void frozen_backward(float *d_x, const float *d_out, const struct frozen_matrix *matrix, int rows)
{
    multiply(d_x, STORE, d_out, matrix->owner, &matrix->backward, rows);
}
