/* The steps of tuning a predictor, and their gradients against differences. */
#include "engine/adapt/choice.h"
#include "engine/adapt/rehearsal.h"
#include "engine/adapt/scorer.h"
#include "tests/unit/models.h"
#include "tests/unit/suite.h"

static struct loaded *open_dense(const char *weights)
{
    return open_test_model("conformance/dense",
                           (struct engine_options){.weights = weights, .kv = "f32"});
}

static float *random_floats(size_t count, struct random *random)
{
    float *values = calloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_normal(random);
    return values;
}

static void compose(struct lesson *lesson, const struct loaded *loaded, struct random *random)
{
    int32_t text[LESSON_TOKENS];
    for (int i = 0; i < LESSON_TOKENS; i++)
        text[i] = random_below(random, 256);
    struct error err;
    ck_assert_ok(lesson_compose(lesson, text, loaded->tokenizer, random, &err), err);
}

static struct rehearsal *rehearse(struct lesson *lesson, const struct loaded *loaded)
{
    struct rehearsal *rehearsal;
    struct error err;
    compose(lesson, loaded, &(struct random){1});
    ck_assert_ok(rehearsal_open(&rehearsal, loaded, &err), err);
    ck_assert_ok(rehearsal_read(rehearsal, lesson, NULL, &err), err);
    return rehearsal;
}

static int count_entries(const struct loaded *loaded)
{
    const struct stack_spec *spec = &model_info(loaded->model)->spec->decoder;
    return spec->layers * spec->kv_heads * LESSON_OLD;
}

START_TEST(a_rehearsal_predicts_as_the_served_model_does)
{
    CLEANUP(loaded_close) struct loaded *loaded = open_dense(_i ? "int8" : "f32");
    struct lesson lesson;
    CLEANUP(rehearsal_close) struct rehearsal *rehearsal = rehearse(&lesson, loaded);
    CLEANUP(free)
    float *logits = run_alone(loaded, loaded_layout(loaded, 1, LESSON_PROMPT, false), lesson.ids,
                              LESSON_TOKENS, SPAN_TOKENS);
    size_t vocabulary = model_info(loaded->model)->vocabulary;
    for (int i = 0; i < LESSON_TAIL - 1; i++) {
        const float *served = logits + (LESSON_PROMPT + i) * vocabulary;
        const float *exact = rehearsal_exact(rehearsal, i);
        for (size_t token = 1; token < vocabulary; token++)
            ck_assert_float_eq_tol(logf(exact[token] / exact[0]), served[token] - served[0],
                                   _i ? 0.3F : 1e-3F);
    }
    CLEANUP(free) bool *kept = malloc(count_entries(loaded));
    memset(kept, true, count_entries(loaded));
    ck_assert_double_eq(rehearsal_divergence(rehearsal, kept), 0);
}

/* In each list, the kept entry and the dropped one that are said to matter most change sides. The
 * divergence is curved, so the change is compared with the mean of the estimates on both sides. */
START_TEST(an_entrys_effect_is_what_changing_it_does)
{
    CLEANUP(loaded_close) struct loaded *loaded = open_dense("f32");
    struct lesson lesson;
    CLEANUP(rehearsal_close) struct rehearsal *rehearsal = rehearse(&lesson, loaded);
    int entries = count_entries(loaded);
    CLEANUP(free) bool *kept = calloc(entries, sizeof *kept);
    CLEANUP(free) float *effects = calloc(entries, sizeof *effects);
    CLEANUP(free) float *changed = calloc(entries, sizeof *changed);
    for (int i = 0; i < entries; i++)
        kept[i] = i % 4 == 0;
    double divergence = rehearsal_divergence(rehearsal, kept);
    rehearsal_effects(effects, rehearsal);
    for (int trial = 0; trial < 2 * entries / LESSON_OLD; trial++) {
        int first = trial / 2 * LESSON_OLD, best = first + trial % 2;
        for (int i = best; i < first + LESSON_OLD; i++)
            if (kept[i] == kept[best] && fabsf(effects[i]) > fabsf(effects[best]))
                best = i;
        kept[best] = !kept[best];
        double change =
            (rehearsal_divergence(rehearsal, kept) - divergence) * (kept[best] ? 1 : -1);
        rehearsal_effects(changed, rehearsal);
        kept[best] = !kept[best];
        ck_assert_double_eq_tol((effects[best] + changed[best]) / 2 / change, 1, 0.05);
    }
}

#define TEMPERATURE 0.5F

enum { LISTS = 3, ENTRIES = LISTS * LESSON_OLD };

/* Sums, over one span's entries, their chances to stay, or those times `values`. */
static double sum_chances(const struct choosing *choosing, int span, double cut,
                          const float *values)
{
    double sum = 0;
    for (int i = 0; i < ENTRIES; i++)
        if (i % LESSON_OLD / SPAN_TOKENS == span && i % LESSON_OLD >= SINK_TOKENS)
            sum += (values ? values[i] : 1) / (1 + exp((cut - choosing->scores[i]) / TEMPERATURE));
    return sum;
}

/* The expected loss, at the cut that leaves `quota` entries. */
static double soft_loss(const struct choosing *choosing, int span, double quota,
                        const float *effects)
{
    double cut = 0;
    for (int halvings = -3; halvings < 40; halvings++)
        cut += ldexp(sum_chances(choosing, span, cut, NULL) > quota ? 1 : -1, -halvings);
    return sum_chances(choosing, span, cut, effects);
}

START_TEST(a_choice_keeps_the_quota_and_has_the_soft_gradient)
{
    enum { CHUNK_SIZE = 4 };
    struct error err;
    struct choosing choosing;
    struct random random = {2};
    CLEANUP(arena_release) struct arena arena = {0};
    choosing_place(&choosing, &arena, LISTS);
    ck_assert_ok(arena_map(&arena, &err), err);
    choosing_place(&choosing, &arena, LISTS);
    CLEANUP(free) float *effects = random_floats(ENTRIES, &random);
    for (int i = 0; i < ENTRIES; i++) {
        choosing.scores[i] = (float)random_normal(&random);
        effects[i] += 1;
    }
    choosing_forward(&choosing, CHUNK_SIZE);
    int kept = 0, against_score = 0;
    for (int i = 0; i < ENTRIES; i++) {
        int token = i % LESSON_OLD;
        kept += choosing.kept[i];
        against_score +=
            choosing.kept[i] !=
            (token < SINK_TOKENS || choosing.scores[i] >= choosing.cuts[token / SPAN_TOKENS]);
    }
    ck_assert_int_eq(kept, (long)LISTS * (SINK_TOKENS + (LESSON_OLD - SINK_TOKENS) / CHUNK_SIZE));
    ck_assert_int_eq(against_score, 0);

    static float d_scores[ENTRIES];
    memset(d_scores, 0, sizeof d_scores);
    choosing_backward(d_scores, &choosing, effects, TEMPERATURE);
    for (int i = 0; i < ENTRIES; i += 97) {
        int span = i % LESSON_OLD / SPAN_TOKENS;
        double quota = sum_chances(&choosing, span, choosing.cuts[span], NULL);
        double before = soft_loss(&choosing, span, quota, effects);
        choosing.scores[i] += 1e-3F;
        double slope = (soft_loss(&choosing, span, quota, effects) - before) / 1e-3;
        ck_assert_double_eq_tol(d_scores[i], slope, 5e-3);
    }
}

enum { WIDTH = 64, FEATURES = LISTS * WIDTH, INPUTS = FEATURES * LESSON_OLD };
static const struct stack_spec three_layers = {.width = WIDTH, .layers = LISTS, .kv_heads = 1};

static struct scorer *random_scorer(int exit_layer, struct random *random)
{
    struct scorer *scorer = scorer_new(&three_layers, exit_layer);
    for (size_t i = 0; i < scorer->size; i++)
        scorer->values[i] = (float)random_normal(random);
    return scorer;
}

static double dot(const float *x, const float *y, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)x[i] * y[i];
    return sum;
}

/* Scores are linear in the scorer, so its product with the gradient is theirs with d_scores. */
START_TEST(a_scorers_gradient_is_its_transpose)
{
    struct random random = {3};
    CLEANUP(free) struct scorer *scorer = random_scorer(_i, &random);
    CLEANUP(free) struct scorer *gradient = scorer_new(&three_layers, _i);
    CLEANUP(free) float *inputs = random_floats(INPUTS, &random);
    CLEANUP(free) float *d_scores = random_floats(ENTRIES, &random);
    CLEANUP(free) float *scores = random_floats(ENTRIES, &random);
    scorer_forward(scores, scorer, inputs);
    scorer_backward(gradient, d_scores, inputs);
    ck_assert_double_eq_tol(dot(scorer->values, gradient->values, scorer->size),
                            dot(scores, d_scores, ENTRIES), 0.01);
    for (float *value = gradient->values; value < gradient->exit_biases + scorer->exit_lists;
         value++)
        ck_assert_float_ne(*value, 0);
}

START_TEST(a_shared_row_has_the_sum_of_its_rows_gradients)
{
    struct random random = {7};
    CLEANUP(free) struct scorer *gradient = random_scorer(_i, &random);
    CLEANUP(free) struct scorer *moved = scorer_new(&three_layers, _i);
    CLEANUP(free) float *row = random_floats(WIDTH, &random);
    float sum[WIDTH] = {0};
    scorer_add_to_rows(moved, row);
    scorer_sum_rows(sum, gradient);
    ck_assert_double_eq_tol(dot(moved->values, gradient->values, moved->size), dot(row, sum, WIDTH),
                            1e-4);
    ck_assert_float_eq(moved->weights[0], 0);
    ck_assert_float_eq(moved->weights[WIDTH], row[0]);
}

START_TEST(substituted_inputs_give_the_same_scores)
{
    struct random random = {4};
    CLEANUP(free) struct scorer *scorer = random_scorer(_i, &random);
    CLEANUP(free) float *inputs = random_floats(INPUTS, &random);
    CLEANUP(free) float *scales = random_floats(FEATURES, &random);
    CLEANUP(free) float *shifts = random_floats(FEATURES, &random);
    static float changed[INPUTS], before[ENTRIES], after[ENTRIES];
    for (int i = 0; i < INPUTS; i++) {
        int feature = i / (LESSON_OLD * WIDTH) * WIDTH + i % WIDTH;
        changed[i] = scales[feature] * inputs[i] + shifts[feature];
    }
    scorer_forward(before, scorer, changed);
    scorer_substitute(scorer, scales, shifts);
    scorer_forward(after, scorer, inputs);
    for (int i = 0; i < ENTRIES; i++)
        ck_assert_float_eq_tol(before[i], after[i], 1e-3F);
}

static bool holds(const int32_t *ids, int count, const int32_t *part, int part_count)
{
    return memmem(ids, count * sizeof *ids, part, part_count * sizeof *part) != NULL;
}

START_TEST(a_lessons_answers_lie_in_its_prompt)
{
    CLEANUP(loaded_close) struct loaded *loaded = open_dense("f32");
    struct random random = {5};
    int probes = 0;
    for (int round = 0; round < 20; round++) {
        struct lesson lesson;
        compose(&lesson, loaded, &random);
        ck_assert_int_eq(lesson.passage.filled, LESSON_TOKENS);
        for (int i = 0; i < lesson.passage.probe_count; i++, probes++) {
            const struct probe *probe = &lesson.passage.probes[i];
            ck_assert(holds(lesson.ids, LESSON_PROMPT, probe->ids + probe->asked,
                            probe->count - probe->asked));
        }
    }
    ck_assert_int_gt(probes, 100);
}

/* A token of this model is a byte. */
START_TEST(lessons_share_no_phrase_with_the_recall_tests)
{
    enum { PHRASE = 10, LESSONS = 100, LENGTH = 1024 };
    CLEANUP(loaded_close) struct loaded *loaded = open_dense("f32");
    struct random random = {6};
    static int32_t taught[LESSONS][LESSON_TOKENS], ids[LENGTH + PASSAGE_TAIL];
    for (int i = 0; i < LESSONS; i++) {
        struct lesson lesson;
        compose(&lesson, loaded, &random);
        memcpy(taught[i], lesson.ids, sizeof lesson.ids);
    }
    static char prose[2 * LENGTH];
    for (size_t i = 0; i < sizeof prose; i++)
        prose[i] = " ."[i % 2];
    struct error err;
    struct passage test = {.ids = ids, .length = LENGTH, .tail = PASSAGE_TAIL};
    for (int round = 0; round < 4; round++) {
        ck_assert_ok(passage_plant(&test, loaded->tokenizer, (struct text){prose, sizeof prose}, _i,
                                   &random, &err),
                     err);
        ck_assert_int_eq(test.probe_count, PASSAGE_PROBES);
        for (const struct probe *probe = test.probes; probe < test.probes + PASSAGE_PROBES; probe++)
            for (int i = 0; i + PHRASE <= probe->asked; i++)
                ck_assert(
                    !holds((int32_t *)taught, LESSONS * LESSON_TOKENS, probe->ids + i, PHRASE));
    }
}

Suite *test_suite(void)
{
    TCase *tests = tcase_create("tuning");
    tcase_add_loop_test(tests, a_rehearsal_predicts_as_the_served_model_does, 0, 2);
    tcase_add_test(tests, an_entrys_effect_is_what_changing_it_does);
    tcase_add_test(tests, a_choice_keeps_the_quota_and_has_the_soft_gradient);
    tcase_add_loop_test(tests, a_scorers_gradient_is_its_transpose, 0, LISTS);
    tcase_add_loop_test(tests, a_shared_row_has_the_sum_of_its_rows_gradients, 0, LISTS);
    tcase_add_loop_test(tests, substituted_inputs_give_the_same_scores, 0, LISTS);
    tcase_add_test(tests, a_lessons_answers_lie_in_its_prompt);
    tcase_add_loop_test(tests, lessons_share_no_phrase_with_the_recall_tests, 0, RECALL_TESTS);
    Suite *suite = suite_create("tuning");
    suite_add_tcase(suite, tests);
    return suite;
}
