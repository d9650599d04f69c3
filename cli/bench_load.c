/* Times the idle server, draws the requests, makes every body beforehand, and offers them. Prompts
 * go as text, since not every server takes token ids. */
#include "cli/bench_load.h"

#include "cli/bench_score.h"
#include "cli/bench_text.h"
#include "cli/terminal.h"
#include "engine/base/clock.h"
#include "engine/base/json_file.h"
#include "engine/base/random.h"

#include <string.h>

enum {
    MAX_REQUESTS = 100000,
    MAX_HEALTH_CHECKS = 20000,
    SERIAL_TOKENS = 10, /* a prompt's serial number, where each digit is a token */
    IDLE_NEW_TOKENS = 32,
    IDLE_RUNS = 3,
};
static const double health_interval = 0.1, health_patience = 5, idle_patience = 3600;

const struct load_settings load_defaults = {
    .workload = {.requests = 100,
                 .intensity = 1,
                 .prompt_tokens = {300, 6000},
                 .new_tokens = {32, 128},
                 .budget_factor = {1.5, 6},
                 .skew = 2},
    .patience_ms = 250,
};

static int parse_range(void *field, const char *text, const struct option_spec *spec,
                       struct error *err)
{
    struct range *range = field;
    const char *comma = strchrnul(text, ',');
    CLEANUP(free) char *low = strndup(text, comma - text);
    if (!low)
        return error_memory(err);
    TRY(parse_double(&range->low, low, spec, err));
    TRY(parse_double(&range->high, *comma ? comma + 1 : low, spec, err));
    return range->low <= range->high ? 0 : error_set(err, -EINVAL, "expected the smaller first");
}

#define OPTION_RANGE(member, low, high) \
    OPTION_FIELD(parse_range, struct range, struct load_settings, workload.member, low, high)

const struct option_spec load_option_specs[] = {
    {"load", "URL", OPTION_TEXT(struct load_settings, url),
     "Test this OpenAI-compatible server; --model, if given, is only sent as its name"},
    {"requests", "N", OPTION_INT(struct load_settings, workload.requests, 1, MAX_REQUESTS),
     "How many to offer (default 100)"},
    {"rate", "R", OPTION_DOUBLE(struct load_settings, workload.rate, 1e-3, 1e4),
     "Requests a second, arriving at random (default: by --intensity)"},
    {"intensity", "X", OPTION_DOUBLE(struct load_settings, workload.intensity, 1e-3, 1e4),
     "The rate as a multiple of what the idle times allow one by one (default 1)"},
    {"prompt-tokens", "LOW,HIGH", OPTION_RANGE(prompt_tokens, 16, 1e6), "Default 300,6000"},
    {"skew", "X", OPTION_DOUBLE(struct load_settings, workload.skew, 0.1, 10),
     "1 spreads prompts' lengths evenly on a log scale; more makes more short (default 2)"},
    {"new-tokens", "LOW,HIGH", OPTION_RANGE(new_tokens, 1, 1e5), "Default 32,128"},
    {"budget", "LOW,HIGH", OPTION_RANGE(budget_factor, 1e-3, 1e4),
     "Budgets as multiples of a request's idle time (default 1.5,6)"},
    {"idle-times", "FILE", OPTION_TEXT(struct load_settings, idle_path),
     "Read the idle times here, or if there is no such file, measure and write them. Servers "
     "tested with the same file get the same prompts and budgets"},
    {"seed", "N", OPTION_U64(struct load_settings, workload.seed), "Default 0"},
    {"field", "NAME=VALUE", OPTION_TEXTS(struct load_settings, fields),
     "Add to every body, such as chunk_size=1"},
    {"header", "LINE", OPTION_TEXTS(struct load_settings, headers), "Add to every request"},
    {"stream", NULL, OPTION_FLAG(struct load_settings, stream), "Ask for streamed replies"},
    {"patience-ms", "MS", OPTION_DOUBLE(struct load_settings, patience_ms, 10, 1e7),
     "Hang up this long after a deadline (default 250)"},
    {0},
};

struct test {
    const struct load_settings *settings;
    struct client *client;
    const struct text_buffer *text;
    json_t *fields;
    struct idle_times idle;
    /* Opens each prompt. It comes from the clock, or a second run would hit a prefix cache. */
    struct random serials;
};

/* A value that is not JSON is a string. */
static int read_fields(json_t *fields, const struct load_settings *settings, struct error *err)
{
    if (settings->model && json_object_set_new(fields, "model", json_string(settings->model)) < 0)
        return error_set(err, -EINVAL, "--model: expected UTF-8");
    for (int i = 0; i < settings->fields.count; i++) {
        const char *name = settings->fields.items[i], *equals = strchr(name, '=');
        json_t *value = equals ? json_loads(equals + 1, JSON_DECODE_ANY, NULL) : NULL;
        if (!equals || json_object_setn_new(fields, name, equals - name,
                                            value ? value : json_string(equals + 1)) < 0)
            return error_set(err, -EINVAL, "--field %s: expected NAME=VALUE", name);
    }
    return 0;
}

static int append_json(const char *bytes, size_t size, void *buffer)
{
    text_append(buffer, bytes, size);
    return ((struct text_buffer *)buffer)->failed ? -1 : 0;
}

static int make_body(struct text_buffer *out, struct test *test, const struct offer *offer,
                     bool stream, struct error *err)
{
    CLEANUP(text_release) struct text_buffer prompt = {0};
    text_printf(&prompt, "%09d\n", random_below(&test->serials, 1000000000));
    double size = (offer->prompt_tokens - SERIAL_TOKENS) * test->idle.bytes_per_token;
    bench_text_excerpt(&prompt, test->text, offer->text_start, (size_t)size);
    if (prompt.failed)
        return error_memory(err);
    CLEANUP(json_decref)
    json_t *body =
        json_pack("{s:s, s:i, s:i, s:b, s:b}", "prompt", prompt.data, "max_tokens",
                  offer->new_tokens, "temperature", 0, "ignore_eos", true, "stream", stream);
    int failed = json_object_update(body, test->fields);
    if (stream)
        failed |=
            json_object_set_new(body, "stream_options", json_pack("{s:b}", "include_usage", true));
    if (offer->budget > 0)
        failed |= json_object_set_new(body, "latency_budget_ms", json_real(1e3 * offer->budget));
    if (failed || json_dump_callback(body, append_json, out, JSON_COMPACT) < 0)
        return error_memory(err);
    return 0;
}

static int time_exchange(struct idle_point *point, struct test *test, struct exchange *exchange,
                         const struct offer *offer, struct error *err)
{
    TRY(make_body(&exchange->body, test, offer, true, err));
    TRY(client_run(test->client, exchange, 1, err));
    struct reply_facts facts = reply_facts(&exchange->reply);
    if (exchange->status != 200 || facts.prompt_tokens <= SERIAL_TOKENS) {
        exchange_error(exchange, err);
        return error_wrap(err, -EIO, "%s, on a prompt of about %d tokens", test->settings->url,
                          offer->prompt_tokens);
    }
    if (facts.new_tokens < (facts.stopped ? 2 : offer->new_tokens))
        return error_set(err, -EIO,
                         "%s gave %d of %d tokens: it ignores ignore_eos, or its "
                         "context is too short for a prompt of %d",
                         test->settings->url, facts.new_tokens, offer->new_tokens,
                         facts.prompt_tokens);
    double first = exchange->first_text > 0 ? exchange->first_text : exchange->elapsed;
    double each = (exchange->elapsed - first) / (facts.new_tokens - 1);
    *point = (struct idle_point){facts.prompt_tokens, first, MAX(each, 1e-6)};
    return 0;
}

static int time_alone(struct idle_point *point, struct test *test, int prompt_tokens,
                      double text_start, struct error *err)
{
    int new_tokens = (int)CLAMP(test->settings->workload.new_tokens.high, 2, IDLE_NEW_TOKENS);
    struct offer offer = {
        .text_start = text_start, .prompt_tokens = prompt_tokens, .new_tokens = new_tokens};
    struct exchange exchange = {.patience = idle_patience};
    int status = time_exchange(point, test, &exchange, &offer, err);
    exchanges_free(&exchange, 1);
    return status;
}

/* The best of a few runs, or of one if that is long enough for noise to matter little. */
static int time_length(struct idle_point *best, struct test *test, int prompt_tokens,
                       double text_start, struct error *err)
{
    double start = clock_now();
    TRY(time_alone(best, test, prompt_tokens, text_start, err));
    for (int run = 1; run < IDLE_RUNS && clock_now() - start < 2; run++) {
        struct idle_point point;
        TRY(time_alone(&point, test, prompt_tokens, text_start, err));
        best->first_token = MIN(best->first_token, point.first_token);
        best->each_token = MIN(best->each_token, point.each_token);
    }
    return 0;
}

/* Each length is about twice the last, and corrects the bytes a token for the next. */
static int measure_idle(struct test *test, struct error *err)
{
    struct range lengths = test->settings->workload.prompt_tokens;
    int steps = (int)MIN(round(log2(lengths.high / lengths.low)), IDLE_MAX_POINTS - 1);
    struct idle_times *idle = &test->idle;
    double bytes = 0, tokens = 0;
    idle->bytes_per_token = 1; /* never too long; step -1 serves only to improve on this */
    for (int step = -1; step <= steps; step++) {
        report_progress(terminal_reporter(), "Timing the idle server", step + 1, steps + 2);
        double share = steps ? (double)MAX(step, 0) / steps : 0.5;
        int length = (int)(lengths.low * pow(lengths.high / lengths.low, share));
        struct idle_point point;
        TRY((step < 0 ? time_alone : time_length)(&point, test, length, 0.9 * share, err));
        bytes += (length - SERIAL_TOKENS) * idle->bytes_per_token;
        tokens += point.prompt_tokens - SERIAL_TOKENS;
        idle->bytes_per_token = bytes / tokens;
        if (step >= 0 &&
            (!idle->count || point.prompt_tokens > idle->points[idle->count - 1].prompt_tokens))
            idle->points[idle->count++] = point;
    }
    report_progress(terminal_reporter(), "Timing the idle server", 1, 1);
    return 0;
}

static int find_idle(struct test *test, struct error *err)
{
    const char *path = test->settings->idle_path;
    int status = path ? idle_times_load(&test->idle, path, err) : -ENOENT;
    if (status == -ENOENT) {
        TRY(measure_idle(test, err));
        return path ? idle_times_save(&test->idle, path, err) : 0;
    }
    TRY(status);
    struct range lengths = test->settings->workload.prompt_tokens;
    double shortest = test->idle.points[0].prompt_tokens;
    double longest = test->idle.points[test->idle.count - 1].prompt_tokens;
    if (2 * lengths.low < shortest || lengths.high > 2 * longest)
        return error_set(err, -EINVAL,
                         "%s: its prompts of %.0f to %.0f tokens do not cover "
                         "--prompt-tokens",
                         path, shortest, longest);
    struct idle_point warming; /* also shows that the server is there */
    return time_alone(&warming, test, (int)lengths.low, 0, err);
}

/* Merges the offers with `checks` requests for /health, spread evenly up to `end`. */
static int schedule(struct exchange *exchanges, struct test *test, const struct offer *offers,
                    int checks, double end, struct error *err)
{
    const struct load_settings *settings = test->settings;
    const struct offer *offer = offers, *last = offers + settings->workload.requests;
    for (int check = 0; offer < last || check < checks; exchanges++) {
        double check_time = check < checks ? end * (check + 0.5) / checks : INFINITY;
        if (offer == last || check_time < offer->arrival) {
            *exchanges = (struct exchange){.start = check_time, .patience = health_patience};
            check++;
            continue;
        }
        exchanges->start = offer->arrival;
        exchanges->patience = offer->budget + settings->patience_ms / 1e3;
        TRY(make_body(&exchanges->body, test, offer++, settings->stream, err));
    }
    return 0;
}

static int offer_all(json_t **score, struct test *test, struct error *err)
{
    const struct workload *workload = &test->settings->workload;
    CLEANUP(free) struct offer *offers = calloc(workload->requests, sizeof *offers);
    if (!offers)
        return error_memory(err);
    double rate = workload_draw(offers, workload, &test->idle), end = 0;
    for (int i = 0; i < workload->requests; i++)
        end = MAX(end, offers[i].arrival + offers[i].budget);
    fprintf(stderr, "Offering %d requests over %.0f s\n", workload->requests,
            offers[workload->requests - 1].arrival);

    int checks = (int)MIN(ceil(end / health_interval), MAX_HEALTH_CHECKS);
    int count = workload->requests + checks;
    CLEANUP(free) struct exchange *exchanges = calloc(count, sizeof *exchanges);
    if (!exchanges)
        return error_memory(err);
    int status = schedule(exchanges, test, offers, checks, end, err);
    if (status == 0)
        status = client_run(test->client, exchanges, count, err);
    if (status == 0 && !(*score = load_score(offers, exchanges, count, rate)))
        status = error_memory(err);
    exchanges_free(exchanges, count);
    return status;
}

int load_test(json_t **score, const struct load_settings *settings, const struct text_buffer *text,
              struct error *err)
{
    CLEANUP(client_close) struct client *client = NULL;
    CLEANUP(json_decref) json_t *fields = json_object();
    if (!fields)
        return error_memory(err);
    TRY(read_fields(fields, settings, err));
    TRY(client_open(&client, settings->url, &settings->headers, err));
    struct test test = {.settings = settings,
                        .client = client,
                        .text = text,
                        .fields = fields,
                        .serials = {(uint64_t)(clock_now() * 1e9)}};
    TRY(find_idle(&test, err));
    return offer_all(score, &test, err);
}
