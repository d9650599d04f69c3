/* Hands the command line to a subcommand. */
#include "config.h"

#include "cli/command.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "engine/base/macros.h"

#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"serve", command_serve, "Serve a model over HTTP"},
    {"generate", command_generate, "Generate text in the terminal"},
    {"pull", command_pull, "Download a model and prepare it for serving"},
    {"train", command_train, "Train a CAT from text files"},
    {"adapt", command_adapt, "Fit or tune a dense model's chunk compression"},
    {"eval", command_eval, "Measure quality at each chunk size"},
    {"bench", command_bench, "Measure speed, or test a server under load"},
};

static void print_help(FILE *out)
{
    fputs("Usage: catd COMMAND [OPTION]...\n\n"
          "An inference server for CPUs that answers within a latency budget.\n\nCommands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\n'catd COMMAND --help' lists a command's options; 'catd --version' gives the version.\n"
          "\nExample:\n  catd serve --model HuggingFaceTB/SmolLM2-360M-Instruct\n",
          out);
}

static int run(int argc, char **argv)
{
    const char *name = argv[0];
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(argc, argv);

    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        puts(PACKAGE_STRING);
        return EXIT_SUCCESS;
    }
    struct error err;
    error_format(&err, "unknown command '%s' (see 'catd --help')", name);
    terminal_fail(&err);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    int status = run(argc - 1, argv + 1);

    /* A result that was lost to a full disk is a failure. */
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        struct error err;
        error_errno(&err, "standard output");
        return terminal_fail(&err);
    }
    return status;
}
