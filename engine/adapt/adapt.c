#include "engine/adapt/adapt.h"

#include "engine/adapt/adapter.h"
#include "engine/adapt/syllabus.h"
#include "engine/adapt/tuner.h"

/* A twentieth of it is held out, and that should fill a lesson. */
enum { LEAST_TEXT_BYTES = 100000 };

struct adapting {
    const struct adapt_options *options;
    const struct reporter *reporter;
    struct corpus *corpus;
    struct loaded *loaded;
    struct adapter *adapter;
    struct syllabus *syllabus;
    struct tuner *tuner;
};

static void adapting_release(struct adapting *job)
{
    tuner_close(job->tuner);
    free(job->syllabus);
    adapter_close(job->adapter);
    loaded_close(job->loaded);
    corpus_close(job->corpus);
}
#define adapting_release_at_exit adapting_release

static int open_corpus(struct adapting *job, struct error *err)
{
    static const volatile sig_atomic_t never;
    TRY(corpus_open(&job->corpus, job->options->texts, job->options->text_count, job->reporter,
                    &never, err));
    long long size =
        corpus_size(job->corpus, CORPUS_TRAINING) + corpus_size(job->corpus, CORPUS_HELD_OUT);
    if (size < LEAST_TEXT_BYTES)
        return error_set(err, -EINVAL, "the text has %lld bytes, and tuning needs at least %d",
                         size, LEAST_TEXT_BYTES);
    return 0;
}

static int compare(struct adapt_result *result, const struct adapting *job,
                   const struct scorer *const scorers[2], struct error *err)
{
    double sums[2] = {0};
    for (int i = 0; i < HELD_OUT_LESSONS; i++) {
        TRY(tuner_compare(sums, job->tuner, scorers, syllabus_held_out(job->syllabus, i), err));
        report_progress(job->reporter, "comparing on held-out samples", i + 1, HELD_OUT_LESSONS);
    }
    result->before = sums[0] / HELD_OUT_LESSONS;
    result->after = sums[1] / HELD_OUT_LESSONS;
    return 0;
}

/* Returns how many it took. */
static int take_steps(const struct adapting *job, struct error *err)
{
    const struct adapt_options *options = job->options;
    double start = clock_now(), done = 0;
    int steps = 0;
    while (done < 1) {
        struct lesson lesson;
        TRY(syllabus_next(&lesson, job->syllabus, err));
        TRY(tuner_step(job->tuner, &lesson, done, err));
        steps++;
        done = options->steps ? (double)steps / options->steps
                              : (clock_now() - start) / (60 * options->minutes);
        report_progress(job->reporter, "tuning", MIN(done, 1), 1);
    }
    return steps;
}

static int tune(struct adapt_result *result, struct adapting *job, struct error *err)
{
    const struct adapter *adapter = job->adapter;
    bool goes_on = adapter->tuned && !job->options->fresh && !job->options->exit_layer;
    /* A run that goes on from another must not hold out what that one learnt from. */
    uint64_t seed = goes_on ? adapter_mark(job->loaded) : 0;
    TRY(tuner_open(&job->tuner, job->loaded, goes_on ? adapter->tuned : adapter->fitted, err));
    TRY(syllabus_open(&job->syllabus, job->loaded, job->corpus, seed, job->reporter, err));
    TRY(result->steps = take_steps(job, err));
    const struct scorer *tuned = tuner_finish(job->tuner);
    const struct scorer *scorers[] = {adapter->tuned ?: adapter->fitted, tuned};
    TRY(compare(result, job, scorers, err));
    result->replaced = result->after < result->before;
    if (!result->replaced)
        return 0;
    TRY(adapter_store_tuned(job->loaded, tuned, err));
    return adapter_tuned_path(result->tuned_path, job->loaded, err);
}

int adapt(struct adapt_result *result, const struct engine_options *engine,
          const struct adapt_options *options, struct error *err)
{
    CLEANUP(adapting_release)
    struct adapting job = {.options = options, .reporter = engine->reporter};
    if (options->text_count)
        TRY(open_corpus(&job, err));
    TRY(loaded_open_bare(&job.loaded, engine, err));
    const struct model_spec *spec = checkpoint_spec(job.loaded->checkpoint);
    if (spec->summarises)
        return error_set(err, -EINVAL, "a CAT was trained for its chunk sizes, and has no adapter");
    if (!loaded_needs_adapter(job.loaded))
        return error_set(err, -EINVAL, "chunk size 1 is the exact model, and needs no adapter");
    if (options->exit_layer >= spec->decoder.layers)
        return error_set(err, -EINVAL, "the exit layer must be below the model's %d layers",
                         spec->decoder.layers);

    bool tunes = options->minutes > 0 || options->steps > 0;
    if (tunes)
        TRY(adapter_check_storage(job.loaded, err));
    struct adapter_options wanted = {!tunes, options->exit_layer, job.reporter};
    TRY(adapter_open(&job.adapter, job.loaded, wanted, err));
    *result = (struct adapt_result){.exit_layer = job.adapter->exit.layer,
                                    .layers = spec->decoder.layers};
    memcpy(result->fit_path, job.adapter->path, PATH_MAX);
    if (job.adapter->tuned)
        memcpy(result->tuned_path, job.adapter->tuned_path, PATH_MAX);
    return tunes ? tune(result, &job, err) : 0;
}
