/* The transformer block that every model shares. Each step is one run of the pool, and leaves its
 * result in the form that the next one multiplies. */
#include "engine/model/attention.h"
#include "engine/model/pass.h"

#include <math.h>
#include <string.h>

enum { NORMALISE_ROWS = 4 };

struct step {
    struct pass *pass;
    int layer; /* -1 if the entries need no scores */
    const float *gain;
    enum format format;
};

static void score_entries(const struct pass *pass, int layer, int row, float *unit)
{
    const struct kernels *kernels = pass->compute->kernels;
    const struct stack_spec *spec = pass->stack->spec;
    int blocks = pass->stack->blocks, page, entry = pass_entry(pass, row, &page);
    kernels->normalise(unit, pass_residual(pass, row), NULL, spec->width, spec->norm_epsilon);
    for (int head = 0; head < spec->kv_heads; head++) {
        int list = pass_list(pass, layer, head);
        const float *weights = pass->predictor->weights + (size_t)list * blocks * BLOCK;
        cache_scores(pass->cache, page, list)[entry] =
            kernels->dot(unit, weights, blocks) + pass->predictor->biases[list];
    }
}

static void normalise_rows(void *context, int task, int worker)
{
    const struct step *step = context;
    const struct pass *pass = step->pass;
    const struct kernels *kernels = pass->compute->kernels;
    const struct stack_spec *spec = pass->stack->spec;
    int blocks = pass->stack->blocks, end = MIN((task + 1) * NORMALISE_ROWS, pass->row_count);
    float *scratch = compute_scratch(pass->compute, worker);
    for (int row = task * NORMALISE_ROWS; row < end; row++) {
        kernels->normalise(scratch, pass_residual(pass, row), step->gain, spec->width,
                           spec->norm_epsilon);
        kernels->encode(pass->normalised + row * operand_bytes(step->format, blocks), step->format,
                        scratch, blocks);
        if (step->layer >= 0 && pass->runs[pass->rows[row].run].lists)
            score_entries(pass, step->layer, row, scratch);
    }
}

static void normalise(struct step step)
{
    pool_run(step.pass->compute->pool, DIV_UP(step.pass->row_count, NORMALISE_ROWS), normalise_rows,
             &step);
}

void block_normalise(struct pass *pass, const float *gain, enum format format)
{
    normalise((struct step){pass, -1, gain, format});
}

/* Bias, norm and RoPE, for whichever of them this head has. */
static void position_head(const struct pass *pass, const struct layer *layer, int head, int row,
                          float *x)
{
    const struct kernels *kernels = pass->compute->kernels;
    const struct stack_spec *spec = pass->stack->spec;
    int blocks = pass->stack->head_blocks;
    if (layer->qkv_bias)
        kernels->add_scaled(x, layer->qkv_bias + (size_t)head * blocks * BLOCK, 1, blocks);
    if (head >= spec->heads + spec->kv_heads)
        return;
    bool query = head < spec->heads;
    if (spec->qk_norm)
        kernels->normalise(x, x, query ? layer->query_norm : layer->key_norm, spec->head_size,
                           spec->norm_epsilon);
    float scale = query ? (float)M_LOG2E / sqrtf((float)spec->head_size) : 1;
    kernels->rope(x, pass_turns(pass, row), scale, blocks);
}

static void store_entry(const struct pass *pass, int list, bool is_value, int row, float *x)
{
    const struct kernels *kernels = pass->compute->kernels;
    const struct cache *cache = pass->cache;
    int page, entry = pass_entry(pass, row, &page), blocks = cache->head_blocks;
    char *block = cache_block(cache, page, list);
    if (is_value)
        kernels->pack_value(block + cache->block_bytes / 2, cache->format, entry, x, blocks);
    else
        kernels->pack_column(block, cache->format, entry, x, blocks);
}

static void trace_head(const struct pass *pass, int head, int first_row, int rows, const float *x)
{
    size_t size = (size_t)pass->stack->head_blocks * BLOCK;
    memcpy(pass->tracer->heads + ((size_t)head * pass->row_count + first_row) * size, x,
           sizeof *x * rows * size);
}

void block_store_head(const struct pass *pass, int layer, int head, int first_row, int rows,
                      float *x)
{
    const struct stack_spec *spec = pass->stack->spec;
    int blocks = pass->stack->head_blocks, size = blocks * BLOCK, kv_head = head - spec->heads;
    if (pass->tracer && pass->tracer->bare)
        trace_head(pass, head, first_row, rows, x);
    for (int i = 0; i < rows; i++)
        position_head(pass, &pass->stack->layers[layer], head, first_row + i, x + (size_t)i * size);
    if (pass->tracer && !pass->tracer->bare)
        trace_head(pass, head, first_row, rows, x);
    if (kv_head >= 0) {
        int list = pass_list(pass, layer, kv_head % spec->kv_heads);
        for (int i = 0; i < rows; i++, x += size)
            store_entry(pass, list, kv_head >= spec->kv_heads, first_row + i, x);
        return;
    }
    char *query = pass_query(pass, head / pass_group(pass), first_row, head % pass_group(pass));
    size_t stride = operand_bytes(pass->cache->format, pass_group(pass) * blocks);
    for (int i = 0; i < rows; i++, x += size, query += stride)
        pass->compute->kernels->encode(query, pass->cache->format, x, blocks);
}

static void store_head(void *context, int head, int first_row, int rows, float *x)
{
    const struct step *step = context;
    block_store_head(step->pass, step->layer, head, first_row, rows, x);
}

void block_fill_cache(struct pass *pass, int layer)
{
    const struct layer *weights = &pass->stack->layers[layer];
    struct step step = {pass, layer, weights->attention_norm, pass->stack->format};
    normalise(step);
    matrix_multiply(pass->compute, &(struct multiplication){.matrix = &weights->qkv,
                                                            .rows = pass->row_count,
                                                            .operand = pass->normalised,
                                                            .reader = store_head,
                                                            .context = &step});
    if (pass->tracer)
        pass->tracer->layer(pass->tracer->context, layer, pass->residuals, pass->row_count);
}

static void activate(void *context, int group, int first_row, int rows, float *outputs)
{
    const struct pass *pass = context;
    const struct kernels *kernels = pass->compute->kernels;
    enum format format = pass->stack->format;
    size_t stride = operand_bytes(format, pass->stack->hidden_blocks), pair = 2 * (size_t)BLOCK;
    char *hidden = pass->hidden + first_row * stride + operand_bytes(format, group);
    for (int i = 0; i < rows; i++)
        kernels->swiglu(outputs + i * pair, outputs + i * pair + BLOCK, 1);
    for (int i = 0; i < rows; i++)
        kernels->encode(hidden + i * stride, format, outputs + i * pair, 1);
}

static void add_to_residuals(const struct pass *pass, const struct matrix *matrix,
                             const char *operand)
{
    matrix_multiply(pass->compute, &(struct multiplication){.matrix = matrix,
                                                            .rows = pass->row_count,
                                                            .operand = operand,
                                                            .out = pass->residuals,
                                                            .accumulate = true});
}

void block_finish(struct pass *pass, int layer)
{
    const struct layer *weights = &pass->stack->layers[layer];
    attention_run(pass, layer);
    add_to_residuals(pass, &weights->attention_output, pass->attended);
    block_normalise(pass, weights->mlp_norm, pass->stack->format);
    matrix_multiply(pass->compute, &(struct multiplication){.matrix = &weights->gate_up,
                                                            .rows = pass->row_count,
                                                            .operand = pass->normalised,
                                                            .reader = activate,
                                                            .context = pass});
    add_to_residuals(pass, &weights->down, pass->hidden);
}
