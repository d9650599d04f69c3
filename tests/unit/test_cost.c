/* What the scheduler learns: the cost of steps, the lengths of replies, and the load on offer. */
#include "tests/sim/machine.h"
#include "tests/unit/suite.h"

#include <math.h>

static struct cost_model cost;
static struct machine machine;
static double now;

static void start(void)
{
    machine = USUAL_MACHINE;
    now = 0;
    machine_calibrate(&cost, &machine, &USUAL_DENSE);
}

static struct load step_of(int position, int tokens)
{
    struct load load = {0};
    struct layout layout = {.chunk_size = 1, .prompt_tokens = tokens == 1 ? 1 : SIM_CONTEXT};
    load_add_slice(&load, &layout, position, position + tokens, false);
    return load;
}

static double bias(int position, int tokens)
{
    struct load load = step_of(position, tokens);
    return cost_of_step(&cost, &load) / machine_seconds(&machine, &load);
}

static void observe(struct load load, double seconds)
{
    now += seconds;
    cost_observe(&cost, &(struct cost_sample){load, seconds}, now);
}

/* Requests of several lengths, one after another, for so many seconds. */
static void work(double seconds, double slowdown)
{
    double end = now + seconds;
    for (int request = 0; now < end; request++) {
        int position = 0, prompt = 256 << request % 5;
        while (position < prompt + 20 && now < end) {
            int tokens = position < prompt ? 256 : 1;
            struct load load = step_of(position, tokens);
            observe(load, slowdown * machine_seconds(&machine, &load));
            position += tokens;
        }
    }
}

static void expect_bias(double expected, double tolerance)
{
    for (int position = 256; position <= 4096; position *= 4) {
        ck_assert_double_eq_tol(bias(position, 1) / expected, 1, tolerance);
        ck_assert_double_eq_tol(bias(position, 256) / expected, 1, tolerance);
    }
}

START_TEST(calibration_finds_a_machine_far_from_the_guess)
{
    double memory = _i & 1 ? 30 : 1, arithmetic = _i & 2 ? 4 * memory : memory / 2;
    machine.stream *= memory;
    machine.output *= memory;
    machine.entry *= memory;
    machine.row *= arithmetic;
    machine.attended *= arithmetic;
    machine_calibrate(&cost, &machine, &USUAL_DENSE);
    expect_bias(1, 0.08);
}
END_TEST

START_TEST(steps_correct_one_wrong_price)
{
    machine.attended *= 2;
    ck_assert_double_lt(bias(4096, 256), 0.7);
    work(20, 1);
    expect_bias(1, 0.04);
}
END_TEST

START_TEST(a_neighbour_is_followed_in_and_out)
{
    work(5, 1);
    double calm_margin = cost_margin(&cost);
    work(3, 2);
    expect_bias(2, 0.08);
    ck_assert_double_gt(cost_margin(&cost), calm_margin + 0.05);
    work(4, 1);
    expect_bias(1, 0.08);
    work(15, 1);
    ck_assert_double_lt(cost_margin(&cost), calm_margin + 0.01);
}
END_TEST

START_TEST(a_slow_spell_is_forgotten_while_nothing_runs)
{
    work(5, 4);
    cost_rest(&cost, now + 60);
    expect_bias(1, 0.2);
}
END_TEST

START_TEST(one_long_stall_changes_little)
{
    work(5, 1);
    observe(step_of(100, 1), 0.3);
    expect_bias(1, 0.08);
}
END_TEST

START_TEST(reply_lengths_are_learnt_and_cut_ones_do_not_shorten_them)
{
    struct lengths lengths = {0};
    ck_assert_int_gt(lengths_quantile(&lengths, 0.5), 40);
    ck_assert_int_lt(lengths_quantile(&lengths, 0.75), 200);
    for (int i = 0; i < 100; i++)
        lengths_observe(&lengths, 10 + i % 10, true);
    ck_assert_int_le(lengths_quantile(&lengths, 0.9), 24);
    for (int i = 0; i < 1000; i++)
        lengths_observe(&lengths, i % 2 ? 500 : 30, i % 2);
    ck_assert_int_eq(lengths_quantile(&lengths, 0.5), 512);
}
END_TEST

START_TEST(only_sustained_overload_with_a_backlog_is_pressure)
{
    struct pressure burst = {0}, steady = {0};
    for (int i = 0; i < 100; i++) {
        pressure_note(&burst, 10, 0.3, 5, false);
        pressure_note(&steady, 0.2 * i, 0.3, 5, false);
    }
    ck_assert_double_eq(pressure_level(&burst, 10, 5), 0);
    ck_assert_double_eq(pressure_level(&steady, 20, 5), 1);
    ck_assert_double_eq(pressure_level(&steady, 20, 0.3), 0);
    ck_assert_double_eq(pressure_level(&steady, 30, 5), 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("cost");
    TCase *tests = tcase_create("learning");
    tcase_add_checked_fixture(tests, start, NULL);
    tcase_add_loop_test(tests, calibration_finds_a_machine_far_from_the_guess, 0, 4);
    tcase_add_test(tests, steps_correct_one_wrong_price);
    tcase_add_test(tests, a_neighbour_is_followed_in_and_out);
    tcase_add_test(tests, a_slow_spell_is_forgotten_while_nothing_runs);
    tcase_add_test(tests, one_long_stall_changes_little);
    tcase_add_test(tests, reply_lengths_are_learnt_and_cut_ones_do_not_shorten_them);
    tcase_add_test(tests, only_sustained_overload_with_a_backlog_is_pressure);
    suite_add_tcase(suite, tests);
    return suite;
}
