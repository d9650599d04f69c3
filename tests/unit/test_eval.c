/* The statistics, passages and scores of `catd eval`. */
#include "engine/base/json_file.h"
#include "engine/eval/questions.h"
#include "tests/unit/suite.h"

enum { LENGTH = 2048 };

/* Tables give t = 4.3027 for 2 degrees of freedom, and 2.2010 for 11. */
START_TEST(a_mean_has_students_interval)
{
    struct tally three = {0}, twelve = {0};
    for (int i = 1; i <= 12; i++) {
        tally_add(&three, i, i <= 3);
        tally_add(&twelve, 5 * i, 5);
    }
    ck_assert_double_eq_tol(tally_mean(&three).low, 2 - 4.3027 / sqrt(3), 1e-3);
    ck_assert_double_eq_tol(tally_mean(&twelve).value, 6.5, 1e-12);
    ck_assert_double_eq_tol(tally_mean(&twelve).high, 6.5 + 2.2010 * sqrt(13.0 / 12), 3e-3);
}

START_TEST(one_group_gives_no_interval)
{
    struct tally tally = {0};
    ck_assert_double_nan(tally_mean(&tally).value);
    tally_add(&tally, 6, 2);
    ck_assert_double_eq(tally_mean(&tally).value, 3);
    ck_assert_double_nan(tally_mean(&tally).low);
}

START_TEST(a_share_is_less_certain_when_groups_differ)
{
    struct tally even = {0}, lumpy = {0}, none = {0};
    for (int i = 0; i < 10; i++) {
        tally_add(&even, 5, 10);
        tally_add(&lumpy, i % 2 * 10, 10);
        tally_add(&none, 0, 1);
    }
    /* Wilson's intervals for 50 of 100, 4.5 of 9 and 0 of 10. */
    ck_assert_double_eq_tol(tally_share(&even).low, 0.4038, 1e-4);
    ck_assert_double_eq_tol(tally_share(&lumpy).low, 0.2265, 1e-4);
    ck_assert_double_eq_tol(tally_share(&none).high, 0.2775, 1e-4);
}

static const struct {
    const char *reply;
    struct answer_score score;
} replies[] = {
    {" the Denver BRONCOS.", {1, 1, 1}}, {"It was Denver Broncos", {0, 2.0 / 3, 1}},
    {"Broncos Denver", {0, 1, 0}},       {"Denver Denver", {0, 0.5, 0}},
    {"Orange crush", {1, 1, 1}},         {"", {0, 0, 0}},
};

START_TEST(answers_are_scored_as_in_squad)
{
    CLEANUP(json_decref)
    json_t *answers = json_pack("[{s:s}, {s:s}]", "text", "Denver Broncos", "text", "Orange Crush");
    struct answer_score score = answer_score(replies[_i].reply, answers);
    ck_assert_double_eq(score.exact_match, replies[_i].score.exact_match);
    ck_assert_double_eq_tol(score.f1, replies[_i].score.f1, 1e-12);
    ck_assert_double_eq(score.contained, replies[_i].score.contained);
}

/* With a token for each byte. */
static int plant(struct passage *passage, const char *sentence, int copies, enum recall_test test,
                 struct error *err)
{
    static int32_t ids[LENGTH + PASSAGE_TAIL];
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = NULL;
    CLEANUP(text_release) struct text_buffer prose = {0};
    TRY(tokenizer_open(&tokenizer, test_data("conformance/cat/tokenizer.json"), err));
    for (int i = 0; i < copies; i++)
        text_printf(&prose, "%s", sentence);
    *passage = (struct passage){.ids = ids, .length = LENGTH, .tail = PASSAGE_TAIL};
    return passage_plant(passage, tokenizer, text_of(prose.data), test, &(struct random){1}, err);
}

START_TEST(facts_lie_evenly_outside_the_exact_window)
{
    struct passage passage;
    struct error err;
    ck_assert_ok(plant(&passage, " Café au lait.", 5000, _i, &err), err);
    ck_assert_int_eq(passage.filled, LENGTH + PASSAGE_TAIL);
    ck_assert_int_eq(passage.probe_count, PASSAGE_PROBES);
    for (int i = 0; i < PASSAGE_PROBES; i++) {
        const struct probe *probe = &passage.probes[i];
        const int32_t *found = memmem(passage.ids, LENGTH * sizeof(int32_t), probe->ids,
                                      probe->count * sizeof(int32_t));
        ck_assert_ptr_nonnull(found);
        int due = (2 * i + 1) * (LENGTH - 384) / 16;
        ck_assert(found - passage.ids > due && found - passage.ids <= due + 16);
        ck_assert_int_eq(probe->depth, i / 2);
        ck_assert_int_ge(probe->count - probe->asked, 5);
    }
}

START_TEST(text_without_spaces_is_cut_between_characters)
{
    struct passage passage;
    struct error err;
    ck_assert_ok(plant(&passage, "語", 50000, RECALL_CODES, &err), err);
    ck_assert_int_eq(passage.filled, LENGTH + PASSAGE_TAIL);
}

START_TEST(a_short_text_is_refused)
{
    struct passage passage;
    struct error err;
    ck_assert_int_eq(plant(&passage, " Short.", 20, RECALL_CODES, &err), -EINVAL);
    ck_assert_str_eq(err.message, "the text is too short for 2176 tokens");
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("eval");
    TCase *tests = tcase_create("eval");
    tcase_add_test(tests, a_mean_has_students_interval);
    tcase_add_test(tests, one_group_gives_no_interval);
    tcase_add_test(tests, a_share_is_less_certain_when_groups_differ);
    tcase_add_loop_test(tests, answers_are_scored_as_in_squad, 0, COUNT_OF(replies));
    tcase_add_loop_test(tests, facts_lie_evenly_outside_the_exact_window, 0, RECALL_TESTS);
    tcase_add_test(tests, text_without_spaces_is_cut_between_characters);
    tcase_add_test(tests, a_short_text_is_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
