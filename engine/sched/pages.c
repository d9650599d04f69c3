#include "engine/sched/pages.h"

#include "engine/base/macros.h"

#include <assert.h>
#include <string.h>

struct key {
    uint64_t parent;
    int variant;
    const int32_t *tokens;
    size_t bytes;
    uint32_t bucket;
};

bool pages_init(struct page_table *table, int count, int tokens_a_page)
{
    uint32_t buckets = 1;
    while (buckets < (uint32_t)count)
        buckets *= 2;
    *table = (struct page_table){
        .count = count,
        .pages = calloc((size_t)count + 1, sizeof *table->pages),
        .first_free = NO_PAGE,
        .buckets = malloc(buckets * sizeof *table->buckets),
        .bucket_mask = buckets - 1,
        .tokens = calloc((size_t)count * tokens_a_page, sizeof *table->tokens),
        .tokens_a_page = tokens_a_page,
    };
    if (!table->pages || !table->buckets || !table->tokens)
        return false;
    for (uint32_t i = 0; i < buckets; i++)
        table->buckets[i] = NO_PAGE;
    table->pages[count].older = table->pages[count].newer = count;
    return true;
}

void pages_destroy(struct page_table *table)
{
    free(table->pages);
    free(table->buckets);
    free(table->tokens);
}

static void leave_cache(struct page_table *table, int32_t page)
{
    struct page *pages = table->pages;
    pages[pages[page].older].newer = pages[page].newer;
    pages[pages[page].newer].older = pages[page].older;
    table->cached--;
}

static void enter_cache(struct page_table *table, int32_t page, bool as_newest)
{
    struct page *pages = table->pages;
    int32_t older = as_newest ? pages[table->count].older : table->count;
    pages[page].older = older;
    pages[page].newer = pages[older].newer;
    pages[pages[older].newer].older = page;
    pages[older].newer = page;
    table->cached++;
}

static int32_t evict(struct page_table *table)
{
    int32_t page = table->pages[table->count].newer;
    assert(page != table->count);
    leave_cache(table, page);
    int32_t *slot = &table->buckets[table->pages[page].bucket];
    while (*slot != page)
        slot = &table->pages[*slot].next;
    *slot = table->pages[page].next;
    return page;
}

int32_t pages_take(struct page_table *table)
{
    int32_t page = table->first_free;
    if (page != NO_PAGE)
        table->first_free = table->pages[page].next;
    else
        page = table->touched < table->count ? table->touched++ : evict(table);
    table->pages[page] = (struct page){.holders = 1};
    table->held++;
    return page;
}

static void hold(struct page_table *table, int32_t page)
{
    if (table->pages[page].holders++)
        return;
    leave_cache(table, page);
    table->held++;
}

void pages_release(struct page_table *table, int32_t page)
{
    if (--table->pages[page].holders)
        return;
    table->held--;
    if (table->pages[page].serial) {
        enter_cache(table, page, true);
    } else {
        table->pages[page].next = table->first_free;
        table->first_free = page;
    }
}

void pages_borrow(struct page_table *table, int32_t page)
{
    hold(table, page);
    table->borrowed += table->pages[page].borrowers++ == 0;
}

void pages_return(struct page_table *table, int32_t page)
{
    table->borrowed -= --table->pages[page].borrowers == 0;
    pages_release(table, page);
}

static struct key make_key(const struct page_table *table, struct page_link parent,
                           const struct layout *layout, const int32_t *tokens, int index)
{
    int first = index ? layout_sealing_tokens(layout, index - 1) : 0;
    int count = layout_sealing_tokens(layout, index) - first;
    int variant = layout_page_variant(layout, index);
    uint64_t hash = parent.serial << 8 | (uint64_t)variant;
    for (int i = 0; i < count; i++)
        hash = (hash ^ (uint32_t)tokens[first + i]) * 0x9e3779b97f4a7c15;
    return (struct key){parent.serial, variant, tokens + first, count * sizeof *tokens,
                        (uint32_t)(hash >> 32) & table->bucket_mask};
}

static int32_t *tokens_of(const struct page_table *table, int32_t page)
{
    return table->tokens + (size_t)page * table->tokens_a_page;
}

static bool find(const struct page_table *table, const struct key *key, struct page_link *found)
{
    for (int32_t at = table->buckets[key->bucket]; at != NO_PAGE; at = table->pages[at].next) {
        const struct page *page = &table->pages[at];
        if (page->parent.serial == key->parent && page->variant == key->variant &&
            memcmp(tokens_of(table, at), key->tokens, key->bytes) == 0) {
            *found = (struct page_link){page->serial, at};
            return true;
        }
    }
    return false;
}

bool pages_find(const struct page_table *table, struct page_link *link, const struct layout *layout,
                const int32_t *tokens, int index)
{
    struct key key = make_key(table, *link, layout, tokens, index);
    return find(table, &key, link);
}

void pages_seal(struct page_table *table, struct page_link *link, const struct layout *layout,
                const int32_t *tokens, int index, int32_t page)
{
    struct key key = make_key(table, *link, layout, tokens, index);
    if (find(table, &key, link)) {
        hold(table, link->page);
        pages_release(table, page);
        return;
    }
    table->pages[page] = (struct page){
        .holders = 1,
        .serial = ++table->last_serial,
        .parent = *link,
        .variant = key.variant,
        .bucket = key.bucket,
        .next = table->buckets[key.bucket],
    };
    table->buckets[key.bucket] = page;
    memcpy(tokens_of(table, page), key.tokens, key.bytes);
    *link = (struct page_link){table->last_serial, page};
}

static bool is_sealed(const struct page_table *table, struct page_link link)
{
    return link.serial && table->pages[link.page].serial == link.serial;
}

void pages_refresh(struct page_table *table, struct page_link link)
{
    /* A compressed sequence lets go of its old pages as it runs. Once one of them is evicted, the
     * later ones can never be found, and should be the next to go. */
    struct page_link root = link;
    while (is_sealed(table, root))
        root = table->pages[root.page].parent;
    for (; is_sealed(table, link); link = table->pages[link.page].parent) {
        if (table->pages[link.page].holders)
            continue;
        leave_cache(table, link.page);
        enter_cache(table, link.page, root.serial == 0);
    }
}
