/* `catd bench`: a model's speed on this machine, or with --load a server's under load. */
#include "cli/bench_load.h"
#include "cli/bench_score.h"
#include "cli/bench_text.h"
#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/measurement.h"
#include "cli/terminal.h"
#include "engine/base/json_file.h"

struct settings {
    struct engine_options engine;
    struct load_settings load;
    struct option_ints lengths;
    int rounds;
    const char *text, *json;
};

static const struct option_spec shared_specs[] = {
    {"text", "FILE", OPTION_TEXT(struct settings, text),
     "Take prompts from this text (default: the system's licence texts)"},
    {"json", "FILE", OPTION_TEXT(struct settings, json), "Also write the results here"},
    {0},
};

static const struct option_spec speed_specs[] = {
    {"lengths", "LIST", OPTION_INTS(struct settings, lengths, 1, 1 << 24),
     "Prompt lengths in tokens (default 512,2048)"},
    {"rounds", "N", OPTION_INT(struct settings, rounds, 1, 1000),
     "Report the best of so many runs (default 2)"},
    {0},
};

static const struct usage usage = {
    .command = "bench",
    .synopsis = "--model MODEL | --load URL [OPTION]...",
    .description = "Prints a model's prefill and decode rates at every chunk size, and each rate's "
                   "share of this machine's limit. With --load, offers requests with latency "
                   "budgets to a running server, and prints how many were whole and on time.",
    .example = "catd bench --load http://127.0.0.1:8080 --requests 200 --intensity 2",
    .groups = {{"Both tests", shared_specs, 0},
               {"Speed", speed_specs, 0},
               ENGINE_OPTIONS(struct settings, engine),
               {"Load", load_option_specs, offsetof(struct settings, load)}},
};

static void print_speed(const struct speed_results *results)
{
    const struct eval_subject *subject = &results->subject;
    subject_print(subject);
    printf("Limits: %.0f G int8 multiply-adds a second for prefill; reading %.1f GB/s for decode\n",
           results->multiply_adds_a_second / 1e9, results->bytes_a_second / 1e9);
    puts("\nPrompt  Chunk size  Prefill, tokens/s  Of limit  Decode, tokens/s  Of limit");
    for (int i = 0; i < subject->length_count; i++) {
        for (int j = 0; j < subject->chunk_size_count; j++) {
            const struct speed_cell *cell = &results->cells[i][j];
            printf("%6d%12d%19.0f%9.0f%%%18.1f%9.0f%%\n", subject->lengths[i],
                   subject->chunk_sizes[j], cell->prefill, 100 * cell->prefill_share, cell->decode,
                   100 * cell->decode_share);
        }
    }
    printf("\nLoading: %.2f s\nTokenizing on one thread: %.1f MB/s, %.2f million tokens a second\n",
           results->load_time, results->tokenized_bytes_a_second / 1e6,
           results->tokenized_tokens_a_second / 1e6);
    printf("Sampling one of %d tokens:\n", results->vocabulary);
    for (int i = 0; i < SPEED_SAMPLERS; i++)
        printf("  %-16s%8.1f microseconds\n", results->samplers[i].name,
               1e6 * results->samplers[i].time);
}

static json_t *speed_json(const struct speed_results *results)
{
    const struct eval_subject *subject = &results->subject;
    CLEANUP(json_decref) json_t *report = subject_json(subject);
    int failed = json_object_update_new(
        report,
        json_pack("{s:f, s:f, s:f, s:f, s:{}, s:[]}", "multiply_adds_per_s",
                  results->multiply_adds_a_second, "memory_bytes_per_s", results->bytes_a_second,
                  "load_s", results->load_time, "tokenized_bytes_per_s",
                  results->tokenized_bytes_a_second, "sampling_us", "results"));
    for (int i = 0; i < SPEED_SAMPLERS; i++)
        failed |=
            json_object_set_new(json_object_get(report, "sampling_us"), results->samplers[i].name,
                                json_real(1e6 * results->samplers[i].time));
    for (int i = 0; i < subject->length_count; i++) {
        for (int j = 0; j < subject->chunk_size_count; j++) {
            const struct speed_cell *cell = &results->cells[i][j];
            failed |= json_array_append_new(
                json_object_get(report, "results"),
                json_pack("{s:i, s:i, s:f, s:f, s:f, s:f}", "length", subject->lengths[i],
                          "chunk_size", subject->chunk_sizes[j], "prefill_tokens_per_s",
                          cell->prefill, "prefill_share", cell->prefill_share,
                          "decode_tokens_per_s", cell->decode, "decode_share", cell->decode_share));
        }
    }
    return failed ? NULL : TAKE(report);
}

static int run_speed(const struct settings *settings, const struct text_buffer *text,
                     struct error *err)
{
    struct speed_results results;
    struct eval_lengths lengths = {settings->lengths.items, settings->lengths.count};
    TRY(eval_speed(&results, &settings->engine, lengths, settings->rounds,
                   (struct text){text->data, text->size}, err));
    print_speed(&results);
    return report_save(settings->json, speed_json(&results), err);
}

static int run_load(const struct settings *settings, const struct text_buffer *text,
                    struct error *err)
{
    json_t *score;
    TRY(load_test(&score, &settings->load, text, err));
    load_score_print(stdout, score);
    return report_save(settings->json, score, err);
}

int command_bench(int argc, char **argv)
{
    struct settings settings = {
        .engine.reporter = terminal_reporter(), .load = load_defaults, .rounds = 2};
    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;
    if (!settings.load.url && !settings.engine.model)
        return usage_fail(&usage, "name a model with --model, or a server with --load");
    settings.load.model = settings.engine.model;

    struct error err;
    CLEANUP(text_release) struct text_buffer text = {0};
    if (bench_text_read(&text, settings.text, &err) < 0 ||
        (settings.load.url ? run_load : run_speed)(&settings, &text, &err) < 0)
        return terminal_fail(&err);
    return EXIT_SUCCESS;
}
