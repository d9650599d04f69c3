/* The entries that a compressed sequence keeps of its old spans.
 *
 * Each head's list has a length of its own, and grows by whole blocks that it takes, in turn, from
 * the sequence's kept pages. Entries lie as densely as in an ordered page, so compressed attention
 * is the same kernel at the same speed. */
#pragma once

#include "engine/model/cache.h"
#include "engine/model/matrix.h"

/* Which old entries stay. The last two rules are for comparison: they keep the same tokens in every
 * list, and in the end no more than the first. */
enum keeping {
    KEEPING_BEST,
    KEEPING_LAST, /* of those that are old when the sequence is at its longest */
    KEEPING_EVEN,
};

struct lists {
    enum keeping keeping;
    int folded_spans, used_blocks;
    int count, max_entries, max_blocks;
    /* Each list's length, then each list's block numbers. */
    int32_t cells[];
};

/* NULL without memory. */
struct lists *lists_new(int count, int max_entries);
void lists_clear(struct lists *lists);

static inline int lists_length(const struct lists *lists, int list)
{
    return lists->cells[list];
}

char *lists_block(const struct lists *lists, const struct cache *cache, const int32_t *kept_pages,
                  int list, int block);

/* One list's part in a fold. */
struct choice {
    uint64_t kept[SPAN_PAGES];
    int first_entry;
};

/* Folds every span that is old at `position`. `choices` is scratch, one for each list. */
void lists_fold(const struct slice *slice, int position, const struct cache *cache,
                struct choice *choices, struct pool *pool);
