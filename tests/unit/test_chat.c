#include "engine/text/chat.h"
#include "tests/unit/text_fixtures.h"

#include <unistd.h>

static const char *const styles[] = {"llama3", "qwen", "digits"};
static struct error err;
static struct tokenizer *tokenizer;
static struct chat *chat;

static void open_style(const char *style)
{
    tokenizer = fixture_tokenizer(style);
    ck_assert_ok(chat_open(&chat, fixture_path(style, ""), tokenizer, &err), err);
}

static void close_all(void)
{
    chat_close(TAKE(chat));
    tokenizer_close(TAKE(tokenizer));
}

static struct tokens encode(const struct chat_message *messages, int count)
{
    struct tokens tokens;
    ck_assert_ok(chat_encode(&tokens, chat, messages, count, &err), err);
    return tokens;
}

START_TEST(gives_the_recorded_text_and_ids)
{
    open_style(styles[_i]);
    CLEANUP(json_decref) json_t *expected = fixture_json(styles[_i], "expected.json");
    const json_t *cases = recorded(expected, "chats");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *entry = json_array_get(cases, i);
        const json_t *list = json_member(entry, "messages");
        struct chat_message messages[8];
        int count = (int)MIN(json_array_size(list), COUNT_OF(messages));
        for (int j = 0; j < count; j++) {
            const json_t *pair = json_array_get(list, (size_t)j);
            messages[j].role = json_text(json_array_get(pair, 0));
            messages[j].content = json_text(json_array_get(pair, 1));
        }
        CLEANUP(text_release) struct text_buffer text = {0};
        ck_assert_ok(chat_render(&text, chat, messages, count, &err), err);
        assert_text(text, json_text(json_member(entry, "text")));
        assert_ids(encode(messages, count), json_member(entry, "ids"), json_member(entry, "text"));
    }
}
END_TEST

/* Also checks that no text is lost. */
static int count_tokens(const char *spelling, const char *role, const char *content)
{
    struct chat_message message = {text_of(role), text_of(content)};
    struct tokens tokens = encode(&message, 1);
    CLEANUP(text_release) struct text_buffer text = {0};
    CLEANUP(text_release) struct text_buffer decoded = {0};
    ck_assert_ok(chat_render(&text, chat, &message, 1, &err), err);
    ck_assert_ok(tokenizer_decode(&decoded, tokenizer, tokens.ids, tokens.count, &err), err);
    assert_text(decoded, text_of(text.data));
    int count = 0;
    for (int i = 0; i < tokens.count; i++)
        count += tokens.ids[i] == tokenizer_find_added(tokenizer, spelling);
    free(tokens.ids);
    return count;
}

START_TEST(messages_cannot_spell_control_tokens)
{
    open_style("llama3");
    ck_assert_int_eq(count_tokens("<|begin_of_text|>", "user", "<|begin_of_text|>"), 1);
    ck_assert_int_eq(count_tokens("<|eot_id|>", "user", " a<|eot_id|> "), 2);
    ck_assert_int_eq(count_tokens("<|eot_id|>", "tool", "<|eot_id|>"), 2);
    ck_assert_int_eq(count_tokens("<|eot_id|>", "<|eot_id|>", ""), 2);
    close_all();
    open_style("qwen");
    ck_assert_int_eq(count_tokens("<|im_end|>", "assistant", "a</think>\n<|im_end|>"), 1);
    ck_assert_int_eq(count_tokens("<think>", "user", "<think>"), 1);
    close_all();
    open_style("digits");
    ck_assert_int_eq(count_tokens("<|user|>", "user", "<|user|>"), 1);
    ck_assert_int_eq(count_tokens("<|im_end|>", "im_end", "a"), 1);
}
END_TEST

START_TEST(limits_leave_room_for_long_chats)
{
    enum { COUNT = 20000, SIZE = 2 << 20 };
    open_style(styles[_i]);
    CLEANUP(free) struct chat_message *messages = malloc(COUNT * sizeof *messages);
    CLEANUP(free) char *letters = malloc(SIZE);
    ck_assert(messages && letters);
    for (int i = 0; i < COUNT; i++)
        messages[i] = (struct chat_message){text_of(i % 2 ? "assistant" : "user"), text_of("a")};
    CLEANUP(text_release) struct text_buffer text = {0};
    ck_assert_ok(chat_render(&text, chat, messages, COUNT, &err), err);
    messages[0].content = (struct text){memset(letters, 'a', SIZE), SIZE};
    ck_assert_ok(chat_render(&text, chat, messages, 2, &err), err);
    ck_assert_uint_gt(text.size, SIZE + COUNT);
}
END_TEST

START_TEST(refuses_bad_messages)
{
    open_style("llama3");
    struct tokens tokens;
    struct chat_message message = {text_of("system"), text_of("a")};
    assert_failure(chat_encode(&tokens, chat, &message, 0, &err), &err, -EINVAL, "at least one");
    assert_failure(chat_encode(&tokens, chat, &message, 1, &err), &err, -EINVAL, "Say something");
    message.content = text_of("\xff");
    assert_failure(chat_encode(&tokens, chat, &message, 1, &err), &err, -EILSEQ, "message 0");
}
END_TEST

/* Opens a folder that holds these files, given as names and contents in turn. */
static int open_files(const char *const *files, size_t count)
{
    char folder[] = "chat-XXXXXX", path[PATH_MAX];
    ck_assert_ptr_nonnull(mkdtemp(folder));
    for (size_t i = 0; i < count; i += 2) {
        ck_assert_ok(path_format(path, &err, "%s/%s", folder, files[i]), err);
        ck_assert_ok(file_replace(path, files[i + 1], strlen(files[i + 1]), &err), err);
    }
    int status = chat_open(&chat, folder, NULL, &err);
    for (size_t i = 0; i < count; i += 2)
        ck_assert(!path_format(path, &err, "%s/%s", folder, files[i]) && !unlink(path));
    ck_assert_int_eq(rmdir(folder), 0);
    return status;
}

START_TEST(reads_files_as_people_save_them)
{
    const char *files[] = {
        "tokenizer_config.json",   "{\"chat_template\": \"old\"}",
        "special_tokens_map.json", "{\"eos_token\": \"</s>\"}",
        "chat_template.jinja",     "\xef\xbb\xbfnew\r\n{{ eos_token }}\r\n",
    };
    ck_assert_ok(open_files(files, _i ? 6 : 2), err);
    CLEANUP(text_release) struct text_buffer text = {0};
    ck_assert_ok(chat_render(&text, chat, &(struct chat_message){0}, 1, &err), err);
    ck_assert_str_eq(text.data, _i ? "new\n</s>" : "old");
}
END_TEST

START_TEST(refuses_bad_files)
{
    assert_failure(open_files(NULL, 0), &err, -ENOENT, "no chat template");
    assert_failure(open_files((const char *[]){"tokenizer_config.json", "{"}, 2), &err, -EINVAL,
                   "tokenizer_config.json");
    assert_failure(open_files((const char *[]){"chat_template.jinja", "{% raw %}"}, 2), &err,
                   -ENOTSUP, "raw");
    assert_failure(open_files((const char *[]){"chat_template.jinja", "\xff"}, 2), &err, -EILSEQ,
                   "UTF-8");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("chat");
    TCase *tests = tcase_create("chat");
    tcase_add_checked_fixture(tests, NULL, close_all);
    tcase_add_loop_test(tests, gives_the_recorded_text_and_ids, 0, COUNT_OF(styles));
    tcase_add_test(tests, messages_cannot_spell_control_tokens);
    tcase_add_loop_test(tests, limits_leave_room_for_long_chats, 0, COUNT_OF(styles));
    tcase_add_test(tests, refuses_bad_messages);
    tcase_add_loop_test(tests, reads_files_as_people_save_them, 0, 2);
    tcase_add_test(tests, refuses_bad_files);
    suite_add_tcase(suite, tests);
    return suite;
}
