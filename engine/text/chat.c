/* Finds a model's template and gives it the variables that `transformers` does. The rendered text
 * is tokenized whole, so words merge across the edges of messages as they do there. */
#include "engine/text/chat.h"

#include "engine/base/file.h"
#include "engine/text/json_fields.h"
#include "engine/text/template/template.h"
#include "engine/text/utf8.h"

/* A rendering's limits grow with its messages, at several times what real templates need. */
enum {
    MAX_TEMPLATE_BYTES = 1 << 20,
    MAX_CONFIG_BYTES = 32 << 20,
    BASE_STEPS = 1 << 20,
    STEPS_PER_MESSAGE = 4096,
    STEPS_PER_BYTE = 16,
    BASE_MEMORY = 16 << 20,
    MEMORY_PER_MESSAGE = 8192,
    MEMORY_PER_BYTE = 64,
};

static const char *const token_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};

struct chat {
    const struct tokenizer *tokenizer;
    struct template_job parsed; /* owns the tree and the tokens' spellings */
    const struct node *tree;
    struct value tokens[COUNT_OF(token_names)];
};

/* Leaves *root NULL if there is no such file. */
static int read_optional(json_t **root, const char *folder, const char *name, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/%s", folder, name));
    int status = json_file_load(root, path, MAX_CONFIG_BYTES, err);
    return status == -ENOENT ? 0 : status;
}

/* A string, or a list of named templates. */
static struct text configured_template(const json_t *config)
{
    const json_t *member = json_member(config, "chat_template");
    for (size_t i = 0; i < json_array_size(member); i++) {
        const json_t *entry = json_array_get(member, i);
        if (!text_compare(json_text(json_member(entry, "name")), text_of("default")))
            return json_text(json_member(entry, "template"));
    }
    return json_text(member);
}

static int read_template(struct chat *chat, const char *folder, const json_t *config,
                         struct error *err)
{
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/chat_template.jinja", folder));
    CLEANUP(text_release) struct text_buffer file = {0};
    int status = file_read(&file, path, MAX_TEMPLATE_BYTES, err);
    if (status < 0 && status != -ENOENT)
        return status;
    struct text source =
        status < 0 ? configured_template(config) : (struct text){file.data, file.size};
    if (status == 0 && !strncmp(file.data, "\xef\xbb\xbf", 3)) /* a byte-order mark */
        source = text_from(source, 3);
    if (!source.size)
        return error_set(err, -ENOENT, "the model has no chat template");
    if (source.size > MAX_TEMPLATE_BYTES)
        return error_set(err, -EFBIG, "the chat template is larger than the limit of %d bytes",
                         MAX_TEMPLATE_BYTES);
    if (utf8_valid_size(source) < source.size)
        return error_set(err, -EILSEQ, "chat_template.jinja is not valid UTF-8");
    chat->tree = template_parse(&chat->parsed, source);
    return chat->parsed.status;
}

/* A string, or an object with a "content". */
static struct value read_token(struct template_job *job, const json_t *token)
{
    struct text spelling = json_text(json_is_object(token) ? json_member(token, "content") : token);
    struct builder copy = {0};
    builder_append(job, &copy, (struct string){spelling, NULL});
    return spelling.data ? STRING(builder_string(&copy)) : UNDEFINED;
}

int chat_open(struct chat **chat, const char *folder, const struct tokenizer *tokenizer,
              struct error *err)
{
    CLEANUP(json_decref) json_t *config = NULL;
    CLEANUP(json_decref) json_t *older = NULL;
    TRY(read_optional(&config, folder, "tokenizer_config.json", err));
    TRY(read_optional(&older, folder, "special_tokens_map.json", err));
    CLEANUP(chat_close) struct chat *opened = calloc(1, sizeof *opened);
    if (!opened)
        return error_memory(err);
    opened->tokenizer = tokenizer;
    opened->parsed =
        (struct template_job){.steps_left = BASE_STEPS, .bytes_left = BASE_MEMORY, .err = err};
    TRY(read_template(opened, folder, config, err));
    for (size_t i = 0; i < COUNT_OF(token_names); i++) {
        const json_t *token = json_member(config, token_names[i]);
        opened->tokens[i] =
            read_token(&opened->parsed, token ? token : json_member(older, token_names[i]));
    }
    TRY(opened->parsed.status);
    opened->parsed.err = NULL;
    *chat = TAKE(opened);
    return 0;
}

void chat_close(struct chat *chat)
{
    if (chat)
        template_job_release(&chat->parsed);
    free(chat);
}

static struct value marked(struct template_job *job, struct text text)
{
    char *marks = text.size ? job_allocate(job, text.size, 1) : NULL;
    if (!marks)
        return STRING(string_of(""));
    memset(marks, 1, text.size);
    return STRING((struct string){text, marks});
}

/* The usual roles are the template's own words: some spell a control token as '<|' + role + '|>'.
 */
static struct value role_value(struct template_job *job, struct text role)
{
    static const char *const usual[] = {"system", "user", "assistant", "tool"};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (!text_compare(role, text_of(usual[i])))
            return STRING(string_of(usual[i]));
    return marked(job, role);
}

static void define(struct template_job *job, struct value dict, const char *name,
                   struct value value)
{
    value_put(job, dict, STRING(string_of(name)), value);
}

static struct value make_variables(struct template_job *job, const struct chat *chat,
                                   const struct chat_message *messages, int count)
{
    struct value list = value_container(job, VALUE_LIST);
    for (int i = 0; i < count; i++) {
        struct value message = value_container(job, VALUE_DICT);
        define(job, message, "role", role_value(job, messages[i].role));
        define(job, message, "content", marked(job, messages[i].content));
        value_append(job, list, message);
    }
    struct value variables = value_container(job, VALUE_DICT);
    define(job, variables, "messages", list);
    define(job, variables, "add_generation_prompt", BOOLEAN(true));
    define(job, variables, "tools", NONE);
    define(job, variables, "documents", NONE);
    for (size_t i = 0; i < COUNT_OF(token_names); i++)
        define(job, variables, token_names[i], chat->tokens[i]);
    return variables;
}

static int render(struct string *out, struct template_job *job, const struct chat *chat,
                  const struct chat_message *messages, int count)
{
    if (count < 1)
        return error_set(job->err, -EINVAL, "a chat needs at least one message");
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        struct text role = messages[i].role, content = messages[i].content;
        if (utf8_valid_size(role) < role.size || utf8_valid_size(content) < content.size)
            return error_set(job->err, -EILSEQ, "message %d is not valid UTF-8", i);
        bytes += role.size + content.size;
    }
    job->steps_left = BASE_STEPS + STEPS_PER_MESSAGE * (size_t)count + STEPS_PER_BYTE * bytes;
    job->bytes_left = BASE_MEMORY + MEMORY_PER_MESSAGE * (size_t)count + MEMORY_PER_BYTE * bytes;
    *out = template_render(job, chat->tree, make_variables(job, chat, messages, count));
    return job->status;
}

int chat_render(struct text_buffer *out, const struct chat *chat,
                const struct chat_message *messages, int count, struct error *err)
{
    CLEANUP(template_job_release) struct template_job job = {.err = err};
    struct string prompt;
    TRY(render(&prompt, &job, chat, messages, count));
    text_append(out, prompt.text.data, prompt.text.size);
    return out->failed ? error_memory(err) : 0;
}

int chat_encode(struct tokens *out, const struct chat *chat, const struct chat_message *messages,
                int count, struct error *err)
{
    CLEANUP(template_job_release) struct template_job job = {.err = err};
    struct string prompt;
    *out = (struct tokens){0};
    TRY(render(&prompt, &job, chat, messages, count));
    /* The template writes the start token itself, so the post-processor adds none. */
    return tokenizer_encode_marked(out, chat->tokenizer, prompt.text, prompt.marks, err);
}
