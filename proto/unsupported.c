#include "proto/unsupported.h"

static bool is_off(const json_t *value)
{
    if (json_is_true(value))
        return false;
    return json_number_value(value) == 0 && json_string_length(value) == 0 &&
           json_array_size(value) == 0 && json_object_size(value) == 0;
}

static bool is_one(const json_t *value)
{
    return value_is_integer(value, 1, 1);
}

static bool is_true(const json_t *value)
{
    return json_is_true(value);
}

static bool forces_no_call(const json_t *value)
{
    return value_is_word(value, "none") || value_is_word(value, "auto");
}

static bool is_plain_text(const json_t *value)
{
    return is_off(value) || value_is_word(field_get(value, "type"), "text") ||
           (json_array_size(value) == 1 && value_is_word(json_array_get(value, 0), "text"));
}

static const struct {
    const char *name;
    bool (*is_neutral)(const json_t *value);
} features[] = {
    {"adapter_id", is_off},
    {"add_generation_prompt", is_true},
    {"audio", is_off},
    {"bad_words", is_off},
    {"best_of", is_one},
    {"chat_template", is_off},
    {"chat_template_kwargs", is_off},
    {"continue_final_message", is_off},
    {"function_call", forces_no_call},
    {"functions", is_off},
    {"grammar", is_off},
    {"guided_choice", is_off},
    {"guided_grammar", is_off},
    {"guided_json", is_off},
    {"guided_regex", is_off},
    {"include_stop_str_in_output", is_off},
    {"json_schema", is_off},
    {"logit_bias", is_off},
    {"min_new_tokens", is_off},
    {"min_tokens", is_off},
    {"mirostat", is_off},
    {"modalities", is_plain_text},
    {"n", is_one},
    {"no_repeat_ngram_size", is_off},
    {"num_beams", is_one},
    {"num_return_sequences", is_one},
    {"response_format", is_plain_text},
    {"stop_token_ids", is_off},
    {"structured_outputs", is_off},
    {"suffix", is_off},
    {"tool_choice", forces_no_call},
    {"tools", is_off},
    {"use_beam_search", is_off},
    {"watermark", is_off},
};

int unsupported_check(json_t *options, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        const json_t *value = field_get(options, features[i].name);
        if (value && !features[i].is_neutral(value))
            return error_set(err, -EINVAL, "`%s` is not supported; leave it out", features[i].name);
    }
    return 0;
}
