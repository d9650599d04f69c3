/* The Llama, Qwen2 and Qwen3 families. Defaults and precedence follow transformers, which is the
 * reference for all three. */
#include "engine/checkpoint/settings.h"

#include <math.h>
#include <string.h>

static const struct family {
    const char *name, *architectures;
    bool qkv_bias, qk_norm;
    int context, kv_heads, head_size; /* defaults; 0 if derived from other sizes */
} FAMILIES[] = {
    {"llama", "[\"LlamaForCausalLM\"]", .context = 2048},
    {"qwen2", "[\"Qwen2ForCausalLM\"]", .qkv_bias = true, .context = 32768, .kv_heads = 32},
    {"qwen3", "[\"Qwen3ForCausalLM\"]", .qk_norm = true, .context = 32768, .kv_heads = 32,
     .head_size = 128},
};

static int refuse_other_mathematics(const json_t *config, struct error *err)
{
    static const char *const supported[][2] = {
        {"quantization_config", "null"},
        {"attention_bias", "false"},
        {"mlp_bias", "false"},
        {"partial_rotary_factor", "1"},
        {"rope_interleaved", "false"},
        {"is_causal", "true"},
        {"dual_chunk_attention_config", "null"},
    };
    for (size_t i = 0; i < COUNT_OF(supported); i++)
        TRY(setting_expect(config, supported[i][0], supported[i][1], err));
    if (setting_expect(config, "hidden_act", "\"swish\"", err) == 0) /* another name for SiLU */
        return 0;
    return setting_expect(config, "hidden_act", "\"silu\"", err);
}

/* Qwen's files name a window that they do not use, so only a layer that slides is refused. */
static int refuse_sliding_window(const json_t *config, int layers, struct error *err)
{
    const json_t *types = setting(config, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            return error_set(err, -ENOTSUP, "layer_types: %.40s is not supported",
                             type ? type : "a non-string");
    }
    int first_sliding = 28;
    TRY(setting_size(&first_sliding, config, "max_window_layers", err));
    if (types || first_sliding >= layers || json_is_null(json_object_get(config, "sliding_window")))
        return 0;
    return setting_expect(config, "use_sliding_window", "false", err);
}

static int parse_sizes(struct stack_spec *stack, const json_t *config, const struct family *family,
                       struct error *err)
{
    TRY(setting_size(&stack->width, config, "hidden_size", err));
    TRY(setting_size(&stack->layers, config, "num_hidden_layers", err));
    TRY(setting_size(&stack->hidden, config, "intermediate_size", err));
    TRY(setting_size(&stack->heads, config, "num_attention_heads", err));
    if (!stack->heads || !stack->width)
        return error_set(err, -EINVAL, "hidden_size and num_attention_heads must be positive");
    bool named = json_object_get(config, "num_key_value_heads");
    stack->kv_heads = family->kv_heads && !named ? family->kv_heads : stack->heads;
    TRY(setting_size(&stack->kv_heads, config, "num_key_value_heads", err));
    stack->head_size = family->head_size ? family->head_size : stack->width / stack->heads;
    return setting_size(&stack->head_size, config, "head_dim", err);
}

/* Llama 3 slows the long waves by `factor`, keeps the short ones and blends those between. */
static int scale_as_llama3(struct stack_spec *stack, const json_t *rope, const json_t *config,
                           struct error *err)
{
    double factor = 0, low = 0, high = 0;
    double trained = json_number_value(setting(config, "max_position_embeddings"));
    TRY(setting_positive(&factor, rope, "factor", err));
    TRY(setting_positive(&low, rope, "low_freq_factor", err));
    TRY(setting_positive(&high, rope, "high_freq_factor", err));
    TRY(setting_positive(&trained, rope, "original_max_position_embeddings", err));
    if (high <= low || factor < 1)
        return error_set(
            err, -EINVAL,
            "RoPE needs a factor of 1 or more, and high_freq_factor above low_freq_factor");
    for (int i = 0; i < MIN(stack->head_size, MAX_HEAD_SIZE) / 2; i++) {
        float *frequency = &stack->rope_frequencies[i];
        /* PyTorch divides a number by a tensor by way of the reciprocal. */
        float wavelength = 1 / *frequency * (float)(2 * M_PI);
        float blend = (1 / wavelength * (float)trained - (float)low) / (float)(high - low);
        blend = CLAMP(blend, 0, 1);
        *frequency = (1 - blend) * *frequency / (float)factor + blend * *frequency;
    }
    return 0;
}

/* transformers 4 writes rope_theta and rope_scaling; version 5 puts both in rope_parameters. */
static int parse_rope(struct stack_spec *stack, const json_t *config, struct error *err)
{
    const char *key = setting(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const json_t *rope = setting(config, key);
    if (rope && (!json_is_object(rope) || setting(rope, "full_attention")))
        return error_set(err, -ENOTSUP, "%s must be one object for all layers", key);
    double base = 10000;
    TRY(setting_positive(&base, config, "rope_theta", err));
    TRY(setting_positive(&base, rope, "rope_theta", err));
    if (base < 1)
        return error_set(err, -EINVAL, "rope_theta must be 1 or more");
    TRY(setting_expect(rope, "partial_rotary_factor", "1", err));
    spec_set_rope(stack, base);
    const char *type_key = setting(rope, "rope_type") ? "rope_type" : "type";
    const char *type = json_string_value(setting(rope, type_key));
    int status = type && !strcmp(type, "llama3")
                     ? scale_as_llama3(stack, rope, config, err)
                     : setting_expect(rope, type_key, "\"default\"", err);
    return status < 0 ? error_wrap(err, status, "%s", key) : 0;
}

int config_parse_hugging_face(struct model_spec *spec, const json_t *config, struct error *err)
{
    const struct family *family = NULL;
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++)
        if (!strcmp(spec->family, FAMILIES[i].name))
            family = &FAMILIES[i];
    if (!family)
        return error_set(err, -ENOTSUP,
                         "model_type \"%.40s\" is not supported: use llama, qwen2, qwen3 or cat",
                         json_string_value(setting(config, "model_type")));
    TRY(setting_expect(config, "architectures", family->architectures, err));
    TRY(refuse_other_mathematics(config, err));
    struct stack_spec *stack = &spec->decoder;
    TRY(parse_sizes(stack, config, family, err));
    TRY(refuse_sliding_window(config, stack->layers, err));
    double epsilon = 1e-6;
    TRY(setting_positive(&epsilon, config, "rms_norm_eps", err));
    stack->norm_epsilon = (float)epsilon;
    stack->qkv_bias = family->qkv_bias;
    stack->qk_norm = family->qk_norm;
    spec->context = family->context;
    return parse_rope(stack, config, err);
}
