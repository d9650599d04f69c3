/* One reader a dialect. They share the options of generation, which TGI keeps under `parameters`
 * and OpenAI at the top level. */
#include "proto/request.h"

#include "proto/inputs.h"
#include "proto/unsupported.h"

#include <limits.h>
#include <math.h>
#include <string.h>

/* A smaller temperature or probability means "the best token", and would underflow on the way. */
static const float NEGLIGIBLE = 1e-6F;

static bool parse_seed(uint64_t *seed, const json_t *value)
{
    if (json_is_integer(value)) {
        *seed = (uint64_t)json_integer_value(value);
        return json_integer_value(value) >= 0;
    }
    if (value_is_integer(value, 0, nextafter(0x1p64, 0))) {
        *seed = (uint64_t)json_real_value(value);
        return true;
    }
    const char *digits = json_string_value(value);
    if (!digits || !*digits || strspn(digits, "0123456789") != json_string_length(value))
        return false;
    errno = 0;
    *seed = strtoull(digits, NULL, 10);
    return errno == 0;
}

static int read_sampling(struct wire_sampling *sampling, const json_t *options, struct error *err)
{
    const char *repetition = FIELD_AMONG(options, "repetition_penalty", "repeat_penalty");
    sampling->top_p = sampling->typical_p = sampling->repetition_penalty = 1;
    TRY(field_real(&sampling->temperature, options, "temperature", 0, 1000, err));
    TRY(field_int(&sampling->top_k, options, "top_k", -1, INT_MAX, err));
    TRY(field_real(&sampling->top_p, options, "top_p", 0, 1, err));
    TRY(field_real(&sampling->typical_p, options, "typical_p", 0, 1, err));
    TRY(field_real(&sampling->min_p, options, "min_p", 0, 1, err));
    TRY(field_real(&sampling->repetition_penalty, options, repetition, 0.01, 100, err));
    TRY(field_real(&sampling->frequency_penalty, options, "frequency_penalty", -2, 2, err));
    TRY(field_real(&sampling->presence_penalty, options, "presence_penalty", -2, 2, err));
    if (sampling->temperature < NEGLIGIBLE)
        sampling->temperature = 0;
    sampling->top_k = MAX(sampling->top_k, 0);
    sampling->top_p = MAX(sampling->top_p, NEGLIGIBLE);
    sampling->typical_p = MAX(sampling->typical_p, NEGLIGIBLE);

    const json_t *seed = field_get(options, "seed");
    sampling->seeded = seed != NULL;
    if (seed && !parse_seed(&sampling->seed, seed))
        return error_set(err, -EINVAL, "`seed` must be an integer from 0 to %ju",
                         (uintmax_t)UINT64_MAX);
    return 0;
}

static int read_options(struct wire_request *request, json_t *options, struct error *err)
{
    int fewest = request->style.dialect == WIRE_COMPLETION ? 0 : 1;
    int unread;
    const char *truncate = FIELD_AMONG(options, "truncate", "truncate_prompt_tokens");
    request->limit_name =
        FIELD_AMONG(options, "max_new_tokens", "max_completion_tokens", "max_tokens");
    TRY(unsupported_check(options, err));
    TRY(field_int(&request->max_new_tokens, options, request->limit_name, fewest, INT_MAX, err));
    TRY(field_int(&unread, options, "max_tokens", fewest, INT_MAX, err)); /* even if overridden */
    TRY(field_int(&request->truncate, options, truncate, 1, INT_MAX, err));
    TRY(field_bool(&request->ignore_eos, options, "ignore_eos", err));
    TRY(field_bool(&request->add_special_tokens, options, "add_special_tokens", err));
    TRY(inputs_read_stops(request, options, err));
    return read_sampling(&request->sampling, options, err);
}

static int read_tgi_style(struct wire_style *style, const json_t *options, struct error *err)
{
    TRY(field_bool(&style->echo, options, "return_full_text", err));
    TRY(field_bool(&style->score_reply, options, "details", err));
    TRY(field_bool(&style->score_prompt, options, "decoder_input_details", err));
    TRY(field_int(&style->top_logprobs, options, "top_n_tokens", 0, WIRE_MAX_TOP_LOGPROBS, err));
    if (style->stream && style->score_prompt)
        return error_set(err, -EINVAL, "`decoder_input_details` is not supported in a stream");
    style->score_reply |= style->stream || style->score_prompt || style->top_logprobs > 0;
    return 0;
}

static int read_tgi(struct wire_request *request, const json_t *body, enum wire_form form,
                    struct error *err)
{
    json_t *options = NULL;
    bool stream = false, sample = false;
    request->style.dialect = WIRE_TGI;
    TRY(inputs_read_text(request, body, "inputs", err));
    TRY(field_object(&options, body, "parameters", err));
    TRY(field_bool(&stream, body, "stream", err));
    /* huggingface_hub posts to the URL that it was given, whether it streams or not. */
    request->style.stream = stream || form == WIRE_FORM_GENERATE_STREAM;
    request->style.in_array = form == WIRE_FORM_ROOT;
    TRY(read_tgi_style(&request->style, options, err));

    TRY(field_bool(&sample, options, "do_sample", err));
    const char *knob = FIELD_AMONG(options, "temperature", "top_k", "top_p", "typical_p", "min_p");
    request->sampling.temperature = sample || field_get(options, knob) ? 1 : 0;
    return read_options(request, options, err);
}

static int read_openai(struct wire_request *request, json_t *body, struct error *err)
{
    json_t *stream_options = NULL;
    const json_t *model = field_get(body, "model");
    if (model && !json_is_string(model))
        return error_set(err, -EINVAL, "`model` must be a string");
    TRY(field_bool(&request->style.stream, body, "stream", err));
    TRY(field_object(&stream_options, body, "stream_options", err));
    TRY(field_bool(&request->style.stream_usage, stream_options, "include_usage", err));
    TRY(field_bool(&request->style.echo, body, "echo", err));
    request->sampling.temperature = 1;
    return read_options(request, body, err);
}

static int read_completion(struct wire_request *request, json_t *body, struct error *err)
{
    struct wire_style *style = &request->style;
    style->dialect = WIRE_COMPLETION;
    TRY(inputs_read_prompts(request, body, err));
    TRY(read_openai(request, body, err));
    const json_t *logprobs = field_get(body, "logprobs");
    if (!json_is_boolean(logprobs))
        TRY(field_int(&style->top_logprobs, body, "logprobs", 0, WIRE_MAX_TOP_LOGPROBS, err));
    style->score_reply = logprobs && !json_is_false(logprobs);
    style->score_prompt = style->score_reply && style->echo;
    return 0;
}

static int read_chat(struct wire_request *request, json_t *body, struct error *err)
{
    struct wire_style *style = &request->style;
    style->dialect = WIRE_CHAT;
    TRY(inputs_read_messages(request, body, err));
    TRY(read_openai(request, body, err));
    TRY(field_bool(&style->score_reply, body, "logprobs", err));
    TRY(field_int(&style->top_logprobs, body, "top_logprobs", 0, WIRE_MAX_TOP_LOGPROBS, err));
    style->score_reply |= style->top_logprobs > 0;
    return style->echo ? error_set(err, -EINVAL, "`echo` is not supported in a chat") : 0;
}

static int read_tokenize(struct wire_request *request, const json_t *body, struct error *err)
{
    const char *name = FIELD_AMONG(body, "prompt", "inputs", "content", "messages");
    TRY(field_bool(&request->add_special_tokens, body, "add_special_tokens", err));
    if (strcmp(name, "messages") == 0)
        return inputs_read_messages(request, body, err);
    return inputs_read_text(request, body, name, err);
}

static enum wire_form form_by_content(const json_t *body)
{
    if (field_get(body, "inputs"))
        return WIRE_FORM_GENERATE;
    if (field_get(body, "messages"))
        return WIRE_FORM_CHAT;
    return field_get(body, "prompt") ? WIRE_FORM_COMPLETION : WIRE_FORM_GENERATE;
}

int wire_request_parse(struct wire_request *request, enum wire_form form, struct wire_text body,
                       struct error *err)
{
    CLEANUP(json_decref) json_t *document = NULL;
    TRY(document_parse(&document, body, err));
    request->max_new_tokens = -1;
    request->add_special_tokens = true;
    if (form == WIRE_FORM_TOKENIZE)
        return read_tokenize(request, document, err);
    if (form == WIRE_FORM_DETOKENIZE)
        return inputs_read_ids(request, document, "tokens", err);

    if (form == WIRE_FORM_ESTIMATE)
        form = form_by_content(document);
    if (form == WIRE_FORM_COMPLETION)
        TRY(read_completion(request, document, err));
    else if (form == WIRE_FORM_CHAT)
        TRY(read_chat(request, document, err));
    else
        TRY(read_tgi(request, document, form, err));
    return wire_budget_from_body(&request->budget, document, err);
}

void wire_request_release(struct wire_request *request)
{
    for (int i = 0; i < request->prompt_count; i++) {
        text_release(&request->prompts[i].text);
        free(request->prompts[i].ids);
    }
    for (int i = 0; i < request->message_count; i++)
        text_release(&request->messages[i].content);
    for (int i = 0; i < request->stop_count; i++)
        text_release(&request->stops[i]);
    free(request->prompts);
    free(request->messages);
    *request = (struct wire_request){0};
}
