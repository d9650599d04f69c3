#include "proto/emit.h"
#include "proto/reply.h"

#include "engine/base/macros.h"
#include "tests/unit/suite.h"

#include <math.h>
#include <string.h>

#define TEXT(literal) ((struct wire_text){literal, sizeof(literal) - 1})
#define ck_assert_has(text, part) ck_assert_msg(strstr(text, part), "%s lacks %s", text, part)

static const struct wire_report report = {.chunk_size = 16,
                                          .latency_budget_ms = 800,
                                          .predicted = 0.702,
                                          .elapsed = 0.6880004,
                                          .queue = 0.003,
                                          .first_token = NAN,
                                          .cache_bytes = 4096,
                                          .outcome = "deadline"};

/* The reply to one sequence's events. */
static struct text_buffer reply_to(struct wire_style style, const struct wire_event *events,
                                   int count)
{
    struct wire_heading heading = {"1", "m", 7, 1, 2, true, UINT64_MAX};
    struct wire_reply *reply = wire_reply_new(&style, &heading);
    struct text_buffer out = {0};
    for (int i = 0; i < count; i++)
        wire_reply_add(&out, reply, &events[i], i == count - 1 ? &report : NULL);
    wire_reply_free(reply);
    return out;
}

START_TEST(a_plain_reply_is_text_and_budget)
{
    const struct wire_event events[] = {{.token = {5}, .text = TEXT("é\n")},
                                        {.token = {-1}, .text = TEXT("!"), .finish = WIRE_LENGTH}};
    CLEANUP(text_release) struct text_buffer out = reply_to((struct wire_style){0}, events, 2);
    ck_assert_str_eq(out.data, "{\"generated_text\":\"é\\n!\",\"budget\":{\"chunk_size\":16,"
                               "\"latency_budget_ms\":800,\"predicted_ms\":702,\"elapsed_ms\":688,"
                               "\"queue_ms\":3,\"first_token_ms\":null,\"cached_tokens\":0,"
                               "\"cache_bytes\":4096,\"outcome\":\"deadline\"}}\n");
}
END_TEST

START_TEST(a_cut_stream_ends_with_a_token_that_clients_keep)
{
    const struct wire_event cut = {.token = {-1}, .text = TEXT("held"), .finish = WIRE_LENGTH};
    CLEANUP(text_release)
    struct text_buffer out = reply_to((struct wire_style){.stream = true}, &cut, 1);
    ck_assert_has(out.data, "{\"id\":0,\"text\":\"held\",\"logprob\":0,\"special\":false}");
    ck_assert_has(out.data, "\"generated_tokens\":0,");
    ck_assert_has(out.data, "\"seed\":18446744073709551615}");
}
END_TEST

START_TEST(strings_are_valid_whatever_their_bytes)
{
    CLEANUP(text_release) struct text_buffer json = {0};
    CLEANUP(text_release) struct text_buffer event = {0};
    emit_string(&json, TEXT("\0\"\\\xc2\x85\xe2\x80\xa8\xf0\x9f\x98\x80\xed\xa0\x80\xe2"));
    emit_event(&event, &json);
    ck_assert_str_eq(event.data, "data: \"\\u0000\\\"\\\\\\u0085\\u2028\\ud83d\\ude00"
                                 "\\ufffd\\ufffd\\ufffd\\ufffd\"\n\n");
}
END_TEST

START_TEST(logprobs_are_finite_and_name_partial_characters)
{
    const struct wire_token top[] = {{1, -0.5F, false, TEXT("\xc3")}};
    const struct wire_event events[] = {
        {.in_prompt = true, .token = {1, NAN, false, TEXT("é")}},
        {.token = {2, -INFINITY, false, TEXT("\xa9")},
         .top = top,
         .top_count = 1,
         .finish = WIRE_END_TOKEN},
    };
    struct wire_style style = {.dialect = WIRE_COMPLETION, .score_reply = true};
    CLEANUP(text_release) struct text_buffer out = reply_to(style, events, 2);
    ck_assert_has(out.data, "\"token_logprobs\":[null,-9999],\"top_logprobs\":[null,{"
                            "\"bytes:\\\\xc3\":-0.5,\"bytes:\\\\xa9\":-9999}],"
                            "\"text_offset\":[0,1]},\"finish_reason\":\"stop\"");
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("reply");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, a_plain_reply_is_text_and_budget);
    tcase_add_test(tests, a_cut_stream_ends_with_a_token_that_clients_keep);
    tcase_add_test(tests, strings_are_valid_whatever_their_bytes);
    tcase_add_test(tests, logprobs_are_finite_and_name_partial_characters);
    Suite *suite = suite_create("reply");
    suite_add_tcase(suite, tests);
    return suite;
}
