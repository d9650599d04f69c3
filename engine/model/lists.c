#include "engine/model/lists.h"

#include <string.h>

struct lists *lists_new(int count, int max_entries)
{
    int max_blocks = DIV_UP(max_entries, BLOCK);
    struct lists *lists = calloc(1, sizeof *lists + sizeof(int32_t) * count * (1 + max_blocks));
    if (lists) {
        lists->count = count;
        lists->max_entries = max_entries;
        lists->max_blocks = max_blocks;
    }
    return lists;
}

void lists_clear(struct lists *lists)
{
    lists->folded_spans = lists->used_blocks = 0;
    memset(lists->cells, 0, lists->count * sizeof(int32_t));
}

static size_t block_cell(const struct lists *lists, int list, int block)
{
    return lists->count + (size_t)list * lists->max_blocks + block;
}

char *lists_block(const struct lists *lists, const struct cache *cache, const int32_t *kept_pages,
                  int list, int block)
{
    int number = lists->cells[block_cell(lists, list, block)];
    return cache_block(cache, kept_pages[number / lists->count], number % lists->count);
}

struct fold {
    const struct slice *slice;
    const struct cache *cache;
    const int32_t *pages; /* the span's */
    int sinks;            /* its first entries, which stay outside the quota */
    struct choice *choices;
};

/* An integer that sorts as the score does. */
static uint32_t rank_of(float score)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits ^ (-(bits >> 31) | 0x80000000);
}

/* Counts, by their byte at `shift`, the ranks that agree with `prefix` above it. */
static void count_ranks(int counts[256], const struct fold *fold, uint32_t prefix, int shift)
{
    for (int page = 0; page < SPAN_PAGES; page++) {
        for (int list = 0; list < fold->cache->lists; list++) {
            const float *scores = cache_scores(fold->cache, fold->pages[page], list);
            for (int i = page ? 0 : fold->sinks; i < BLOCK; i++) {
                uint32_t digit = (rank_of(scores[i]) ^ prefix) >> shift;
                if (digit < 256)
                    counts[digit]++;
            }
        }
    }
}

/* The rank of the quota's last entry. Leaves in `quota` how many of exactly that rank fit. */
static uint32_t find_cut(const struct fold *fold, int *quota)
{
    uint32_t cut = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        int counts[256] = {0}, digit = 255;
        count_ranks(counts, fold, cut, shift);
        for (; counts[digit] < *quota; digit--)
            *quota -= counts[digit];
        cut |= (uint32_t)digit << shift;
    }
    return cut;
}

static void grow(struct lists *lists, int list, int entries)
{
    int before = DIV_UP(lists->cells[list], BLOCK);
    lists->cells[list] += entries;
    for (int block = before; block < DIV_UP(lists->cells[list], BLOCK); block++)
        lists->cells[block_cell(lists, list, block)] = lists->used_blocks++;
}

/* Entries compete across all layers and heads. A tie goes to the earlier list, then entry. */
static void choose_entries(const struct fold *fold)
{
    struct lists *lists = fold->slice->lists;
    int ties = lists->count * (SPAN_TOKENS - fold->sinks) / fold->slice->layout.chunk_size;
    uint32_t cut = find_cut(fold, &ties);
    for (int list = 0; list < lists->count; list++) {
        struct choice *choice = &fold->choices[list];
        choice->first_entry = lists_length(lists, list);
        for (int page = 0; page < SPAN_PAGES; page++) {
            const float *scores = cache_scores(fold->cache, fold->pages[page], list);
            int sinks = page ? 0 : fold->sinks;
            uint64_t kept = (1ULL << sinks) - 1;
            for (int i = sinks; i < BLOCK; i++) {
                uint32_t rank = rank_of(scores[i]);
                kept |= (uint64_t)(rank == cut ? ties-- > 0 : rank > cut) << i;
            }
            choice->kept[page] = kept;
            grow(lists, list, __builtin_popcountll(kept));
        }
    }
}

static bool pattern_keeps(const struct slice *slice, int position)
{
    int size = slice->layout.chunk_size;
    int old = layout_retired_pages(&slice->layout, slice->lists->max_entries - 1) * PAGE_ENTRIES;
    bool last = position < old && position >= old - (old - SINK_TOKENS) / size;
    return position < SINK_TOKENS ||
           (slice->lists->keeping == KEEPING_LAST ? last : position % size == 0);
}

static void follow_pattern(const struct fold *fold)
{
    struct lists *lists = fold->slice->lists;
    struct choice choice = {.first_entry = lists_length(lists, 0)};
    int count = 0;
    for (int i = 0; i < SPAN_TOKENS; i++) {
        bool kept = pattern_keeps(fold->slice, lists->folded_spans * SPAN_TOKENS + i);
        choice.kept[i / BLOCK] |= (uint64_t)kept << i % BLOCK;
        count += kept;
    }
    for (int list = 0; list < lists->count; list++) {
        fold->choices[list] = choice;
        grow(lists, list, count);
    }
}

static void copy_entries(void *context, int list, int worker)
{
    (void)worker;
    const struct fold *fold = context;
    const struct cache *cache = fold->cache;
    int entry = fold->choices[list].first_entry;
    for (int page = 0; page < SPAN_PAGES; page++) {
        const char *from = cache_block(cache, fold->pages[page], list);
        for (uint64_t kept = fold->choices[list].kept[page]; kept; kept &= kept - 1, entry++) {
            char *to = lists_block(fold->slice->lists, cache, fold->slice->kept_pages, list,
                                   entry / BLOCK);
            cache_block_copy(to, entry % BLOCK, from, __builtin_ctzll(kept), cache->format,
                             cache->head_blocks);
        }
    }
}

void lists_fold(const struct slice *slice, int position, const struct cache *cache,
                struct choice *choices, struct pool *pool)
{
    struct lists *lists = slice->lists;
    int old_spans = layout_retired_pages(&slice->layout, position) / SPAN_PAGES;
    for (; old_spans && lists->folded_spans < old_spans; lists->folded_spans++) {
        struct fold fold = {
            .slice = slice,
            .cache = cache,
            .pages = slice->ordered_pages + (size_t)lists->folded_spans * SPAN_PAGES,
            .sinks = lists->folded_spans ? 0 : SINK_TOKENS,
            .choices = choices,
        };
        (lists->keeping == KEEPING_BEST ? choose_entries : follow_pattern)(&fold);
        pool_run(pool, lists->count, copy_entries, &fold);
    }
}
