/* A batch's way through the decoder: slices become rows, and the rows that come out become logits.
 */
#include "engine/model/parts.h"

#include <math.h>

static struct run *add_run(struct model *model, const struct slice *slice, int first_entry, int end)
{
    return pass_add_run(&model->pass, (struct run){
                                          .first_entry = first_entry,
                                          .wanted = MAX(end - slice_first_logits(slice), 0),
                                          .pages = slice->ordered_pages,
                                          .slice = slice,
                                      });
}

static void add_dense_rows(struct model *model, const struct slice *slice, int start, int end)
{
    if (start == end)
        return;
    struct run *run = add_run(model, slice, start, end);
    if (slice->layout.chunk_size > 1) {
        run->first_page = layout_retired_pages(&slice->layout, start);
        run->lists = slice->lists;
    }
    for (int position = start; position < end; position++)
        pass_add_row(&model->pass, model->embedding, slice->tokens[position], position);
}

/* The slice's tokens from this position on stop at the exit layer. */
static int first_exiting(const struct slice *slice)
{
    bool old = slice->start < layout_exit_end(&slice->layout);
    return old ? CLAMP(SINK_TOKENS, slice->start, slice->end) : slice->end;
}

static void add_dense_slices(struct model *model, const struct batch *batch)
{
    const struct slice *end = batch->slices + batch->count;
    for (const struct slice *slice = batch->slices; slice < end; slice++) {
        lists_fold(slice, slice->start, &model->cache, model->choices, model->compute.pool);
        add_dense_rows(model, slice, slice->start, first_exiting(slice));
    }
    for (const struct slice *slice = batch->slices; slice < end; slice++) {
        add_dense_rows(model, slice, first_exiting(slice), slice->end);
        model->pass.exiting_rows += slice->end - first_exiting(slice);
    }
}

/* A CAT's entries are its summaries, a separator, and the open chunk's tokens. A new summary
 * overwrites the separator, so attention is as causal as a dense model's. */
static int add_cat_slice(struct model *model, const struct slice *slice, struct error *err)
{
    struct pass *pass = &model->pass;
    int size = slice->layout.chunk_size, first = slice->start / size, last = slice->end / size;
    bool opens_chunk = last > first || slice->start % size == 0;
    int entry = opens_chunk ? first + 1 : first + 2 + slice->start % size;
    add_run(model, slice, slice->start ? entry : 0, slice->end);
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

static int add_cat_slices(struct model *model, const struct batch *batch, struct error *err)
{
    for (int i = 0; i < batch->count; i++)
        TRY(add_cat_slice(model, &batch->slices[i], err));
    return compressor_flush(&model->compressor, err);
}

struct delivery {
    const struct model *model;
    logits_reader *reader;
    void *context;
    int first_row;
};

static void deliver_logits(void *context, int index, int worker)
{
    const struct delivery *job = context;
    const struct model *model = job->model;
    int row = job->first_row + index;
    const struct run *run = &model->pass.runs[model->pass.rows[row].run];
    int padded = model->output.groups * BLOCK;
    float *logits = model->logits + (size_t)index * padded;
    for (int i = model->info.vocabulary; i < padded; i++)
        logits[i] = -INFINITY;
    int position = slice_first_logits(run->slice) + row - run->first_row;
    job->reader(job->context, run->slice, position, logits, worker);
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
    if (model->info.spec->summarises)
        TRY(add_cat_slices(model, batch, err));
    else
        add_dense_slices(model, batch);
    TRY(pass_forward(&model->pass, model->output.format, err));
    /* Folding now, and not when the next span starts, saves holding a third span. */
    for (const struct slice *slice = batch->slices; slice < batch->slices + batch->count; slice++)
        lists_fold(slice, slice->end, &model->cache, model->choices, model->compute.pool);
    if (reader)
        make_logits((struct delivery){model, reader, context, 0});
    return 0;
}
