/* `catd eval`: what each chunk size costs in quality, and what it buys. */
#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/eval_report.h"
#include "cli/measurement.h"
#include "cli/terminal.h"
#include "engine/base/file.h"

#include <strings.h>

enum { DEFAULT_CONTEXTS = 12, DEFAULT_WINDOWS = 4 };

struct settings {
    struct engine_options engine;
    struct eval_settings eval;
    struct option_ints lengths;
    const char *recall, *keep, *json, *svg;
    bool kl, no_store;
};

static const struct option_spec eval_specs[] = {
    {"text", "FILE", OPTION_TEXT(struct settings, eval.text_path), "Prose to take prompts from"},
    {"lengths", "LIST", OPTION_INTS(struct settings, lengths, 16, 1 << 24),
     "Prompt lengths in tokens (default 2048; with --kl, 1024)"},
    {"contexts", "N", OPTION_INT(struct settings, eval.contexts, 1, 100000),
     "Prompts for each test and length, with 8 facts or questions each (default 12; with --kl, 4)"},
    {"recall", "TEST", OPTION_TEXT(struct settings, recall),
     "The facts to plant: codes (the default), details or both"},
    {"keep", "RULE", OPTION_TEXT(struct settings, keep),
     "Which old entries a dense model keeps: learnt (the default), or for comparison as many in a "
     "window or at a stride"},
    {"questions", "FILE", OPTION_TEXT(struct settings, eval.questions_path),
     "Also ask these questions, in SQuAD's format"},
    {"seed", "N", OPTION_U64(struct settings, eval.seed), "Chooses prompts and facts (default 0)"},
    {"json", "FILE", OPTION_TEXT(struct settings, json), "Also write the results here"},
    {"svg", "FILE", OPTION_TEXT(struct settings, svg), "Plot quality against time here"},
    {"no-store", NULL, OPTION_FLAG(struct settings, no_store),
     "Leave alone the result that /info and /estimate report"},
    {"kl", NULL, OPTION_FLAG(struct settings, kl),
     "Instead, measure how far the smallest chunk size, with the chosen weights and cache, is from "
     "the exact model"},
    {"token-ids", "FILE", OPTION_TEXT(struct settings, eval.ids_path),
     "With --kl, numbers to use in place of the text's tokens"},
    {0},
};

static const struct usage usage = {
    .command = "eval",
    .synopsis = "--model MODEL --text FILE [OPTION]...",
    .description = "Measures perplexity, recall of planted facts, speed and cache size at every "
                   "chunk size, and stores the result for /info and /estimate.",
    .example = "catd eval --model ./model --text book.txt --lengths 1024,4096 --svg quality.svg",
    .groups = {{"Evaluation", eval_specs, 0}, ENGINE_OPTIONS(struct settings, engine)},
};

static int run_quality(const struct settings *settings, struct error *err)
{
    CLEANUP(free) struct eval_results *results = malloc(sizeof *results);
    if (!results)
        return error_memory(err);
    TRY(eval_quality(results, &settings->engine, &settings->eval, err));
    eval_print(results);
    TRY(report_save(settings->json, eval_json(results), err));
    if (!settings->svg)
        return 0;
    CLEANUP(text_release) struct text_buffer svg = {0};
    eval_plot(&svg, results);
    return svg.failed ? error_memory(err) : file_replace(settings->svg, svg.data, svg.size, err);
}

static int run_divergence(const struct settings *settings, struct error *err)
{
    struct eval_divergence result;
    TRY(eval_divergence(&result, &settings->engine, &settings->eval, err));
    double kl = tally_mean(&result.kl).value, error = tally_standard_error(&result.kl);
    double same_top = tally_mean(&result.same_top).value;
    int chunk_size = result.subject.chunk_sizes[0];
    subject_print(&result.subject);
    printf("Chunk size %d against the exact model, over %.0f predictions:\n"
           "mean KL divergence %.5f (standard error %.5f); the same top token in %.1f%%\n",
           chunk_size, result.kl.count, kl, error, 100 * same_top);
    json_t *report = subject_json(&result.subject);
    json_t *figures = json_pack("{s:i, s:I, s:f, s:f, s:f}", "chunk_size", chunk_size,
                                "predictions", (json_int_t)result.kl.count, "kl", kl,
                                "kl_standard_error", error, "same_top", same_top);
    if (json_object_update_new(report, figures) < 0)
        json_decref(TAKE(report));
    return report_save(settings->json, report, err);
}

/* Returns EXIT_USAGE, having said why, if the options do not go together. */
static int complete_settings(struct settings *settings)
{
    struct eval_settings *eval = &settings->eval;
    if (eval->ids_path && !settings->kl)
        return usage_fail(&usage, "--token-ids is only for --kl");
    if (!eval->text_path && !eval->ids_path)
        return usage_fail(&usage, "name a text with --text");
    if (settings->kl && (settings->svg || settings->recall || settings->keep ||
                         eval->questions_path || settings->lengths.count > 1))
        return usage_fail(&usage,
                          "--kl takes one length, and no --svg, --recall, --keep or --questions");

    const char *recall = settings->recall ? settings->recall : recall_test_names[RECALL_CODES];
    bool any = false;
    for (int test = 0; test < RECALL_TESTS; test++) {
        eval->tests[test] =
            strcasecmp(recall, "both") == 0 || strcasecmp(recall, recall_test_names[test]) == 0;
        any |= eval->tests[test];
    }
    if (!any)
        return usage_fail(&usage, "--recall: expected codes, details or both");
    while (settings->keep && strcasecmp(settings->keep, keep_names[eval->keep]) != 0)
        if (++eval->keep == KEEP_CHOICES)
            return usage_fail(&usage, "--keep: expected learnt, window or stride");
    if (!eval->contexts)
        eval->contexts = settings->kl ? DEFAULT_WINDOWS : DEFAULT_CONTEXTS;
    eval->lengths = (struct eval_lengths){settings->lengths.items, settings->lengths.count};
    eval->store = !settings->no_store;
    return 0;
}

int command_eval(int argc, char **argv)
{
    struct settings settings = {.engine.reporter = terminal_reporter()};
    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;
    if (require_model(&usage, &settings.engine) || complete_settings(&settings))
        return EXIT_USAGE;
    struct error err;
    if ((settings.kl ? run_divergence : run_quality)(&settings, &err) < 0)
        return terminal_fail(&err);
    return EXIT_SUCCESS;
}
