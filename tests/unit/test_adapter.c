/* Fitting, storing and using a dense model's adapter. */
#include "engine/adapt/adapt.h"
#include "engine/adapt/adapter.h"
#include "engine/adapt/ridge.h"
#include "engine/base/file.h"
#include "engine/base/random.h"
#include "engine/kernels/kernels.h"
#include "tests/unit/models.h"
#include "tests/unit/scratch.h"

#include <stdio.h>
#include <unistd.h>

enum { TOKENS = 600, PROMPT = 560 };

struct heard {
    bool fitted;
    char warning[sizeof(struct error)];
};

static void hear_progress(void *heard, const char *task, double done, double total)
{
    (void)task, (void)done, (void)total;
    ((struct heard *)heard)->fitted = true;
}

static void hear_warning(void *context, const char *message)
{
    struct heard *heard = context;
    snprintf(heard->warning, sizeof heard->warning, "%s", message);
}

static struct loaded *open_dense(struct heard *heard, const char *cache_folder)
{
    *heard = (struct heard){0};
    struct reporter reporter = {hear_progress, hear_warning, heard};
    return open_test_model("conformance/dense",
                           (struct engine_options){.weights = "f32",
                                                   .kv = "f32",
                                                   .chunk_sizes = {1, 4},
                                                   .chunk_size_count = 2,
                                                   .cache_folder = cache_folder,
                                                   .reporter = &reporter});
}

/* The logits after the last of some random tokens. The caller frees them. */
static float *last_logits(const struct loaded *loaded, int chunk_size, int count)
{
    int32_t tokens[TOKENS];
    struct random random = {0};
    for (int i = 0; i < count; i++)
        tokens[i] = random_below(&random, 256);
    float *logits = run_alone(loaded, loaded_layout(loaded, chunk_size, MIN(PROMPT, count), false),
                              tokens, count, 100);
    size_t vocabulary = model_info(loaded->model)->vocabulary;
    return memmove(logits, logits + (count - 1) * vocabulary, vocabulary * sizeof *logits);
}

static float distance(const float *a, const float *b)
{
    float worst = 0;
    for (int i = 0; i < 256; i++)
        worst = isfinite(a[i] - b[i]) ? fmaxf(worst, fabsf(a[i] - b[i])) : INFINITY;
    return worst;
}

static float distance_between(const struct loaded *a, const struct loaded *b)
{
    CLEANUP(free) float *first = last_logits(a, 4, TOKENS);
    CLEANUP(free) float *second = last_logits(b, 4, TOKENS);
    return distance(first, second);
}

static void check_same_answers(const struct loaded *a, const struct loaded *b)
{
    ck_assert_float_eq(distance_between(a, b), 0);
}

START_TEST(an_adapter_is_fitted_once)
{
    struct heard heard;
    CLEANUP(loaded_close) struct loaded *first = open_dense(&heard, "cache");
    ck_assert(heard.fitted);
    CLEANUP(loaded_close) struct loaded *second = open_dense(&heard, "cache");
    ck_assert(!heard.fitted);
    ck_assert_str_eq(heard.warning, "");
    check_same_answers(first, second);
    /* A random model cannot repeat a text, so nothing says that an exit is safe. */
    ck_assert(!model_info(second->model)->can_exit);
}

/* Returns what a warning about the file must say. */
static const char *damage(const char *path, const struct loaded *loaded, int way)
{
    static const char *const causes[] = {".safetensors", "other weights", "not an adapter"};
    char other[65] = "0";
    memset(other, '0', 64);
    if (way == 0)
        ck_assert_int_eq(truncate(path, 1000), 0);
    else if (way == 1)
        scratch_replace(path, loaded->hash, other);
    else
        scratch_replace(path, "\"exit_layer\":\"0\"", "\"exit_layer\":\"9\"");
    return causes[way];
}

START_TEST(a_bad_adapter_is_never_used)
{
    struct heard heard;
    CLEANUP(loaded_close) struct loaded *first = open_dense(&heard, "cache");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "cache/adapters/%s.v1.safetensors", first->hash);
    const char *cause = damage(path, first, _i);
    CLEANUP(loaded_close) struct loaded *second = open_dense(&heard, "cache");
    ck_assert(heard.fitted);
    ck_assert_msg(strstr(heard.warning, cause), "%s", heard.warning);
    check_same_answers(first, second);
}

START_TEST(an_adapter_that_cannot_be_stored_still_serves)
{
    struct heard heard;
    CLEANUP(loaded_close) struct loaded *stored = open_dense(&heard, "cache");
    scratch_write_text("file", "not a folder");
    CLEANUP(loaded_close) struct loaded *unstored = open_dense(&heard, "file/cache");
    ck_assert_msg(strstr(heard.warning, "cannot be stored"), "%s", heard.warning);
    check_same_answers(stored, unstored);
}

/* Prefers other entries than the fit does. */
static void store_made_up_scorer(const struct loaded *loaded, int exit_layer, float exit_bias)
{
    const struct stack_spec *spec = &model_info(loaded->model)->spec->decoder;
    CLEANUP(free) struct scorer *scorer = scorer_new(spec, exit_layer);
    for (int list = 0; list < scorer->lists; list++)
        scorer->weights[list * scorer->width] = 1;
    for (int list = 0; list < scorer->exit_lists; list++)
        scorer->exit_biases[list] = exit_bias;
    struct error err;
    ck_assert_ok(adapter_store_tuned(loaded, scorer, &err), err);
}

static int adapt_dense(struct adapt_result *result, struct adapt_options options, struct error *err)
{
    struct engine_options engine = {
        .model = test_data("conformance/dense"), .threads = 2, .cache_folder = "cache"};
    return adapt(result, &engine, &options, err);
}

START_TEST(no_fit_replaces_a_tuned_predictor)
{
    struct heard heard;
    struct adapt_result result;
    struct error err;
    CLEANUP(loaded_close) struct loaded *fitted = open_dense(&heard, "cache");
    store_made_up_scorer(fitted, 0, 0);
    CLEANUP(loaded_close) struct loaded *tuned = open_dense(&heard, "cache");
    ck_assert(!heard.fitted);
    ck_assert_float_gt(distance_between(fitted, tuned), 0);

    ck_assert_ok(adapt_dense(&result, (struct adapt_options){0}, &err), err);
    ck_assert_int_eq(unlink(result.fit_path), 0);
    CLEANUP(loaded_close) struct loaded *refitted = open_dense(&heard, "cache");
    ck_assert(heard.fitted);
    ck_assert_str_eq(refitted->predictor, "tuned");
    check_same_answers(tuned, refitted);
}

START_TEST(a_bad_tuned_predictor_is_never_used)
{
    struct heard heard;
    struct error err;
    char path[PATH_MAX];
    CLEANUP(loaded_close) struct loaded *fitted = open_dense(&heard, "cache");
    store_made_up_scorer(fitted, 0, 0);
    ck_assert_ok(adapter_tuned_path(path, fitted, &err), err);
    const char *cause = damage(path, fitted, _i);
    CLEANUP(loaded_close) struct loaded *second = open_dense(&heard, "cache");
    ck_assert_msg(strstr(heard.warning, cause), "%s", heard.warning);
    ck_assert_str_eq(second->predictor, "fitted");
    check_same_answers(fitted, second);
}

START_TEST(a_tuned_predictor_brings_its_exit_and_scores_exited_tokens)
{
    struct heard heard;
    CLEANUP(loaded_close) struct loaded *fitted = open_dense(&heard, "cache");
    store_made_up_scorer(fitted, 1, 100);
    CLEANUP(loaded_close) struct loaded *upper = open_dense(&heard, "cache");
    ck_assert(heard.fitted && model_info(upper->model)->can_exit);
    store_made_up_scorer(fitted, 1, -100);
    CLEANUP(loaded_close) struct loaded *lower = open_dense(&heard, "cache");
    ck_assert(!heard.fitted);
    ck_assert_float_gt(distance_between(upper, lower), 0);
}

START_TEST(only_a_better_predictor_replaces_the_old)
{
    struct adapt_result result;
    struct error err;
    ck_assert_ok(adapt_dense(&result, (struct adapt_options){.steps = 100}, &err), err);
    ck_assert_msg(result.replaced && result.after < result.before, "%g after %g", result.after,
                  result.before);
    CLEANUP(text_release) struct text_buffer better = scratch_read(result.tuned_path);

    ck_assert_ok(adapt_dense(&result, (struct adapt_options){.steps = 1, .fresh = true}, &err),
                 err);
    ck_assert(!result.replaced && result.after > result.before);
    CLEANUP(text_release) struct text_buffer kept = scratch_read(result.tuned_path);
    ck_assert_uint_eq(kept.size, better.size);
    ck_assert_mem_eq(kept.data, better.data, kept.size);
}

START_TEST(compression_starts_after_two_spans)
{
    struct heard heard;
    CLEANUP(loaded_close) struct loaded *loaded = open_dense(&heard, "cache");
    for (int count = 2 * SPAN_TOKENS; count <= 2 * SPAN_TOKENS + 1; count++) {
        CLEANUP(free) float *whole = last_logits(loaded, 1, count);
        CLEANUP(free) float *compressed = last_logits(loaded, 4, count);
        ck_assert_int_eq(distance(whole, compressed) > 0, count > 2 * SPAN_TOKENS);
    }
}

/* The last layer's entries are linear in its input, so this map leaves nothing out. */
static void fill_exact_map(const struct exit_map *map, const struct loaded *loaded)
{
    const struct stack_spec *spec = &model_info(loaded->model)->spec->decoder;
    size_t width = spec->width, size = (size_t)spec->kv_heads * spec->head_size;
    CLEANUP(free) float *gain = calloc(width, sizeof *gain);
    struct error err;
    const struct checkpoint *checkpoint = loaded->checkpoint;
    ck_assert_ok(
        tensor_read(gain,
                    checkpoint_tensor(checkpoint, STACK_DECODER, map->layer, WEIGHT_ATTENTION_NORM),
                    0, 1, &err),
        err);
    float *row = map->weights;
    for (size_t output = 0; output < 2 * size; output++, row += map->inputs) {
        const struct tensor *weight = checkpoint_tensor(checkpoint, STACK_DECODER, map->layer,
                                                        output < size ? WEIGHT_KEY : WEIGHT_VALUE);
        int index = (int)(output < size ? output : output - size);
        ck_assert_ok(tensor_read(row, weight, index, 1, &err), err);
        for (size_t i = 0; i < width; i++)
            row[i] *= gain[i];
    }
    struct predictor predictor = model_predictor(loaded->model);
    for (int head = 0; head < spec->kv_heads; head++, row += map->inputs) {
        int list = map->layer * spec->kv_heads + head;
        memcpy(row, predictor.weights + list * width, width * sizeof *row);
        map->biases[map->first_score + head] = predictor.biases[list];
    }
}

START_TEST(an_exact_exit_changes_nothing_and_another_does)
{
    struct heard heard;
    CLEANUP(loaded_close) struct loaded *loaded = open_dense(&heard, "cache");
    CLEANUP(free) float *whole = last_logits(loaded, 4, TOKENS);
    const struct stack_spec *spec = &model_info(loaded->model)->spec->decoder;
    struct exit_map map = exit_map_shape(spec, spec->layers - 1);
    CLEANUP(free)
    float *weights = map.weights = calloc((size_t)map.outputs * map.inputs, sizeof(float));
    CLEANUP(free) float *biases = map.biases = calloc(map.outputs, sizeof(float));
    struct error err;
    ck_assert_ok(model_set_exit(loaded->model, &map, &err), err);
    CLEANUP(free) float *zeroed = last_logits(loaded, 4, TOKENS);
    ck_assert_float_gt(distance(whole, zeroed), 0.05F);
    fill_exact_map(&map, loaded);
    ck_assert_ok(model_set_exit(loaded->model, &map, &err), err);
    CLEANUP(free) float *exact = last_logits(loaded, 4, TOKENS);
    ck_assert_float_lt(distance(whole, exact), 1e-3F);
}

START_TEST(ridge_regression_finds_a_linear_law)
{
    enum { INPUTS = 3, OUTPUTS = 600, ROWS = 100 };
    static float x[ROWS][INPUTS], y[ROWS][OUTPUTS], biases[OUTPUTS];
    CLEANUP(arena_release) struct arena arena = {0};
    struct ridge ridge;
    struct error err;
    ridge_place(&ridge, &arena, INPUTS, OUTPUTS);
    ck_assert_ok(arena_map(&arena, &err), err);
    ridge_place(&ridge, &arena, INPUTS, OUTPUTS);
    struct random random = {0};
    for (int part = 0; part < 2; part++) {
        for (int row = 0; row < ROWS; row++) {
            for (int i = 0; i < INPUTS; i++)
                x[row][i] = 50 + 100 * (float)random_normal(&random);
            for (int i = 0; i < OUTPUTS; i++)
                y[row][i] = (float)i + 2 * x[row][i % INPUTS];
        }
        ridge_add(&ridge, (float *)x, (float *)y, ROWS, NULL);
    }
    ck_assert_ok(ridge_solve(&ridge, biases, NULL, &err), err);
    for (int output = 0; output < OUTPUTS; output++) {
        ck_assert_float_eq_tol(biases[output], (float)output, 0.02F);
        for (int i = 0; i < INPUTS; i++)
            ck_assert_float_eq_tol(ridge.cross[output * INPUTS + i], i == output % INPUTS ? 2 : 0,
                                   1e-3F);
    }
}

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("adapter", &tests);
    tcase_add_test(tests, an_adapter_is_fitted_once);
    tcase_add_loop_test(tests, a_bad_adapter_is_never_used, 0, 3);
    tcase_add_test(tests, an_adapter_that_cannot_be_stored_still_serves);
    tcase_add_test(tests, no_fit_replaces_a_tuned_predictor);
    tcase_add_loop_test(tests, a_bad_tuned_predictor_is_never_used, 0, 3);
    tcase_add_test(tests, a_tuned_predictor_brings_its_exit_and_scores_exited_tokens);
    tcase_add_test(tests, only_a_better_predictor_replaces_the_old);
    tcase_add_test(tests, compression_starts_after_two_spans);
    tcase_add_test(tests, an_exact_exit_changes_nothing_and_another_does);
    tcase_add_test(tests, ridge_regression_finds_a_linear_law);
    return suite;
}
