#include "proto/inputs.h"

#include <string.h>

static int add_prompts(struct wire_request *request, size_t count, struct error *err)
{
    request->prompts = calloc(count, sizeof *request->prompts);
    if (!request->prompts)
        return error_memory(err);
    request->prompt_count = (int)count;
    return 0;
}

static int copy_ids(struct wire_prompt *prompt, const json_t *list, const char *name,
                    struct error *err)
{
    prompt->ids = malloc((json_array_size(list) + 1) * sizeof *prompt->ids);
    if (!prompt->ids)
        return error_memory(err);
    size_t index;
    const json_t *id;
    json_array_foreach (list, index, id) {
        if (!value_is_integer(id, 0, INT32_MAX))
            return error_set(err, -EINVAL, "`%s`: item %zu is not a token id, an integer from 0 up",
                             name, index);
        prompt->ids[prompt->id_count++] = (int32_t)json_number_value(id);
    }
    return 0;
}

int inputs_read_text(struct wire_request *request, const json_t *body, const char *name,
                     struct error *err)
{
    const json_t *text = field_get(body, name);
    if (!json_is_string(text))
        return error_set(err, -EINVAL, "`%s` %s", name, text ? "must be a string" : "is required");
    TRY(add_prompts(request, 1, err));
    return value_copy_text(&request->prompts->text, text, err);
}

int inputs_read_ids(struct wire_request *request, const json_t *body, const char *name,
                    struct error *err)
{
    const json_t *list = field_get(body, name);
    if (!json_is_array(list))
        return error_set(err, -EINVAL, "`%s` must be a list of token ids", name);
    TRY(add_prompts(request, 1, err));
    return copy_ids(request->prompts, list, name, err);
}

static int copy_prompt(struct wire_prompt *prompt, const json_t *value, struct error *err)
{
    if (json_is_string(value))
        return value_copy_text(&prompt->text, value, err);
    if (json_is_array(value))
        return copy_ids(prompt, value, "prompt", err);
    return error_set(err, -EINVAL, "`prompt` must be a string, token ids, or a list of either");
}

int inputs_read_prompts(struct wire_request *request, const json_t *body, struct error *err)
{
    const json_t *value = field_get(body, "prompt"), *first = json_array_get(value, 0);
    if (!value)
        return error_set(err, -EINVAL, "`prompt` is required");
    bool several = first && !json_is_number(first);
    size_t count = several ? json_array_size(value) : 1;
    if (count > WIRE_MAX_PROMPTS)
        return error_set(err, -EINVAL, "`prompt` lists %zu prompts; the limit is %d", count,
                         WIRE_MAX_PROMPTS);
    TRY(add_prompts(request, count, err));
    for (size_t i = 0; i < count; i++)
        TRY(copy_prompt(&request->prompts[i], several ? json_array_get(value, i) : value, err));
    return 0;
}

static int read_role(const char **role, const json_t *value, struct error *err)
{
    /* Templates know OpenAI's `developer` by its older name. */
    static const char *const roles[][2] = {{"system", "system"},
                                           {"developer", "system"},
                                           {"user", "user"},
                                           {"assistant", "assistant"},
                                           {"tool", "tool"}};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (value_is_word(value, roles[i][0])) {
            *role = roles[i][1];
            return 0;
        }
    }
    return error_set(err, -EINVAL, "`role` must be system, developer, user, assistant or tool");
}

static int read_part(struct text_buffer *content, const json_t *part, struct error *err)
{
    const json_t *type = field_get(part, "type"), *text = field_get(part, "text");
    if (json_is_string(type) && !value_is_word(type, "text"))
        return error_set(err, -EINVAL, "`content` of type `%.40s` is not supported",
                         json_string_value(type));
    if (!json_is_string(type) || !json_is_string(text))
        return error_set(err, -EINVAL, "a part of `content` needs a `type` and a `text`");
    return value_copy_text(content, text, err);
}

static int read_message(struct wire_message *message, const json_t *object, struct error *err)
{
    TRY(read_role(&message->role, field_get(object, "role"), err));
    if (json_array_size(field_get(object, "tool_calls")) > 0)
        return error_set(err, -EINVAL, "`tool_calls` is not supported");
    const json_t *content = field_get(object, "content"), *part;
    if (json_is_string(content))
        return value_copy_text(&message->content, content, err);
    bool silent_turn = !content && strcmp(message->role, "assistant") == 0;
    if (!json_is_array(content) && !silent_turn)
        return error_set(err, -EINVAL, "`content` must be a string or a list of text parts");
    size_t index;
    json_array_foreach (content, index, part)
        TRY(read_part(&message->content, part, err));
    return 0;
}

int inputs_read_messages(struct wire_request *request, const json_t *body, struct error *err)
{
    const json_t *list = field_get(body, "messages");
    size_t count = json_array_size(list);
    if (count == 0 || count > WIRE_MAX_MESSAGES)
        return error_set(err, -EINVAL, "`messages` must be a list of 1 to %d messages",
                         WIRE_MAX_MESSAGES);
    request->messages = calloc(count, sizeof *request->messages);
    if (!request->messages)
        return error_memory(err);
    request->message_count = (int)count;
    for (size_t i = 0; i < count; i++) {
        int status = read_message(&request->messages[i], json_array_get(list, i), err);
        if (status < 0)
            return error_wrap(err, status, "`messages[%zu]`", i);
    }
    return 0;
}

int inputs_read_stops(struct wire_request *request, const json_t *options, struct error *err)
{
    const char *name = FIELD_AMONG(options, "stop", "stop_sequences");
    const json_t *value = field_get(options, name);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    if (count > WIRE_MAX_STOPS)
        return error_set(err, -EINVAL, "`%s` lists %zu strings; the limit is %d", name, count,
                         WIRE_MAX_STOPS);
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(stop) || json_string_length(stop) > WIRE_MAX_STOP_BYTES)
            return error_set(err, -EINVAL, "`%s` must hold strings of at most %d bytes", name,
                             WIRE_MAX_STOP_BYTES);
        if (json_string_length(stop) > 0) /* forms send "" for none */
            TRY(value_copy_text(&request->stops[request->stop_count++], stop, err));
    }
    return 0;
}
