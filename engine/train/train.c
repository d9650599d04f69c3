/* The loop: step, measure now and then, save often. The run's clock counts all three, and stands
 * still between sittings. */
#include "engine/train/train.h"

#include "engine/base/clock.h"
#include "engine/train/run.h"
#include "engine/train/shape.h"

#include <cblas.h>
#include <math.h>

/* The first save comes before the first step, so a folder that cannot take one fails at once. */
static const double save_interval = 20;
/* Measures come this far apart, unless they would then take more than their share of the time. */
static const double measure_interval = 30, measure_share = 0.03;
/* Held-out loss this far above its best means that the text is being memorised. */
static const double memorising_margin = 1.05;

struct sitting {
    const struct train_options *options;
    struct training_run run;
    struct train_status status;
    double clock_start;             /* when the run's clock would have read zero */
    double next_save, next_measure; /* on the run's clock */
    struct loss recent;             /* since the last measure, as are */
    double recent_seconds;          /* the seconds spent in steps */
    double best_held_out;
    bool warned;
};

static double fraction_done(const struct progress *progress)
{
    return fmin(1, progress->planned_steps > 0 ? progress->steps / progress->planned_steps
                                               : progress->seconds / progress->planned_seconds);
}

static void update_status(struct sitting *sitting)
{
    const struct progress *progress = &sitting->run.progress;
    struct train_status *status = &sitting->status;
    double done = fraction_done(progress);
    status->steps = progress->steps;
    status->tokens = progress->tokens;
    status->seconds = progress->seconds;
    status->seconds_left = done > 0                      ? progress->seconds * (1 - done) / done
                           : progress->planned_steps > 0 ? 0
                                                         : progress->planned_seconds;
    status->finished = done >= 1;
}

static void start(struct sitting *sitting)
{
    const struct training_run *run = &sitting->run;
    const struct progress *progress = &run->progress;
    sitting->status = (struct train_status){
        .shape = shape_of(&run->spec),
        .parameters = (double)trainer_banks(run->trainer)->weights->size,
        .text_bytes = (double)corpus_size(run->corpus, CORPUS_TRAINING),
        .threads = pool_threads(run->pool),
        .batch = (int)progress->batch,
        .blas_core = openblas_get_corename(),
    };
    update_status(sitting);
    if (sitting->options->started)
        sitting->options->started(&sitting->status);
    sitting->best_held_out = INFINITY;
    sitting->clock_start = clock_now() - progress->seconds;
    sitting->next_measure =
        progress->seconds + fmin(measure_interval, progress->planned_seconds / 5);
}

static int step(struct sitting *sitting, struct error *err)
{
    struct progress *progress = &sitting->run.progress;
    const struct train_shape *shape = &sitting->status.shape;
    double started = clock_now(), number = progress->steps + 1;
    struct trainer_step step = {
        .number = number,
        .rate = progress->learning_rate * adamw_schedule(fraction_done(progress), number),
        .first_window = (uint64_t)progress->windows,
        .chunk_size = shape->chunk_sizes[(uint64_t)progress->steps % shape->chunk_size_count],
    };
    struct loss loss;
    TRY(trainer_step(&loss, sitting->run.trainer, step, err));
    progress->steps++;
    progress->windows += progress->batch;
    progress->tokens += loss.tokens;
    progress->seconds = clock_now() - sitting->clock_start;
    sitting->recent.sum += loss.sum;
    sitting->recent.tokens += loss.tokens;
    sitting->recent_seconds += clock_now() - started;
    return 0;
}

static void watch_for_memorising(struct sitting *sitting)
{
    double loss = sitting->status.held_out_loss[0];
    sitting->best_held_out = fmin(sitting->best_held_out, loss);
    if (sitting->warned || loss < sitting->best_held_out * memorising_margin)
        return;
    sitting->warned = true;
    report_warning(sitting->options->reporter,
                   "the held-out loss is rising: the model is memorising the text, and would do "
                   "better with more text or less time");
}

static void measure(struct sitting *sitting)
{
    struct train_status *status = &sitting->status;
    double started = clock_now();
    for (int i = 0; i < status->shape.chunk_size_count; i++) {
        struct loss loss = trainer_held_out(sitting->run.trainer, status->shape.chunk_sizes[i]);
        status->held_out_loss[i] = loss.sum / loss.tokens;
    }
    bool stepped = sitting->recent.tokens > 0;
    status->training_loss = stepped ? sitting->recent.sum / sitting->recent.tokens : 0;
    status->tokens_per_second = stepped ? sitting->recent.tokens / sitting->recent_seconds : 0;
    sitting->recent = (struct loss){0};
    sitting->recent_seconds = 0;
    update_status(sitting);
    if (sitting->options->measured)
        sitting->options->measured(status);
    watch_for_memorising(sitting);
    double interval = fmin(measure_interval, sitting->run.progress.planned_seconds / 5);
    sitting->next_measure =
        status->seconds + fmax(interval, (clock_now() - started) / measure_share);
}

static int save(struct sitting *sitting, struct error *err)
{
    const struct training_run *run = &sitting->run;
    sitting->next_save = run->progress.seconds + save_interval;
    return store_save(&run->store, &run->spec, trainer_banks(run->trainer), &run->progress, err);
}

static int train_until_stopped(struct sitting *sitting, struct error *err)
{
    const struct progress *progress = &sitting->run.progress;
    const struct train_options *options = sitting->options;
    while (fraction_done(progress) < 1 && !*options->stop) {
        bool measures = progress->seconds >= sitting->next_measure;
        /* A large model's measure is long, and a kill during it must not lose the steps before. */
        if (measures || progress->seconds >= sitting->next_save)
            TRY(save(sitting, err));
        if (measures)
            measure(sitting);
        TRY(step(sitting, err));
        report_progress(options->reporter, "Training", fraction_done(progress), 1);
    }
    return save(sitting, err);
}

int train(const struct train_options *options, struct error *err)
{
    struct sitting sitting = {.options = options};
    int status = training_run_open(&sitting.run, options, err);
    if (status >= 0) {
        start(&sitting);
        status = train_until_stopped(&sitting, err);
    }
    if (status >= 0 && fraction_done(&sitting.run.progress) < 1)
        status =
            error_set(err, -EINTR, "stopped and saved after step %.0f; the same command resumes",
                      sitting.run.progress.steps);
    if (status >= 0)
        measure(&sitting);
    training_run_release(&sitting.run);
    return status;
}
