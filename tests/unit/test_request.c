#include "proto/request.h"

#include "engine/base/macros.h"
#include "tests/unit/suite.h"

#include <string.h>

static struct wire_request request;
static struct error err;

static void release(void)
{
    wire_request_release(&request);
}

static int parse(enum wire_form form, const char *body)
{
    release();
    err.message[0] = '\0';
    return wire_request_parse(&request, form, (struct wire_text){body, strlen(body)}, &err);
}

/* `members` stand in TGI's `parameters`. */
static int parse_parameters(const char *members)
{
    CLEANUP(text_release) struct text_buffer body = {0};
    text_printf(&body, "{\"inputs\": \"a\", \"parameters\": {%s}}", members);
    return parse(WIRE_FORM_GENERATE, body.data);
}

static void expect_refusal(int status, int code, const char *words)
{
    ck_assert_msg(status == code, "status %d: %s", status, err.message);
    ck_assert_msg(strstr(err.message, words), "'%s' lacks '%s'", err.message, words);
}

START_TEST(defaults_differ_by_dialect)
{
    ck_assert_ok(parse(WIRE_FORM_GENERATE, "{\"inputs\": \"a\"}"), err);
    ck_assert_float_eq(request.sampling.temperature, 0);
    ck_assert_int_eq(request.max_new_tokens, -1);
    ck_assert(!request.sampling.seeded && !request.style.echo && !request.style.score_reply);
    ck_assert_ok(parse(WIRE_FORM_COMPLETION, "{\"prompt\": \"a\"}"), err);
    ck_assert_float_eq(request.sampling.temperature, 1);
    ck_assert_int_eq(request.max_new_tokens, -1);
}
END_TEST

static const struct {
    const char *members;
    float temperature;
} temperatures[] = {
    {"\"do_sample\": true", 1},
    {"\"do_sample\": false, \"typical_p\": 0.95", 1},
    {"\"top_k\": 5", 1},
    {"\"temperature\": 2", 2},
    {"\"temperature\": 0, \"top_p\": 1, \"do_sample\": true", 0},
    {"\"temperature\": 1e-40", 0},
    {"\"temperature\": null, \"top_p\": null, \"seed\": 1, \"repetition_penalty\": 1.1", 0},
};

START_TEST(tgi_samples_only_when_asked)
{
    ck_assert_ok(parse_parameters(temperatures[_i].members), err);
    ck_assert_float_eq(request.sampling.temperature, temperatures[_i].temperature);
}
END_TEST

START_TEST(integers_and_reals_stand_for_each_other)
{
    ck_assert_ok(parse_parameters("\"max_new_tokens\": 64.0, \"latency_budget_ms\": 800, "
                                  "\"chunk_size\": 1.6e1, \"top_p\": 1"),
                 err);
    ck_assert_int_eq(request.max_new_tokens, 64);
    ck_assert_double_eq(request.budget.latency_ms, 800);
    ck_assert_double_eq(request.budget.chunk_size, 16);
}
END_TEST

static const struct {
    const char *members;
    uint64_t seed;
} seeds[] = {
    {"\"seed\": 0", 0},
    {"\"seed\": 42.0", 42},
    {"\"seed\": 9007199254740993", 9007199254740993},
    {"\"seed\": 9223372036854775807", INT64_MAX},
    {"\"seed\": 9223372036854775808", (uint64_t)INT64_MAX + 1},
    {"\"seed\" :\r\n 18446744073709551615", UINT64_MAX},
    {"\"seed\": \"18446744073709551614\"", UINT64_MAX - 1},
    {"\"x\": [\"seed\", -99999999999999999999999], \"seed\": 18446744073709551615", UINT64_MAX},
};

START_TEST(a_seed_is_any_unsigned_64_bit_integer)
{
    ck_assert_ok(parse_parameters(seeds[_i].members), err);
    ck_assert(request.sampling.seeded);
    ck_assert_uint_eq(request.sampling.seed, seeds[_i].seed);
}
END_TEST

START_TEST(text_arrives_whole)
{
    static const char expected[] = "a\0b \"seed\": 18446744073709551615 \\";
    ck_assert_ok(parse(WIRE_FORM_GENERATE,
                       "\xef\xbb\xbf{\r\n\"inputs\": \"a\\u0000b \\\"seed\\\": "
                       "18446744073709551615 \\\\\", \"x\": 18446744073709551615}\r\n"),
                 err);
    ck_assert_uint_eq(request.prompts->text.size, sizeof expected - 1);
    ck_assert_mem_eq(request.prompts->text.data, expected, sizeof expected);
}
END_TEST

static const char *const bad_parameters[][2] = {
    {"\"seed\": -1", "`seed`"},
    {"\"seed\": 1.5", "`seed`"},
    {"\"seed\": 18446744073709551616", "`seed`"},
    {"\"seed\": \"\"", "`seed`"},
    {"\"add_generation_prompt\": false", "`add_generation_prompt`"},
    {"\"max_new_tokens\": 0", "`max_new_tokens`"},
    {"\"max_new_tokens\": 1.5", "`max_new_tokens`"},
    {"\"max_new_tokens\": 4294967297", "`max_new_tokens`"},
    {"\"max_new_tokens\": 99999999999999999999", "`max_new_tokens`"},
    {"\"temperature\": -1", "`temperature`"},
    {"\"temperature\": \"1\"", "`temperature`"},
    {"\"top_p\": 1.5", "`top_p`"},
    {"\"details\": 1", "`details`"},
    {"\"stop\": [1]", "`stop`"},
    {"\"top_n_tokens\": 21", "`top_n_tokens`"},
    {"\"best_of\": 2", "`best_of` is not supported"},
    {"\"watermark\": true", "`watermark` is not supported"},
    {"\"grammar\": {\"type\": \"json\"}", "`grammar` is not supported"},
    {"\"latency_budget_ms\": 0", "`latency_budget_ms`"},
    {"\"latency_budget_ms\": \"800\"", "`latency_budget_ms`"},
    {"\"latency_budget_ms\": {}", "`latency_budget_ms`"},
    {"\"chunk_size\": 2.5", "`chunk_size`"},
    {"\"max_chunk_size\": 1e10", "`max_chunk_size`"},
    {"\"latency_budget\": 800", "did you mean `latency_budget_ms`"},
    {"\"latency_budget_seconds\": 1", "did you mean `latency_budget_ms`"},
    {"\"latency_bugdet_ms\": 800", "did you mean `latency_budget_ms`"},
    {"\"budget_ms\": 800", "did you mean `latency_budget_ms`"},
    {"\"budget\": 800", "did you mean `latency_budget_ms`"},
    {"\"first_token_ms\": 800", "did you mean `first_token_budget_ms`"},
    {"\"chunk_sizes\": [4]", "did you mean `chunk_size`"},
    {"\"max_chunk\": 4", "did you mean `max_chunk_size`"},
    {"\"options\": {\"chunk_size\": 4}", "`chunk_size` has no effect inside `options`"},
    {"\"chunk_size\": 4, \"budget\": {\"chunk_size\": 8}", "both 4 and 8"},
};

START_TEST(a_bad_field_is_refused_by_name)
{
    expect_refusal(parse_parameters(bad_parameters[_i][0]), -EINVAL, bad_parameters[_i][1]);
}
END_TEST

START_TEST(neutral_and_unknown_keys_pass)
{
    ck_assert_ok(
        parse(WIRE_FORM_CHAT,
              "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}], \"n\": 1.0,"
              "\"best_of\": 1, \"tools\": [], \"tool_choice\": \"None\", \"suffix\": \"\","
              "\"logit_bias\": {}, \"response_format\": {\"type\": \"text\"}, \"stop\": \"\","
              "\"cache_prompt\": false, \"thinking_budget\": 9, \"chunk_id\": 1,"
              "\"latency_budget\": null, \"modalities\": [\"text\"]}"),
        err);
    ck_assert_int_eq(request.stop_count, 0);
    ck_assert_double_eq(request.budget.latency_ms, 0);
}
END_TEST

static const char *const misplaced_budgets[] = {
    "{\"inputs\": \"a\", \"latency_budget_ms\": 80}",
    "{\"inputs\": \"a\", \"budget\": {\"latency_budget_ms\": 80}}",
    "{\"inputs\": \"a\", \"parameters\": {\"latencyBudgetMs\": 80}, \"latency_budget_ms\": 90}",
    "{\"prompt\": \"a\", \"parameters\": {\"latency_budget_ms\": 80}}",
    "{\"prompt\": \"a\", \"extra_body\": {\"X-Latency-Budget-Ms\": 80}}",
};

START_TEST(a_misplaced_budget_is_honoured)
{
    ck_assert_ok(parse(WIRE_FORM_ESTIMATE, misplaced_budgets[_i]), err);
    ck_assert_double_eq(request.budget.latency_ms, 80);
}
END_TEST

START_TEST(headers_give_budgets)
{
    struct wire_budget budget = {0};
    ck_assert_ok(wire_budget_from_text(&budget, "x-latency-budget-ms", "12.5 ", &err), err);
    ck_assert_ok(wire_budget_from_text(&budget, "latency_budget_ms", "99", &err), err);
    ck_assert_ok(wire_budget_from_text(&budget, "X-MAX-CHUNK-SIZE", "8", &err), err);
    ck_assert_ok(wire_budget_from_text(&budget, "X-Stainless-Timeout", "never", &err), err);
    ck_assert_double_eq(budget.latency_ms, 12.5);
    ck_assert_double_eq(budget.max_chunk_size, 8);
    const char *const bad[] = {"", "800ms", "nan", "inf", "-1", "0x10", "1,5", NULL};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        expect_refusal(wire_budget_from_text(&budget, "X-Latency-Budget-Ms", bad[i], &err), -EINVAL,
                       "`X-Latency-Budget-Ms`");
    expect_refusal(wire_budget_from_text(&budget, "X-Latency-Budget", "1", &err), -EINVAL,
                   "did you mean");
}
END_TEST

START_TEST(a_large_body_shows_its_budget_at_either_end)
{
    CLEANUP(text_release) struct text_buffer body = {0};
    text_printf(&body,
                "{\"first_token_budget_ms\":5,\"inputs\": \"%10000s\\\"latency_budget_ms\\\": 1,\","
                "\"parameters\": {\"latency_budget_ms\": 80.5}}",
                "");
    struct wire_budget budget = {0};
    wire_budget_peek(&budget, wire_text_of(&body));
    ck_assert_double_eq(budget.first_token_ms, 5);
    ck_assert_double_eq(budget.latency_ms, 80.5);
}
END_TEST

START_TEST(request_start_comes_in_any_unit)
{
    const char *const same[] = {"t=1700000000.125", "1700000000125", "T=1700000000125000",
                                "1700000000125000000"};
    double time;
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        ck_assert_ok(wire_request_start(&time, same[i], &err), err);
        ck_assert_double_eq_tol(time, 1700000000.125, 1e-6);
    }
    expect_refusal(wire_request_start(&time, "t=", &err), -EINVAL, "X-Request-Start");
    expect_refusal(wire_request_start(&time, "12", &err), -EINVAL, "X-Request-Start");
}
END_TEST

START_TEST(prompts_take_four_shapes)
{
    ck_assert_ok(parse(WIRE_FORM_COMPLETION, "{\"prompt\": [1, 2.0]}"), err);
    ck_assert(request.prompt_count == 1 && request.prompts->id_count == 2);
    ck_assert_ok(parse(WIRE_FORM_COMPLETION, "{\"prompt\": [[1], [2, 3], \"a\"]}"), err);
    ck_assert_int_eq(request.prompt_count, 3);
    ck_assert_int_eq(request.prompts[1].ids[1], 3);
    ck_assert_str_eq(request.prompts[2].text.data, "a");
    expect_refusal(parse(WIRE_FORM_COMPLETION, "{\"prompt\": [1, -1]}"), -EINVAL, "item 1");
    expect_refusal(parse(WIRE_FORM_COMPLETION, "{\"prompt\": [\"a\", 1]}"), -EINVAL, "`prompt`");
}
END_TEST

START_TEST(messages_take_text_parts)
{
    ck_assert_ok(parse(WIRE_FORM_CHAT, "{\"messages\": [{\"role\": \"Developer\", \"content\": ["
                                       "{\"type\": \"text\", \"text\": \"a\"},"
                                       "{\"type\": \"text\", \"text\": \"b\"}]},"
                                       "{\"role\": \"assistant\", \"content\": null}],"
                                       "\"max_tokens\": 1, \"max_completion_tokens\": 2}"),
                 err);
    ck_assert_str_eq(request.messages[0].role, "system");
    ck_assert_str_eq(request.messages[0].content.data, "ab");
    ck_assert_int_eq(request.max_new_tokens, 2);
    expect_refusal(parse(WIRE_FORM_CHAT, "{\"messages\": [{\"role\": \"user\", \"content\": "
                                         "[{\"type\": \"image_url\"}]}]}"),
                   -EINVAL, "`messages[0]`: `content` of type `image_url`");
    expect_refusal(parse(WIRE_FORM_CHAT, "{\"messages\": [{\"role\": \"user\\u0000\"}]}"), -EINVAL,
                   "`role`");
    expect_refusal(
        parse(WIRE_FORM_CHAT, "{\"messages\": [{\"role\": \"assistant\", \"tool_calls\": [{}]}]}"),
        -EINVAL, "`tool_calls`");
}
END_TEST

static const char *const malformed[][2] = {
    {"", "empty"},
    {"[]", "must be a JSON object"},
    {"{\"inputs\": \"a\",}", "line 1"},
    {"{\"inputs\": \"\xc3\"}", "not JSON"},
    {"{\"inputs\": \"a\\", "not JSON"},
    {"\xff\xfe{", "UTF-16"},
    {"{\"parameters\": {\"chunk_size\": 4}, \"parameters\": {}}", "duplicate"},
};

START_TEST(a_malformed_body_says_why)
{
    expect_refusal(parse(WIRE_FORM_GENERATE, malformed[_i][0]), -EBADMSG, malformed[_i][1]);
}
END_TEST

static int parse_list(const char *name, const char *item, int count)
{
    CLEANUP(text_release) struct text_buffer body = {0};
    text_printf(&body, "{%s\"%s\": [%s", strcmp(name, "prompt") ? "\"prompt\": \"a\", " : "", name,
                item);
    for (int i = 1; i < count; i++) {
        text_append(&body, ",", 1);
        text_append(&body, item, strlen(item));
    }
    text_printf(&body, "]}");
    return parse(WIRE_FORM_COMPLETION, body.data);
}

START_TEST(limits_are_as_stated)
{
    ck_assert_ok(parse_list("prompt", "\"a\"", WIRE_MAX_PROMPTS), err);
    expect_refusal(parse_list("prompt", "\"a\"", WIRE_MAX_PROMPTS + 1), -EINVAL, "limit is 256");
    ck_assert_ok(parse_list("stop", "\"a\"", WIRE_MAX_STOPS), err);
    expect_refusal(parse_list("stop", "\"a\"", WIRE_MAX_STOPS + 1), -EINVAL, "limit is 64");
    expect_refusal(parse_list("x", "{}", WIRE_MAX_CONTAINERS), -E2BIG, "arrays and objects");
    expect_refusal(parse_list("x", "0", WIRE_MAX_VALUES + 1), -E2BIG, "values");
    expect_refusal(parse_list("x", "\"\"", WIRE_MAX_STRINGS), -E2BIG, "strings");
    expect_refusal(parse_list("x", "[", WIRE_MAX_DEPTH), -E2BIG, "deeper");
    ck_assert_ok(parse_list("x", "\"[[{{\"", WIRE_MAX_DEPTH), err);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("request");
    tcase_add_checked_fixture(tests, NULL, release);
    tcase_add_test(tests, defaults_differ_by_dialect);
    tcase_add_loop_test(tests, tgi_samples_only_when_asked, 0, COUNT_OF(temperatures));
    tcase_add_test(tests, integers_and_reals_stand_for_each_other);
    tcase_add_loop_test(tests, a_seed_is_any_unsigned_64_bit_integer, 0, COUNT_OF(seeds));
    tcase_add_test(tests, text_arrives_whole);
    tcase_add_loop_test(tests, a_bad_field_is_refused_by_name, 0, COUNT_OF(bad_parameters));
    tcase_add_test(tests, neutral_and_unknown_keys_pass);
    tcase_add_loop_test(tests, a_misplaced_budget_is_honoured, 0, COUNT_OF(misplaced_budgets));
    tcase_add_test(tests, headers_give_budgets);
    tcase_add_test(tests, a_large_body_shows_its_budget_at_either_end);
    tcase_add_test(tests, request_start_comes_in_any_unit);
    tcase_add_test(tests, prompts_take_four_shapes);
    tcase_add_test(tests, messages_take_text_parts);
    tcase_add_loop_test(tests, a_malformed_body_says_why, 0, COUNT_OF(malformed));
    tcase_add_test(tests, limits_are_as_stated);
    Suite *suite = suite_create("request");
    suite_add_tcase(suite, tests);
    return suite;
}
