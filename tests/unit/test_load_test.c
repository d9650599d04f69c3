/* The load test's requests and its arithmetic, with no server. */
#include "cli/bench_load.h"
#include "cli/bench_score.h"
#include "cli/bench_text.h"
#include "engine/base/json_file.h"
#include "tests/unit/suite.h"

#include <math.h>
#include <string.h>

static const struct idle_times idle = {
    .bytes_per_token = 4, .count = 3, .points = {{100, 1, 0.1}, {400, 4, 0.1}, {1600, 64, 0.4}}};

START_TEST(idle_times_follow_a_power_law)
{
    ck_assert_double_eq_tol(idle_time(&idle, 50, 1), 0.5, 1e-9);
    ck_assert_double_eq_tol(idle_time(&idle, 400, 11), 5, 1e-9);
    ck_assert_double_eq_tol(idle_time(&idle, 800, 11), 16 + 2, 1e-9);
    ck_assert_double_eq_tol(idle_time(&idle, 3200, 1), 256, 1e-9);
}

START_TEST(the_default_workload_is_mostly_short)
{
    struct offer offers[100];
    double rate = workload_draw(offers, &load_defaults.workload, &idle), work = 0;
    int under_1000 = 0, over_4000 = 0;
    for (int i = 0; i < 100; i++) {
        ck_assert(offers[i].prompt_tokens >= 300 && offers[i].prompt_tokens <= 6000);
        ck_assert(offers[i].new_tokens >= 32 && offers[i].new_tokens <= 128);
        ck_assert(offers[i].budget >= 1.5 * offers[i].idle &&
                  offers[i].budget <= 6 * offers[i].idle);
        ck_assert(i == 0 || offers[i].arrival >= offers[i - 1].arrival);
        under_1000 += offers[i].prompt_tokens < 1000;
        over_4000 += offers[i].prompt_tokens > 4000;
        work += offers[i].idle;
    }
    ck_assert(under_1000 == 63 || under_1000 == 64);
    ck_assert(over_4000 == 7 || over_4000 == 8);
    ck_assert_double_eq_tol(rate * work, 100, 1e-9);
    ck_assert_double_eq_tol(offers[99].arrival * rate, 99, 8);
}

START_TEST(a_seed_gives_the_same_requests_at_every_rate)
{
    struct offer slow[100], fast[100], other[100];
    struct workload workload = load_defaults.workload;
    workload.rate = 1;
    workload_draw(slow, &workload, &idle);
    workload.rate = 4;
    workload_draw(fast, &workload, &idle);
    workload.seed++;
    workload_draw(other, &workload, &idle);
    for (int i = 0; i < 100; i++) {
        ck_assert_double_eq(slow[i].budget, fast[i].budget);
        ck_assert_double_eq(slow[i].arrival, 4 * fast[i].arrival);
        ck_assert_double_ne(other[i].budget, fast[i].budget);
    }
}

START_TEST(an_excerpt_wraps_and_keeps_characters_whole)
{
    CLEANUP(text_release) struct text_buffer text = {0};
    CLEANUP(text_release) struct text_buffer excerpt = {0};
    text_printf(&text, "aé語b");
    bench_text_excerpt(&excerpt, &text, 2.5 / 7, 6);
    ck_assert_str_eq(excerpt.data, "語baé");
}

#define USAGE(tokens) "\"usage\": {\"prompt_tokens\": 9, \"completion_tokens\": " #tokens "}"
#define BUDGET(size) "\"budget\": {\"chunk_size\": " #size ", \"predicted_ms\": 450}"

/* Each was offered a budget of one second for 10 tokens. */
static const struct {
    long status;
    double elapsed;
    const char *reply;
} replies[] = {
    {200, 0.5, "{" USAGE(10) ", " BUDGET(1) "}"},
    {200, 1.004, "data: {" BUDGET(4) "}\r\n\r\ndata:{" USAGE(10) "}\n\ndata: [DONE]\n\n"},
    {200, 1.006, "{" USAGE(6) ", \"choices\": [{\"finish_reason\": \"stop\"}]}"},
    {200, 0.999, "{" USAGE(3) ", " BUDGET(4) "}"},
    {0, 1.25, ""},
    {429, 0.002, "{}"},
    {422, 0.004, "{\"min_budget_ms\": 2000}"},
    {422, 0.001, "too long \xe8"},
    {200, 0.1, "not JSON"},
};

static double number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    ck_assert_msg(json_is_number(value), "no %s", key);
    return json_number_value(value);
}

START_TEST(every_reply_is_counted_once)
{
    enum { COUNT = COUNT_OF(replies) };
    struct offer offers[COUNT];
    struct exchange exchanges[COUNT + 2] = {[COUNT] = {.status = 200, .elapsed = 0.003}};
    for (int i = 0; i < COUNT; i++) {
        offers[i] = (struct offer){.new_tokens = 10, .budget = 1, .idle = 0.5};
        exchanges[i] = (struct exchange){.status = replies[i].status,
                                         .elapsed = replies[i].elapsed,
                                         .abandoned = !replies[i].status};
        text_printf(&exchanges[i].body, "{}");
        text_printf(&exchanges[i].reply, "%s", replies[i].reply);
    }
    CLEANUP(json_decref) json_t *score = load_score(offers, exchanges, COUNT + 2, 6);
    exchanges_free(exchanges, COUNT + 2);

    static const struct {
        const char *key;
        double value;
    } expected[] = {
        {"offered", 9},
        {"on_time_share", 2.0 / 9},
        {"admitted", 5},
        {"whole_share_of_admitted", 0.6},
        {"cut_short", 1},
        {"abandoned", 1},
        {"late", 2},
        {"refused", 2},
        {"failed", 2},
        {"tokens_asked", 90},
        {"tokens_delivered", 29},
        {"tokens_on_time", 23},
        {"intensity", 3},
        {"health_failed", 0},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        ck_assert_msg(number(score, expected[i].key) == expected[i].value, "%s", expected[i].key);
    ck_assert_double_eq_tol(number(json_object_get(score, "overshoot_ms"), "median"), 6, 1e-6);
    ck_assert_double_eq(number(json_object_get(score, "refusal_ms"), "p99"), 4);
    ck_assert_double_eq(number(json_object_get(score, "health_ms"), "count"), 1);
    ck_assert_double_eq_tol(number(json_object_get(score, "prediction_error_percent"), "median"),
                            10, 1e-6);
    ck_assert_double_eq(number(json_object_get(score, "chunk_sizes"), "4"), 2);
    ck_assert_str_eq(json_string_value(json_object_get(score, "first_failure")),
                     "status 422: too long ?");
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("load test");
    TCase *tests = tcase_create("load test");
    tcase_add_test(tests, idle_times_follow_a_power_law);
    tcase_add_test(tests, the_default_workload_is_mostly_short);
    tcase_add_test(tests, a_seed_gives_the_same_requests_at_every_rate);
    tcase_add_test(tests, an_excerpt_wraps_and_keeps_characters_whole);
    tcase_add_test(tests, every_reply_is_counted_once);
    suite_add_tcase(suite, tests);
    return suite;
}
