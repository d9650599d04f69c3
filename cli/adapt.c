/* `catd adapt`: fits a dense model's chunk compression. */
#include "engine/adapt/adapt.h"

#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>

struct settings {
    struct engine_options engine;
};

static const struct usage usage = {
    .command = "adapt",
    .synopsis = "--model MODEL [OPTION]...",
    .description = "Fits chunk compression to a dense model again, as its first start did.",
    .example = "catd adapt --model HuggingFaceTB/SmolLM2-360M-Instruct",
    .groups = {ENGINE_OPTIONS(struct settings, engine)},
};

static void print_result(const struct adapt_result *result)
{
    if (result->exit_layer)
        printf("Old prompt tokens exit after %d of %d layers\n", result->exit_layer,
               result->layers);
    else
        printf("No early exit measured safe: every token takes all %d layers\n", result->layers);
    printf("The adapter is in %s\n", result->path);
}

int command_adapt(int argc, char **argv)
{
    struct settings settings = {.engine.reporter = terminal_reporter()};
    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;
    if (require_model(&usage, &settings.engine))
        return EXIT_USAGE;

    struct adapt_result result;
    struct error err;
    if (adapt(&result, &settings.engine, &err) < 0)
        return terminal_fail(&err);
    print_result(&result);
    return EXIT_SUCCESS;
}
