/* The page table and the prefix cache: page numbers and counts, never their contents.
 *
 * A sealed page is found by its parent's serial number, its variant and its own tokens, all
 * compared exactly. Serial numbers are never reused, so a match proves the whole prefix. A sealed
 * page that nobody holds stays as cache, and is evicted least recently used, a child before its
 * parent. */
#pragma once

#include "engine/batch/layout.h"

enum { NO_PAGE = -1 };

/* Names a sealed page for as long as it is in the cache. Zero is the start of every text. */
struct page_link {
    uint64_t serial;
    int32_t page;
};

struct page {
    int holders, borrowers; /* a borrower found the page in the cache, and is a holder too */
    uint64_t serial;        /* 0 unless sealed */
    struct page_link parent;
    int variant;
    uint32_t bucket;
    int32_t next; /* in its bucket, or among the free pages */
    int32_t older, newer;
};

struct page_table {
    int count;
    int touched;                /* pages from here on were never used, and cost no memory yet */
    int held, borrowed, cached; /* pages; a cached one has no holder */
    struct page *pages;         /* one more than `count`: the last heads the ring of cached pages */
    int32_t first_free;
    int32_t *buckets;
    uint32_t bucket_mask;
    int32_t *tokens;
    int tokens_a_page;
    uint64_t last_serial;
};

/* `tokens_a_page` is the most that one page can stand for. Returns false without memory. */
bool pages_init(struct page_table *table, int count, int tokens_a_page);
void pages_destroy(struct page_table *table);

/* A freed page, else an untouched one, else the cache's oldest. One must exist. */
int32_t pages_take(struct page_table *table);
void pages_release(struct page_table *table, int32_t page);

void pages_borrow(struct page_table *table, int32_t page);
void pages_return(struct page_table *table, int32_t page);

/* Finds ordered page `index` of a text, given the one before it in `*link`, and moves the link. */
bool pages_find(const struct page_table *table, struct page_link *link, const struct layout *layout,
                const int32_t *tokens, int index);

/* Offers a held page to the cache likewise. If the cache has its twin, the caller holds that one
 * instead; either way `link->page` is the page that it now holds. */
void pages_seal(struct page_table *table, struct page_link *link, const struct layout *layout,
                const int32_t *tokens, int index, int32_t page);

/* Marks the text that ends at `link` as just used. Call it after releasing any of its pages. */
void pages_refresh(struct page_table *table, struct page_link link);
