/* A batch's way through the decoder: slices become rows, and the rows that come out become logits.
 */
#include "engine/model/parts.h"

#include <math.h>

static void add_dense_slice(struct model *model, const struct slice *slice)
{
    struct run *run = pass_add_run(&model->pass, (struct run){.first_entry = slice->start});
    if (slice->layout.chunk_size > 1) {
        lists_fold(slice, &model->cache, model->choices, model->compute.pool);
        run->first_page = layout_retired_pages(&slice->layout, slice->end);
        run->lists = slice->lists;
        run->kept_pages = slice->kept_pages;
    }
    for (int position = slice->start; position < slice->end; position++)
        pass_add_row(&model->pass, model->embedding, slice->tokens[position], position);
}

/* A CAT's entries are its summaries, a separator, and the open chunk's tokens. A new summary
 * overwrites the separator, so attention is as causal as a dense model's. */
static int add_cat_slice(struct model *model, const struct slice *slice, struct error *err)
{
    struct pass *pass = &model->pass;
    int size = slice->layout.chunk_size, first = slice->start / size, last = slice->end / size;
    bool opens_chunk = last > first || slice->start % size == 0;
    int entry = opens_chunk ? first + 1 : first + 2 + slice->start % size;
    pass_add_run(pass, (struct run){.first_entry = slice->start ? entry : 0});
    if (slice->start == 0)
        pass_add_row(pass, model->first_summary, __builtin_ctz(size), 0);
    for (int chunk = first; chunk < last; chunk++) {
        TRY(compressor_add(&model->compressor, pass_residual(pass, pass->row_count), slice->tokens,
                           size, chunk, err));
        pass_add_row(pass, NULL, 0, 0);
    }
    if (opens_chunk)
        pass_add_row(pass, model->separator, 0, 1);
    for (int position = MAX(slice->start, last * size); position < slice->end; position++)
        pass_add_row(pass, model->embedding, slice->tokens[position], 2 + position % size);
    return 0;
}

struct delivery {
    const struct model *model;
    const struct batch *batch;
    logits_reader *reader;
    void *context;
    int first_row;
};

static void deliver_logits(void *context, int index, int worker)
{
    const struct delivery *job = context;
    const struct model *model = job->model;
    int row = job->first_row + index, number = model->pass.rows[row].run;
    const struct slice *slice = &job->batch->slices[number];
    int padded = model->output.groups * BLOCK;
    float *logits = model->logits + (size_t)index * padded;
    for (int i = model->info.vocabulary; i < padded; i++)
        logits[i] = -INFINITY;
    int position = slice_first_logits(slice) + row - model->pass.runs[number].first_row;
    job->reader(job->context, slice, position, logits, worker);
}

static void make_logits(struct delivery job)
{
    const struct model *model = job.model;
    size_t row_bytes = operand_bytes(model->output.format, model->output.blocks);
    for (; job.first_row < model->pass.row_count; job.first_row += LOGIT_ROWS) {
        struct multiplication product = {
            .matrix = &model->output,
            .rows = MIN(LOGIT_ROWS, model->pass.row_count - job.first_row),
            .operand = model->pass.normalised + job.first_row * row_bytes,
            .out = model->logits,
        };
        matrix_multiply(&model->compute, &product);
        pool_run(model->compute.pool, product.rows, deliver_logits, &job);
    }
}

int model_run(struct model *model, const struct batch *batch, logits_reader *reader, void *context,
              struct error *err)
{
    pass_clear(&model->pass);
    for (int i = 0; i < batch->count; i++) {
        const struct slice *slice = &batch->slices[i];
        if (slice->layout.summarises)
            TRY(add_cat_slice(model, slice, err));
        else
            add_dense_slice(model, slice);
        model->pass.runs[i].pages = slice->ordered_pages;
        model->pass.runs[i].wanted = MAX(slice->end - slice_first_logits(slice), 0);
    }
    TRY(compressor_flush(&model->compressor, err));
    TRY(pass_forward(&model->pass, model->output.format, err));
    if (reader)
        make_logits((struct delivery){model, batch, reader, context, 0});
    return 0;
}
