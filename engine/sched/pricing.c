#include "engine/sched/pricing.h"

#include "engine/base/macros.h"

#include <math.h>

/* A step holds up whoever arrives during it, and paces every stream in it. Small slices waste
 * arithmetic, though, so the limit gives way for them. */
static const double SLICE_SECONDS = 0.05, SMALL_SLICE_SECONDS = 0.15;
enum { SMALL_SLICE_ROWS = 128, LEAST_SLICE_ROWS = 32 };

/* The mean step, if the tokens from `start` to `end` take so many. */
static struct load mean_load(const struct pricing *pricing, const struct run *run, int start,
                             int end, int steps)
{
    const struct layout *layout = &run->layout;
    struct load all = {0}, mean = {0};
    load_add_slice(&all, layout, start, end, run->resumes && start == run->position);
    work_add(&mean.work, &all.work, 1.0 / steps);
    if (steps > 1)
        mean.work.entries = all.work.attended / (all.work.rows + all.work.exited_rows);
    mean.summaries = all.summaries / steps;
    mean.slices = 1;
    mean.folding_slices = all.folding_slices;
    if (pricing->fresh_pages) {
        double compressed = layout->summarises || all.folding_slices > 0;
        double entries_a_token = !layout->summarises + compressed / layout->chunk_size;
        mean.fresh_pages = entries_a_token * (end - start) / PAGE_ENTRIES / steps;
    }
    return mean;
}

double price_slice(const struct pricing *pricing, const struct run *run, int end)
{
    struct load load = mean_load(pricing, run, run->position, end, 1);
    return cost_added(pricing->cost, &load);
}

/* The rows of a full slice, at the mean cost of the rows that are left. */
static int slice_rows(const struct pricing *pricing, const struct run *run)
{
    int rows = layout_slice_rows(&run->layout, run->position, run->known);
    if (rows <= LEAST_SLICE_ROWS)
        return SLICE_MAX_ROWS;
    double row = price_slice(pricing, run, run->known) / rows;
    double fit = MAX(SLICE_SECONDS / row, MIN(SMALL_SLICE_SECONDS / row, SMALL_SLICE_ROWS));
    return MAX((int)MIN(fit, SLICE_MAX_ROWS) / PAGE_ENTRIES * PAGE_ENTRIES, LEAST_SLICE_ROWS);
}

static int slice_end(const struct run *run, int rows)
{
    int end = layout_slice_end(&run->layout, run->position, run->known, rows);
    int aligned = end / PAGE_ENTRIES * PAGE_ENTRIES;
    return !run->layout.summarises && end < run->known && aligned > run->position ? aligned : end;
}

int next_slice_end(const struct pricing *pricing, const struct run *run, int most_rows)
{
    int rows = slice_rows(pricing, run);
    return slice_end(run, MIN(rows, most_rows));
}

void price_prefill(struct task *task, const struct pricing *pricing, const struct run *run)
{
    task->slices = 0;
    task->prefill = task->slice_cost = task->lone_saving = task->last_slice_share = 0;
    if (run_decodes(run))
        return;
    /* The first slice may start off a boundary; those after the second are like the second. */
    int rows = slice_rows(pricing, run), first_end = slice_end(run, rows);
    int last_start = run->position;
    task->slices = 1;
    if (first_end < run->known) {
        struct run rest = *run;
        rest.position = first_end;
        int stride = slice_end(&rest, rows) - first_end;
        task->slices += DIV_UP(run->known - first_end, stride);
        last_start = first_end + (task->slices - 2) * stride;
    }
    struct load mean = mean_load(pricing, run, run->position, run->known, task->slices);
    double mean_cost = cost_added(pricing->cost, &mean);
    double first_cost = price_slice(pricing, run, first_end);
    task->prefill = (float)(task->slices * mean_cost);
    task->slice_cost = (float)MAX(mean_cost, first_cost);
    task->last_slice_share =
        (float)layout_slice_rows(&run->layout, last_start, run->known) / (float)rows;
    double saving = mean_cost + pricing->shared_cost - cost_of_step(pricing->cost, &mean);
    task->lone_saving = (float)(task->slices * saving);
}

void price_decode(struct task *task, const struct pricing *pricing, const struct run *run)
{
    int start = run_decodes(run) ? run->position : run->known;
    task->tokens = MAX(run->end - start, 0);
    task->token_cost = 0;
    if (!task->tokens)
        return;
    struct load mean = mean_load(pricing, run, start, run->end, task->tokens);
    task->token_cost = (float)cost_added(pricing->cost, &mean);
}
