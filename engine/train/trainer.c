#include "engine/train/trainer.h"

#include "engine/base/machine.h"
#include "engine/train/network.h"

/* A window of held-out text is given this many bytes for each token, so that windows seldom end
 * early and never overlap. */
enum { HELD_OUT_TOKENS = 16384, HELD_OUT_BYTES_PER_TOKEN = 5 };

/* Sequences of up to a context each. */
struct windows {
    int32_t *tokens;
    int *counts;
    double *losses;
    int count;
};

struct trainer {
    struct trainer_inputs in;
    struct adamw adamw;
    int lanes;
    struct network *networks[POOL_MAX_THREADS];
    struct bank *gradients[POOL_MAX_THREADS];
    struct windows batch, held_out;
};

/* What the pool's tasks share. */
struct job {
    const struct trainer *trainer;
    const struct windows *windows;
    uint64_t first_window;
    int chunk_size;
    float scale; /* of the gradient; zero for none */
};

static int windows_open(struct windows *windows, int count, int context, struct error *err)
{
    *windows = (struct windows){
        .tokens = calloc((size_t)count * context, sizeof(int32_t)),
        .counts = calloc(count, sizeof(int)),
        .losses = calloc(count, sizeof(double)),
        .count = count,
    };
    return windows->tokens && windows->counts && windows->losses ? 0 : error_memory(err);
}

static void windows_release(struct windows *windows)
{
    free(windows->tokens);
    free(windows->counts);
    free(windows->losses);
}

static int read_window(const struct trainer *trainer, const struct windows *windows, int index,
                       struct excerpt excerpt, struct error *err)
{
    const struct model_spec *spec = trainer->in.spec;
    windows->counts[index] = corpus_tokens(
        windows->tokens + (size_t)index * spec->context, spec->context, trainer->in.corpus, excerpt,
        trainer->in.tokenizer, spec->end_token_count ? spec->end_tokens[0] : -1, err);
    return windows->counts[index];
}

static double predicted_tokens(const struct windows *windows)
{
    double tokens = 0;
    for (int i = 0; i < windows->count; i++)
        tokens += MAX(windows->counts[i] - 1, 0);
    return tokens;
}

static int read_held_out(struct trainer *trainer, struct error *err)
{
    int context = trainer->in.spec->context;
    int64_t size = corpus_size(trainer->in.corpus, CORPUS_HELD_OUT);
    int64_t fitting = size / ((int64_t)HELD_OUT_BYTES_PER_TOKEN * context);
    int count = (int)CLAMP(fitting, 1, DIV_UP(HELD_OUT_TOKENS, context));
    TRY(windows_open(&trainer->held_out, count, context, err));
    for (int i = 0; i < count; i++)
        TRY(read_window(trainer, &trainer->held_out, i,
                        (struct excerpt){CORPUS_HELD_OUT, size / count * i, size / count}, err));
    if (predicted_tokens(&trainer->held_out) == 0)
        return error_set(err, -EINVAL,
                         "the held-out text makes fewer than two tokens; give more text");
    return 0;
}

/* Nothing has been written to the mappings yet, so they have cost nothing. */
static int check_memory(const struct trainer *trainer, struct error *err)
{
    double bank = (double)trainer->adamw.weights->size * sizeof(float);
    double lane = bank + (double)network_bytes(trainer->networks[0]);
    double needed = 3 * bank + trainer->lanes * lane, present = (double)machine_memory();
    if (needed > present)
        return error_set(err, -ENOMEM,
                         "training this model on %d threads takes %.1f GB of memory, and there are "
                         "%.1f; choose a smaller shape or context, or fewer threads",
                         trainer->lanes, needed / 1e9, present / 1e9);
    return 0;
}

static int open_parts(struct trainer *trainer, struct error *err)
{
    const struct model_spec *spec = trainer->in.spec;
    TRY(bank_open(&trainer->adamw.weights, spec, err));
    TRY(bank_open(&trainer->adamw.means, spec, err));
    TRY(bank_open(&trainer->adamw.squares, spec, err));
    for (int i = 0; i < trainer->lanes; i++) {
        TRY(bank_open(&trainer->gradients[i], spec, err));
        TRY(network_open(&trainer->networks[i], spec, spec->context, spec->vocabulary, err));
        if (i == 0)
            TRY(check_memory(trainer, err));
    }
    TRY(windows_open(&trainer->batch, trainer->in.batch, spec->context, err));
    return read_held_out(trainer, err);
}

int trainer_open(struct trainer **out, const struct trainer_inputs *inputs, struct error *err)
{
    CLEANUP(trainer_close) struct trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer)
        return error_memory(err);
    trainer->in = *inputs;
    trainer->lanes = MIN(pool_threads(inputs->pool), inputs->batch);
    TRY(open_parts(trainer, err));
    *out = TAKE(trainer);
    return 0;
}

void trainer_close(struct trainer *trainer)
{
    if (!trainer)
        return;
    for (int i = 0; i < trainer->lanes; i++) {
        network_close(trainer->networks[i]);
        bank_close(trainer->gradients[i]);
    }
    bank_close(trainer->adamw.weights);
    bank_close(trainer->adamw.means);
    bank_close(trainer->adamw.squares);
    windows_release(&trainer->batch);
    windows_release(&trainer->held_out);
    free(trainer);
}

const struct adamw *trainer_banks(const struct trainer *trainer)
{
    return &trainer->adamw;
}

/* Window n starts at the fraction of n times the golden ratio. Any number of such windows covers
 * the text evenly, and the only state is n. */
static int read_training_window(void *context, int index, int worker, struct error *err)
{
    (void)worker;
    const struct job *job = context;
    int64_t size = corpus_size(job->trainer->in.corpus, CORPUS_TRAINING);
    uint64_t fraction = (job->first_window + index) * 0x9e3779b97f4a7c15;
    int64_t offset = (int64_t)((double)fraction * 0x1p-64 * (double)size);
    return read_window(job->trainer, job->windows, index,
                       (struct excerpt){CORPUS_TRAINING, offset, size}, err);
}

static void run_lane(void *context, int lane, int worker)
{
    (void)worker;
    const struct job *job = context;
    const struct trainer *trainer = job->trainer;
    const struct windows *windows = job->windows;
    struct network *network = trainer->networks[lane];
    for (int i = lane; i < windows->count; i += trainer->lanes) {
        struct sequence sequence = {windows->tokens + (size_t)i * trainer->in.spec->context,
                                    windows->counts[i], job->chunk_size};
        if (sequence.count < 2)
            windows->losses[i] = 0;
        else if (job->scale > 0)
            windows->losses[i] = network_gradient(network, trainer->gradients[lane], job->scale,
                                                  trainer->adamw.weights, sequence);
        else
            windows->losses[i] = network_loss(network, trainer->adamw.weights, sequence);
    }
}

static struct loss run_windows(struct job *job)
{
    pool_run(job->trainer->in.pool, job->trainer->lanes, run_lane, job);
    struct loss loss = {.tokens = predicted_tokens(job->windows)};
    for (int i = 0; i < job->windows->count; i++)
        loss.sum += job->windows->losses[i];
    return loss;
}

int trainer_step(struct loss *loss, struct trainer *trainer, struct trainer_step step,
                 struct error *err)
{
    struct job job = {trainer, &trainer->batch, step.first_window, step.chunk_size, 0};
    TRY(pool_try(trainer->in.pool, trainer->batch.count, read_training_window, &job, err));
    job.scale = (float)(1 / MAX(predicted_tokens(&trainer->batch), 1));
    *loss = run_windows(&job);
    return adamw_step(&trainer->adamw, trainer->gradients, trainer->lanes, step.rate, step.number,
                      trainer->in.pool, err);
}

struct loss trainer_held_out(struct trainer *trainer, int chunk_size)
{
    return run_windows(&(struct job){trainer, &trainer->held_out, 0, chunk_size, 0});
}
