#include "engine/batch/layout.h"

#include "engine/base/macros.h"

static bool folds(const struct layout *layout)
{
    return !layout->summarises && layout->chunk_size > 1;
}

/* Spans that are compressed as the token at `position` sees them. */
static int old_spans(const struct layout *layout, int position)
{
    return folds(layout) ? MAX(position / SPAN_TOKENS - 1, 0) : 0;
}

int layout_ordered_pages(const struct layout *layout, int end)
{
    /* A CAT's first summary is a constant, and a separator follows the last. An unfinished chunk
     * may have reached further than the one that is open now, so count a whole one. */
    int entries = layout->summarises ? 1 + end / layout->chunk_size + layout->chunk_size : end;
    return DIV_UP(entries, PAGE_ENTRIES);
}

int layout_kept_pages(const struct layout *layout, int end)
{
    int spans = old_spans(layout, end);
    if (!spans)
        return 0;
    /* Each head's list ends in a block that is partly empty: at worst one page in all. */
    int entries = SINK_TOKENS + spans * SPAN_TOKENS / layout->chunk_size;
    return DIV_UP(entries + PAGE_ENTRIES - 1, PAGE_ENTRIES);
}

int layout_retired_pages(const struct layout *layout, int end)
{
    return old_spans(layout, end) * SPAN_PAGES;
}

int layout_peak_pages(const struct layout *layout, int end)
{
    int ordered = layout_ordered_pages(layout, end);
    return (folds(layout) ? MIN(ordered, 2 * SPAN_PAGES) : ordered) +
           layout_kept_pages(layout, end);
}

int layout_sealing_tokens(const struct layout *layout, int page)
{
    int entries = (page + 1) * PAGE_ENTRIES;
    return layout->summarises ? (entries - 1) * layout->chunk_size : entries;
}

int layout_exit_end(const struct layout *layout)
{
    if (!layout->can_exit || layout->scores_prompt)
        return 0;
    return old_spans(layout, layout->prompt_tokens) * SPAN_TOKENS;
}

int layout_page_variant(const struct layout *layout, int page)
{
    return 2 * layout->chunk_size + (page * PAGE_ENTRIES < layout_exit_end(layout));
}

int layout_slice_end(const struct layout *layout, int start, int limit, int rows)
{
    int chunk = layout->chunk_size;
    rows = CLAMP(rows, 1, SLICE_MAX_ROWS);
    if (folds(layout))
        limit = MIN(limit, ROUND_UP(start + 1, SPAN_TOKENS));
    if (!layout->summarises)
        return MIN(limit, start + rows);
    /* A chunk's raw entries make way for its summary, so its logits need a slice of their own. */
    if (layout->scores_prompt || start >= layout->prompt_tokens - 1)
        return MIN(limit, ROUND_UP(start + 2, chunk) - 1);
    limit = MIN(limit, layout->prompt_tokens);
    if (layout_slice_rows(layout, start, limit) <= rows)
        return limit;
    return MIN(limit, (start / chunk + MAX(rows - 2, 1)) * chunk);
}

int layout_slice_rows(const struct layout *layout, int start, int end)
{
    if (!layout->summarises)
        return end - start;
    int summaries = end / layout->chunk_size - start / layout->chunk_size;
    int tokens = summaries ? end % layout->chunk_size : end - start;
    /* A slice that starts a chunk makes its separator again, in case the sequence resumes there. */
    bool separator = summaries || start % layout->chunk_size == 0;
    return (start == 0) + summaries + separator + tokens;
}

/* The entries seen by all the tokens before position `end` of a dense model. */
static double dense_attended(const struct layout *layout, int end)
{
    double spans = old_spans(layout, end), dropped = SPAN_TOKENS * (1 - 1.0 / layout->chunk_size);
    double spans_seen = SPAN_TOKENS * spans * (spans - 1) / 2 + spans * (end % SPAN_TOKENS);
    return (double)end * (end + 1) / 2 - dropped * spans_seen;
}

static struct work dense_work(const struct layout *layout, int start, int end, bool resumes)
{
    int exited = CLAMP(layout_exit_end(layout), start, end) - start;
    return (struct work){
        .rows = end - start - exited,
        .exited_rows = exited,
        .attended = dense_attended(layout, end) - dense_attended(layout, start),
        .entries = dense_attended(layout, end) - dense_attended(layout, end - 1),
        .folds = old_spans(layout, end) - (resumes ? 0 : old_spans(layout, start)),
    };
}

static struct work cat_work(const struct layout *layout, int start, int end)
{
    int chunk = layout->chunk_size, first = start / chunk, last = end / chunk;
    int rows = layout_slice_rows(layout, start, end);
    if (layout->scores_prompt || start >= layout->prompt_tokens)
        rows = end - start + last - first;
    return (struct work){
        .rows = rows,
        .compressor_rows = (last - first) * (chunk + 2),
        .attended = rows * ((first + last + end % chunk) / 2.0 + 2),
        .entries = last + 2 + end % chunk,
    };
}

struct work layout_work(const struct layout *layout, int start, int end, bool resumes)
{
    struct work work =
        layout->summarises ? cat_work(layout, start, end) : dense_work(layout, start, end, resumes);
    int first_logits = layout->scores_prompt ? start : MAX(start, layout->prompt_tokens - 1);
    work.logit_rows = MAX(end - first_logits, 0);
    return work;
}

void work_add(struct work *sum, const struct work *part, double times)
{
    sum->rows += times * part->rows;
    sum->exited_rows += times * part->exited_rows;
    sum->compressor_rows += times * part->compressor_rows;
    sum->logit_rows += times * part->logit_rows;
    sum->attended += times * part->attended;
    sum->entries += times * part->entries;
    sum->folds += times * part->folds;
}
