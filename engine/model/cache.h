/* The memory of the KV cache. A page has one block of 64 entries for each list, a list being one KV
 * head of one layer, and then the predictor's score for each of those entries. */
#pragma once

#include "engine/batch/layout.h"
#include "engine/kernels/kernels.h"

_Static_assert((int)PAGE_ENTRIES == (int)BLOCK, "a page is one block deep");

struct cache {
    enum format format;
    int head_blocks, lists;
    size_t block_bytes, page_bytes;
    char *pages;
};

/* Sets the sizes; the caller supplies `pages`. */
struct cache cache_shape(enum format format, int head_blocks, int lists);

static inline char *cache_block(const struct cache *cache, int page, int list)
{
    return cache->pages + page * cache->page_bytes + list * cache->block_bytes;
}

static inline float *cache_scores(const struct cache *cache, int page, int list)
{
    return (float *)cache_block(cache, page, cache->lists) + (size_t)list * BLOCK;
}
