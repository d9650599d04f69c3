#include "engine/base/random.h"
#include "engine/text/pattern.h"
#include "engine/text/utf8.h"
#include "tests/unit/text_fixtures.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static const char *const styles[] = {"llama3", "qwen", "digits", "flags"};
static struct error err;

static struct tokens encode(const struct tokenizer *tokenizer, struct text text, unsigned flags)
{
    struct tokens tokens;
    ck_assert_ok(tokenizer_encode(&tokens, tokenizer, text, flags, &err), err);
    return tokens;
}

static void check_recorded_ids(const char *style)
{
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer(style);
    CLEANUP(json_decref) json_t *expected = fixture_json(style, "expected.json");
    const json_t *cases = recorded(expected, "texts");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *entry = json_array_get(cases, i);
        const json_t *text = json_member(entry, "text");
        assert_ids(encode(tokenizer, json_text(text), ENCODE_ADD_SPECIAL),
                   json_member(entry, "ids"), text);
        assert_ids(encode(tokenizer, json_text(text), ENCODE_PLAIN_TEXT),
                   json_member(entry, "plain"), text);
    }
}

START_TEST(gives_the_recorded_ids)
{
    check_recorded_ids(styles[_i]);
}
END_TEST

/* As systemd's MemoryDenyWriteExecute does, for this test's own process. */
static void deny_executable_memory(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};
    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program), 0);
}

START_TEST(works_without_executable_memory)
{
    deny_executable_memory();
    struct pattern pattern;
    ck_assert_ok(pattern_compile(&pattern, text_of("a+"), false, &err), err);
    ck_assert(!pattern.jitted);
    pcre2_code_free(pattern.code);
    check_recorded_ids(styles[_i]);
}
END_TEST

START_TEST(decodes_as_recorded)
{
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer(styles[_i]);
    CLEANUP(json_decref) json_t *expected = fixture_json(styles[_i], "expected.json");
    const json_t *cases = recorded(expected, "decodings");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *list = json_member(json_array_get(cases, i), "ids");
        int32_t ids[16];
        int count = (int)MIN(json_array_size(list), COUNT_OF(ids));
        for (int j = 0; j < count; j++)
            ids[j] = json_id(json_array_get(list, (size_t)j), INT32_MAX);
        CLEANUP(text_release) struct text_buffer text = {0};
        ck_assert_ok(tokenizer_decode(&text, tokenizer, ids, count, &err), err);
        assert_text(text, json_text(json_member(json_array_get(cases, i), "text")));
    }
}
END_TEST

static void assert_round_trip(const struct tokenizer *tokenizer, struct text_buffer text,
                              struct text wanted)
{
    struct tokens tokens = encode(tokenizer, (struct text){text.data, text.size}, 0);
    CLEANUP(text_release) struct text_buffer back = {0};
    ck_assert_ok(tokenizer_decode(&back, tokenizer, tokens.ids, tokens.count, &err), err);
    assert_text(back, wanted);
    free(tokens.ids);
}

START_TEST(random_text_comes_back)
{
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer("llama3");
    static const int limits[] = {0x21, 0x80, 0x400, 0xd800, 0x110000};
    struct random random = {1};
    for (int round = 0; round < 500; round++) {
        CLEANUP(text_release) struct text_buffer text = {0};
        for (int i = random_below(&random, 60); i > 0; i--) {
            int code = random_below(&random, limits[random_below(&random, COUNT_OF(limits))]);
            utf8_append(&text, code >= 0xd800 && code < 0xe000 ? 'a' : code);
        }
        assert_round_trip(tokenizer, text, (struct text){text.data, text.size});
    }
}
END_TEST

/* Quadratic work on any of these would outlast the suite's time limit. */
START_TEST(long_runs_finish)
{
    static const char *const units[] = {"a", " ", "\n", " \n", "7", "<", "\u0301\u0323"};
    enum { REPEATS = 500000 };
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer("qwen");
    for (size_t unit = 0; unit < COUNT_OF(units); unit++) {
        CLEANUP(text_release) struct text_buffer text = {0};
        CLEANUP(text_release) struct text_buffer normal = {0};
        for (int i = 0; i < REPEATS; i++) {
            text_append(&text, units[unit], strlen(units[unit]));
            const char *sorted = i < REPEATS / 2 ? "\u0323\u0323" : "\u0301\u0301";
            text_append(&normal, unit == 6 ? sorted : units[unit], strlen(units[unit]));
        }
        assert_round_trip(tokenizer, text, (struct text){normal.data, normal.size});
    }
}
END_TEST

START_TEST(refuses_bad_text_and_ids)
{
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer("llama3");
    static const char *const bad[] = {"a\x80", "a\xc0\x80", "a\xed\xa0\x80", "a\xf4\x90\x80\x80",
                                      "a\xe2\x82"};
    struct tokens tokens;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_failure(tokenizer_encode(&tokens, tokenizer, text_of(bad[i]), 0, &err), &err,
                       -EILSEQ, "byte 1");
    CLEANUP(text_release) struct text_buffer text = {0};
    int32_t ids[] = {-1, tokenizer_size(tokenizer)};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        assert_failure(tokenizer_decode(&text, tokenizer, &ids[i], 1, &err), &err, -EINVAL,
                       "outside");
        ck_assert_uint_eq(tokenizer_bytes(tokenizer, ids[i]).size, 0);
    }
}
END_TEST

START_TEST(knows_its_added_tokens)
{
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer("qwen");
    CLEANUP(json_decref) json_t *root = fixture_json("qwen", "tokenizer.json");
    const json_t *list = recorded(root, "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *token = json_array_get(list, i);
        int32_t id = tokenizer_find_added(tokenizer, json_text(json_member(token, "content")).data);
        ck_assert_int_eq(id, json_id(json_member(token, "id"), INT32_MAX));
        ck_assert(tokenizer_is_control(tokenizer, id) == json_flag(token, "special", false));
    }
    ck_assert_int_eq(tokenizer_find_added(tokenizer, "a"), -1);
    ck_assert(!tokenizer_is_control(tokenizer, 0));
}
END_TEST

START_TEST(reads_the_conformance_tokenizer)
{
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = fixture_tokenizer("../conformance/cat");
    struct tokens tokens = encode(tokenizer, text_of("é<|endoftext|>"), ENCODE_ADD_SPECIAL);
    ck_assert_int_eq(tokens.count, 3);
    ck_assert_int_eq(tokens.ids[2], 256);
    free(tokens.ids);
}
END_TEST

#define SPLIT(regex, behavior) \
    "{'pre_tokenizer':{'type':'Split','pattern':{'Regex':'" regex "'},'behavior':'" behavior "'}}"

/* Each is merged into the "digits" tokenizer, with " for '. */
static const struct {
    const char *change;
    int code;
    const char *words;
} refusals[] = {
    {"{'normalizer':{'type':'Lowercase'}}", -ENOTSUP, "Lowercase"},
    {"{'pre_tokenizer':{'type':'Metaspace'}}", -ENOTSUP, "Metaspace"},
    {"{'pre_tokenizer':{'type':'Digits'}}", -ENOTSUP, "without ByteLevel"},
    {"{'pre_tokenizer':{'pretokenizers':[{'type':'ByteLevel'},{'type':'Digits'}]}}", -ENOTSUP,
     "after ByteLevel"},
    {SPLIT("a", "Removed"), -ENOTSUP, "Removed"},
    {SPLIT("\\\\h", "Isolated"), -ENOTSUP, "\\h"},
    {SPLIT("[a&&b]", "Isolated"), -ENOTSUP, "&&"},
    {SPLIT("a{1,3}+", "Isolated"), -ENOTSUP, "}+"},
    {SPLIT("(", "Isolated"), -EINVAL, "parenthesis"},
    {"{'post_processor':{'type':'BertProcessing'}}", -ENOTSUP, "BertProcessing"},
    {"{'post_processor':{'type':'TemplateProcessing','single':[{}]}}", -EINVAL, "does not define"},
    {"{'decoder':{'type':'WordPiece'}}", -ENOTSUP, "WordPiece"},
    {"{'model':{'type':'Unigram'}}", -ENOTSUP, "Unigram"},
    {"{'model':{'dropout':0.1}}", -ENOTSUP, "dropout"},
    {"{'model':{'end_of_word_suffix':'</w>'}}", -ENOTSUP, "end_of_word_suffix"},
    {"{'model':{'byte_fallback':true}}", -ENOTSUP, "byte_fallback"},
    {"{'model':{'unk_token':'a'}}", -ENOTSUP, "unk_token"},
    {"{'model':{'vocab':[]}}", -EINVAL, "vocab"},
    {"{'model':{'vocab':{'new':1e12}}}", -EINVAL, "\"new\""},
    {"{'model':{'vocab':{'new':0}}}", -EINVAL, "two tokens"},
    {"{'model':{'merges':['a']}}", -EINVAL, "not a pair"},
    {"{'model':{'merges':['a zzz']}}", -EINVAL, "not in the vocab"},
    {"{'added_tokens':[{}]}", -EINVAL, "content"},
    {"{'added_tokens':[{'content':'<a>'},{'content':'<a>'}]}", -EINVAL, "twice"},
};

START_TEST(refuses_by_name)
{
    CLEANUP(free) char *source = strdup(refusals[_i].change);
    for (char *quote = source; (quote = strchr(quote, '\''));)
        *quote = '"';
    CLEANUP(json_decref) json_t *root = fixture_json("digits", "tokenizer.json");
    CLEANUP(json_decref) json_t *change = json_loads(source, 0, NULL);
    ck_assert_int_eq(json_object_update_recursive(root, change), 0);
    struct tokenizer *tokenizer;
    assert_failure(tokenizer_from_json(&tokenizer, root, &err), &err, refusals[_i].code,
                   refusals[_i].words);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("tokenizer");
    TCase *tests = tcase_create("tokenizer");
    tcase_add_loop_test(tests, gives_the_recorded_ids, 0, COUNT_OF(styles));
    tcase_add_loop_test(tests, works_without_executable_memory, 0, COUNT_OF(styles));
    tcase_add_loop_test(tests, decodes_as_recorded, 0, COUNT_OF(styles));
    tcase_add_test(tests, random_text_comes_back);
    tcase_add_test(tests, long_runs_finish);
    tcase_add_test(tests, refuses_bad_text_and_ids);
    tcase_add_test(tests, knows_its_added_tokens);
    tcase_add_test(tests, reads_the_conformance_tokenizer);
    tcase_add_loop_test(tests, refuses_by_name, 0, COUNT_OF(refusals));
    suite_add_tcase(suite, tests);
    return suite;
}
