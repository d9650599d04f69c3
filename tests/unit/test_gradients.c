/* The backward passes against the CAT authors' gradients and against finite differences. */
#include "engine/base/random.h"
#include "engine/train/adamw.h"
#include "engine/train/network.h"
#include "engine/train/tape.h"
#include "tests/unit/models.h"
#include "tests/unit/suite.h"

#include <stdio.h>
#include <string.h>

static const char reference[] = "conformance/cat/gradients.safetensors";

static struct bank *open_bank(const struct model_spec *spec)
{
    struct bank *bank;
    struct error err;
    ck_assert_ok(bank_open(&bank, spec, &err), err);
    return bank;
}

/* As a share of the tensor's largest gradient. */
static float gradient_error(const struct bank *gradients, const struct stored_weight *tensor)
{
    char name[80];
    int count;
    snprintf(name, sizeof name, "grad.%s", tensor->name);
    CLEANUP(free) float *expected = read_test_tensor(reference, name, &count);
    ck_assert_uint_eq(count, tensor_size(tensor));
    const float *got = bank_tensor(gradients, tensor);
    float worst = 0, largest = 0;
    for (int i = 0; i < count; i++) {
        worst = isnan(got[i]) ? INFINITY : fmaxf(worst, fabsf(got[i] - expected[i]));
        largest = fmaxf(largest, fabsf(expected[i]));
    }
    ck_assert_msg(worst < 1e-4F * largest, "%s is off by %g in %g", name, worst, largest);
    return worst / largest;
}

START_TEST(every_gradient_is_the_authors)
{
    enum { LENGTH = 65, REAL_VOCABULARY = 257, CHUNK_SIZE = 8 };
    struct error err;
    CLEANUP(checkpoint_close) struct checkpoint *checkpoint = NULL;
    ck_assert_ok(checkpoint_open(&checkpoint, test_data("conformance/cat"), &err), err);
    const struct model_spec *spec = checkpoint_spec(checkpoint);
    CLEANUP(bank_close) struct bank *weights = open_bank(spec), *gradients = open_bank(spec);
    ck_assert_ok(bank_load(weights, checkpoint, &err), err);
    CLEANUP(network_close) struct network *network = NULL;
    ck_assert_ok(network_open(&network, spec, LENGTH, REAL_VOCABULARY, &err), err);

    int count;
    CLEANUP(free) float *expected = read_test_tensor(reference, "loss", &count);
    CLEANUP(free) int32_t *tokens = read_test_tokens(reference, &count);
    ck_assert_int_eq(count, 2L * LENGTH);
    float scale = 1.0F / (2 * (LENGTH - 1)), worst = 0;
    double loss = 0;
    for (int i = 0; i < 2; i++)
        loss += network_gradient(network, gradients, scale, weights,
                                 (struct sequence){tokens + i * LENGTH, LENGTH, CHUNK_SIZE});
    ck_assert_double_eq_tol(loss * scale, *expected, 1e-5);
    for (int i = 0; i < gradients->tensor_count; i++)
        worst = fmaxf(worst, gradient_error(gradients, &gradients->tensors[i]));
    printf("%d gradients within %.1e of their largest\n", gradients->tensor_count, worst);
}

enum { LENGTH = 150, VOCABULARY = 70 };

/* What the authors' file does not cover. */
static const struct variant {
    const char *family;
    int kv_heads, head_size, compressor_layers, chunk_size;
    bool qk_norm, qkv_bias, tied;
} variants[] = {
    {"cat", 2, 64, 0, 64, .qk_norm = true}, {"cat", 1, 64, 1, 1, .tied = true},
    {"cat-dense", 2, 64, .qk_norm = true},  {"qwen2", 1, 64, .qkv_bias = true, .tied = true},
    {"qwen3", 1, 128, .qk_norm = true},
};

static struct model_spec make_spec(const struct variant *variant)
{
    struct model_spec spec = {
        .summarises = variant->chunk_size > 0,
        .decoder = {64,
                    2,
                    2,
                    variant->kv_heads,
                    variant->head_size,
                    128,
                    variant->qk_norm,
                    variant->qkv_bias,
                    0,
                    {0}},
        .vocabulary = VOCABULARY,
        .context = LENGTH,
        .tied = variant->tied,
        .chunk_sizes = {variant->chunk_size},
        .chunk_size_count = 1,
        .largest_chunk = 64,
    };
    spec.compressor = spec.decoder;
    spec.compressor.layers = variant->compressor_layers;
    struct error err;
    ck_assert_ok(spec_complete_cat(&spec, &err), err);
    snprintf(spec.family, sizeof spec.family, "%s", variant->family);
    return spec;
}

/* The loss's slope along one tensor's gradient must be that gradient's length. */
static void check_slope(struct network *network, struct bank *weights, const struct bank *gradients,
                        const struct stored_weight *tensor, struct sequence sequence)
{
    float *values = bank_tensor(weights, tensor);
    const float *gradient = bank_tensor(gradients, tensor);
    double length = 0, losses[3];
    for (size_t i = 0; i < tensor_size(tensor); i++)
        length = hypot(length, gradient[i]);
    bool unused = !weights->stacks[STACK_COMPRESSOR]->of[WEIGHT_QUERY] &&
                  (tensor->weight == WEIGHT_CHUNK_SIZE || tensor->weight == WEIGHT_CHUNK_NUMBER);
    ck_assert_msg((length == 0) == unused, "%s has a gradient of %g", tensor->name, length);
    /* Far enough to rise above rounding, and near enough for the loss to be straight. */
    double distance = fmin(0.01, 0.2 / length);
    for (int move = 0; move < 3 && !unused; move++) {
        for (size_t i = 0; i < tensor_size(tensor); i++)
            values[i] += (float)((move == 1 ? -2 : 1) * distance * gradient[i] / length);
        losses[move] = network_loss(network, weights, sequence);
    }
    double slope = unused ? 0 : (losses[0] - losses[1]) / (2 * distance);
    ck_assert_msg(fabs(slope - length) < 0.01 * length + 2e-3, "%s: slope %g, gradient %g",
                  tensor->name, slope, length);
}

START_TEST(gradients_agree_with_finite_differences)
{
    struct model_spec spec = make_spec(&variants[_i]);
    CLEANUP(bank_close) struct bank *weights = open_bank(&spec), *gradients = open_bank(&spec);
    bank_randomise(weights, &spec, 1);
    struct error err;
    CLEANUP(network_close) struct network *network = NULL;
    ck_assert_ok(network_open(&network, &spec, LENGTH, VOCABULARY, &err), err);
    int32_t tokens[LENGTH];
    struct random random = {2};
    for (int i = 0; i < LENGTH; i++)
        tokens[i] = random_below(&random, VOCABULARY);
    struct sequence sequence = {tokens, LENGTH, variants[_i].chunk_size};
    network_gradient(network, gradients, 1, weights, sequence);
    for (int i = 0; i < weights->tensor_count; i++)
        check_slope(network, weights, gradients, &weights->tensors[i], sequence);
}

START_TEST(frozen_weights_pass_the_same_gradient_to_the_input)
{
    struct model_spec spec = make_spec(&variants[_i]);
    CLEANUP(bank_close) struct bank *weights = open_bank(&spec), *gradients = open_bank(&spec);
    bank_randomise(weights, &spec, 1);
    struct error err;
    struct tape tape;
    CLEANUP(arena_release) struct arena arena = {0};
    tape_place(&tape, &arena, &spec.decoder, (struct tape_limits){LENGTH, LENGTH, 0});
    ck_assert_ok(arena_map(&arena, &err), err);
    tape_place(&tape, &arena, &spec.decoder, (struct tape_limits){LENGTH, LENGTH, 0});

    enum { CELLS = LENGTH * 64 };
    static float d_inputs[2][CELLS];
    for (tape.rows = 0; tape.rows < LENGTH; tape.rows++)
        tape.sights[tape.rows] = (struct sight){.position = tape.rows, .end = tape.rows + 1};
    for (int frozen = 0; frozen < 2; frozen++) {
        struct random random = {3};
        for (int i = 0; i < CELLS; i++) {
            tape.input[i] = (float)random_normal(&random);
            tape.d_output[i] = (float)random_normal(&random);
        }
        tape_forward(&tape, weights->stacks[STACK_DECODER]);
        tape_backward(&tape, frozen ? NULL : gradients->stacks[STACK_DECODER],
                      weights->stacks[STACK_DECODER]);
        memcpy(d_inputs[frozen], tape.d_input, sizeof d_inputs[frozen]);
    }
    ck_assert_float_ne(d_inputs[0][0], 0);
    for (int i = 0; i < CELLS; i++)
        ck_assert_float_eq(d_inputs[0][i], d_inputs[1][i]);
}

START_TEST(adamw_sums_clips_and_decays_only_matrices)
{
    struct model_spec spec = make_spec(&variants[2]);
    CLEANUP(bank_close)
    struct bank *weights = open_bank(&spec), *means = open_bank(&spec), *squares = open_bank(&spec),
                *first = open_bank(&spec), *second = open_bank(&spec);
    struct adamw adamw = {weights, means, squares};
    struct bank *gradients[] = {first, second};
    struct error err;
    CLEANUP(pool_close) struct pool *pool = NULL;
    ck_assert_ok(pool_open(&pool, 2, &err), err);
    size_t gain = 0, cell = weights->size - 1;
    weights->values[gain] = weights->values[cell] = 1;

    /* The gradient (3, -4) is clipped to (0.6, -0.8), and the next, (0.3, 0), is not. */
    first->values[gain] = 1;
    second->values[gain] = 2;
    second->values[cell] = -4;
    ck_assert_ok(adamw_step(&adamw, gradients, 2, 0.1, 1, pool, &err), err);
    ck_assert_float_eq_tol(weights->values[gain], 0.9F, 1e-6F);
    ck_assert_float_eq_tol(weights->values[cell], 0.99F + 0.1F, 1e-6F);
    first->values[gain] = 0.3F;
    ck_assert_ok(adamw_step(&adamw, gradients, 2, 0.1, 2, pool, &err), err);
    double mean = (0.9 * 0.6 + 0.3) / 1.9, square = (0.95 * 0.36 + 0.09) / 1.95;
    ck_assert_double_eq_tol(weights->values[gain], 0.9 - 0.1 * mean / sqrt(square), 1e-6);

    float before = weights->values[cell];
    first->values[gain] = NAN;
    ck_assert_int_eq(adamw_step(&adamw, gradients, 2, 0.1, 3, pool, &err), -ERANGE);
    ck_assert_float_eq(weights->values[cell], before);
}

Suite *test_suite(void)
{
    TCase *tests = tcase_create("gradients");
    tcase_add_test(tests, every_gradient_is_the_authors);
    tcase_add_loop_test(tests, gradients_agree_with_finite_differences, 0, COUNT_OF(variants));
    tcase_add_loop_test(tests, frozen_weights_pass_the_same_gradient_to_the_input, 3,
                        COUNT_OF(variants));
    tcase_add_test(tests, adamw_sums_clips_and_decays_only_matrices);
    Suite *suite = suite_create("gradients");
    suite_add_tcase(suite, tests);
    return suite;
}
