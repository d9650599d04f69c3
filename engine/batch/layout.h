/* Where a sequence's cache entries live, and how much work its tokens are. Pure arithmetic: the
 * scheduler counts pages and time with it, and the model places entries by it.
 *
 * A page holds PAGE_ENTRIES entries for every layer and KV head. A sequence has two runs of pages.
 *
 * Ordered pages hold entries in the order they were made: a dense model's tokens, or a CAT's
 * summaries followed by its unfinished chunk. Once sealed, such a page never changes, so sequences
 * that agree on layout_sealing_tokens() tokens and on layout_page_variant() can share it.
 *
 * Kept pages are private, and only a dense model above chunk size 1 has them. The slice that ends a
 * span folds the best entries of the span before into them, and that span's ordered pages are
 * needed no more. A sequence that resumes from shared pages folds them all in its first slice.
 *
 * Positions count the tokens that the model has consumed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    PAGE_ENTRIES = 64,
    SPAN_TOKENS = 128,
    SPAN_PAGES = SPAN_TOKENS / PAGE_ENTRIES,
    SINK_TOKENS = 4,
    MAX_CHUNK_SIZE = 64,
    MAX_CHUNK_SIZES = 7, /* the powers of two up to MAX_CHUNK_SIZE */
    SLICE_MAX_ROWS = 256,
};

struct layout {
    bool summarises; /* a CAT, not a dense model */
    int chunk_size;
    int prompt_tokens;
    bool scores_prompt; /* every prompt token needs logits */
    bool can_exit;      /* the model has an exit layer for old prompt tokens */
};

/* Sums over slices; the cost model prices them. */
struct work {
    double rows;            /* through the whole decoder */
    double exited_rows;     /* through the layers below the exit only */
    double compressor_rows; /* through a CAT's compressor */
    double logit_rows;
    double attended; /* pairs of a row and an entry that it sees, for one average head */
    double entries;  /* entries that the slice reads, for one average head */
    double folds;    /* spans folded */
};

/* How many ordered pages, counted from 0, and kept pages must exist to reach position `end`. */
int layout_ordered_pages(const struct layout *layout, int end);
int layout_kept_pages(const struct layout *layout, int end);

/* Ordered pages below this index are needed no more once a slice has ended at `end`. */
int layout_retired_pages(const struct layout *layout, int end);

/* The most pages held at once on the way from position 0 to `end`. */
int layout_peak_pages(const struct layout *layout, int end);

/* The position at which ordered page `page` is sealed. A sequence that shares pages 0 to `page`
 * starts there, which must be before its prompt's end: the last token has to run. */
int layout_sealing_tokens(const struct layout *layout, int page);

/* What, beside the tokens and the pages before it, decides an ordered page's contents. */
int layout_page_variant(const struct layout *layout, int page);

/* Prompt tokens before this position stop at the exit layer, except the sinks. */
int layout_exit_end(const struct layout *layout);

/* Where a slice from `start` ends if it may take about `rows` decoder rows and may not pass
 * `limit`. It always advances, and takes at most max(rows, MAX_CHUNK_SIZE + 2) rows. */
int layout_slice_end(const struct layout *layout, int start, int limit, int rows);

/* The decoder rows of one slice, to count against BATCH_MAX_ROWS. */
int layout_slice_rows(const struct layout *layout, int start, int end);

/* The work of one slice, or of any longer run if it were one slice: only `entries` depends on how
 * a run is cut. `resumes` marks a sequence's first slice. Takes constant time. */
struct work layout_work(const struct layout *layout, int start, int end, bool resumes);

void work_add(struct work *sum, const struct work *part, double times);
