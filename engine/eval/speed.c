/* Times the model with no scheduler or server around it, and the machine with the same threads. */
#include "engine/eval/eval.h"

#include "engine/eval/subject.h"
#include "engine/kernels/kernels.h"
#include "engine/model/solo.h"
#include "engine/sample/sampler.h"

#include <math.h>
#include <sys/mman.h>

enum {
    DECODE_TOKENS = 64, /* whole chunks of every size */
    PROBE_BYTES = 512 << 20,
    PROBE_PIECE = 1 << 20,
    PROBE_RUNS = 5,
    SPIN_ROUNDS = 1 << 18,
    SPINS_A_THREAD = 32,
};

static const struct {
    const char *name;
    struct sampling sampling;
} samplings[SPEED_SAMPLERS] = {
#define SAMPLING(heat, k, p, typical)                                                              \
    {                                                                                              \
        .temperature = heat, .top_k = k, .top_p = p, .typical_p = typical, .repetition_penalty = 1 \
    }
    {"greedy", SAMPLING(0, 0, 1, 1)},
    {"temperature 1", SAMPLING(1, 0, 1, 1)},
    {"top-k 50", SAMPLING(1, 50, 1, 1)},
    {"top-p 0.95", SAMPLING(1, 0, 0.95F, 1)},
    {"typical-p 0.95", SAMPLING(1, 0, 1, 0.95F)},
    {"both at 0.95", SAMPLING(1, 0, 0.95F, 0.95F)}, /* LangChain's default */
};

struct probe {
    const struct kernels *kernels;
    char *memory;
};

static void fill_piece(void *context, int task, int worker)
{
    const struct probe *probe = context;
    memset(probe->memory + (size_t)task * PROBE_PIECE, worker + 1, PROBE_PIECE);
}

static void read_piece(void *context, int task, int worker)
{
    const struct probe *probe = context;
    (void)worker;
    probe->kernels->read_memory(probe->memory + (size_t)task * PROBE_PIECE, PROBE_PIECE);
}

static void spin(void *context, int task, int worker)
{
    const struct probe *probe = context;
    (void)task, (void)worker;
    probe->kernels->spin_multiply(SPIN_ROUNDS);
}

static double best_time(struct pool *pool, int count, pool_task *task, struct probe *probe)
{
    double best = INFINITY;
    for (int run = 0; run < PROBE_RUNS; run++) {
        double start = clock_now();
        pool_run(pool, count, task, probe);
        best = fmin(best, clock_now() - start);
    }
    return best;
}

/* The machine's limits are those of its best kernels, whichever the model uses. */
static int time_machine(struct speed_results *results, struct pool *pool, struct error *err)
{
    /* In huge pages, as the weights are. */
    CLEANUP(free) char *memory = aligned_alloc(2 << 20, PROBE_BYTES);
    if (!memory)
        return error_memory(err);
    madvise(memory, PROBE_BYTES, MADV_HUGEPAGE);
    struct probe probe = {kernels_best(), memory};
    int pieces = PROBE_BYTES / PROBE_PIECE, spins = SPINS_A_THREAD * pool_threads(pool);
    pool_run(pool, pieces, fill_piece, &probe);
    results->bytes_a_second = PROBE_BYTES / best_time(pool, pieces, read_piece, &probe);
    results->multiply_adds_a_second =
        spins * probe.kernels->spin_multiply(SPIN_ROUNDS) / best_time(pool, spins, spin, &probe);
    return 0;
}

static int time_tokenizer(struct speed_results *results, struct tokens *tokens,
                          const struct tokenizer *tokenizer, struct text text, struct error *err)
{
    /* Once only: a second run would find its words in the tokenizer's caches. */
    double start = clock_now();
    TRY(tokenizer_encode(tokens, tokenizer, text, ENCODE_PLAIN_TEXT, err));
    double time = clock_now() - start;
    results->tokenized_bytes_a_second = (double)text.size / time;
    results->tokenized_tokens_a_second = tokens->count / time;
    return tokens->count ? 0 : error_set(err, -EINVAL, "the text has no tokens");
}

static double multiply_adds(const struct work *work, const struct work *each)
{
    return work->rows * each->rows + work->exited_rows * each->exited_rows +
           work->compressor_rows * each->compressor_rows + work->logit_rows * each->logit_rows +
           work->attended * each->attended;
}

static void add_shares(struct speed_cell *cell, const struct speed_results *results,
                       const struct model_info *info, const struct layout *layout)
{
    int length = layout->prompt_tokens, middle = length + DECODE_TOKENS / 2;
    struct work prefill = layout_work(layout, 0, length, true);
    struct work step = layout_work(layout, middle, middle + 1, false);
    double bytes = (double)info->step_bytes + step.entries * info->page_bytes / PAGE_ENTRIES;
    cell->prefill_share = cell->prefill / length * multiply_adds(&prefill, &info->multiply_adds) /
                          results->multiply_adds_a_second;
    cell->decode_share = cell->decode * bytes / results->bytes_a_second;
}

static int time_cell(struct speed_cell *cell, struct model *model, const struct layout *layout,
                     const int32_t *ids, int rounds, struct error *err)
{
    int length = layout->prompt_tokens;
    CLEANUP(solo_close) struct solo *solo = NULL;
    TRY(solo_open(&solo, model, layout, length + DECODE_TOKENS, err));
    for (int round = 0; round < rounds; round++) {
        solo_rewind(solo, 0);
        double start = clock_now();
        TRY(solo_run(solo, ids, length, SLICE_MAX_ROWS, NULL, NULL, err));
        double prefilled = clock_now();
        for (int i = 1; i <= DECODE_TOKENS; i++)
            TRY(solo_run(solo, ids, length + i, SLICE_MAX_ROWS, NULL, NULL, err));
        cell->decode = fmax(cell->decode, DECODE_TOKENS / (clock_now() - prefilled));
        cell->prefill = fmax(cell->prefill, length / (prefilled - start));
    }
    return 0;
}

struct sampler_timing {
    struct sampler *sampler;
    struct sampler_time *times;
};

static void time_picks(void *context, const struct slice *slice, int position, float *logits,
                       int worker)
{
    const struct sampler_timing *timing = context;
    (void)worker;
    for (int i = 0; i < SPEED_SAMPLERS; i++) {
        double start = clock_now();
        sampler_pick(timing->sampler, &samplings[i].sampling, logits, slice->tokens, 1,
                     position + 1);
        timing->times[i].name = samplings[i].name;
        timing->times[i].time += (clock_now() - start) / DECODE_TOKENS;
    }
}

/* A position a step, so that one sampler is enough. */
static int time_samplers(struct speed_results *results, const struct loaded *loaded,
                         const int32_t *ids, struct error *err)
{
    struct layout layout = loaded_layout(loaded, loaded->chunk_sizes[0], 1, false);
    CLEANUP(solo_close) struct solo *solo = NULL;
    struct sampler_timing timing = {loaded->samplers[0], results->samplers};
    TRY(solo_open(&solo, loaded->model, &layout, DECODE_TOKENS, err));
    for (int end = 1; end <= DECODE_TOKENS; end++)
        TRY(solo_run(solo, ids, end, SLICE_MAX_ROWS, time_picks, &timing, err));
    return 0;
}

static int time_model(struct speed_results *results, const struct loaded *loaded,
                      const struct tokens *text, int rounds, const struct reporter *reporter,
                      struct error *err)
{
    const struct eval_subject *subject = &results->subject;
    int capacity = subject->lengths[subject->length_count - 1] + DECODE_TOKENS;
    CLEANUP(free) int32_t *ids = calloc(capacity, sizeof *ids);
    if (!ids)
        return error_memory(err);
    for (int i = 0; i < capacity; i++)
        ids[i] = text->ids[i % text->count];
    TRY(time_samplers(results, loaded, ids, err));

    int sizes = subject->chunk_size_count, cells = subject->length_count * sizes;
    for (int i = 0; i < cells; i++) {
        struct speed_cell *cell = &results->cells[i / sizes][i % sizes];
        struct layout layout = loaded_layout(loaded, subject->chunk_sizes[i % sizes],
                                             subject->lengths[i / sizes], false);
        TRY(time_cell(cell, loaded->model, &layout, ids, rounds, err));
        add_shares(cell, results, model_info(loaded->model), &layout);
        report_progress(reporter, "Timing", i + 1, cells);
    }
    return 0;
}

int eval_speed(struct speed_results *results, const struct engine_options *options,
               struct eval_lengths lengths, int rounds, struct text text, struct error *err)
{
    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    double start = clock_now();
    TRY(loaded_open(&loaded, options, err));
    *results = (struct speed_results){.load_time = clock_now() - start,
                                      .vocabulary = model_info(loaded->model)->vocabulary};
    TRY(subject_describe(&results->subject, loaded, lengths, (const int[]){512, 2048, 0},
                         DECODE_TOKENS, err));
    TRY(time_machine(results, loaded->pool, err));
    struct tokens tokens = {0};
    int status = time_tokenizer(results, &tokens, loaded->tokenizer, text, err);
    if (status == 0)
        status = time_model(results, loaded, &tokens, rounds, options->reporter, err);
    free(tokens.ids);
    return status;
}
