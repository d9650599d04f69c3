#include "engine/sched/sequence.h"

#include "engine/base/macros.h"

#include <string.h>

bool sequence_init(struct sequence *sequence, const struct layout *layout, const int32_t *prompt,
                   int most)
{
    size_t ordered = layout_ordered_pages(layout, most), kept = layout_kept_pages(layout, most);
    *sequence = (struct sequence){
        .tokens = malloc((most + ordered + kept) * sizeof(int32_t)),
        .layout = *layout,
        .count = layout->prompt_tokens,
        .most = most,
        .resumes = true,
    };
    if (!sequence->tokens)
        return false;
    memcpy(sequence->tokens, prompt, layout->prompt_tokens * sizeof *prompt);
    sequence->ordered = sequence->tokens + most;
    sequence->kept = sequence->ordered + ordered;
    return true;
}

void sequence_destroy(struct sequence *sequence)
{
    free(sequence->tokens);
}

/* A sequence that folds gives its borrowed pages back, and needs as many of its own as ever. */
static bool keeps_borrowed_pages(const struct layout *layout, int end)
{
    return layout_retired_pages(layout, end) == 0;
}

int prefix_claim(const struct layout *layout, int borrowed, int end)
{
    return layout_peak_pages(layout, end) - (keeps_borrowed_pages(layout, end) ? borrowed : 0);
}

struct prefix prefix_find(const struct page_table *table, const struct layout *layout,
                          const int32_t *tokens, int end, int room)
{
    struct prefix prefix = {0};
    struct page_link link = {0};
    bool replaces_claim = keeps_borrowed_pages(layout, end);
    while (!layout->scores_prompt) {
        int sealed_at = layout_sealing_tokens(layout, prefix.pages);
        if (sealed_at >= layout->prompt_tokens ||
            !pages_find(table, &link, layout, tokens, prefix.pages))
            break;
        int borrowers = table->pages[link.page].borrowers;
        int newly_borrowed = prefix.newly_borrowed + !borrowers;
        if (newly_borrowed > MAX(room + (replaces_claim ? prefix.pages + 1 : 0), 0))
            break;
        if (borrowers == 1) {
            prefix.newly_shared++;
            prefix.last_shared_index = prefix.pages;
            prefix.last_shared = link.page;
        }
        prefix.pages++;
        prefix.tokens = sealed_at;
        prefix.newly_borrowed = newly_borrowed;
    }
    return prefix;
}

void sequence_borrow(struct sequence *sequence, struct page_table *table, struct prefix prefix)
{
    for (int index = 0; index < prefix.pages; index++) {
        pages_find(table, &sequence->chain, &sequence->layout, sequence->tokens, index);
        sequence->ordered[index] = sequence->chain.page;
        pages_borrow(table, sequence->chain.page);
    }
    sequence->borrowed = sequence->sealed = sequence->ordered_count = prefix.pages;
    sequence->position = prefix.tokens;
    if (!sequence->ran)
        sequence->cached_tokens = prefix.tokens;
}

int sequence_pages_shared(const struct sequence *sequence, const struct prefix *prefix)
{
    int index = prefix->last_shared_index;
    bool borrows = prefix->newly_shared && index >= sequence->retired &&
                   index < sequence->borrowed && sequence->ordered[index] == prefix->last_shared;
    return borrows ? prefix->newly_shared : 0;
}

int sequence_pages_freed(const struct sequence *sequence, const struct page_table *table)
{
    /* Whoever borrows a page borrows those before it, so the shared ones come first. */
    int shared = sequence->borrowed;
    while (shared > sequence->retired && table->pages[sequence->ordered[shared - 1]].borrowers == 1)
        shared--;
    return sequence->claim + sequence->borrowed - shared;
}

struct slice sequence_begin_slice(struct sequence *sequence, struct page_table *table, int end)
{
    while (sequence->ordered_count < layout_ordered_pages(&sequence->layout, end))
        sequence->ordered[sequence->ordered_count++] = pages_take(table);
    while (sequence->kept_count < layout_kept_pages(&sequence->layout, end))
        sequence->kept[sequence->kept_count++] = pages_take(table);
    sequence->slice_end = end;
    sequence->ran = true;
    return (struct slice){
        .owner = sequence->owner,
        .layout = sequence->layout,
        .tokens = sequence->tokens,
        .start = sequence->position,
        .end = end,
        .ordered_pages = sequence->ordered,
        .kept_pages = sequence->kept,
    };
}

static void retire(struct sequence *sequence, struct page_table *table, int end)
{
    if (end <= sequence->retired)
        return;
    for (; sequence->retired < end; sequence->retired++) {
        if (sequence->retired < sequence->borrowed)
            pages_return(table, sequence->ordered[sequence->retired]);
        else
            pages_release(table, sequence->ordered[sequence->retired]);
    }
    pages_refresh(table, sequence->chain);
}

void sequence_end_slice(struct sequence *sequence, struct page_table *table)
{
    const struct layout *layout = &sequence->layout;
    sequence->position = sequence->slice_end;
    sequence->slice_end = 0;
    sequence->resumes = false;
    while (layout_sealing_tokens(layout, sequence->sealed) <= sequence->position) {
        int index = sequence->sealed++;
        pages_seal(table, &sequence->chain, layout, sequence->tokens, index,
                   sequence->ordered[index]);
        sequence->ordered[index] = sequence->chain.page;
    }
    retire(sequence, table, layout_retired_pages(layout, sequence->position));
}

void sequence_rewind(struct sequence *sequence, struct page_table *table)
{
    retire(sequence, table, sequence->ordered_count);
    while (sequence->kept_count)
        pages_release(table, sequence->kept[--sequence->kept_count]);
    sequence->retired = sequence->borrowed = sequence->sealed = sequence->ordered_count = 0;
    sequence->position = sequence->slice_end = sequence->claim = sequence->claimed_end = 0;
    sequence->chain = (struct page_link){0};
    sequence->resumes = true;
}
