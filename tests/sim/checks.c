/* What must hold at every decision and every step. */
#include "tests/sim/sim.h"

#include <string.h>

/* With these to spare over its margin, a size is plainly good enough. */
static const double ROUNDING_SHARE = 0.01, ROUNDING_SECONDS = 0.003;

bool plainly_fits(const struct replica *replica, const struct demand *demand,
                  const struct forecast *forecast)
{
    double stretch = cost_margin(&replica->scheduler->cost) + ROUNDING_SHARE;
    double start = replica->now + ROUNDING_SECONDS;
    return start + stretch * forecast->total <= demand->deadline &&
           start + stretch * forecast->first_token <= demand->first_token_deadline;
}

static void check_idle_decision(struct replica *replica, const struct demand *demand,
                                const struct decision *decision, const struct forecast *forecasts)
{
    const struct scheduler_options *options = &replica->scheduler->options;
    REQUIRE(replica, decision->verdict != VERDICT_BUSY, "an idle server is busy");
    for (int size = demand->finest; size <= demand->coarsest; size++) {
        /* A size whose pages run out sooner than another's is no choice. */
        if (forecasts[size].pages > options->pages - 1 ||
            forecasts[size].new_tokens < forecasts[demand->coarsest].new_tokens ||
            !plainly_fits(replica, demand, &forecasts[size]))
            continue;
        REQUIRE(replica, decision->verdict == VERDICT_ADMITTED, "refused, though size %d fits",
                options->chunk_sizes[size]);
        REQUIRE(replica, decision->chosen.chunk_size <= options->chunk_sizes[size],
                "chose size %d, though %d fits", decision->chosen.chunk_size,
                options->chunk_sizes[size]);
    }
}

void check_decision(struct replica *replica, const struct demand *demand,
                    const struct decision *decision, const struct forecast *forecasts)
{
    const struct scheduler *scheduler = replica->scheduler;
    const int *sizes = scheduler->options.chunk_sizes;
    double budget = MIN(demand->deadline, demand->first_token_deadline) - demand->arrival;
    if (forecasts && scheduler_is_idle(scheduler))
        check_idle_decision(replica, demand, decision, forecasts);
    if (decision->verdict == VERDICT_IMPOSSIBLE) {
        REQUIRE(replica, decision->min_budget > budget, "the least budget named was given");
    } else if (decision->verdict == VERDICT_BUSY) {
        REQUIRE(replica, decision->retry_after > 0, "no time to retry after");
        REQUIRE(replica,
                isfinite(budget) ||
                    scheduler->count + demand->prompt_count > SCHEDULER_MAX_SEQUENCES,
                "a request with no budget is refused");
    } else {
        int size = decision->chosen.chunk_size;
        int coarsest = sizes[isfinite(budget) ? demand->coarsest : demand->finest];
        REQUIRE(replica, size >= sizes[demand->finest] && size <= coarsest,
                "size %d is not allowed", size);
        bool too_short = !scheduler->options.summarises && demand->prompt_count == 1 &&
                         demand->prompts[0].most <= 2 * SPAN_TOKENS;
        REQUIRE(replica,
                !too_short || size == sizes[demand->finest] || decision->chosen.cached_tokens,
                "a short text is compressed for nothing");
    }
}

static bool has_no_budget(const struct sequence *sequence)
{
    return isinf(sequence->deadline) && isinf(sequence->first_token_deadline);
}

/* They may wait for what was promised before they came, and then for their share to add up. */
static void check_no_starvation(struct replica *replica, const struct batch *batch)
{
    const struct scheduler *scheduler = replica->scheduler;
    bool waiting = false, served = false;
    for (int i = 0; i < scheduler->count; i++)
        waiting |= has_no_budget(scheduler->sequences[i]);
    for (int i = 0; i < batch->count; i++)
        served |= isinf(scheduler->step.sequences[i]->deadline);
    if (served || !waiting)
        replica->unbudgeted_served = replica->now;
    double waited = replica->now - replica->unbudgeted_served;
    REQUIRE(replica, waited < replica->longest_budget + 5,
            "no request without a budget ran for %.1f s", waited);
}

void check_step(struct replica *replica, const struct batch *batch)
{
    REQUIRE(replica, batch->count > 0 && batch->count <= BATCH_MAX_SLICES, "%d slices",
            batch->count);
    int rows = 0;
    for (int i = 0; i < batch->count; i++) {
        const struct slice *slice = &batch->slices[i];
        const struct sim_sequence *sim = slice->owner;
        REQUIRE(replica, !sim->ended, "a sequence runs after its end");
        REQUIRE(replica, slice->start < slice->end && slice->end <= sim->sequence.count,
                "a slice from %d to %d of %d tokens", slice->start, slice->end,
                sim->sequence.count);
        REQUIRE(replica,
                layout_slice_end(&slice->layout, slice->start, slice->end, SLICE_MAX_ROWS) ==
                    slice->end,
                "the model cannot run %d to %d in one slice", slice->start, slice->end);
        for (int other = 0; other < i; other++)
            REQUIRE(replica, batch->slices[other].owner != sim, "two slices of one sequence");
        rows += layout_slice_rows(&slice->layout, slice->start, slice->end);
    }
    REQUIRE(replica, rows <= BATCH_MAX_ROWS, "%d rows", rows);
    check_no_starvation(replica, batch);
}

static int count_holdings(struct replica *replica, const struct sequence *sequence)
{
    int *holders = replica->counts, *borrowers = holders + replica->scheduler->table.count;
    for (int i = sequence->retired; i < sequence->ordered_count; i++) {
        holders[sequence->ordered[i]]++;
        borrowers[sequence->ordered[i]] += i < sequence->borrowed;
    }
    for (int i = 0; i < sequence->kept_count; i++)
        holders[sequence->kept[i]]++;
    int own = sequence->ordered_count - MAX(sequence->retired, sequence->borrowed);
    REQUIRE(replica, own + sequence->kept_count <= sequence->claim, "%d pages on a claim of %d",
            own + sequence->kept_count, sequence->claim);
    return sequence->claim;
}

void check_pages(struct replica *replica)
{
    const struct scheduler *scheduler = replica->scheduler;
    const struct page_table *table = &scheduler->table;
    const int *holders = replica->counts, *borrowers = holders + table->count;
    int claimed = 0, held = 0, borrowed = 0, cached = 0, unused = 0;
    memset(replica->counts, 0, 2 * sizeof(int) * table->count);
    for (int i = 0; i < scheduler->count; i++)
        claimed += count_holdings(replica, scheduler->sequences[i]);
    for (int i = 0; i < scheduler->step.batch.count; i++)
        if (scheduler->step.sequences[i]->leaving)
            claimed += count_holdings(replica, scheduler->step.sequences[i]);
    for (int i = 0; i < table->touched; i++) {
        const struct page *page = &table->pages[i];
        REQUIRE(replica, page->holders == holders[i] && page->borrowers == borrowers[i],
                "page %d counts %d holders and has %d", i, page->holders, holders[i]);
        held += holders[i] > 0;
        borrowed += borrowers[i] > 0;
        cached += !holders[i] && page->serial;
    }
    for (int32_t page = table->first_free; page != NO_PAGE; page = table->pages[page].next)
        unused++;
    REQUIRE(replica, held == table->held && borrowed == table->borrowed && cached == table->cached,
            "the table's totals are wrong");
    REQUIRE(replica, held + cached + unused == table->touched, "a page has leaked");
    REQUIRE(replica, claimed == scheduler->claimed && claimed + borrowed <= table->count,
            "%d pages claimed and %d borrowed of %d", claimed, borrowed, table->count);
}
