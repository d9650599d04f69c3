#include "engine/checkpoint/spec.h"

#include "engine/base/macros.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum dimension {
    VECTOR, /* no such dimension */
    ONE,
    WIDTH,
    HEAD,
    QUERIES,
    KEYS,
    HIDDEN,
    VOCABULARY,
    CONTEXT,
    CHUNK_LOGS,
    DECODER_WIDTH,
    FLAT_CHUNK,
};

/* A family whose name for a weight is NULL does not store it. */
static const struct {
    const char *hugging_face, *cat;
    enum dimension rows, columns;
} WEIGHTS[WEIGHT_KINDS] = {
    [WEIGHT_ATTENTION_NORM] = {"input_layernorm.weight", "attention_norm", VECTOR, WIDTH},
    [WEIGHT_QUERY] = {"self_attn.q_proj.weight", "attention.wqkv", QUERIES, WIDTH},
    [WEIGHT_KEY] = {"self_attn.k_proj.weight", NULL, KEYS, WIDTH},
    [WEIGHT_VALUE] = {"self_attn.v_proj.weight", NULL, KEYS, WIDTH},
    [WEIGHT_QUERY_BIAS] = {"self_attn.q_proj.bias", NULL, VECTOR, QUERIES},
    [WEIGHT_KEY_BIAS] = {"self_attn.k_proj.bias", NULL, VECTOR, KEYS},
    [WEIGHT_VALUE_BIAS] = {"self_attn.v_proj.bias", NULL, VECTOR, KEYS},
    [WEIGHT_QUERY_NORM] = {"self_attn.q_norm.weight", "attention.q_norm", VECTOR, HEAD},
    [WEIGHT_KEY_NORM] = {"self_attn.k_norm.weight", "attention.k_norm", VECTOR, HEAD},
    [WEIGHT_ATTENTION_OUTPUT] = {"self_attn.o_proj.weight", "attention.wo", WIDTH, QUERIES},
    [WEIGHT_MLP_NORM] = {"post_attention_layernorm.weight", "ffn_norm", VECTOR, WIDTH},
    [WEIGHT_GATE] = {"mlp.gate_proj.weight", "feed_forward.fc_1", HIDDEN, WIDTH},
    [WEIGHT_UP] = {"mlp.up_proj.weight", "feed_forward.fc_2", HIDDEN, WIDTH},
    [WEIGHT_DOWN] = {"mlp.down_proj.weight", "feed_forward.proj", WIDTH, HIDDEN},
    [WEIGHT_EMBEDDING] = {"model.embed_tokens.weight", "wte", VOCABULARY, WIDTH},
    [WEIGHT_FINAL_NORM] = {"model.norm.weight", "norm", VECTOR, WIDTH},
    [WEIGHT_OUTPUT] = {"lm_head.weight", "output", VOCABULARY, WIDTH},
    [WEIGHT_FIRST_SUMMARY] = {NULL, "dummy_fx", CHUNK_LOGS, WIDTH},
    [WEIGHT_SEPARATOR] = {NULL, "seperator", ONE, WIDTH}, /* so spelt in the authors' files */
    [WEIGHT_CHUNK_SIZE] = {NULL, "adaptive_token", CHUNK_LOGS, WIDTH},
    [WEIGHT_CHUNK_NUMBER] = {NULL, "pos_tokens", CONTEXT, WIDTH},
    [WEIGHT_SUMMARY] = {NULL, "proj_fx", DECODER_WIDTH, FLAT_CHUNK},
};

static const struct stack_spec *stack_of(const struct model_spec *spec, enum stack stack)
{
    return stack == STACK_DECODER ? &spec->decoder : &spec->compressor;
}

static int measure(const struct model_spec *spec, enum stack stack, enum dimension dimension)
{
    const struct stack_spec *sizes = stack_of(spec, stack);
    const int values[] = {
        [VECTOR] = 1,
        [ONE] = 1,
        [WIDTH] = sizes->width,
        [HEAD] = sizes->head_size,
        [QUERIES] = sizes->heads * sizes->head_size,
        [KEYS] = sizes->kv_heads * sizes->head_size,
        [HIDDEN] = sizes->hidden,
        [VOCABULARY] = spec->vocabulary,
        [CONTEXT] = spec->context,
        [CHUNK_LOGS] = __builtin_ffs(spec->largest_chunk),
        [DECODER_WIDTH] = spec->decoder.width,
        [FLAT_CHUNK] = spec->largest_chunk * sizes->width,
    };
    return values[dimension];
}

static bool has_weight(const struct model_spec *spec, enum stack stack, int layer,
                       enum weight weight)
{
    const struct stack_spec *sizes = stack_of(spec, stack);
    if (stack == STACK_COMPRESSOR && !spec->summarises)
        return false;
    if (layer < 0 || layer >= (weight < WEIGHT_EMBEDDING ? sizes->layers : 1))
        return false;
    switch (weight) {
    case WEIGHT_QUERY_BIAS ... WEIGHT_VALUE_BIAS:
        return sizes->qkv_bias;
    case WEIGHT_QUERY_NORM ... WEIGHT_KEY_NORM:
        return sizes->qk_norm;
    case WEIGHT_OUTPUT:
        return stack == STACK_DECODER && !spec->tied;
    case WEIGHT_FIRST_SUMMARY ... WEIGHT_SEPARATOR:
        return stack == STACK_DECODER && spec->summarises;
    case WEIGHT_CHUNK_SIZE ... WEIGHT_SUMMARY:
        return stack == STACK_COMPRESSOR;
    default:
        return true;
    }
}

bool spec_has_cat_blocks(const struct model_spec *spec)
{
    return !strcmp(spec->family, "cat") || !strcmp(spec->family, "cat-dense");
}

bool spec_weight_name(char name[64], const struct model_spec *spec, enum stack stack, int layer,
                      enum weight weight)
{
    bool cat = spec_has_cat_blocks(spec);
    const char *own = cat ? WEIGHTS[weight].cat : WEIGHTS[weight].hugging_face;
    if (!own)
        return false;
    char place[32] = "";
    if (weight < WEIGHT_EMBEDDING)
        snprintf(place, sizeof place, "%slayers.%d.", cat ? "" : "model.", layer);
    snprintf(name, 64, "%s%s%s%s", stack == STACK_COMPRESSOR ? "f." : "", place, own,
             cat ? ".weight" : "");
    return true;
}

bool spec_weight(struct stored_weight *stored, const struct model_spec *spec, enum stack stack,
                 int layer, enum weight weight)
{
    *stored = (struct stored_weight){
        .stack = stack,
        .layer = layer,
        .weight = weight,
        .rows = measure(spec, stack, WEIGHTS[weight].rows),
        .columns = measure(spec, stack, WEIGHTS[weight].columns),
        .vector = WEIGHTS[weight].rows == VECTOR,
        .fused = weight == WEIGHT_QUERY && spec_has_cat_blocks(spec),
    };
    if (stored->fused)
        stored->rows += 2 * measure(spec, stack, KEYS);
    return has_weight(spec, stack, layer, weight) &&
           spec_weight_name(stored->name, spec, stack, layer, weight);
}

int spec_list_weights(struct stored_weight **list, const struct model_spec *spec, struct error *err)
{
    size_t most = (size_t)(spec->decoder.layers + spec->compressor.layers + 2) * WEIGHT_KINDS;
    *list = calloc(most, sizeof **list);
    if (!*list)
        return error_memory(err);
    int count = 0;
    for (enum stack stack = STACK_DECODER; stack <= STACK_COMPRESSOR; stack++)
        for (int layer = 0; layer < MAX(stack_of(spec, stack)->layers, 1); layer++)
            for (enum weight weight = 0; weight < WEIGHT_KINDS; weight++)
                count += spec_weight(*list + count, spec, stack, layer, weight);
    return count;
}

/* Each step is rounded to float32, as PyTorch's are: at position 100,000 the last bit of a
 * frequency is a hundredth of a radian. */
void spec_set_rope(struct stack_spec *stack, double base)
{
    for (int i = 0; i < MIN(stack->head_size, MAX_HEAD_SIZE) / 2; i++)
        stack->rope_frequencies[i] =
            1 / powf((float)base, (float)(2 * i) / (float)stack->head_size);
}

int spec_complete_cat(struct model_spec *spec, struct error *err)
{
    snprintf(spec->family, sizeof spec->family, "%s", spec->summarises ? "cat" : "cat-dense");
    spec->decoder.norm_epsilon = spec->compressor.norm_epsilon = 1e-5F;
    spec_set_rope(&spec->decoder, 10000);
    spec_set_rope(&spec->compressor, 10000);
    return spec_check(spec, err);
}

static int check_range(const char *what, int value, int low, int high, struct error *err)
{
    if (value < low || value > high)
        return error_set(err, -EINVAL, "the %s is %d, but must be from %d to %d", what, value, low,
                         high);
    return 0;
}

static int check_stack(const struct stack_spec *stack, int fewest_layers, struct error *err)
{
    TRY(check_range("number of layers", stack->layers, fewest_layers, MAX_LAYERS, err));
    TRY(check_range("width", stack->width, 1, MAX_WIDTH, err));
    int least = stack->layers ? 1 : 0;
    TRY(check_range("MLP width", stack->hidden, least, MAX_WIDTH, err));
    TRY(check_range("head size", stack->head_size, least, MAX_HEAD_SIZE, err));
    TRY(check_range("number of heads", stack->heads, least, MAX_WIDTH / MAX_HEAD_SIZE, err));
    TRY(check_range("number of KV heads", stack->kv_heads, least, stack->heads, err));
    if (stack->head_size % 2)
        return error_set(err, -EINVAL, "the head size is %d, but must be even", stack->head_size);
    if (stack->kv_heads && stack->heads % stack->kv_heads)
        return error_set(err, -EINVAL, "%d heads cannot share %d KV heads", stack->heads,
                         stack->kv_heads);
    return 0;
}

static int check_chunk_sizes(const struct model_spec *spec, struct error *err)
{
    TRY(check_range("largest chunk size", spec->largest_chunk, 1, MAX_CHUNK_SIZE, err));
    TRY(check_range("number of chunk sizes", spec->chunk_size_count, 1, MAX_CHUNK_SIZES, err));
    bool valid = __builtin_popcount(spec->largest_chunk) == 1;
    for (int i = 0; i < spec->chunk_size_count; i++) {
        int size = spec->chunk_sizes[i], before = i ? spec->chunk_sizes[i - 1] : 0;
        valid &= __builtin_popcount(size) == 1 && size > before && size <= spec->largest_chunk;
    }
    if (!valid)
        return error_set(err, -EINVAL, "chunk sizes must be ascending powers of two, up to %d",
                         spec->largest_chunk);
    return 0;
}

int spec_check(const struct model_spec *spec, struct error *err)
{
    TRY(check_range("vocabulary", spec->vocabulary, 1, MAX_VOCABULARY, err));
    TRY(check_range("context", spec->context, 2, MAX_CONTEXT, err));
    for (int i = 0; i < spec->end_token_count; i++)
        TRY(check_range("end token (eos_token_id)", spec->end_tokens[i], 0, spec->vocabulary - 1,
                        err));
    TRY(check_stack(&spec->decoder, 1, err));
    if (!spec->summarises)
        return 0;
    int status = check_stack(&spec->compressor, 0, err);
    return status < 0 ? error_wrap(err, status, "compressor") : check_chunk_sizes(spec, err);
}
