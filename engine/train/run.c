#include "engine/train/run.h"

#include "engine/base/machine.h"
#include "engine/base/random.h"
#include "engine/checkpoint/config.h"
#include "engine/train/shape.h"
#include "engine/train/vocabulary.h"

#include <sys/stat.h>

/* A short run gains more from many steps than from large ones, and a kill loses the step too. */
enum { DEFAULT_MINUTES = 10, BATCH_TOKENS_PER_WIDTH = 16, MOST_BATCH_TOKENS = 4096 };
static const double rate_times_width = 0.5;

/* The options replace what the run had, and defaults fill what is still missing. */
static void plan_length(struct progress *progress, const struct train_options *options)
{
    if (options->minutes > 0 || options->steps) {
        progress->planned_seconds = 60 * options->minutes;
        progress->planned_steps = options->steps;
    }
    if (progress->planned_seconds == 0)
        progress->planned_seconds = 60 * DEFAULT_MINUTES;
}

static void plan_steps(struct training_run *run, const struct train_options *options)
{
    struct progress *progress = &run->progress;
    int width = run->spec.decoder.width, threads = pool_threads(run->pool);
    if (options->batch || progress->batch < 1 || progress->batch > MAX_BATCH) {
        int sequences =
            DIV_UP(MIN(BATCH_TOKENS_PER_WIDTH * width, MOST_BATCH_TOKENS), run->spec.context);
        progress->batch = MIN(options->batch ?: ROUND_UP(sequences, threads), MAX_BATCH);
    }
    if (options->learning_rate > 0 || progress->learning_rate == 0)
        progress->learning_rate = options->learning_rate ?: rate_times_width / width;
}

static int open_tokenizer(struct training_run *run, const char *given, struct error *err)
{
    struct model_spec *spec = &run->spec;
    if (!given)
        TRY(vocabulary_learn(run->store.tokenizer, run->corpus, spec->vocabulary, err));
    TRY(tokenizer_open(&run->tokenizer, given ?: run->store.tokenizer, err));
    if (given)
        TRY(store_adopt_tokenizer(&run->store, given, err));
    spec->vocabulary = tokenizer_size(run->tokenizer);
    static const char *const ends[] = {END_OF_TEXT, "<|end_of_text|>", "</s>"};
    for (size_t i = 0; i < COUNT_OF(ends) && !spec->end_token_count; i++) {
        spec->end_tokens[0] = tokenizer_find_added(run->tokenizer, ends[i]);
        spec->end_token_count = spec->end_tokens[0] >= 0;
    }
    return 0;
}

static int begin(struct training_run *run, const struct train_options *options,
                 const char *tokenizer, struct error *err)
{
    struct progress *progress = &run->progress;
    plan_length(progress, options);
    progress->text_fingerprint = (double)corpus_fingerprint(run->corpus);
    progress->asked_vocabulary = options->shape.vocabulary;
    progress->windows = (double)(random_next(&(struct random){options->seed}) >> 32);
    double work = shape_affordable_work(progress->planned_seconds, pool_threads(run->pool));
    TRY(shape_choose(&run->spec, &options->shape, work,
                     (double)corpus_size(run->corpus, CORPUS_TRAINING), err));
    return open_tokenizer(run, tokenizer, err);
}

static int check_same_run(const struct training_run *run, const struct train_options *options,
                          const char *tokenizer, struct error *err)
{
    int vocabulary = options->shape.vocabulary;
    if (run->progress.text_fingerprint != (double)corpus_fingerprint(run->corpus))
        return error_set(err, -EINVAL, "it was started on other text");
    /* A small text gives fewer tokens than were asked for. */
    if (vocabulary && vocabulary != run->spec.vocabulary &&
        vocabulary != run->progress.asked_vocabulary)
        return error_set(err, -EINVAL, "its vocabulary is %d, not %d", run->spec.vocabulary,
                         vocabulary);
    if (tokenizer)
        TRY(store_adopt_tokenizer(&run->store, tokenizer, err));
    return shape_check(&run->spec, &options->shape, err);
}

static int resume(struct training_run *run, const struct train_options *options,
                  const char *tokenizer, struct error *err)
{
    TRY(store_read_progress(&run->progress, &run->store, err));
    TRY(config_read(&run->spec, run->store.inner, err));
    TRY(tokenizer_open(&run->tokenizer, run->store.tokenizer, err));
    if (tokenizer_size(run->tokenizer) != run->spec.vocabulary)
        return error_set(err, -EINVAL, "%s: is not this run's tokenizer", run->store.tokenizer);
    int status = check_same_run(run, options, tokenizer, err);
    if (status < 0)
        return error_wrap(err, status, "%s: cannot resume the run there", options->folder);
    plan_length(&run->progress, options);
    return 0;
}

static int find_tokenizer(char path[PATH_MAX], const char *given, struct error *err)
{
    struct stat about;
    bool is_folder = stat(given, &about) == 0 && S_ISDIR(about.st_mode);
    return path_format(path, err, "%s%s", given, is_folder ? "/tokenizer.json" : "");
}

int training_run_open(struct training_run *run, const struct train_options *options,
                      struct error *err)
{
    char path[PATH_MAX];
    const char *tokenizer = options->tokenizer ? path : NULL;
    if (tokenizer)
        TRY(find_tokenizer(path, options->tokenizer, err));
    /* A shape that cannot be is refused before any text is read or folder made. */
    TRY(shape_choose(&(struct model_spec){0}, &options->shape, 0, 0, err));
    TRY(corpus_open(&run->corpus, options->texts, options->text_count, options->reporter,
                    options->stop, err));
    TRY(pool_open(&run->pool, options->threads ?: machine_threads(), err));
    TRY(store_open(&run->store, options->folder, tokenizer, err));
    TRY((run->store.resumes ? resume : begin)(run, options, tokenizer, err));
    plan_steps(run, options);

    struct trainer_inputs inputs = {&run->spec, run->corpus, run->tokenizer, run->pool,
                                    (int)run->progress.batch};
    TRY(trainer_open(&run->trainer, &inputs, err));
    const struct adamw *banks = trainer_banks(run->trainer);
    if (run->store.resumes)
        return store_read_banks(banks, &run->store, err);
    bank_randomise(banks->weights, &run->spec, options->seed);
    return 0;
}

void training_run_release(struct training_run *run)
{
    trainer_close(run->trainer);
    tokenizer_close(run->tokenizer);
    corpus_close(run->corpus);
    pool_close(run->pool);
    store_release(&run->store);
}
