/* The sampler against a reference that sorts the vocabulary, as `transformers` does. */
#include "engine/base/random.h"
#include "engine/sample/sampler.h"
#include "tests/unit/suite.h"

#include <string.h>

enum { VOCABULARY = 1500, PADDED = ROUND_UP(VOCABULARY, 64), DRAWS = 4000, PROMPT = 3 };
enum shape { PEAKED, BROAD, TIED, FLAT, SHAPES };

static _Alignas(64) float logits[PADDED];
static struct sampler *sampler;
static const int32_t history[] = {7, 1499, 7, 64, 7, 64, 900};

static void setup(void)
{
    sampler = sampler_new(VOCABULARY, kernels_best());
    ck_assert_ptr_nonnull(sampler);
}

static void teardown(void)
{
    sampler_free(sampler);
}

static void fill_logits(enum shape shape)
{
    static const double spreads[SHAPES] = {[PEAKED] = 4, [BROAD] = 1, [TIED] = 2};
    struct random random = {shape};
    for (int id = 0; id < PADDED; id++) {
        double logit = spreads[shape] * random_normal(&random);
        logits[id] = id >= VOCABULARY ? -INFINITY : (float)(shape == TIED ? round(logit) : logit);
    }
    /* Penalties should fall on tokens that matter. */
    for (size_t i = 0; i < COUNT_OF(history); i++)
        logits[history[i]] = (float)(3 * spreads[shape]);
}

static int32_t pick(const struct sampling *sampling)
{
    return sampler_pick(sampler, sampling, logits, history, PROMPT, COUNT_OF(history));
}

struct entry {
    double key, probability;
    int id;
};

static int by_key(const void *a, const void *b)
{
    const struct entry *x = a, *y = b;
    return x->key > y->key ? -1 : x->key < y->key ? 1 : x->id - y->id;
}

static void normalise(struct entry *entries, int count)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += entries[i].probability;
    for (int i = 0; i < count; i++)
        entries[i].probability /= total;
}

static int reaching(struct entry *entries, int count, double mass)
{
    normalise(entries, count);
    int kept = 0;
    do
        mass -= entries[kept++].probability;
    while (kept < count && mass > 0);
    return kept;
}

static int with_ties(const struct entry *entries, int count, int kept)
{
    while (kept < count && entries[kept].key == entries[kept - 1].key)
        kept++;
    return kept;
}

static double penalised(const struct sampling *sampling, int id)
{
    int in_all = 0, in_reply = 0;
    for (int i = 0; i < (int)COUNT_OF(history); i++) {
        in_all += history[i] == id;
        in_reply += history[i] == id && i >= PROMPT;
    }
    double logit = logits[id];
    if (in_all)
        logit *= logit < 0 ? sampling->repetition_penalty : 1.0 / sampling->repetition_penalty;
    return logit - in_reply * (double)sampling->frequency_penalty -
           (in_reply ? sampling->presence_penalty : 0);
}

/* The tokens that may be drawn, with their probabilities. */
static int reference(struct entry *entries, const struct sampling *sampling)
{
    int count = VOCABULARY;
    for (int id = 0; id < count; id++) {
        double key = penalised(sampling, id) / sampling->temperature;
        entries[id] = (struct entry){key, exp(key), id};
    }
    qsort(entries, count, sizeof *entries, by_key);
    if (sampling->top_k)
        count = with_ties(entries, count, MIN(sampling->top_k, count));
    if (sampling->top_p < 1)
        count = reaching(entries, count, sampling->top_p);
    while (entries[count - 1].probability < sampling->min_p * entries[0].probability)
        count--;
    if (sampling->typical_p < 1) {
        double entropy = 0;
        normalise(entries, count);
        for (int i = 0; i < count; i++)
            entropy -= entries[i].probability * log(entries[i].probability);
        for (int i = 0; i < count; i++)
            entries[i].key = -fabs(-log(entries[i].probability) - entropy);
        qsort(entries, count, sizeof *entries, by_key);
        count = with_ties(entries, count, reaching(entries, count, sampling->typical_p));
    }
    normalise(entries, count);
    return count;
}

/* Temperature, top-k, top-p, typical-p, min-p, and the three penalties. */
static const struct sampling settings[] = {
    {1, 0, 1, 1, 0, 1, 0, 0, 0},
    {0.6F, 0, 1, 1, 0, 1, 0, 0, 0},
    {1, 5, 1, 1, 0, 1, 0, 0, 0},
    {2, 100, 1, 1, 0, 1, 0, 0, 0},
    {1, 9999, 1, 1, 0, 1, 0, 0, 0},
    {1, 0, 0.9003F, 1, 0, 1, 0, 0, 0},
    {2, 0, 0.0503F, 1, 0, 1, 0, 0, 0},
    {1, 0, 0, 1, 0, 1, 0, 0, 0},
    {1, 0, 1, 0.5003F, 0, 1, 0, 0, 0},
    {1, 0, 1, 1, 0.1F, 1, 0, 0, 0},
    {1.5F, 0, 0.7003F, 1, 0.1F, 1, 0, 0, 0},
    {1, 0, 0.8003F, 0.6003F, 0, 1, 0, 0, 0},
    {1, 0, 1, 1, 0.02F, 1.3F, 0, 0, 0},
    {1, 0, 1, 1, 0.02F, 1, 0.4F, -1.5F, 0},
    {1.3F, 40, 0.9003F, 0.8003F, 0.05F, 1.1F, 0.2F, 0.3F, 0},
};

START_TEST(draws_follow_the_reference)
{
    static struct entry entries[VOCABULARY];
    struct sampling sampling = settings[_i / SHAPES];
    fill_logits(_i % SHAPES);
    int count = reference(entries, &sampling), drawn[VOCABULARY] = {0}, allowed = 0;
    for (sampling.seed = 0; sampling.seed < DRAWS; sampling.seed++)
        drawn[pick(&sampling)]++;

    /* Chi-squared, over runs of tokens that should get 20 draws or more. */
    double statistic = 0, expected = 0, seen = 0, cells = 0;
    for (int i = 0; i < count; i++) {
        allowed += drawn[entries[i].id];
        seen += drawn[entries[i].id];
        expected += DRAWS * entries[i].probability;
        if (expected >= 20) {
            statistic += (seen - expected) * (seen - expected) / expected;
            cells++;
            expected = seen = 0;
        }
    }
    ck_assert_int_eq(allowed, DRAWS);
    ck_assert_double_lt(statistic, cells + 5 * sqrt(2 * cells));
}

START_TEST(cold_sampling_is_greedy)
{
    static const float temperatures[] = {0, 1e-4F, 1e-44F};
    struct sampling sampling = SAMPLING_GREEDY;
    sampling.temperature = temperatures[_i];
    fill_logits(BROAD);
    logits[1234] = 9;
    logits[70] = 8.99F;
    for (; sampling.seed < 100; sampling.seed++)
        ck_assert_int_eq(pick(&sampling), 1234);
}

START_TEST(greedy_takes_the_first_of_equals)
{
    fill_logits(FLAT);
    logits[700] = logits[130] = logits[131] = 1;
    ck_assert_int_eq(pick(&SAMPLING_GREEDY), 130);
}

START_TEST(a_pick_leaves_no_trace)
{
    float before[PADDED];
    fill_logits(BROAD);
    memcpy(before, logits, sizeof before);
    int32_t first = pick(&settings[_i]);
    ck_assert_mem_eq(logits, before, sizeof before);
    pick(&settings[COUNT_OF(settings) - 1]);
    ck_assert_int_eq(pick(&settings[_i]), first);
}

START_TEST(seeds_and_positions_share_no_draws)
{
    int repeats = 0;
    struct sampling one = settings[0], next = settings[0];
    next.seed++;
    fill_logits(FLAT);
    for (int count = 1; count < 200; count++) {
        int32_t token = sampler_pick(sampler, &one, logits, NULL, 0, count);
        repeats += token == sampler_pick(sampler, &one, logits, NULL, 0, count - 1);
        repeats += token == sampler_pick(sampler, &next, logits, NULL, 0, count - 1);
        repeats += token == sampler_pick(sampler, &next, logits, NULL, 0, count);
    }
    ck_assert_int_lt(repeats, 5);
}

START_TEST(scores_are_the_log_softmax)
{
    static struct entry entries[VOCABULARY];
    struct scored_token top[MAX_TOP_LOGPROBS];
    fill_logits(_i);
    reference(entries, &settings[0]);
    float score = sampler_score(sampler, logits, entries[1000].id, top, MAX_TOP_LOGPROBS);
    ck_assert_double_eq_tol(score, log(entries[1000].probability), 1e-4);
    for (int i = 0; i < MAX_TOP_LOGPROBS; i++) {
        ck_assert_int_eq(top[i].id, entries[i].id);
        ck_assert_double_eq_tol(top[i].logprob, log(entries[i].probability), 1e-4);
    }
}

START_TEST(broken_logits_give_a_token_and_finite_scores)
{
    static const float poisons[] = {NAN, INFINITY, -INFINITY};
    static const int strides[] = {1, 2, 64, 601};
    struct scored_token top[MAX_TOP_LOGPROBS];
    fill_logits(PEAKED);
    for (int id = 0; id < VOCABULARY; id += strides[_i / 3])
        logits[id] = poisons[_i % 3];
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        ck_assert_uint_lt(pick(&settings[i]), VOCABULARY);
    ck_assert_float_finite(sampler_score(sampler, logits, 0, top, MAX_TOP_LOGPROBS));
    for (int i = 0; i < MAX_TOP_LOGPROBS; i++) {
        ck_assert_uint_lt(top[i].id, VOCABULARY);
        ck_assert_float_finite(top[i].logprob);
    }
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("sampler");
    TCase *tests = tcase_create("sampler");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, draws_follow_the_reference, 0, COUNT_OF(settings) * SHAPES);
    tcase_add_loop_test(tests, cold_sampling_is_greedy, 0, 3);
    tcase_add_test(tests, greedy_takes_the_first_of_equals);
    tcase_add_loop_test(tests, a_pick_leaves_no_trace, 0, COUNT_OF(settings));
    tcase_add_test(tests, seeds_and_positions_share_no_draws);
    tcase_add_loop_test(tests, scores_are_the_log_softmax, 0, SHAPES);
    tcase_add_loop_test(tests, broken_logits_give_a_token_and_finite_scores, 0, 12);
    suite_add_tcase(suite, tests);
    return suite;
}
