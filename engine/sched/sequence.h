/* One prompt and its reply as the scheduler sees them: how far it has got, and its pages.
 *
 * A sequence claims, before it starts, the most pages of its own that it can hold at once on the
 * way to `claimed_end`. Pages that it finds in the prefix cache are borrowed instead. Claims and
 * borrowed pages together never exceed the table, so taking a page cannot fail. */
#pragma once

#include "engine/batch/batch.h"
#include "engine/sched/pages.h"

struct sequence {
    void *owner;
    int32_t *tokens; /* the prompt, then the reply */
    struct layout layout;
    int count, most;   /* tokens known, and the most that there can be */
    int position;      /* tokens consumed; back to 0 if the sequence is preempted */
    int cached_tokens; /* found in the prefix cache before it first ran */
    bool ran;          /* ever */
    bool resumes;      /* its next slice is the first on its present pages */

    uint64_t request;
    double deadline, first_token_deadline; /* INFINITY for none */
    double cushion, share;                 /* see struct task, and agenda_share() */
    double due;                            /* orders the sequences that have no deadline */
    int planned;                           /* the count of tokens that its plan reaches */
    bool may_end;                          /* before `most`, as the model chooses */
    bool displaced;                        /* it has been preempted, or has had to wait for pages */
    bool given_up;                         /* it cannot be on time, as things stand */
    int planned_step; /* where the last timeline started it, from the next step */
    int slice_end;    /* 0 unless it is in the running step */
    bool leaving;     /* it was removed during that step */

    int claim, claimed_end; /* both 0 while it waits */
    int32_t *ordered, *kept;
    int retired, borrowed, sealed, ordered_count; /* indexes into `ordered` */
    int kept_count;
    struct page_link chain; /* the last sealed page */
};

/* What the prefix cache has of a text. */
struct prefix {
    int pages, tokens;
    int newly_borrowed; /* of the pages, those that nobody borrows yet */
    /* Those that one other sequence borrows, and would no longer free: their count and the last. */
    int newly_shared, last_shared_index;
    int32_t last_shared;
};

/* Copies the prompt. Returns false without memory; either way, destroy the sequence. */
bool sequence_init(struct sequence *sequence, const struct layout *layout, const int32_t *prompt,
                   int most);
void sequence_destroy(struct sequence *sequence);

/* The longest cached prefix that takes at most `room` pages beyond a claim to reach `end`. */
struct prefix prefix_find(const struct page_table *table, const struct layout *layout,
                          const int32_t *tokens, int end, int room);

/* The claim that reaches `end` with so many borrowed pages. */
int prefix_claim(const struct layout *layout, int borrowed, int end);

/* Starts a sequence that holds no pages after a prefix that prefix_find() has just given. */
void sequence_borrow(struct sequence *sequence, struct page_table *table, struct prefix prefix);

/* The pages that would be free for others once it had ended. */
int sequence_pages_freed(const struct sequence *sequence, const struct page_table *table);

/* How many fewer they would be if another sequence borrowed the prefix. */
int sequence_pages_shared(const struct sequence *sequence, const struct prefix *prefix);

/* Takes the pages for a slice to `end`, and describes it. */
struct slice sequence_begin_slice(struct sequence *sequence, struct page_table *table, int end);

/* The slice has run: seals the pages that it filled, and lets go of those that it folded. */
void sequence_end_slice(struct sequence *sequence, struct page_table *table);

/* Lets go of every page and of the claim. It can start again, and will give the same tokens. */
void sequence_rewind(struct sequence *sequence, struct page_table *table);

static inline int sequence_generated(const struct sequence *sequence)
{
    return sequence->count - sequence->layout.prompt_tokens;
}
