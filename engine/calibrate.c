#include "engine/calibrate.h"

#include "engine/sched/trials.h"

#include <math.h>

enum { DECODE_REPEATS = 3, MOST_ROUNDS = 4, LONGEST_PAGE_LIST = 256 };
enum { MOST_TOUCHED_BYTES = 11 << 20 }; /* more would be a short request's peak memory */

/* Another round starts only if it should end by the first time. After the second, a slow machine
 * leaves what it has not yet timed to the guesses. */
static const double ROUNDS_SECONDS = 0.55, HURRY_SECONDS = 0.7;

/* Sequences here are longer than the pages are many, so they go round and round them. */
struct bench {
    const struct loaded *loaded;
    int first_page, page_count;
    int32_t *tokens;
    int32_t pages[TRIAL_MOST_STREAMS][LONGEST_PAGE_LIST];
    struct batch batch;
};

static void bench_free(struct bench *bench)
{
    free(bench->tokens);
    free(bench);
}
DEFINE_CLEANUP(struct bench *, bench_free)

static struct bench *bench_new(const struct loaded *loaded, int first_page, int page_count)
{
    CLEANUP(bench_free) struct bench *bench = calloc(1, sizeof *bench);
    if (!bench)
        return NULL;
    bench->loaded = loaded;
    bench->first_page = first_page;
    bench->page_count = page_count;
    const struct model_info *model = model_info(loaded->model);
    int count = 2 * TRIAL_FARTHEST;
    bench->tokens = malloc(count * sizeof *bench->tokens);
    if (!bench->tokens)
        return NULL;
    for (int i = 0; i < count; i++)
        bench->tokens[i] = i * 7 % MIN(model->vocabulary, 1000);
    return TAKE(bench);
}

static void pick(void *context, const struct slice *slice, int position, float *logits, int worker)
{
    struct bench *bench = context;
    sampler_pick(bench->loaded->samplers[worker], &SAMPLING_GREEDY, logits, slice->tokens,
                 position + 1, position + 1);
}

static struct slice make_slice(const struct bench *bench, const struct trial *trial)
{
    const struct loaded *loaded = bench->loaded;
    const struct model_spec *spec = model_info(loaded->model)->spec;
    int chunk_size = loaded->chunk_sizes[trial->coarsest ? loaded->chunk_size_count - 1 : 0];
    struct layout layout = loaded_layout(loaded, chunk_size, 1, false);
    struct slice slice = trial_slice(trial, layout, spec->context);
    slice.tokens = bench->tokens;
    return slice;
}

static int run_trial(struct cost_sample *sample, struct bench *bench, const struct trial *trial,
                     int next_page, struct error *err)
{
    struct model *model = bench->loaded->model;
    struct slice slice = make_slice(bench, trial);
    int ordered = layout_ordered_pages(&slice.layout, slice.end);
    int pages = ordered + layout_kept_pages(&slice.layout, slice.end), status = 0;
    *sample = (struct cost_sample){.load.fresh_pages = trial->fresh ? pages : 0};
    /* Streams must not write to one page together. */
    bench->batch.count = CLAMP(bench->page_count / pages, 1, trial->streams);
    for (int stream = 0; stream < bench->batch.count; stream++) {
        for (int i = 0; i < pages; i++)
            bench->pages[stream][i] = bench->first_page + next_page++ % bench->page_count;
        slice.ordered_pages = bench->pages[stream];
        slice.kept_pages = bench->pages[stream] + ordered;
        slice.lists = model_new_lists(model, &slice.layout, slice.end);
        status = slice.lists ? status : error_memory(err);
        bench->batch.slices[stream] = slice;
        load_add_slice(&sample->load, &slice.layout, slice.start, slice.end, true);
    }
    /* A page that comes round again is in the processor's cache, and costs only arithmetic. */
    sample->load.work.entries = MIN(sample->load.work.entries, bench->page_count * PAGE_ENTRIES);
    double start = clock_now();
    status = status ?: model_run(model, &bench->batch, pick, bench, err);
    sample->seconds = clock_now() - start;
    for (int stream = 0; stream < bench->batch.count; stream++)
        free(bench->batch.slices[stream].lists);
    return status;
}

/* Untouched pages all map one page of zeros, which attention would read from the processor's own
 * cache. A row written to each gives it memory of its own. */
static int touch_pages(struct bench *bench, struct error *err)
{
    const struct trial trial = {.streams = TRIAL_MOST_STREAMS, .tokens = 1};
    struct cost_sample unused;
    for (int page = 0; page < bench->page_count; page += bench->batch.count)
        TRY(run_trial(&unused, bench, &trial, page, err));
    return 0;
}

/* Keeps each trial's best time, and returns how many trials have one. */
static int run_round(struct cost_sample *best, struct bench *bench, bool first, double hurry_at,
                     struct error *err)
{
    for (int i = first ? 0 : 1; i < TRIAL_COUNT; i++) {
        if (i >= ESSENTIAL_TRIALS && first && clock_now() > hurry_at)
            return i;
        int repeats = TRIALS[i].tokens * TRIALS[i].streams == 1 ? DECODE_REPEATS : 1;
        for (int repeat = 0; repeat < repeats; repeat++) {
            struct cost_sample sample;
            TRY(run_trial(&sample, bench, &TRIALS[i], 0, err));
            if (best[i].seconds <= 0 || sample.seconds < best[i].seconds)
                best[i] = sample;
        }
        if (TRIALS[i].fresh)
            TRY(touch_pages(bench, err));
    }
    return TRIAL_COUNT;
}

int calibrate(struct cost_model *cost, const struct loaded *loaded, int most_pages,
              struct error *err)
{
    const struct model_info *model = model_info(loaded->model);
    int pages =
        CLAMP((int)(MOST_TOUCHED_BYTES / model->page_bytes), 8, TRIAL_FARTHEST / PAGE_ENTRIES);
    pages = MIN(pages, most_pages);
    CLEANUP(bench_free) struct bench *bench = bench_new(loaded, 0, pages);
    if (!bench)
        return error_memory(err);
    TRY(model_reserve_pages(loaded->model, pages, err));

    /* The first step also pays for waking the workers and for their scratch memory. */
    double start = clock_now();
    struct cost_sample best[TRIAL_COUNT] = {0}, unused;
    TRY(run_trial(&unused, bench, &(struct trial){.streams = 1, .tokens = 1}, pages - 1, err));
    int count = run_round(best, bench, true, start + HURRY_SECONDS, err);
    TRY(count);
    double round_seconds = clock_now() - start;
    for (int round = 2; round <= MOST_ROUNDS && round * round_seconds < ROUNDS_SECONDS; round++)
        TRY(run_round(best, bench, false, INFINITY, err));

    cost_init(cost,
              &(struct cost_shape){model->step_bytes, model->page_bytes, model->multiply_adds});
    cost_calibrate(cost, best, count, clock_now());
    return 0;
}

int calibrate_probe(struct cost_sample *sample, const struct loaded *loaded, int first_page,
                    struct error *err)
{
    CLEANUP(bench_free) struct bench *bench = bench_new(loaded, first_page, PROBE_PAGES);
    if (!bench)
        return error_memory(err);
    return run_trial(sample, bench, &(struct trial){.streams = 1, .tokens = 1}, 0, err);
}
