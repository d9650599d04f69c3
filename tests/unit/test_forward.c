/* The forward pass against the CAT authors' outputs and against `transformers`. */
#include "engine/kernels/kernels.h"
#include "tests/unit/models.h"
#include "tests/unit/suite.h"

#include <math.h>
#include <stdio.h>

#define EXACT(level) ((struct engine_options){.weights = "f32", .kv = "f32", .kernels = (level)})

static const struct {
    const char *model, *file, *logits;
    int chunk_size;
} conformance[] = {
    {"conformance/cat", "conformance/cat/logits.safetensors", "logits.chunk4", 4},
    {"conformance/cat", "conformance/cat/logits.safetensors", "logits.chunk8", 8},
    {"conformance/cat", "conformance/cat/logits.safetensors", "logits.chunk16", 16},
    {"conformance/cat", "conformance/cat/logits.safetensors", "logits.chunk32", 32},
    {"conformance/dense", "conformance/dense/logits.safetensors", "logits", 1},
};

/* The largest error in the logits from the prompt's last token on. */
static float conformance_error(const struct loaded *loaded, int which, int prompt, int rows)
{
    int count, cells, vocabulary = model_info(loaded->model)->vocabulary;
    CLEANUP(free) int32_t *tokens = read_test_tokens(conformance[which].file, &count);
    CLEANUP(free)
    float *expected = read_test_tensor(conformance[which].file, conformance[which].logits, &cells);
    ck_assert_int_eq(cells, (long)count * vocabulary);
    struct layout layout = loaded_layout(loaded, conformance[which].chunk_size, prompt, false);
    CLEANUP(free) float *logits = run_alone(loaded, layout, tokens, count, rows);
    float worst = 0;
    for (int i = (prompt - 1) * vocabulary; i < cells; i++)
        worst = isnan(logits[i]) ? INFINITY : fmaxf(worst, fabsf(logits[i] - expected[i]));
    return worst;
}

START_TEST(exact_mode_gives_the_authors_logits)
{
    for (int level = 0; kernels_level(level); level++) {
        CLEANUP(loaded_close)
        struct loaded *loaded =
            open_test_model(conformance[_i].model, EXACT(kernels_level(level)->name));
        float worst = conformance_error(loaded, _i, 1, 1);
        static const int prompts[] = {2, 31, 32, 33, 64, 95, 101};
        for (size_t i = 0; i < COUNT_OF(prompts); i++)
            worst = fmaxf(worst, conformance_error(loaded, _i, prompts[i], i % 2 ? 5 : 256));
        printf("%s %s, %s: within %.1e\n", conformance[_i].model, conformance[_i].logits,
               kernels_level(level)->name, worst);
        ck_assert_float_lt(worst, 1e-3F);
    }
}

START_TEST(int8_stays_near_the_authors_logits)
{
    CLEANUP(loaded_close)
    struct loaded *loaded = open_test_model(conformance[_i].model, (struct engine_options){0});
    /* Two chunk sizes differ by 1.4 on average; this is the worst of 26,000 logits. */
    ck_assert_float_lt(conformance_error(loaded, _i, 1, 256), 0.5F);
}

static const struct {
    const char *model, *file;
} families[] = {
    {"families/llama3", "families/llama3/reference.safetensors"},
    {"families/qwen2", "families/qwen2/reference.safetensors"},
    {"families/qwen3", "families/qwen3/reference.safetensors"},
    {NULL, "families/smollm2-135m.safetensors"},
};

static double log_probability(const float *logits, int vocabulary, int token)
{
    double sum = 0;
    for (int i = 0; i < vocabulary; i++)
        sum += exp((double)logits[i] - logits[token]);
    return -log(sum);
}

struct errors {
    double worst, mean;
};

static struct errors family_errors(int which, struct engine_options options)
{
    CLEANUP(loaded_close) struct loaded *loaded = open_test_model(families[which].model, options);
    int count, scored, vocabulary = model_info(loaded->model)->vocabulary;
    CLEANUP(free) int32_t *tokens = read_test_tokens(families[which].file, &count);
    CLEANUP(free) float *expected = read_test_tensor(families[which].file, "logprobs", &scored);
    ck_assert_int_eq(scored, count - 1);
    CLEANUP(free)
    float *logits = run_alone(loaded, loaded_layout(loaded, 1, count, true), tokens, count, 200);
    struct errors errors = {0};
    for (int i = 0; i < scored; i++) {
        const float *row = logits + (size_t)i * vocabulary;
        double error = fabs(log_probability(row, vocabulary, tokens[i + 1]) - expected[i]);
        ck_assert(isfinite(error));
        errors.worst = fmax(errors.worst, error);
        errors.mean += error / scored;
    }
    const struct model_info *info = model_info(loaded->model);
    printf("%s, %s weights, %s cache, %s: log-probabilities within %.1e, %.1e on average\n",
           families[which].file, info->weights, info->kv, info->kernels, errors.worst, errors.mean);
    return errors;
}

START_TEST(exact_mode_gives_the_log_probabilities_of_transformers)
{
    ck_assert_double_lt(family_errors(_i, EXACT(NULL)).worst, 5e-3);
}

START_TEST(quantized_modes_stay_near_transformers)
{
    /* Plain C would take long over the real model, which is the last. */
    for (int level = _i == COUNT_OF(families) - 1; kernels_level(level); level++) {
        struct engine_options options = {.kernels = kernels_level(level)->name};
        ck_assert_double_lt(family_errors(_i, options).mean, 0.08);
        options.weights = "int4";
        ck_assert_double_lt(family_errors(_i, options).mean, 0.8);
    }
}

Suite *test_suite(void)
{
    TCase *tests = tcase_create("forward");
    tcase_add_loop_test(tests, exact_mode_gives_the_authors_logits, 0, COUNT_OF(conformance));
    tcase_add_loop_test(tests, int8_stays_near_the_authors_logits, 0, COUNT_OF(conformance));
    tcase_add_loop_test(tests, exact_mode_gives_the_log_probabilities_of_transformers, 0,
                        COUNT_OF(families));
    tcase_add_loop_test(tests, quantized_modes_stay_near_transformers, 0, COUNT_OF(families));
    Suite *suite = suite_create("forward");
    suite_add_tcase(suite, tests);
    return suite;
}
