#include "engine/base/macros.h"
#include "engine/base/random.h"
#include "engine/text/reply_text.h"
#include "engine/text/utf8.h"
#include "tests/unit/suite.h"

DEFINE_CLEANUP(struct reply_text *, reply_text_free)

/* `sent` shows what each push gives, then a '|', or a '!' at a stop; and last what a flush gives.
 */
static const struct {
    const char *stops[3], *tokens[5], *sent;
} cases[] = {
    {{0}, {"a\xe2", "\x82", "\xac!"}, "a||€!|"},
    {{0}, {"a\xf0\x9f", "\x98"}, "a||"},
    {{0}, {"\xe2\x82", "z\xff\xed\xa0\x80"}, "|\ufffdz\ufffd\ufffd\ufffd\ufffd|"},
    {{"STOP"}, {"a ST", "OP b", "c"}, "a |!!"},
    {{"STOP"}, {"aS", "TS", "TO"}, "a|ST||STO"},
    {{"aab"}, {"aa", "a", "ab"}, "|a|a!"},
    {{"bc", "abcd"}, {"xabcd"}, "x!"},
    {{"world", "o world"}, {"hello", " wor", "ld"}, "hell||!"},
    {{"€"}, {"1\xe2", "\x82\xac"}, "1|!"},
    {{"\xac"}, {"€"}, "€|"},
};

START_TEST(sends_what_is_safe)
{
    struct text stops[COUNT_OF(cases[0].stops)];
    int count = 0;
    for (; cases[_i].stops[count]; count++)
        stops[count] = text_of(cases[_i].stops[count]);
    CLEANUP(reply_text_free) struct reply_text *reply = reply_text_new(stops, count);
    CLEANUP(text_release) struct text_buffer out = {0};
    for (const char *const *token = cases[_i].tokens; *token; token++)
        text_append(&out, reply_text_push(reply, text_of(*token), &out) ? "!" : "|", 1);
    reply_text_flush(reply, &out);
    ck_assert_str_eq(out.data, cases[_i].sent);
}
END_TEST

static void append_random(struct text_buffer *out, struct random *random, int pieces, int choices)
{
    static const char *const alphabet[] = {"a", "b", "é", "\xe2", "\x82", "\xf0\x9f"};
    int count = 1 + random_below(random, pieces);
    do
        text_printf(out, "%s", alphabet[random_below(random, choices)]);
    while (--count);
}

/* After every token, compares the stream with a search of all the text so far. */
static void check_stream(struct random *random, const struct text stops[2])
{
    CLEANUP(reply_text_free) struct reply_text *reply = reply_text_new(stops, 2);
    CLEANUP(text_release) struct text_buffer raw = {0};
    CLEANUP(text_release) struct text_buffer out = {0};
    CLEANUP(text_release) struct text_buffer whole = {0};
    bool stopped = false;
    for (int tokens = 1 + random_below(random, 12); tokens > 0 && !stopped; tokens--) {
        size_t start = raw.size;
        append_random(&raw, random, 3, 6);
        stopped = reply_text_push(reply, text_of(raw.data + start), &out);
        ck_assert(utf8_valid_size(text_of(out.data)) == out.size);
        whole.size = 0;
        utf8_append_lossy(&whole, text_of(raw.data));
        char *end = whole.data + whole.size;
        for (int i = 0; i < 2; i++) {
            char *found = strstr(whole.data, stops[i].data);
            end = found ? MIN(end, found) : end;
        }
        ck_assert(stopped == (*end != '\0'));
        *end = '\0';
    }
    reply_text_flush(reply, &out);
    ck_assert_str_eq(out.data, whole.data);
}

START_TEST(agrees_with_a_plain_search)
{
    struct random random = {1};
    for (int round = 0; round < 3000; round++) {
        CLEANUP(text_release) struct text_buffer first = {0};
        CLEANUP(text_release) struct text_buffer second = {0};
        append_random(&first, &random, 5, 3);
        append_random(&second, &random, 5, 2);
        check_stream(&random, (struct text[]){text_of(first.data), text_of(second.data)});
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("reply text");
    TCase *tests = tcase_create("reply text");
    tcase_add_loop_test(tests, sends_what_is_safe, 0, COUNT_OF(cases));
    tcase_add_test(tests, agrees_with_a_plain_search);
    suite_add_tcase(suite, tests);
    return suite;
}
