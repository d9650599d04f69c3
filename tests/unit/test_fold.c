/* Which entries a compressed span keeps, and the arithmetic of layouts. */
#include "engine/base/random.h"
#include "engine/model/lists.h"
#include "tests/unit/suite.h"

#include <string.h>

enum {
    LISTS = 7,
    SPANS = 9,
    TOKENS = SPANS * SPAN_TOKENS,
    ORDERED = TOKENS / BLOCK,
    PAGES = 2 * ORDERED
};

static float scores[LISTS][TOKENS];

/* By the definition: fewer than the quota come before it, by score and then by place. */
static bool stays(int list, int token, int chunk_size)
{
    int first = MAX(token - token % SPAN_TOKENS, SINK_TOKENS),
        end = ROUND_UP(token + 1, SPAN_TOKENS);
    int before = 0;
    for (int other = 0; other < LISTS; other++) {
        for (int i = first; i < end; i++) {
            bool earlier = other * TOKENS + i < list * TOKENS + token;
            before += scores[other][i] == scores[list][token]
                          ? earlier
                          : scores[other][i] > scores[list][token];
        }
    }
    return token < SINK_TOKENS || before < LISTS * (end - first) / chunk_size;
}

/* Each entry's key scale is its token's number, to know it by. Scores are full of ties. */
static void fill_pages(const struct cache *cache, struct random *random)
{
    for (int list = 0; list < LISTS; list++) {
        for (int token = 0; token < TOKENS; token++) {
            scores[list][token] = (float)(random_below(random, 40) + 4 * list - 30) / 8;
            cache_scores(cache, token / BLOCK, list)[token % BLOCK] = scores[list][token];
            ((float *)cache_block(cache, token / BLOCK, list))[token % BLOCK] = (float)token;
        }
    }
}

static bool ends_the_old_spans(int list, int token, int chunk_size)
{
    (void)list;
    int old = TOKENS - 2 * SPAN_TOKENS;
    return token < SINK_TOKENS || (old - token) * chunk_size <= old - SINK_TOKENS;
}

static bool starts_a_chunk(int list, int token, int chunk_size)
{
    (void)list;
    return token < SINK_TOKENS || token % chunk_size == 0;
}

static void check_fold(enum keeping keeping, bool expected(int, int, int), int log_chunk_size)
{
    struct cache cache = cache_shape(FORMAT_INT8, 1, LISTS);
    CLEANUP(free) char *memory = cache.pages = calloc(PAGES, cache.page_bytes);
    CLEANUP(free) struct lists *lists = lists_new(LISTS, TOKENS);
    CLEANUP(pool_close) struct pool *pool = NULL;
    struct error err;
    ck_assert_ok(pool_open(&pool, 3, &err), err);
    fill_pages(&cache, &(struct random){(uint64_t)log_chunk_size});
    lists->keeping = keeping;
    int32_t pages[PAGES];
    for (int i = 0; i < PAGES; i++)
        pages[i] = i;
    struct slice slice = {.lists = lists,
                          .layout.chunk_size = 1 << log_chunk_size,
                          .start = TOKENS - 1,
                          .end = TOKENS,
                          .ordered_pages = pages,
                          .kept_pages = pages + ORDERED};
    struct choice choices[LISTS];
    lists_fold(&slice, slice.end - 1, &cache, choices, pool);

    ck_assert_int_le(lists->used_blocks, (long)LISTS * layout_kept_pages(&slice.layout, TOKENS));
    for (int list = 0; list < LISTS; list++) {
        int entry = 0;
        for (int token = 0; token < TOKENS - 2 * SPAN_TOKENS; token++) {
            if (!expected(list, token, slice.layout.chunk_size))
                continue;
            ck_assert_int_lt(entry, lists_length(lists, list));
            const float *block =
                (float *)lists_block(lists, &cache, slice.kept_pages, list, entry / BLOCK);
            ck_assert_int_eq((int)block[entry++ % BLOCK], token);
        }
        ck_assert_int_eq(entry, lists_length(lists, list));
    }
}

START_TEST(the_best_entries_of_all_lists_stay)
{
    check_fold(KEEPING_BEST, stays, _i);
}

START_TEST(fixed_patterns_keep_a_window_or_a_stride)
{
    check_fold(KEEPING_LAST, ends_the_old_spans, _i);
    check_fold(KEEPING_EVEN, starts_a_chunk, _i);
}

START_TEST(compression_frees_pages)
{
    struct layout whole = {.chunk_size = 1}, eighth = {.chunk_size = 8},
                  sixteenth = {.chunk_size = 16};
    ck_assert_int_lt(5L * layout_peak_pages(&eighth, 8000), layout_peak_pages(&whole, 8000));
    ck_assert_int_eq(layout_peak_pages(&sixteenth, 255), layout_peak_pages(&whole, 255));
    ck_assert_int_le(9L * layout_peak_pages(&sixteenth, 7032), layout_peak_pages(&whole, 7032));
}

START_TEST(work_counts_the_entries_that_tokens_see)
{
    struct layout layout = {.chunk_size = 1 << _i, .prompt_tokens = 1000};
    double attended = 0;
    for (int position = 300; position < 1000; position++) {
        int old = (position / SPAN_TOKENS - 1) * SPAN_TOKENS, kept = old / layout.chunk_size;
        attended += position + 1 - old + kept;
    }
    struct work work = layout_work(&layout, 300, 1000, false);
    ck_assert_double_eq(work.attended, attended);
    ck_assert_double_eq(work.rows, 700);
    ck_assert_double_eq(work.logit_rows, 1);
}

Suite *test_suite(void)
{
    TCase *tests = tcase_create("fold");
    tcase_add_loop_test(tests, the_best_entries_of_all_lists_stay, 1, 6);
    tcase_add_loop_test(tests, fixed_patterns_keep_a_window_or_a_stride, 1, 6);
    tcase_add_test(tests, compression_frees_pages);
    tcase_add_loop_test(tests, work_counts_the_entries_that_tokens_see, 0, 6);
    Suite *suite = suite_create("fold");
    suite_add_tcase(suite, tests);
    return suite;
}
