#include "engine/model/stack.h"

static void place_layer(struct layer *layer, const struct stack_weights *stack, struct arena *arena)
{
    const struct stack_spec *spec = stack->spec;
    size_t width = (size_t)stack->blocks * BLOCK, head = (size_t)stack->head_blocks * BLOCK;
    enum format format = stack->format;
    ARENA_PLACE(arena, layer->attention_norm, width);
    ARENA_PLACE(arena, layer->mlp_norm, width);
    if (spec->qk_norm) {
        ARENA_PLACE(arena, layer->query_norm, head);
        ARENA_PLACE(arena, layer->key_norm, head);
    }
    if (spec->qkv_bias)
        ARENA_PLACE(arena, layer->qkv_bias, head * stack_qkv_heads(spec));
    matrix_place(&layer->qkv, arena, format, stack->blocks, stack_qkv_heads(spec),
                 stack->head_blocks);
    matrix_place(&layer->attention_output, arena, format, spec->heads * stack->head_blocks,
                 stack->blocks, 1);
    matrix_place(&layer->gate_up, arena, format, stack->blocks, stack->hidden_blocks, 2);
    matrix_place(&layer->down, arena, format, stack->hidden_blocks, stack->blocks, 1);
    layer->qkv.next = &layer->attention_output;
    layer->attention_output.next = &layer->gate_up;
    layer->gate_up.next = &layer->down;
}

void stack_place(struct stack_weights *stack, struct arena *arena, const struct stack_spec *spec,
                 enum format format)
{
    *stack = (struct stack_weights){
        .spec = spec,
        .format = format,
        .blocks = DIV_UP(spec->width, BLOCK),
        .head_blocks = DIV_UP(spec->head_size, BLOCK),
        .hidden_blocks = DIV_UP(spec->hidden, BLOCK),
    };
    ARENA_PLACE(arena, stack->layers, spec->layers);
    for (int i = 0; i < spec->layers; i++) {
        struct layer measured, *layer = stack->layers ? &stack->layers[i] : &measured;
        place_layer(layer, stack, arena);
        if (stack->layers && i > 0)
            layer[-1].down.next = &layer->qkv;
    }
    ARENA_PLACE(arena, stack->final_norm, (size_t)stack->blocks * BLOCK);
}

struct loading {
    const struct stack_weights *stack;
    const struct compute *compute;
    const struct tensor *tensors[WEIGHT_KINDS];
    struct error *err;
};

static int load_vector(const struct loading *job, float *out, enum weight weight,
                       struct spacing spacing)
{
    return out ? pack_vector(out, job->tensors[weight], spacing, job->compute, job->err) : 0;
}

static int load_matrix(const struct loading *job, const struct matrix *matrix, enum weight weight,
                       struct source source)
{
    source.tensor = job->tensors[weight];
    return pack_matrix(matrix, &source, job->compute, job->err);
}

static int load_attention(const struct loading *job, const struct layer *layer)
{
    const struct stack_spec *spec = job->stack->spec;
    int head_blocks = job->stack->head_blocks;
    /* RoPE pairs the halves of a query or a key, so each half is padded by itself. */
    struct spacing whole = {spec->head_size, head_blocks * BLOCK};
    struct spacing halves = {whole.size / 2, whole.stride / 2};
    const struct {
        enum weight weight, bias;
        int first_head;
        struct spacing spacing;
    } parts[] = {
        {WEIGHT_QUERY, WEIGHT_QUERY_BIAS, 0, halves},
        {WEIGHT_KEY, WEIGHT_KEY_BIAS, spec->heads, halves},
        {WEIGHT_VALUE, WEIGHT_VALUE_BIAS, spec->heads + spec->kv_heads, whole},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        int panel = parts[i].first_head * head_blocks;
        TRY(load_matrix(job, &layer->qkv, parts[i].weight,
                        (struct source){.rows = parts[i].spacing, .first_panel = panel}));
        if (layer->qkv_bias)
            TRY(load_vector(job, layer->qkv_bias + (size_t)panel * BLOCK, parts[i].bias,
                            parts[i].spacing));
    }
    TRY(load_vector(job, layer->attention_norm, WEIGHT_ATTENTION_NORM, (struct spacing){0}));
    TRY(load_vector(job, layer->query_norm, WEIGHT_QUERY_NORM, halves));
    TRY(load_vector(job, layer->key_norm, WEIGHT_KEY_NORM, halves));
    return load_matrix(job, &layer->attention_output, WEIGHT_ATTENTION_OUTPUT,
                       (struct source){.columns = whole});
}

static int load_mlp(const struct loading *job, const struct layer *layer)
{
    TRY(load_vector(job, layer->mlp_norm, WEIGHT_MLP_NORM, (struct spacing){0}));
    TRY(load_matrix(job, &layer->gate_up, WEIGHT_GATE, (struct source){.panel_step = 2}));
    TRY(load_matrix(job, &layer->gate_up, WEIGHT_UP,
                    (struct source){.first_panel = 1, .panel_step = 2}));
    return load_matrix(job, &layer->down, WEIGHT_DOWN, (struct source){0});
}

int stack_load(struct stack_weights *stack, const struct checkpoint *checkpoint, enum stack which,
               const struct compute *compute, struct error *err)
{
    struct loading job = {.stack = stack, .compute = compute, .err = err};
    for (int i = 0; i < stack->spec->layers; i++) {
        for (enum weight weight = 0; weight <= WEIGHT_DOWN; weight++)
            job.tensors[weight] = checkpoint_tensor(checkpoint, which, i, weight);
        TRY(load_attention(&job, &stack->layers[i]));
        TRY(load_mlp(&job, &stack->layers[i]));
    }
    return pack_vector(stack->final_norm,
                       checkpoint_tensor(checkpoint, which, 0, WEIGHT_FINAL_NORM),
                       (struct spacing){0}, compute, err);
}

double stack_multiply_adds(const struct stack_spec *spec)
{
    double head_columns = (double)spec->head_size * (stack_qkv_heads(spec) + spec->heads);
    return spec->width * (head_columns + 3.0 * spec->hidden);
}
