/* What a budget promises, case by case, on a made-up machine. */
#include "engine/sched/planner.h"
#include "tests/sim/machine.h"
#include "tests/unit/suite.h"

#include <math.h>

enum { MOST_REQUESTS = 2000 };

/* Zero is no limit, no budget, any size, and a text of its own. */
struct ask {
    int prompt, reply;
    double budget, first_token_budget;
    int max_size_index, text;
};

static struct scheduler *scheduler;
static double now;
static struct sequence sequences[MOST_REQUESTS];
static double first_tokens[MOST_REQUESTS], ends[MOST_REQUESTS];
static int admitted;
static struct forecast forecasts[MAX_CHUNK_SIZES];

static void open_with(struct scheduler_options options, int pages)
{
    struct cost_model cost;
    machine_calibrate(&cost, &USUAL_MACHINE, &options);
    options.pages = pages;
    scheduler = scheduler_new(&options, &cost);
    now = admitted = 0;
}

static void close_scheduler(void)
{
    for (int i = 0; i < admitted; i++)
        sequence_destroy(&sequences[i]);
    scheduler_free(scheduler);
}

static struct decision put(struct ask ask, bool apply)
{
    static int32_t tokens[SIM_CONTEXT];
    for (int i = 0; i < ask.prompt; i++)
        tokens[i] = (ask.text ? -ask.text : admitted) * SIM_CONTEXT + i;
    struct prompt prompt = {tokens, ask.prompt, ask.reply ? ask.prompt + ask.reply : SIM_CONTEXT};
    int last = scheduler->options.chunk_size_count - 1;
    struct demand demand = {
        .prompts = &prompt,
        .prompt_count = 1,
        .has_limit = ask.reply,
        .may_end = !ask.reply,
        .arrival = now,
        .deadline = ask.budget > 0 ? now + ask.budget : INFINITY,
        .first_token_deadline =
            ask.first_token_budget > 0 ? now + ask.first_token_budget : INFINITY,
        .coarsest = ask.max_size_index ?: last,
    };
    struct decision decision;
    struct error err;
    ck_assert_ok(planner_decide(&decision, forecasts, scheduler, &demand, now, &err), err);
    if (apply) {
        ck_assert(planner_apply(scheduler, &demand, &decision,
                                &(struct sequence *){&sequences[admitted]}));
        admitted += decision.verdict == VERDICT_ADMITTED;
    }
    return decision;
}

#define ESTIMATE(...) put((struct ask){.prompt = __VA_ARGS__}, false)
#define SUBMIT(...) put((struct ask){.prompt = __VA_ARGS__}, true)

/* Returns the step's slices; 0 if there is nothing left to run. */
static int step(void)
{
    struct batch *batch = scheduler_plan(scheduler, now);
    if (!batch)
        return 0;
    int count = batch->count;
    now += machine_seconds(&USUAL_MACHINE, &scheduler->step.load);
    scheduler_commit(scheduler, now, true);
    for (int i = 0; i < count; i++) {
        struct sequence *sequence = scheduler->step.sequences[i];
        if (sequence->position < sequence->count)
            continue;
        if (!sequence_generated(sequence))
            first_tokens[sequence - sequences] = now;
        sequence_append(sequence, 1);
        ends[sequence - sequences] = now;
        if (sequence->count == sequence->most)
            scheduler_remove(scheduler, sequence, false);
    }
    return count;
}

static void drain(void)
{
    while (step())
        continue;
    for (int i = 0; i < admitted; i++)
        ck_assert_double_le(ends[i], sequences[i].deadline);
}

START_TEST(a_budget_gets_the_smallest_size_that_fits)
{
    open_with(USUAL_DENSE, 512);
    ck_assert_int_eq(ESTIMATE(6000, 64).chosen.chunk_size, 1);
    for (int size = 0; size < 4; size++) {
        double budget = 1.09 * forecasts[size].total;
        ck_assert_int_eq(ESTIMATE(6000, 64, budget).chosen.chunk_size, 1 << size);
    }
    struct decision decision = SUBMIT(6000, 64, 1.09 * forecasts[2].total);
    drain();
    ck_assert_double_eq_tol(decision.chosen.total / ends[0], 1, 0.03);
    ck_assert_double_eq_tol(decision.chosen.first_token / first_tokens[0], 1, 0.03);
}
END_TEST

START_TEST(quality_is_not_given_up_for_nothing)
{
    open_with(USUAL_DENSE, 512);
    ck_assert_int_eq(ESTIMATE(100, 100, 0.1).chosen.chunk_size, 1);
    ck_assert_int_eq(ESTIMATE(300, 5000, 0.5).chosen.chunk_size, 1);
    ck_assert_int_gt(ESTIMATE(6000, 2000, 2).chosen.chunk_size, 1);
    ck_assert_int_lt(ESTIMATE(6000, 2000, 2).chosen.chunk_size, 32);
}
END_TEST

START_TEST(a_cats_decode_is_not_compressed_for_little)
{
    open_with(USUAL_CAT, 132);
    ck_assert_int_eq(ESTIMATE(20, 2000, 0.5).chosen.chunk_size, 4);
    ck_assert_int_gt(ESTIMATE(6000, 4, 0.15).chosen.chunk_size, 4);
}
END_TEST

START_TEST(an_impossible_budget_is_told_one_that_works)
{
    open_with(USUAL_DENSE, 512);
    struct decision decision = ESTIMATE(6000, 1, 0.1);
    ck_assert_int_eq(decision.verdict, VERDICT_IMPOSSIBLE);
    ck_assert(!decision.first_token_limits);
    ck_assert(ESTIMATE(6000, 1, 9, 0.1).first_token_limits);
    ck_assert_int_eq(ESTIMATE(6000, 1, decision.min_budget, .max_size_index = 1).verdict,
                     VERDICT_IMPOSSIBLE);
    ck_assert_int_eq(SUBMIT(6000, 1, decision.min_budget).verdict, VERDICT_ADMITTED);
    drain();
}
END_TEST

START_TEST(a_burst_is_batched_then_refused)
{
    open_with(USUAL_DENSE, 512);
    double alone = ESTIMATE(2000, 128).chosen.total;
    ck_assert_int_eq(SUBMIT(2000, 128, 4 * alone).chosen.chunk_size, 1);
    while (SUBMIT(2000, 128, 4 * alone).verdict == VERDICT_ADMITTED)
        continue;
    ck_assert_int_eq(ESTIMATE(2000, 128, 4 * alone).verdict, VERDICT_BUSY);
    ck_assert_int_gt(admitted, 4);
    drain();
}
END_TEST

START_TEST(replies_of_unknown_length_share_the_server)
{
    open_with(USUAL_DENSE, 512);
    for (int i = 0; i < 16; i++) {
        struct decision decision = SUBMIT(400, 0, 5);
        ck_assert_int_eq(decision.verdict, VERDICT_ADMITTED);
        ck_assert_int_eq(decision.chosen.chunk_size, 1);
    }
    while (now < 2)
        step();
    ck_assert_int_eq(step(), 16);
}
END_TEST

START_TEST(a_long_prompt_stalls_nobody)
{
    open_with(USUAL_DENSE, 512);
    SUBMIT(50, 400);
    step();
    SUBMIT(8000, 1, _i ? 30 : 0);
    step();
    SUBMIT(50, 1);
    while (!sequence_generated(&sequences[1])) {
        double before = now;
        step();
        ck_assert_double_lt(now - before, 0.15);
        ck_assert_double_lt(now - ends[0], 0.15);
    }
    ck_assert_double_lt(ends[2], 0.3);
    drain();
}
END_TEST

START_TEST(a_tight_budget_overtakes_a_crowd_with_none)
{
    open_with(USUAL_DENSE, 512);
    double alone = ESTIMATE(100, 50).chosen.total;
    for (int i = 0; i < 60; i++)
        SUBMIT(300, 200);
    while (step() < 60)
        continue;
    ck_assert_int_eq(SUBMIT(100, 50, 1.4 * alone).verdict, VERDICT_ADMITTED);
    drain();
}
END_TEST

START_TEST(a_flood_of_budgets_leaves_a_share)
{
    open_with(USUAL_DENSE, 128);
    double alone = SUBMIT(4000, 50).chosen.total;
    while (sequences[0].count < sequences[0].most) {
        for (int i = 0; i < 3; i++)
            SUBMIT(500, 30, 1);
        step();
        ck_assert_double_lt(now, 12 * alone);
    }
    ck_assert_double_gt(now, 3 * alone);
    drain();
}
END_TEST

START_TEST(requests_take_turns_for_pages_and_coarser_ones_need_fewer)
{
    open_with(USUAL_DENSE, 40);
    for (int i = 0; i < 4; i++) {
        ck_assert_int_eq(SUBMIT(2000, 20, 30).chosen.chunk_size, 1);
        ck_assert_int_eq(SUBMIT(2000, 20).verdict, VERDICT_ADMITTED);
    }
    drain();
    ck_assert_int_eq(ESTIMATE(8000, 20, 30).chosen.chunk_size, 4);
    ck_assert_int_lt(forecasts[3].pages * 5,
                     layout_peak_pages(&(struct layout){.chunk_size = 1}, 8000));
}
END_TEST

START_TEST(a_cached_document_is_planned_at_its_size)
{
    open_with(USUAL_DENSE, 512);
    ESTIMATE(4000, 8);
    struct decision first = SUBMIT(4000, 8, 1.09 * forecasts[2].total, .text = 1);
    drain();
    double asked = now;
    struct decision second = SUBMIT(4020, 8, 0.2, .text = 1);
    ck_assert_int_eq(second.chosen.chunk_size, first.chosen.chunk_size);
    ck_assert_int_eq(second.chosen.cached_tokens, 3968);
    drain();
    ck_assert_double_lt(10 * (first_tokens[1] - asked), first_tokens[0]);
}
END_TEST

START_TEST(sharing_a_document_takes_no_pages_that_were_promised)
{
    open_with(USUAL_DENSE, 100);
    SUBMIT(3840, 1, .text = 1);
    drain();
    ck_assert_int_eq(SUBMIT(3850, 200, 2, .text = 1).chosen.cached_tokens, 3840);
    step();
    ck_assert_int_eq(SUBMIT(3840, 20, 5).chosen.chunk_size, 1);
    SUBMIT(3850, 2000, 30, .text = 1);
    drain();
}
END_TEST

START_TEST(a_full_batch_of_budgets_leaves_a_place)
{
    open_with(USUAL_DENSE, 4096);
    SUBMIT(20, 20);
    for (int i = 0; i < BATCH_MAX_SLICES + 50; i++)
        ck_assert_int_eq(SUBMIT(2, 300, 1000).verdict, VERDICT_ADMITTED);
    while (sequences[0].count < sequences[0].most)
        step();
    ck_assert_int_lt(sequence_generated(&sequences[1]), 100);
}
END_TEST

START_TEST(a_first_token_budget_needs_pages_only_for_its_prompt)
{
    open_with(USUAL_DENSE, 60);
    SUBMIT(2000, 1000, 30);
    step();
    struct decision decision = SUBMIT(300, 3000, .first_token_budget = 1);
    ck_assert_int_eq(decision.verdict, VERDICT_ADMITTED);
    ck_assert_int_eq(decision.chosen.chunk_size, 1);
    drain();
    ck_assert_double_le(first_tokens[1], sequences[1].first_token_deadline);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("planner");
    TCase *tests = tcase_create("promises");
    tcase_add_checked_fixture(tests, NULL, close_scheduler);
    tcase_add_test(tests, a_budget_gets_the_smallest_size_that_fits);
    tcase_add_test(tests, quality_is_not_given_up_for_nothing);
    tcase_add_test(tests, a_cats_decode_is_not_compressed_for_little);
    tcase_add_test(tests, an_impossible_budget_is_told_one_that_works);
    tcase_add_test(tests, a_burst_is_batched_then_refused);
    tcase_add_test(tests, replies_of_unknown_length_share_the_server);
    tcase_add_loop_test(tests, a_long_prompt_stalls_nobody, 0, 2);
    tcase_add_test(tests, a_tight_budget_overtakes_a_crowd_with_none);
    tcase_add_test(tests, a_flood_of_budgets_leaves_a_share);
    tcase_add_test(tests, requests_take_turns_for_pages_and_coarser_ones_need_fewer);
    tcase_add_test(tests, a_cached_document_is_planned_at_its_size);
    tcase_add_test(tests, sharing_a_document_takes_no_pages_that_were_promised);
    tcase_add_test(tests, a_full_batch_of_budgets_leaves_a_place);
    tcase_add_test(tests, a_first_token_budget_needs_pages_only_for_its_prompt);
    suite_add_tcase(suite, tests);
    return suite;
}
