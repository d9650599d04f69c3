/* `catd pull`: does ahead of time what the first `catd serve` would. */
#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/serve_settings.h"
#include "cli/terminal.h"

#include <stdio.h>

static const struct option_spec file_specs[] = {
    {"config", "FILE", OPTION_TEXT(struct serve_settings, config),
     "Take the options above from a configuration file of 'catd serve'; flags override it"},
    {0},
};

static const struct usage usage = {
    .command = "pull",
    .synopsis = "MODEL [OPTION]...",
    .description = "Downloads a model and fits its chunk compression, so that serving it starts at "
                   "once and needs no network. With --chunk-sizes 1 it only downloads. Prints the "
                   "model's folder.",
    .example = "catd pull HuggingFaceTB/SmolLM2-360M-Instruct",
    .groups = {ENGINE_OPTIONS(struct serve_settings, engine), {"Configuration", file_specs, 0}},
    .operand = {"MODEL", .field = OPTION_TEXT(struct serve_settings, engine.model)},
};

int command_pull(int argc, char **argv)
{
    struct serve_settings settings = {.engine.reporter = terminal_reporter()};
    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;

    struct error err;
    if (settings.config && (serve_settings_read_file(&settings, settings.config, &err) < 0 ||
                            options_parse(&settings, &usage, argc, argv, &err) < 0)) {
        terminal_fail(&err);
        return EXIT_USAGE;
    }
    if (require_model(&usage, &settings.engine))
        return EXIT_USAGE;

    char path[PATH_MAX];
    if (engine_pull(path, &settings.engine, &err) < 0)
        return terminal_fail(&err);
    puts(path);
    return EXIT_SUCCESS;
}
