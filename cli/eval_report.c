#include "cli/eval_report.h"

#include "cli/measurement.h"
#include "engine/base/json_file.h"

#include <math.h>

enum { COLUMN = 24 };

#define TALLY(member) offsetof(struct eval_cell, member)

const struct measure quality_measures[] = {
    {"perplexity", "Perplexity", TALLY(loss), PERPLEXITY},
    {"perplexity_change_percent", "Perplexity's change, %", TALLY(extra_loss), CHANGE},
    {"codes_percent", "Codes recalled, %", TALLY(recall[RECALL_CODES]), SHARE},
    {"details_percent", "Details recalled, %", TALLY(recall[RECALL_DETAILS]), SHARE},
    {0},
};

const struct measure answer_measures[] = {
    {"answer_in_reply_percent", "Answer in the reply, %", TALLY(contained), SHARE},
    {"f1_percent", "Answers' F1, %", TALLY(f1), SHARE},
    {"exact_match_percent", "Exact answers, %", TALLY(exact_match), SHARE},
    {0},
};

static const struct measure speed_measures[] = {
    {"prefill_tokens_per_s", "Prefill, tokens/s", TALLY(prefill), PREFILL_RATE},
    {"decode_tokens_per_s", "Decode, tokens/s", TALLY(each_token), DECODE_RATE},
    {"request_ms", "Request, ms", TALLY(request), TIME},
    {0},
};

static struct estimate transformed(struct estimate from, double scale, double shift)
{
    return (struct estimate){scale * from.value + shift, scale * from.low + shift,
                             scale * from.high + shift};
}

static struct estimate rate_of(double tokens, struct estimate time)
{
    return (struct estimate){tokens / time.value, tokens / time.high, tokens / time.low};
}

static const struct tally *measure_tally(const struct measure *measure,
                                         const struct eval_cell *cell)
{
    return (const struct tally *)((const char *)cell + measure->offset);
}

struct estimate measure_of(const struct measure *measure, const struct eval_cell *cell, int length)
{
    const struct tally *tally = measure_tally(measure, cell);
    switch (measure->kind) {
    case SHARE:
        return transformed(tally_share(tally), 100, 0);
    case CHANGE:
        return transformed(tally_geometric_mean(tally), 100, -100);
    case TIME:
        return transformed(tally_geometric_mean(tally), 1e3, 0);
    case PREFILL_RATE:
        return rate_of(length, tally_geometric_mean(tally));
    case DECODE_RATE:
        return rate_of(1, tally_geometric_mean(tally));
    default:
        return tally_geometric_mean(tally);
    }
}

/* Fills EVAL_DEPTHS measures and the {0} that ends them. */
static void list_depths(struct measure *measures, enum recall_test test)
{
    static const char *const titles[EVAL_DEPTHS] = {"Oldest quarter", "Second", "Third", "Newest"};
    static const char *const keys[EVAL_DEPTHS] = {"oldest", "second", "third", "newest"};
    for (int depth = 0; depth < EVAL_DEPTHS; depth++) {
        size_t place = (size_t)test * EVAL_DEPTHS + depth;
        measures[depth] =
            (struct measure){keys[depth], titles[depth],
                             TALLY(recall_by_depth) + place * sizeof(struct tally), SHARE};
    }
    measures[EVAL_DEPTHS] = (struct measure){0};
}

static void print_estimate(struct estimate estimate, enum measure_kind kind)
{
    int digits = kind == PERPLEXITY ? 2 : kind == SHARE || estimate.value >= 100 ? 0 : 1;
    char text[96];
    if (isnan(estimate.low))
        snprintf(text, sizeof text, "%.*f", digits, estimate.value);
    else
        snprintf(text, sizeof text, "%.*f (%.*f to %.*f)", digits, estimate.value, digits,
                 estimate.low, digits, estimate.high);
    printf("  %*s", COLUMN, text);
}

/* Leaves out the columns that were not measured. */
static void print_table(const struct eval_results *results, int row, const struct measure *measures)
{
    const struct eval_subject *subject = &results->subject;
    const struct eval_cell *cells = results->cells[row];
    bool with_cache = measures == speed_measures;
    fputs("Chunk size", stdout);
    for (const struct measure *measure = measures; measure->key; measure++)
        if (!isnan(measure_of(measure, cells, 1).value))
            printf("  %*s", COLUMN, measure->title);
    puts(with_cache ? "  Cache, MB" : "");
    for (int i = 0; i < subject->chunk_size_count; i++) {
        printf("%10d", subject->chunk_sizes[i]);
        for (const struct measure *measure = measures; measure->key; measure++) {
            struct estimate estimate = measure_of(measure, &cells[i], subject->lengths[row]);
            if (!isnan(estimate.value))
                print_estimate(estimate, measure->kind);
        }
        if (with_cache)
            printf("%11.1f", (double)cells[i].cache_bytes / 1e6);
        putchar('\n');
    }
}

void eval_print(const struct eval_results *results)
{
    subject_print(&results->subject);
    printf("In brackets, 95%% confidence intervals. A request is the prompt and %d new tokens.\n",
           EVAL_REPLY_TOKENS);
    for (int row = 0; row < results->subject.length_count; row++) {
        const struct eval_cell *first = results->cells[row];
        printf("\nPrompts of %d tokens; perplexity over %.0f tokens\n",
               results->subject.lengths[row], first->loss.count);
        print_table(results, row, quality_measures);
        putchar('\n');
        print_table(results, row, speed_measures);
        if (first->f1.count > 0) {
            printf("\nAnswers to %.0f questions\n", first->f1.count);
            print_table(results, row, answer_measures);
        }
        for (int test = 0; test < RECALL_TESTS; test++) {
            struct measure depths[EVAL_DEPTHS + 1];
            if (first->recall[test].count == 0)
                continue;
            printf("\nRecall of %.0f %s by depth, %%\n", first->recall[test].count,
                   recall_test_names[test]);
            list_depths(depths, test);
            print_table(results, row, depths);
        }
    }
}

static int add_measures(json_t *object, const struct measure *measures,
                        const struct eval_cell *cell, int length)
{
    for (const struct measure *measure = measures; measure->key; measure++) {
        struct estimate estimate = measure_of(measure, cell, length);
        const struct tally *tally = measure_tally(measure, cell);
        /* json_real() gives NULL for a bound that is not finite, and "o?" makes that null. */
        if (isfinite(estimate.value))
            TRY(json_object_set_new(object, measure->key,
                                    json_pack("{s:f, s:o?, s:o?, s:I}", "value", estimate.value,
                                              "low", json_real(estimate.low), "high",
                                              json_real(estimate.high), "count",
                                              (json_int_t)tally->count)));
    }
    return 0;
}

static json_t *cell_json(const struct eval_cell *cell, int length, int chunk_size)
{
    CLEANUP(json_decref)
    json_t *object = json_pack("{s:i, s:i, s:I, s:{}}", "length", length, "chunk_size", chunk_size,
                               "cache_bytes", (json_int_t)cell->cache_bytes, "percent_by_depth");
    int failed = add_measures(object, quality_measures, cell, length) |
                 add_measures(object, answer_measures, cell, length) |
                 add_measures(object, speed_measures, cell, length);
    for (int test = 0; test < RECALL_TESTS; test++) {
        struct measure depths[EVAL_DEPTHS + 1];
        if (cell->recall[test].count == 0)
            continue;
        json_t *by_depth = json_object();
        list_depths(depths, test);
        failed |= add_measures(by_depth, depths, cell, length);
        failed |= json_object_set_new(json_object_get(object, "percent_by_depth"),
                                      recall_test_names[test], by_depth);
    }
    return failed ? NULL : TAKE(object);
}

json_t *eval_json(const struct eval_results *results)
{
    const struct eval_subject *subject = &results->subject;
    CLEANUP(json_decref) json_t *report = subject_json(subject);
    int failed = json_object_set_new(report, "results", json_array());
    for (int i = 0; i < subject->length_count; i++)
        for (int j = 0; j < subject->chunk_size_count; j++)
            failed |= json_array_append_new(
                json_object_get(report, "results"),
                cell_json(&results->cells[i][j], subject->lengths[i], subject->chunk_sizes[j]));
    return failed ? NULL : TAKE(report);
}
