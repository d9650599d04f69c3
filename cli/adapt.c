/* `catd adapt`: fits or tunes a dense model's chunk compression. */
#include "engine/adapt/adapt.h"

#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>

struct settings {
    struct engine_options engine;
    struct adapt_options adapt;
    struct option_texts texts;
};

static const struct option_spec tuning_specs[] = {
    {"minutes", "N", OPTION_DOUBLE(struct settings, adapt.minutes, 0.001, 1e6),
     "Tune the predictor for this long; preparing and checking come on top"},
    {"steps", "N", OPTION_INT(struct settings, adapt.steps, 1, 1e9),
     "Tune for this many steps, however long they take"},
    {"text", "FILE", OPTION_TEXTS(struct settings, texts),
     "UTF-8 text to tune on; may be repeated (default: the model writes its own)"},
    {"fresh", NULL, OPTION_FLAG(struct settings, adapt.fresh),
     "Start from the automatic fit, and not from the tuned predictor in use"},
    {"exit-layer", "N", OPTION_INT(struct settings, adapt.exit_layer, 1, 1e6),
     "Start fresh, for old prompt tokens that exit after N layers, if that measures safe (default: "
     "the exit in use)"},
    {0},
};

static const struct usage usage = {
    .command = "adapt",
    .synopsis = "--model MODEL [--minutes N] [OPTION]...",
    .description = "Fits chunk compression to a dense model again, as its first start did. With "
                   "--minutes or --steps it instead tunes the predictor that chooses which entries "
                   "stay, and keeps the result if that is better on held-out samples.",
    .example = "catd adapt --model HuggingFaceTB/SmolLM2-360M-Instruct --minutes 20",
    .groups = {{"Tuning", tuning_specs, 0}, ENGINE_OPTIONS(struct settings, engine)},
};

static void print_fit(const struct adapt_result *result)
{
    if (result->exit_layer)
        printf("Old prompt tokens exit after %d of %d layers\n", result->exit_layer,
               result->layers);
    else
        printf("No early exit measured safe: every token takes all %d layers\n", result->layers);
    printf("The adapter is in %s\n", result->fit_path);
}

static void print_tuning(const struct adapt_result *result)
{
    printf("Divergence from the exact model, in nats a held-out sample: %.3f before, %.3f after\n",
           result->before, result->after);
    printf("%d step%s made the predictor %s\n", result->steps, result->steps == 1 ? "" : "s",
           result->replaced ? "better; a daemon uses it from its next start"
                            : "no better, so the old one stays");
}

static int check_settings(const struct adapt_options *options)
{
    if (options->minutes > 0 && options->steps)
        return usage_fail(&usage, "give --minutes or --steps, not both");
    if (options->minutes == 0 && !options->steps &&
        (options->text_count || options->fresh || options->exit_layer))
        return usage_fail(&usage, "--text, --fresh and --exit-layer need --minutes or --steps");
    return 0;
}

int command_adapt(int argc, char **argv)
{
    struct settings settings = {.engine.reporter = terminal_reporter()};
    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;
    settings.adapt.texts = settings.texts.items;
    settings.adapt.text_count = settings.texts.count;
    if (require_model(&usage, &settings.engine) || check_settings(&settings.adapt))
        return EXIT_USAGE;

    struct adapt_result result;
    struct error err;
    if (adapt(&result, &settings.engine, &settings.adapt, &err) < 0)
        return terminal_fail(&err);
    (result.steps ? print_tuning : print_fit)(&result);
    if (*result.tuned_path)
        printf("The tuned predictor in use is %s\n", result.tuned_path);
    return EXIT_SUCCESS;
}
