/* The page table and prefix cache, through sequences as the scheduler uses them. */
#include "engine/base/macros.h"
#include "engine/sched/sequence.h"
#include "tests/unit/suite.h"

enum { LONGEST = 2048, PLENTY = 1000 };

static struct page_table table;

static void open_table(int pages)
{
    ck_assert(pages_init(&table, pages, PAGE_ENTRIES * 4));
}

static void close_table(void)
{
    ck_assert_int_eq(table.held, 0);
    pages_destroy(&table);
}

static int32_t *text(int which)
{
    static int32_t tokens[LONGEST];
    for (int i = 0; i < LONGEST; i++)
        tokens[i] = which + i;
    return tokens;
}

static struct layout dense(int chunk_size, int tokens)
{
    return (struct layout){.chunk_size = chunk_size, .prompt_tokens = tokens};
}

static void run_prompt(struct sequence *sequence)
{
    while (sequence->position < sequence->count) {
        int end = layout_slice_end(&sequence->layout, sequence->position, sequence->count, 256);
        sequence_begin_slice(sequence, &table, end);
        sequence_end_slice(sequence, &table);
    }
}

static struct sequence read_prompt(struct layout layout, const int32_t *tokens)
{
    struct sequence sequence;
    ck_assert(sequence_init(&sequence, &layout, tokens, layout.prompt_tokens + 1));
    run_prompt(&sequence);
    return sequence;
}

static void drop(struct sequence sequence)
{
    sequence_rewind(&sequence, &table);
    sequence_destroy(&sequence);
}

static int cached(struct layout layout, const int32_t *tokens)
{
    return prefix_find(&table, &layout, tokens, layout.prompt_tokens, PLENTY).tokens;
}

START_TEST(a_prefix_is_found_up_to_the_first_page_that_differs)
{
    open_table(32);
    drop(read_prompt(dense(1, 300), text(0)));
    ck_assert_int_eq(cached(dense(1, 300), text(0)), 256);
    int32_t *tokens = text(0);
    tokens[191]++;
    ck_assert_int_eq(cached(dense(1, 300), tokens), 128);
    /* The same tokens after another beginning are another page. */
    ck_assert_int_eq(cached(dense(1, 200), text(PAGE_ENTRIES)), 0);
}
END_TEST

START_TEST(the_last_token_always_runs)
{
    open_table(32);
    drop(read_prompt(dense(1, 256), text(0)));
    ck_assert_int_eq(cached(dense(1, 256), text(0)), 192);
    ck_assert_int_eq(cached(dense(1, 257), text(0)), 256);
}
END_TEST

START_TEST(sizes_exits_and_scoring_share_nothing)
{
    open_table(32);
    struct layout exits = dense(8, 512), longer = dense(8, 1024), scored = dense(8, 512);
    exits.can_exit = longer.can_exit = scored.scores_prompt = true;
    drop(read_prompt(exits, text(0)));
    ck_assert_int_eq(cached(exits, text(0)), 448);
    ck_assert_int_eq(cached(longer, text(0)), layout_exit_end(&exits));
    ck_assert_int_eq(cached(dense(8, 512), text(0)), 0);
    ck_assert_int_eq(cached(dense(4, 512), text(0)), 0);
    drop(read_prompt(dense(8, 512), text(0)));
    ck_assert_int_eq(cached(scored, text(0)), 0);
}
END_TEST

START_TEST(a_cats_page_stands_for_its_chunks)
{
    open_table(32);
    struct layout layout = {.summarises = true, .chunk_size = 4, .prompt_tokens = 600};
    drop(read_prompt(layout, text(0)));
    ck_assert_int_eq(cached(layout, text(0)), 127 * 4);
}
END_TEST

/* A sequence that folds lets go of its first pages first, and they must still go last. */
START_TEST(the_deepest_pages_of_the_oldest_text_go_first)
{
    int chunk_size = _i ? 8 : 1;
    open_table(22);
    drop(read_prompt(dense(chunk_size, 640), text(0)));
    drop(read_prompt(dense(chunk_size, 640), text(1)));
    drop(read_prompt(dense(1, 5 * PAGE_ENTRIES), text(2)));
    ck_assert_int_eq(cached(dense(chunk_size, 641), text(0)), 7 * PAGE_ENTRIES);
    ck_assert_int_eq(cached(dense(chunk_size, 641), text(1)), 640);
}
END_TEST

START_TEST(freed_pages_are_used_before_untouched_ones)
{
    open_table(32);
    for (int i = 0; i < 5; i++)
        drop(read_prompt(dense(1, 40), text(i)));
    ck_assert_int_eq(table.touched, 1);
}
END_TEST

START_TEST(twins_are_kept_once)
{
    open_table(32);
    struct sequence first = read_prompt(dense(1, 260), text(0));
    struct sequence second = read_prompt(dense(1, 260), text(0));
    ck_assert_int_eq(table.held, 4 + 2);
    drop(first);
    ck_assert_int_eq(table.held, 4 + 1);
    drop(second);
}
END_TEST

START_TEST(folding_frees_pages_and_a_resumed_chain_is_cut_to_the_room)
{
    open_table(64);
    struct layout layout = dense(8, LONGEST);
    drop(read_prompt(layout, text(0)));
    struct prefix prefix = prefix_find(&table, &layout, text(0), LONGEST, 20);
    ck_assert_int_eq(prefix.pages, 20);

    struct sequence sequence;
    ck_assert(sequence_init(&sequence, &layout, text(0), LONGEST + 1));
    sequence_borrow(&sequence, &table, prefix);
    ck_assert_int_eq(table.borrowed, 20);
    run_prompt(&sequence);
    ck_assert_int_eq(table.borrowed, 0);
    ck_assert_int_eq(table.held, SPAN_PAGES + layout_kept_pages(&layout, LONGEST));
    drop(sequence);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("pages");
    TCase *tests = tcase_create("prefix cache");
    tcase_add_checked_fixture(tests, NULL, close_table);
    tcase_add_test(tests, a_prefix_is_found_up_to_the_first_page_that_differs);
    tcase_add_test(tests, the_last_token_always_runs);
    tcase_add_test(tests, sizes_exits_and_scoring_share_nothing);
    tcase_add_test(tests, a_cats_page_stands_for_its_chunks);
    tcase_add_loop_test(tests, the_deepest_pages_of_the_oldest_text_go_first, 0, 2);
    tcase_add_test(tests, freed_pages_are_used_before_untouched_ones);
    tcase_add_test(tests, twins_are_kept_once);
    tcase_add_test(tests, folding_frees_pages_and_a_resumed_chain_is_cut_to_the_room);
    suite_add_tcase(suite, tests);
    return suite;
}
