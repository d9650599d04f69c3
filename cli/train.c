/* `catd train`. The run's log is its result, and goes to standard output. */
#include "engine/train/train.h"
#include "cli/command.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "engine/base/pool.h"

#include <math.h>
#include <stdio.h>

struct settings {
    struct train_options train;
    struct option_texts texts;
    struct option_ints chunk_sizes;
};

static const struct option_spec run_specs[] = {
    {"text", "FILE", OPTION_TEXTS(struct settings, texts),
     "UTF-8 text to train on, of any size; may be repeated"},
    {"out", "FOLDER", OPTION_TEXT(struct settings, train.folder),
     "Where the model goes; a run that is already there is resumed"},
    {"minutes", "N", OPTION_DOUBLE(struct settings, train.minutes, 0.001, 1e6),
     "Time to train for, over all sittings (default 10)"},
    {"steps", "N", OPTION_INT(struct settings, train.steps, 1, 1e9),
     "Train for this many steps in all, however long they take"},
    {"tokenizer", "FILE", OPTION_TEXT(struct settings, train.tokenizer),
     "A byte-level BPE tokenizer.json (default: learn one from the text)"},
    {"batch", "N", OPTION_INT(struct settings, train.batch, 1, 4096),
     "Sequences a step (default: 1024 to 4096 tokens by width, and a share for every thread)"},
    {"learning-rate", "X", OPTION_DOUBLE(struct settings, train.learning_rate, 1e-9, 1),
     "The peak of the schedule (default: 0.5 / width)"},
    {"seed", "N", OPTION_U64(struct settings, train.seed),
     "Decides the starting weights and the order of the text (default 0)"},
    {"threads", "N", OPTION_INT(struct settings, train.threads, 1, POOL_MAX_THREADS),
     "Worker threads (default: as for 'catd serve')"},
    {0},
};

#define SIZE(member, low, high) OPTION_INT(struct settings, train.shape.member, low, high)

static const struct option_spec shape_specs[] = {
    {"chunk-sizes", "LIST", OPTION_INTS(struct settings, chunk_sizes, 1, 64),
     "Powers of two to train for, up to 64 (default 4,8,16,32)"},
    {"context", "N", SIZE(context, 2, 1 << 17), "Tokens in a sequence (default 1024)"},
    {"vocabulary", "N", SIZE(vocabulary, 257, 1 << 17), "Tokens to learn"},
    {"width", "N", SIZE(width, 64, 16384), "The decoder's width, a multiple of 64"},
    {"layers", "N", SIZE(layers, 1, 256), "The decoder's layers"},
    {"hidden", "N", SIZE(hidden, 64, 65536), "The decoder's MLP width (default: 8/3 of its width)"},
    {"compressor-width", "N", SIZE(compressor_width, 64, 16384),
     "The compressor's width (default: half the decoder's)"},
    {"compressor-layers", "N", SIZE(compressor_layers, 0, 256),
     "The compressor's layers; 0 makes it linear (default: a quarter of the decoder's)"},
    {"compressor-hidden", "N", SIZE(compressor_hidden, 64, 65536),
     "The compressor's MLP width (default: 8/3 of its width)"},
    {"dense", NULL, OPTION_FLAG(struct settings, train.shape.dense),
     "Train an ordinary transformer, for comparison"},
    {0},
};

static const struct usage usage = {
    .command = "train",
    .synopsis = "--text FILE --out FOLDER [--minutes N] [OPTION]...",
    .description = "Trains a Compress & Attend Transformer for several chunk sizes at once, into a "
                   "folder that 'catd serve' opens. Sizes that are not given are chosen to suit "
                   "the time and the text. After Ctrl-C or a kill, the same command resumes.",
    .example = "catd train --text novels.txt --out my-cat --minutes 10",
    .groups = {{"Run", run_specs, 0}, {"Shape", shape_specs, 0}},
};

static volatile sig_atomic_t stop_signal;

static void on_signal(int number)
{
    stop_signal = number;
}

/* A signal that was ignored, as under nohup, stays so. A log that nobody reads any more is no
 * reason to stop. */
static void catch_signals(void)
{
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        if (signal(stopping[i], on_signal) == SIG_IGN && stopping[i] == SIGHUP)
            signal(stopping[i], SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
}

static void print_time(double seconds)
{
    printf("%5ld:%02ld", lround(seconds) / 60, lround(seconds) % 60);
}

static void print_start(const struct train_status *status)
{
    const struct train_shape *shape = &status->shape;
    printf("%s of %.2f M parameters: decoder %d x %d layers", shape->dense ? "Dense model" : "CAT",
           status->parameters / 1e6, shape->width, shape->layers);
    if (!shape->dense)
        printf(", compressor %d x %d", shape->compressor_width, shape->compressor_layers);
    printf(", vocabulary %d\n%.2f MB of text, batches of %d x %d tokens, %d threads, OpenBLAS core "
           "%s\n",
           shape->vocabulary, status->text_bytes / 1e6, status->batch, shape->context,
           status->threads, status->blas_core);
    if (status->finished)
        printf("This run finished at step %.0f; more --minutes would continue it\n", status->steps);
    else if (status->steps > 0)
        printf("Resuming at step %.0f, after %.1f s\n", status->steps, status->seconds);
    printf("\n%52sheld-out loss%s\n    time    left    step     tokens  tokens/s   loss", "",
           shape->dense ? "" : " by chunk size");
    for (int i = 0; i < shape->chunk_size_count; i++)
        printf(" %6d", shape->chunk_sizes[i]);
    putchar('\n');
    fflush(stdout);
}

static void print_measure(const struct train_status *status)
{
    terminal_erase_bar();
    print_time(status->seconds);
    print_time(status->seconds_left);
    printf(" %7.0f %10.0f", status->steps, status->tokens);
    if (status->tokens_per_second > 0)
        printf(" %9.0f %6.3f", status->tokens_per_second, status->training_loss);
    else
        printf(" %9s %6s", "-", "-");
    for (int i = 0; i < status->shape.chunk_size_count; i++)
        printf(" %6.3f", status->held_out_loss[i]);
    putchar('\n');
    fflush(stdout);
}

static int check_settings(const struct train_options *options)
{
    const struct train_shape *shape = &options->shape;
    if (!options->text_count || !options->folder)
        return usage_fail(&usage, "%s is required", options->text_count ? "--out" : "--text");
    if (options->tokenizer && shape->vocabulary)
        return usage_fail(&usage, "--vocabulary cannot change a given --tokenizer");
    if (shape->dense && (shape->chunk_size_count || shape->compressor_width ||
                         shape->compressor_hidden || shape->compressor_layers != TRAIN_UNSET))
        return usage_fail(&usage, "a --dense model has no compressor and no chunk sizes");
    return 0;
}

int command_train(int argc, char **argv)
{
    struct settings settings = {.train = {
                                    .shape.compressor_layers = TRAIN_UNSET,
                                    .reporter = terminal_reporter(),
                                    .stop = &stop_signal,
                                    .started = print_start,
                                    .measured = print_measure,
                                }};
    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;
    struct train_options *options = &settings.train;
    options->texts = settings.texts.items;
    options->text_count = settings.texts.count;
    options->shape.chunk_sizes = settings.chunk_sizes.items;
    options->shape.chunk_size_count = settings.chunk_sizes.count;
    if (check_settings(options))
        return EXIT_USAGE;

    catch_signals();
    struct error err;
    status = train(options, &err);
    if (status < 0) {
        terminal_fail(&err);
        return status == -EINTR ? 128 + stop_signal : EXIT_FAILURE;
    }
    printf("\nThe model is in %s\n", options->folder);
    return EXIT_SUCCESS;
}
