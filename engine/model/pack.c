#include "engine/model/pack.h"

#include <string.h>

static void spread(float *out, const float *in, int count, struct spacing spacing)
{
    int size = spacing.size ?: count;
    for (int i = 0; i < count; i += size, out += spacing.stride)
        memcpy(out, in + i, size * sizeof *in);
}

/* The tensor's row for an output, or -1 for padding. */
static int stored_row(const struct source *source, int output)
{
    struct spacing rows = source->rows;
    if (rows.size && output % rows.stride >= rows.size)
        return -1;
    int row = rows.size ? output / rows.stride * rows.size + output % rows.stride : output;
    return row < (source->row_count ?: source->tensor->rows) ? row : -1;
}

static int shrink(float *row, int count, int factor)
{
    if (factor <= 1)
        return count;
    const float *middle = row + factor / 2;
    for (int i = 0; i < count / factor; i++, middle += factor)
        row[i] = (middle[-1] + middle[0]) / 2;
    return count / factor;
}

static void scale_inputs(float *restrict row, const float *restrict scales, int blocks)
{
    for (; blocks > 0; blocks--, row += BLOCK, scales += BLOCK)
        for (int i = 0; i < BLOCK; i++)
            row[i] *= scales[i];
}

struct packing {
    const struct matrix *matrix;
    const struct source *source;
    const struct compute *compute;
};

static int pack_panel(void *context, int panel, int worker, struct error *err)
{
    const struct packing *job = context;
    const struct source *source = job->source;
    const struct matrix *matrix = job->matrix;
    size_t width = (size_t)matrix->blocks * BLOCK;
    float *padded = compute_scratch(job->compute, worker), *stored = padded + width;
    char *out = matrix_panel(matrix, source->first_panel + panel * MAX(source->panel_step, 1));
    for (int column = 0; column < BLOCK; column++) {
        memset(padded, 0, width * sizeof *padded);
        int row = stored_row(source, panel * BLOCK + column);
        if (row >= 0) {
            TRY(tensor_read(stored, source->tensor, row, 1, err));
            int count = shrink(stored, source->tensor->columns, source->shrink);
            spread(padded, stored, count, source->columns);
            if (matrix->balance)
                scale_inputs(padded, matrix->balance, matrix->blocks);
        }
        job->compute->kernels->pack_column(out, matrix->format, column, padded, matrix->blocks);
    }
    return 0;
}

int pack_matrix(const struct matrix *matrix, const struct source *source,
                const struct compute *compute, struct error *err)
{
    int outputs = source->row_count ?: source->tensor->rows;
    if (source->rows.size)
        outputs = outputs / source->rows.size * source->rows.stride;
    struct packing job = {matrix, source, compute};
    return pool_try(compute->pool, DIV_UP(outputs, BLOCK), pack_panel, &job, err);
}

int pack_vector(float *out, const struct tensor *tensor, struct spacing spacing,
                const struct compute *compute, struct error *err)
{
    float *stored = compute_scratch(compute, 0);
    TRY(tensor_read(stored, tensor, 0, 1, err));
    spread(out, stored, tensor->columns, spacing);
    return 0;
}
