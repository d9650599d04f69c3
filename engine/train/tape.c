#include "engine/train/tape.h"

#include "engine/train/frozen.h"

#include <math.h>
#include <string.h>

/* One block's activations, in the order they are made. */
struct block_tape {
    float *input, *attention_input;
    float *qkv, *turned; /* before and after QK-norm and RoPE; the same if there is no QK-norm */
    float *attended, *middle, *mlp_input, *gate_up, *hidden;
};

static int query_width(const struct stack_spec *spec)
{
    return spec->heads * spec->head_size;
}

static void place_block(struct block_tape *block, struct arena *arena,
                        const struct stack_spec *spec, size_t rows)
{
    ARENA_PLACE(arena, block->input, rows * spec->width);
    ARENA_PLACE(arena, block->attention_input, rows * spec->width);
    block->turned = ARENA_PLACE(arena, block->qkv, rows * qkv_width(spec));
    if (spec->qk_norm)
        ARENA_PLACE(arena, block->turned, rows * qkv_width(spec));
    ARENA_PLACE(arena, block->attended, rows * query_width(spec));
    ARENA_PLACE(arena, block->middle, rows * spec->width);
    ARENA_PLACE(arena, block->mlp_input, rows * spec->width);
    ARENA_PLACE(arena, block->gate_up, rows * 2 * spec->hidden);
    ARENA_PLACE(arena, block->hidden, rows * spec->hidden);
}

static void fill_turns(struct tape *tape, int positions)
{
    int size = tape->spec->head_size, half = size / 2;
    for (int position = 0; position < positions; position++)
        for (int i = 0; i < half; i++) {
            float angle = (float)position * tape->spec->rope_frequencies[i];
            size_t at = (size_t)position * size + i;
            tape->turns[at] = tape->returns[at] = cosf(angle);
            tape->turns[at + half] = sinf(angle);
            tape->returns[at + half] = -sinf(angle);
        }
}

void tape_place(struct tape *tape, struct arena *arena, const struct stack_spec *spec,
                struct tape_limits limits)
{
    *tape = (struct tape){.spec = spec, .kernels = kernels_best()};
    size_t count = limits.rows;
    ARENA_PLACE(arena, tape->sights, count);
    ARENA_PLACE(arena, tape->blocks, spec->layers);
    for (int i = 0; i < spec->layers; i++)
        place_block(tape->blocks ? &tape->blocks[i] : &(struct block_tape){0}, arena, spec, count);
    ARENA_PLACE(arena, tape->last, count * spec->width);
    ARENA_PLACE(arena, tape->output, count * spec->width);
    ARENA_PLACE(arena, tape->d_output, count * spec->width);
    ARENA_PLACE(arena, tape->d_input, count * spec->width);
    ARENA_PLACE(arena, tape->d_wide, count * MAX(2 * spec->hidden, qkv_width(spec)));
    ARENA_PLACE(arena, tape->d_narrow, count * MAX(spec->hidden, query_width(spec)));
    ARENA_PLACE(arena, tape->scores, sparse_scratch(limits.rows, limits.remembered));
    ARENA_PLACE(arena, tape->d_scores, sparse_scratch(limits.rows, limits.remembered));
    ARENA_PLACE(arena, tape->log_sums, count * spec->heads);
    ARENA_PLACE(arena, tape->turns, (size_t)limits.positions * spec->head_size);
    ARENA_PLACE(arena, tape->returns, (size_t)limits.positions * spec->head_size);
    if (!tape->blocks)
        return;
    tape->input = spec->layers ? tape->blocks[0].input : tape->last;
    fill_turns(tape, limits.positions);
}

static struct norm row_norm(const struct tape *tape)
{
    return (struct norm){tape->kernels, tape->rows, tape->spec->width, tape->spec->norm_epsilon};
}

static struct norm head_norm(const struct tape *tape)
{
    return (struct norm){tape->kernels, 1, tape->spec->head_size, tape->spec->norm_epsilon};
}

static int layer_of(const struct tape *tape, const struct block_tape *block)
{
    return (int)(block - tape->blocks);
}

static struct sparse sparse_of(const struct tape *tape, const struct block_tape *block)
{
    int first_list = layer_of(tape, block) * tape->spec->kv_heads;
    return (struct sparse){
        .kernels = tape->kernels,
        .spec = tape->spec,
        .sights = tape->sights,
        .rows = tape->rows,
        .scores = tape->scores,
        .d_scores = tape->d_scores,
        .memories = tape->memories ? tape->memories + first_list : NULL,
        .log_sums = tape->log_sums,
    };
}

static void project_forward(float *out, enum store store, const float *x,
                            const struct layer *weights, enum weight kind, struct linear shape)
{
    if (weights->frozen[kind])
        frozen_forward(out, store, x, weights->frozen[kind], shape.rows);
    else
        linear_forward(out, store, x, weights->of[kind], shape);
}

static void project_backward(float *d_x, const struct layer *gradients, const float *d_out,
                             const float *x, const struct layer *weights, enum weight kind,
                             struct linear shape)
{
    if (weights->frozen[kind])
        frozen_backward(d_x, d_out, weights->frozen[kind], shape.rows);
    else
        linear_backward(d_x, gradients->of[kind], d_out, x, weights->of[kind], shape);
}

static void copy_rows(float *to, const float *from, const struct tape *tape)
{
    memcpy(to, from, (size_t)tape->rows * tape->spec->width * sizeof *to);
}

/* Bias, QK-norm and RoPE, for one row. */
static void heads_forward(const struct tape *tape, const struct block_tape *block, int row,
                          const struct layer *weights)
{
    const struct stack_spec *spec = tape->spec;
    int size = spec->head_size, width = qkv_width(spec);
    float *qkv = block->qkv + (size_t)row * width, *turned = block->turned + (size_t)row * width;
    const float *turns = tape->turns + (size_t)tape->sights[row].position * size;
    if (spec->qkv_bias)
        tape->kernels->add_scaled(qkv, weights->of[WEIGHT_QUERY_BIAS], 1, width / BLOCK);
    for (int head = 0; head < spec->heads + spec->kv_heads; head++, qkv += size, turned += size) {
        enum weight gain = head < spec->heads ? WEIGHT_QUERY_NORM : WEIGHT_KEY_NORM;
        if (spec->qk_norm)
            norm_forward(turned, qkv, weights->of[gain], head_norm(tape));
        tape->kernels->rope(turned, turns, 1, size / BLOCK);
    }
    if (spec->qk_norm)
        memcpy(turned, qkv, (size_t)spec->kv_heads * size * sizeof *qkv);
}

/* Works in place on the row's gradient in `d_wide`. */
static void heads_backward(const struct tape *tape, const struct block_tape *block, int row,
                           const struct layer *gradients, const struct layer *weights)
{
    const struct stack_spec *spec = tape->spec;
    int size = spec->head_size, width = qkv_width(spec);
    float *d_qkv = tape->d_wide + (size_t)row * width;
    const float *qkv = block->qkv + (size_t)row * width;
    const float *returns = tape->returns + (size_t)tape->sights[row].position * size;
    for (int head = 0; head < spec->heads + spec->kv_heads; head++) {
        float *d_head = d_qkv + head * size;
        tape->kernels->rope(d_head, returns, 1, size / BLOCK);
        if (!spec->qk_norm)
            continue;
        enum weight gain = head < spec->heads ? WEIGHT_QUERY_NORM : WEIGHT_KEY_NORM;
        alignas(64) float d_normalised[MAX_HEAD_SIZE];
        memcpy(d_normalised, d_head, size * sizeof *d_head);
        memset(d_head, 0, size * sizeof *d_head);
        norm_backward(d_head, gradients->of[gain], d_normalised, qkv + head * size,
                      weights->of[gain], head_norm(tape));
    }
    if (gradients->of[WEIGHT_QUERY_BIAS])
        tape->kernels->add_scaled(gradients->of[WEIGHT_QUERY_BIAS], d_qkv, 1, width / BLOCK);
}

static void attention_forward(const struct tape *tape, const struct block_tape *block,
                              const struct layer *weights)
{
    const struct stack_spec *spec = tape->spec;
    struct sparse sparse = sparse_of(tape, block);
    norm_forward(block->attention_input, block->input, weights->of[WEIGHT_ATTENTION_NORM],
                 row_norm(tape));
    project_forward(block->qkv, STORE, block->attention_input, weights, WEIGHT_QUERY,
                    linear_shape(tape->rows, spec->width, qkv_width(spec)));
    for (int row = 0; row < tape->rows; row++)
        heads_forward(tape, block, row, weights);
    sparse_forward(block->attended, block->turned, &sparse);
    copy_rows(block->middle, block->input, tape);
    project_forward(block->middle, ADD, block->attended, weights, WEIGHT_ATTENTION_OUTPUT,
                    linear_shape(tape->rows, query_width(spec), spec->width));
}

/* Throughout the backward pass `d_input` is the residual stream's gradient, to which each branch
 * adds, and `d_output` is scratch. */
static void attention_backward(const struct tape *tape, const struct block_tape *block,
                               const struct layer *gradients, const struct layer *weights)
{
    const struct stack_spec *spec = tape->spec;
    struct sparse sparse = sparse_of(tape, block);
    project_backward(tape->d_narrow, gradients, tape->d_input, block->attended, weights,
                     WEIGHT_ATTENTION_OUTPUT,
                     linear_shape(tape->rows, query_width(spec), spec->width));
    sparse_backward(tape->d_wide, tape->d_narrow, block->attended, block->turned, &sparse);
    if (tape->observe)
        tape->observe(tape->context,
                      &(struct attention_view){layer_of(tape, block), block->turned,
                                               block->attended, tape->d_narrow, tape->log_sums});
    for (int row = 0; row < tape->rows; row++)
        heads_backward(tape, block, row, gradients, weights);
    project_backward(tape->d_output, gradients, tape->d_wide, block->attention_input, weights,
                     WEIGHT_QUERY, linear_shape(tape->rows, spec->width, qkv_width(spec)));
    norm_backward(tape->d_input, gradients->of[WEIGHT_ATTENTION_NORM], tape->d_output, block->input,
                  weights->of[WEIGHT_ATTENTION_NORM], row_norm(tape));
}

static void mlp_forward(float *out, const struct tape *tape, const struct block_tape *block,
                        const struct layer *weights)
{
    int width = tape->spec->width, hidden = tape->spec->hidden;
    norm_forward(block->mlp_input, block->middle, weights->of[WEIGHT_MLP_NORM], row_norm(tape));
    project_forward(block->gate_up, STORE, block->mlp_input, weights, WEIGHT_GATE,
                    linear_shape(tape->rows, width, 2 * hidden));
    for (size_t at = 0; at < (size_t)tape->rows * hidden; at += hidden)
        swiglu_forward(block->hidden + at, block->gate_up + 2 * at, hidden, tape->kernels);
    copy_rows(out, block->middle, tape);
    project_forward(out, ADD, block->hidden, weights, WEIGHT_DOWN,
                    linear_shape(tape->rows, hidden, width));
}

static void mlp_backward(const struct tape *tape, const struct block_tape *block,
                         const struct layer *gradients, const struct layer *weights)
{
    int width = tape->spec->width, hidden = tape->spec->hidden;
    project_backward(tape->d_narrow, gradients, tape->d_input, block->hidden, weights, WEIGHT_DOWN,
                     linear_shape(tape->rows, hidden, width));
    for (size_t at = 0; at < (size_t)tape->rows * hidden; at += hidden)
        swiglu_backward(tape->d_wide + 2 * at, tape->d_narrow + at, block->gate_up + 2 * at, hidden,
                        tape->kernels);
    project_backward(tape->d_output, gradients, tape->d_wide, block->mlp_input, weights,
                     WEIGHT_GATE, linear_shape(tape->rows, width, 2 * hidden));
    norm_backward(tape->d_input, gradients->of[WEIGHT_MLP_NORM], tape->d_output, block->middle,
                  weights->of[WEIGHT_MLP_NORM], row_norm(tape));
}

void tape_forward(struct tape *tape, const struct layer *weights)
{
    for (int i = 0; i < tape->spec->layers; i++) {
        float *out = i + 1 < tape->spec->layers ? tape->blocks[i + 1].input : tape->last;
        attention_forward(tape, &tape->blocks[i], &weights[i]);
        mlp_forward(out, tape, &tape->blocks[i], &weights[i]);
    }
    norm_forward(tape->output, tape->last, weights->of[WEIGHT_FINAL_NORM], row_norm(tape));
}

void tape_backward(struct tape *tape, const struct layer *gradients, const struct layer *weights)
{
    static const struct layer none;
    memset(tape->d_input, 0, (size_t)tape->rows * tape->spec->width * sizeof(float));
    norm_backward(tape->d_input, gradients ? gradients->of[WEIGHT_FINAL_NORM] : NULL,
                  tape->d_output, tape->last, weights->of[WEIGHT_FINAL_NORM], row_norm(tape));
    for (int i = tape->spec->layers - 1; i >= 0; i--) {
        const struct layer *own = gradients ? &gradients[i] : &none;
        mlp_backward(tape, &tape->blocks[i], own, &weights[i]);
        attention_backward(tape, &tape->blocks[i], own, &weights[i]);
    }
}
