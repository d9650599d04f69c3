/* `catd generate`: one request to an engine of its own, streamed to standard output. */
#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/input.h"
#include "cli/terminal.h"

#include <math.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

enum { PROMPT_LIMIT = 16 << 20 };

struct settings {
    const char *prompt, *system;
    bool chat, quiet;
    int max_new_tokens, chunk_size, max_chunk_size;
    double budget_ms;
    struct option_texts stops;
    struct sampling sampling; /* with a negative temperature until one is given */
    struct engine_options engine;
};

static const struct option_spec request_specs[] = {
    {"chat", NULL, OPTION_FLAG(struct settings, chat),
     "Send the prompt as a user's message, through the model's chat template"},
    {"system", "TEXT", OPTION_TEXT(struct settings, system), "A system message; implies --chat"},
    {"max-new-tokens", "N", OPTION_INT(struct settings, max_new_tokens, 1, INT_MAX),
     "Stop after so many tokens (default: at an end token or a full context)"},
    {"stop", "TEXT", OPTION_TEXTS(struct settings, stops),
     "Stop before this text; may be repeated"},
    {"budget-ms", "MS", OPTION_DOUBLE(struct settings, budget_ms, 0.001, 1e9),
     "Finish within this time, counted from when the model has loaded"},
    {"chunk-size", "N", OPTION_INT(struct settings, chunk_size, 1, INT_MAX),
     "Use exactly this chunk size; 1 is the exact dense model, and needs no fitting"},
    {"max-chunk-size", "N", OPTION_INT(struct settings, max_chunk_size, 1, INT_MAX),
     "Refuse rather than go coarser than this"},
    {"quiet", NULL, OPTION_FLAG(struct settings, quiet),
     "Leave out the closing line of figures on standard error"},
    {0},
};

static const struct option_spec sampling_specs[] = {
    {"temperature", "T", OPTION_FLOAT(struct sampling, temperature, 0, 100),
     "0 is greedy (the default, unless one of the next four is given: then 1)"},
    {"top-k", "K", OPTION_INT(struct sampling, top_k, 0, INT_MAX), "Keep the K likeliest tokens"},
    {"top-p", "P", OPTION_FLOAT(struct sampling, top_p, 1e-6, 1),
     "Keep the likeliest tokens that add up to P"},
    {"typical-p", "P", OPTION_FLOAT(struct sampling, typical_p, 1e-6, 1),
     "Keep the most typical tokens that add up to P"},
    {"min-p", "P", OPTION_FLOAT(struct sampling, min_p, 0, 1),
     "Keep tokens at least P times as likely as the likeliest"},
    {"repetition-penalty", "X", OPTION_FLOAT(struct sampling, repetition_penalty, 0.01, 100),
     "Above 1, discourages tokens of the prompt and the reply"},
    {"frequency-penalty", "X", OPTION_FLOAT(struct sampling, frequency_penalty, -2, 2),
     "Taken from a token's logit for each time that the reply has it"},
    {"presence-penalty", "X", OPTION_FLOAT(struct sampling, presence_penalty, -2, 2),
     "Taken from a token's logit once the reply has it"},
    {"seed", "N", OPTION_U64(struct sampling, seed), "Makes sampling repeatable (default: random)"},
    {0},
};

static const struct usage usage = {
    .command = "generate",
    .synopsis = "--model MODEL [OPTION]... [PROMPT]",
    .description = "Continues a prompt, or answers it with --chat. If PROMPT is absent or '-', it "
                   "is read from standard input.",
    .example = "catd generate --model HuggingFaceTB/SmolLM2-360M-Instruct --chat 'Why rain?'",
    .groups = {{"Request", request_specs, 0},
               {"Sampling", sampling_specs, offsetof(struct settings, sampling)},
               ENGINE_OPTIONS(struct settings, engine)},
    .operand = {"PROMPT", .field = OPTION_TEXT(struct settings, prompt)},
};

static int read_input(struct text_buffer *input, struct error *err)
{
    char block[1 << 16];
    for (size_t size; (size = fread(block, 1, sizeof block, stdin)) > 0;) {
        text_append(input, block, size);
        if (input->size > PROMPT_LIMIT)
            return error_set(err, -EFBIG, "the prompt is larger than %d bytes", PROMPT_LIMIT);
    }
    if (ferror(stdin))
        return error_errno(err, "standard input");
    return input->failed ? error_memory(err) : 0;
}

static int tokenize(struct tokens *tokens, const struct engine *engine, struct text prompt,
                    const struct settings *settings, struct error *err)
{
    if (!settings->chat && !settings->system)
        return engine_tokenize(tokens, engine, prompt, true, err);

    struct chat_message messages[2];
    int count = 0;
    if (settings->system)
        messages[count++] = (struct chat_message){text_of("system"), text_of(settings->system)};
    messages[count++] = (struct chat_message){text_of("user"), prompt};
    return engine_tokenize_chat(tokens, engine, messages, count, err);
}

static struct sampling choose_temperature(struct sampling sampling)
{
    if (sampling.temperature < 0)
        sampling.temperature =
            sampling.top_k || sampling.top_p < 1 || sampling.typical_p < 1 || sampling.min_p > 0;
    return sampling;
}

/* A model's words must not act as a terminal's escape sequences. */
static void print_text(struct text text)
{
    bool on_terminal = isatty(STDOUT_FILENO);
    for (size_t i = 0; i < text.size; i++) {
        unsigned char c = text.data[i];
        bool c0 = (c < ' ' && c != '\n' && c != '\t') || c == 0x7f;
        bool c1 = c == 0xc2 && i + 1 < text.size && (unsigned char)text.data[i + 1] < 0xa0;
        if (on_terminal && (c0 || c1)) {
            putchar('?');
            i += c1;
        } else {
            putchar(c);
        }
    }
}

static void on_wake(void *woken)
{
    sem_post(woken);
}

/* Returns false once the deadline, if there is one, has passed. */
static bool wait_for_engine(sem_t *woken, double deadline)
{
    if (deadline == 0) {
        sem_wait(woken);
        return true;
    }
    struct timespec until = {(time_t)deadline, (long)(1e9 * fmod(deadline, 1))};
    sem_clockwait(woken, CLOCK_MONOTONIC, &until);
    return clock_now() < deadline;
}

struct outcome {
    int new_tokens;
    enum engine_finish finish;
};

static int stream(struct outcome *outcome, struct job *job, sem_t *woken, double deadline,
                  struct error *err)
{
    while (outcome->finish == FINISH_NONE) {
        struct engine_event event;
        if (!job_next(job, &event)) {
            if (!wait_for_engine(woken, deadline))
                job_cut(job);
            continue;
        }
        if (event.finish == FINISH_FAILED)
            return error_set(err, -EIO, "%.*s", (int)event.text.size, event.text.data);
        print_text(event.text);
        if (event.finish != FINISH_NONE)
            putchar('\n');
        if (fflush(stdout) != 0)
            return error_errno(err, "standard output");
        outcome->new_tokens += event.token.id >= 0;
        outcome->finish = event.finish;
    }
    return 0;
}

static void print_figures(const struct outcome *outcome, const struct engine_request *request,
                          const struct engine_forecast *forecast, double first_token)
{
    fprintf(stderr, "%d + %d tokens at chunk size %d: ", request->prompts->count,
            outcome->new_tokens, forecast->chunk_size);
    if (first_token > 0)
        fprintf(stderr, "the first in %.0f ms, ", 1000 * (first_token - request->arrival));
    fprintf(stderr, "%s %.0f ms\n",
            outcome->finish == FINISH_CUT ? "cut by the deadline at" : "all in",
            1000 * (clock_now() - request->arrival));
}

DEFINE_CLEANUP(struct job *, job_release)

static int generate(struct engine *engine, sem_t *woken, struct text prompt,
                    const struct settings *settings, struct error *err)
{
    double arrival = clock_now();
    struct tokens tokens;
    TRY(tokenize(&tokens, engine, prompt, settings, err));
    CLEANUP(free) int32_t *ids = tokens.ids;

    struct text stops[OPTION_MAX_LIST];
    for (int i = 0; i < settings->stops.count; i++)
        stops[i] = text_of(settings->stops.items[i]);
    struct engine_request request = {
        .prompts = &(struct tokens){ids, tokens.count},
        .prompt_count = 1,
        .max_new_tokens = settings->max_new_tokens,
        .stops = stops,
        .stop_count = settings->stops.count,
        .sampling = choose_temperature(settings->sampling),
        .arrival = arrival,
        .deadline = settings->budget_ms > 0 ? arrival + settings->budget_ms / 1000 : 0,
        .chunk_size = settings->chunk_size,
        .max_chunk_size = settings->max_chunk_size,
    };

    CLEANUP(job_release) struct job *job = NULL;
    struct engine_plan plan;
    TRY(engine_submit(&job, &plan, engine, &request, err));
    if (plan.verdict != ENGINE_ADMITTED)
        return error_set(err, -ETIME, "--budget-ms %g is too short: one token needs %.0f ms",
                         settings->budget_ms, ceil(1000 * plan.min_budget));

    struct outcome outcome = {0};
    TRY(stream(&outcome, job, woken, request.deadline, err));
    if (!settings->quiet)
        print_figures(&outcome, &request, &plan.chosen, job_progress(job).first_token);
    return 0;
}

static int load_and_generate(const struct settings *settings, struct error *err)
{
    CLEANUP(text_release) struct text_buffer input = {0};
    bool from_input = !settings->prompt || strcmp(settings->prompt, "-") == 0;
    if (from_input)
        TRY(read_input(&input, err));
    struct text prompt = from_input ? without_byte_order_mark((struct text){input.data, input.size})
                                    : text_of(settings->prompt);
    if (prompt.size == 0)
        return error_set(err, -EINVAL, "the prompt is empty");

    sem_t woken;
    sem_init(&woken, 0, 0);
    struct engine_options options = settings->engine;
    options.reporter = terminal_reporter();
    options.wake = on_wake;
    options.wake_context = &woken;
    if (settings->chunk_size && !options.chunk_size_count) /* no other needs preparing */
        options.chunk_sizes[options.chunk_size_count++] = settings->chunk_size;

    CLEANUP(engine_close) struct engine *engine = NULL;
    TRY(engine_open(&engine, &options, err));
    return generate(engine, &woken, prompt, settings, err);
}

int command_generate(int argc, char **argv)
{
    struct error err;
    struct settings settings = {.max_new_tokens = -1, .sampling = SAMPLING_GREEDY};
    settings.sampling.temperature = -1;
    if (getrandom(&settings.sampling.seed, sizeof settings.sampling.seed, 0) < 0) {
        error_errno(&err, "getrandom");
        return terminal_fail(&err);
    }

    int status;
    if (!options_read(&settings, &usage, argc, argv, &status))
        return status;
    if (require_model(&usage, &settings.engine))
        return EXIT_USAGE;
    if (!settings.prompt && isatty(STDIN_FILENO))
        return usage_fail(&usage, "give a prompt, as an argument or on standard input");
    return load_and_generate(&settings, &err) < 0 ? terminal_fail(&err) : EXIT_SUCCESS;
}
