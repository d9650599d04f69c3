/* Shares are of all the requests offered, so a server gains nothing by refusing. A reply is whole
 * if it has every token asked for or reached an end token, and on time if it is no more than 5 ms
 * late. */
#include "cli/bench_score.h"

#include "engine/base/json_file.h"

#include <math.h>
#include <string.h>

enum { SCORE_FORMAT = 1, MAX_COUNT = 1 << 30 };
static const double tolerance = 0.005;

enum counter {
    OFFERED,
    GOOD,
    ADMITTED,
    WHOLE,
    CUT_SHORT,
    ABANDONED,
    LATE,
    REFUSED,
    FAILED,
    HEALTH_FAILED,
    TOKENS_ASKED,
    TOKENS_DELIVERED,
    TOKENS_ON_TIME,
    COUNTERS,
};
enum series { OVERSHOOT, REFUSAL, HEALTH, PREDICTION, LAG, PROMPT, SERIES };

struct caption {
    const char *key, *label;
};

static const struct caption counter_captions[COUNTERS] = {
    [OFFERED] = {"offered", "Requests offered"},
    [GOOD] = {"whole_and_on_time", "  whole and on time"},
    [ADMITTED] = {"admitted", "  admitted"},
    [WHOLE] = {"whole", "    whole"},
    [CUT_SHORT] = {"cut_short", "    cut short"},
    [ABANDONED] = {"abandoned", "    so late that the client hung up"},
    [LATE] = {"late", "  more than 5 ms late"},
    [REFUSED] = {"refused", "  refused"},
    [FAILED] = {"failed", "  failed"},
    [HEALTH_FAILED] = {"health_failed", "Health checks failed"},
    [TOKENS_ASKED] = {"tokens_asked", "Tokens asked for"},
    [TOKENS_DELIVERED] = {"tokens_delivered", "  delivered"},
    [TOKENS_ON_TIME] = {"tokens_on_time", "  delivered on time"},
};
static const struct caption series_captions[SERIES] = {
    [OVERSHOOT] = {"overshoot_ms", "Time past the budget, if any (ms)"},
    [REFUSAL] = {"refusal_ms", "Time to refuse (ms)"},
    [HEALTH] = {"health_ms", "Time to answer /health (ms)"},
    [PREDICTION] = {"prediction_error_percent", "Error of predicted_ms (%)"},
    [LAG] = {"client_lag_ms", "The client's delay in sending (ms)"},
    [PROMPT] = {"prompt_tokens", "Prompt tokens"},
};

struct tally {
    json_int_t counters[COUNTERS];
    double *values[SERIES];
    int sizes[SERIES];
    double work;          /* the offers' idle times */
    json_t *chunk_sizes;  /* how many replies used each */
    json_t *requests;     /* a record of each */
    struct error failure; /* the first */
};

static void read_count(int *count, const json_t *object, const char *key)
{
    int64_t number;
    if (json_whole_number(&number, json_object_get(object, key), 0, MAX_COUNT))
        *count = (int)number;
}

static bool read_facts(struct reply_facts *facts, const char *bytes, size_t size)
{
    CLEANUP(json_decref) json_t *root = NULL;
    struct error ignored;
    if (json_file_parse(&root, bytes, size, &ignored) < 0)
        return false;
    const json_t *usage = json_object_get(root, "usage"), *budget = json_object_get(root, "budget");
    read_count(&facts->prompt_tokens, usage, "prompt_tokens");
    read_count(&facts->new_tokens, usage, "completion_tokens");
    read_count(&facts->chunk_size, budget, "chunk_size");
    const json_t *choice = json_array_get(json_object_get(root, "choices"), 0);
    const char *reason = json_string_value(json_object_get(choice, "finish_reason"));
    facts->stopped |= reason && strcmp(reason, "stop") == 0;
    if (budget)
        facts->predicted = json_number_value(json_object_get(budget, "predicted_ms")) / 1e3;
    return true;
}

struct reply_facts reply_facts(const struct text_buffer *reply)
{
    struct reply_facts facts = {0};
    if (!reply->size || read_facts(&facts, reply->data, reply->size))
        return facts;
    for (const char *line = reply->data; *line; line += strspn(line, "\r\n")) {
        size_t size = strcspn(line, "\r\n"), prefix = strlen("data:");
        if (strncmp(line, "data:", prefix) == 0)
            read_facts(&facts, line + prefix, size - prefix);
        line += size;
    }
    return facts;
}

int exchange_error(const struct exchange *exchange, struct error *err)
{
    if (!exchange->status)
        return error_set(err, -EIO, "%s", exchange->failure);
    return error_set(err, -EIO, "status %ld%s: %.300s", exchange->status,
                     exchange->status == 200 ? " with no token counts" : "",
                     exchange->reply.size ? exchange->reply.data : "");
}

static void note(struct tally *tally, enum series series, double value)
{
    tally->values[series][tally->sizes[series]++] = value;
}

static enum counter outcome_of(const struct offer *offer, const struct exchange *exchange,
                               struct reply_facts facts)
{
    if (exchange->abandoned)
        return ABANDONED;
    if (exchange->status == 200 && facts.prompt_tokens)
        return facts.stopped || facts.new_tokens >= offer->new_tokens ? WHOLE : CUT_SHORT;
    /* Any other 422, such as for a prompt past the context, is a mistake in the test. */
    bool too_soon = exchange->status == 422 && exchange->reply.size &&
                    strstr(exchange->reply.data, "min_budget_ms");
    return too_soon || exchange->status == 429 || exchange->status == 503 ? REFUSED : FAILED;
}

static void tally_admitted(struct tally *tally, const struct offer *offer,
                           const struct exchange *exchange, struct reply_facts facts,
                           enum counter outcome)
{
    double overshoot = exchange->elapsed - offer->budget;
    bool late = outcome == ABANDONED || overshoot > tolerance;
    tally->counters[ADMITTED]++;
    tally->counters[LATE] += late;
    tally->counters[GOOD] += outcome == WHOLE && !late;
    tally->counters[TOKENS_DELIVERED] += facts.new_tokens;
    tally->counters[TOKENS_ON_TIME] += late ? 0 : facts.new_tokens;
    if (overshoot > 0)
        note(tally, OVERSHOOT, 1e3 * overshoot);
    if (outcome == WHOLE && facts.predicted > 0)
        note(tally, PREDICTION, 100 * fabs(facts.predicted / exchange->elapsed - 1));
    if (facts.prompt_tokens)
        note(tally, PROMPT, facts.prompt_tokens);
}

static int tally_chunk_size(struct tally *tally, int chunk_size)
{
    char key[16];
    snprintf(key, sizeof key, "%d", chunk_size);
    json_int_t before = json_integer_value(json_object_get(tally->chunk_sizes, key));
    return json_object_set_new(tally->chunk_sizes, key, json_integer(before + 1));
}

static int tally_request(struct tally *tally, const struct offer *offer,
                         const struct exchange *exchange)
{
    struct reply_facts facts = reply_facts(&exchange->reply);
    enum counter outcome = outcome_of(offer, exchange, facts);
    tally->counters[OFFERED]++;
    tally->counters[outcome]++;
    tally->counters[TOKENS_ASKED] += offer->new_tokens;
    tally->work += offer->idle;
    note(tally, LAG, 1e3 * exchange->lag);
    if (outcome == REFUSED)
        note(tally, REFUSAL, 1e3 * exchange->elapsed);
    else if (outcome != FAILED)
        tally_admitted(tally, offer, exchange, facts, outcome);
    else if (tally->counters[FAILED] == 1)
        exchange_error(exchange, &tally->failure);
    if (facts.chunk_size)
        TRY(tally_chunk_size(tally, facts.chunk_size));
    return json_array_append_new(
        tally->requests,
        json_pack("{s:f, s:i, s:i, s:f, s:s, s:f, s:f, s:i, s:i}", "arrival_s", offer->arrival,
                  "prompt_tokens", facts.prompt_tokens ? facts.prompt_tokens : offer->prompt_tokens,
                  "max_tokens", offer->new_tokens, "budget_ms", 1e3 * offer->budget, "outcome",
                  counter_captions[outcome].key, "elapsed_ms", 1e3 * exchange->elapsed,
                  "predicted_ms", 1e3 * facts.predicted, "new_tokens", facts.new_tokens,
                  "chunk_size", facts.chunk_size));
}

static void tally_health(struct tally *tally, const struct exchange *exchange)
{
    if (exchange->elapsed == 0)
        return;
    tally->counters[HEALTH_FAILED] += exchange->status != 200;
    if (exchange->status || exchange->abandoned)
        note(tally, HEALTH, 1e3 * exchange->elapsed);
}

static int compare_doubles(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* Percentiles are by nearest rank. */
static json_t *describe_series(double *values, int count)
{
    if (!count)
        return json_pack("{s:i}", "count", 0);
    qsort(values, count, sizeof *values, compare_doubles);
    return json_pack("{s:i, s:f, s:f, s:f}", "count", count, "median", values[(count - 1) / 2],
                     "p99", values[DIV_UP(99L * count, 100) - 1], "max", values[count - 1]);
}

static json_t *describe(struct tally *tally, double rate)
{
    const json_int_t *counters = tally->counters;
    double offered = (double)MAX(counters[OFFERED], 1), admitted = MAX(counters[ADMITTED], 1);
    CLEANUP(json_decref)
    json_t *score =
        json_pack("{s:i, s:f, s:f, s:f, s:f}", "format", SCORE_FORMAT, "rate", rate, "intensity",
                  rate * tally->work / offered, "on_time_share", counters[GOOD] / offered,
                  "whole_share_of_admitted", counters[WHOLE] / admitted);
    int failed = 0;
    for (int i = 0; i < COUNTERS; i++)
        failed |= json_object_set_new(score, counter_captions[i].key, json_integer(counters[i]));
    for (int i = 0; i < SERIES; i++)
        failed |= json_object_set_new(score, series_captions[i].key,
                                      describe_series(tally->values[i], tally->sizes[i]));
    /* The quoted reply may have been cut inside a character. */
    for (char *byte = tally->failure.message; *byte; byte++)
        *byte = *byte & 0x80 ? '?' : *byte;
    failed |= json_object_set_new(score, "first_failure", json_string(tally->failure.message));
    failed |= json_object_set(score, "chunk_sizes", tally->chunk_sizes);
    failed |= json_object_set(score, "requests", tally->requests);
    return failed ? NULL : TAKE(score);
}

json_t *load_score(const struct offer *offers, const struct exchange *exchanges, int count,
                   double rate)
{
    CLEANUP(free) double *values = calloc((size_t)SERIES * count, sizeof *values);
    CLEANUP(json_decref) json_t *chunk_sizes = json_object();
    CLEANUP(json_decref) json_t *requests = json_array();
    if (!values)
        return NULL;
    struct tally tally = {.chunk_sizes = chunk_sizes, .requests = requests};
    for (int i = 0; i < SERIES; i++)
        tally.values[i] = values + (size_t)i * count;
    for (int i = 0; i < count; i++) {
        if (!exchanges[i].body.size)
            tally_health(&tally, &exchanges[i]);
        else if (tally_request(&tally, offers++, &exchanges[i]) < 0)
            return NULL;
    }
    return describe(&tally, rate);
}

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

void load_score_print(FILE *out, const json_t *score)
{
    fprintf(out,
            "%.1f%% of the requests offered were whole and on time, and %.1f%% of those admitted "
            "were whole,\nat %.3g a second (%.2f times what the idle times allow one by one).\n\n",
            100 * number(score, "on_time_share"), 100 * number(score, "whole_share_of_admitted"),
            number(score, "rate"), number(score, "intensity"));
    for (int i = 0; i < COUNTERS; i++)
        fprintf(out, "%-36s%8.0f\n", counter_captions[i].label,
                number(score, counter_captions[i].key));
    fprintf(out, "\n%-36s%8s%10s%10s%10s\n", "", "count", "median", "99%", "largest");
    for (int i = 0; i < SERIES; i++) {
        const json_t *series = json_object_get(score, series_captions[i].key);
        fprintf(out, "%-36s%8.0f", series_captions[i].label, number(series, "count"));
        if (number(series, "count") > 0)
            fprintf(out, "%10.1f%10.1f%10.1f", number(series, "median"), number(series, "p99"),
                    number(series, "max"));
        fputc('\n', out);
    }
    const char *size;
    json_t *replies, *chunk_sizes = json_object_get(score, "chunk_sizes");
    fputs(json_object_size(chunk_sizes) ? "\nReplies by chunk size\n" : "", out);
    json_object_foreach (chunk_sizes, size, replies)
        fprintf(out, "  %-34s%8.0f\n", size, json_number_value(replies));
    if (number(score, "failed") > 0)
        fprintf(out, "\nThe first failure: %s\n",
                json_string_value(json_object_get(score, "first_failure")));
}
