/* Runs the model beside a float32 copy of itself, a stretch of positions at a time, so that only
 * that many rows of logits are held. Windows and scored positions are llama-perplexity's. */
#include "engine/eval/eval.h"

#include "engine/eval/subject.h"
#include "engine/eval/text_file.h"
#include "engine/model/solo.h"
#include "engine/text/utf8.h"

#include <ctype.h>
#include <math.h>

enum { DEFAULT_LENGTH = 1024, STRETCH = 128, BYTES_A_TOKEN = 64 };

struct comparison {
    const struct loaded *loaded;
    struct model *exact;
    int vocabulary;
    float *logits; /* the exact model's, for a stretch */
    int first;     /* the stretch's first position */
    double kl[STRETCH];
    bool same_top[STRETCH];
};

static int parse_ids(struct tokens *tokens, const char *text, int wanted, int vocabulary,
                     struct error *err)
{
    if (!(tokens->ids = calloc(wanted, sizeof *tokens->ids)))
        return error_memory(err);
    for (char *end; *(text += strspn(text, " \t\r\n,")) && tokens->count < wanted; text = end) {
        long id = strtol(text, &end, 10);
        if (!isdigit((unsigned char)*text) || id >= vocabulary)
            return error_set(err, -EINVAL, "item %d is not a token id below %d", tokens->count + 1,
                             vocabulary);
        tokens->ids[tokens->count++] = (int32_t)id;
    }
    return 0;
}

/* The caller frees the ids, after a failure too. */
static int read_tokens(struct tokens *tokens, const struct loaded *loaded,
                       const struct eval_settings *settings, int wanted, struct error *err)
{
    const char *path = settings->ids_path ? settings->ids_path : settings->text_path;
    CLEANUP(text_release) struct text_buffer file = {0};
    TRY(text_file_read(&file, path, err));
    struct text text = {file.data, MIN(file.size, (size_t)wanted * BYTES_A_TOKEN)};
    text.size = utf8_valid_size(text);
    int status = settings->ids_path
                     ? parse_ids(tokens, file.data, wanted, tokenizer_size(loaded->tokenizer), err)
                     : tokenizer_encode(tokens, loaded->tokenizer, text, ENCODE_ADD_SPECIAL, err);
    if (status == 0 && tokens->count < wanted)
        status = error_set(err, -EINVAL, "has %d tokens, and the windows need %d", tokens->count,
                           wanted);
    return status < 0 ? error_wrap(err, status, "%s", path) : 0;
}

static float *kept_row(const struct comparison *comparison, int position)
{
    return comparison->logits + (size_t)(position - comparison->first) * comparison->vocabulary;
}

static void keep_logits(void *context, const struct slice *slice, int position, float *logits,
                        int worker)
{
    const struct comparison *comparison = context;
    (void)slice, (void)worker;
    memcpy(kept_row(comparison, position), logits, comparison->vocabulary * sizeof *logits);
}

static int top_of(const float *logits, int count)
{
    int top = 0;
    for (int i = 1; i < count; i++)
        top = logits[i] > logits[top] ? i : top;
    return top;
}

/* Sums in double: the result is a small difference of large terms. */
static void compare_logits(void *context, const struct slice *slice, int position, float *logits,
                           int worker)
{
    struct comparison *comparison = context;
    (void)slice, (void)worker;
    const float *exact = kept_row(comparison, position);
    int exact_top = top_of(exact, comparison->vocabulary);
    int top = top_of(logits, comparison->vocabulary);
    double exact_total = 0, total = 0, gap = 0;
    for (int i = 0; i < comparison->vocabulary; i++) {
        float exact_log = exact[i] - exact[exact_top], other_log = logits[i] - logits[top];
        double weight = expf(exact_log);
        exact_total += weight;
        total += expf(other_log);
        gap += weight * (exact_log - other_log);
    }
    comparison->kl[position - comparison->first] = gap / exact_total + log(total / exact_total);
    comparison->same_top[position - comparison->first] = top == exact_top;
}

static int compare_window(struct eval_divergence *result, struct comparison *comparison,
                          const int32_t *ids, int length, struct error *err)
{
    const struct loaded *loaded = comparison->loaded;
    struct layout layout = loaded_layout(loaded, loaded->chunk_sizes[0], length / 2 + 1, false);
    struct layout exact_layout = {.summarises = layout.summarises,
                                  .chunk_size = layout.summarises ? layout.chunk_size : 1,
                                  .prompt_tokens = layout.prompt_tokens};
    CLEANUP(solo_close) struct solo *exact = NULL;
    CLEANUP(solo_close) struct solo *solo = NULL;
    TRY(solo_open(&exact, comparison->exact, &exact_layout, length, err));
    TRY(solo_open(&solo, loaded->model, &layout, length, err));
    for (comparison->first = length / 2; comparison->first < length - 1;
         comparison->first += STRETCH) {
        int end = MIN(comparison->first + STRETCH, length - 1);
        TRY(solo_run(exact, ids, end, SLICE_MAX_ROWS, keep_logits, comparison, err));
        TRY(solo_run(solo, ids, end, SLICE_MAX_ROWS, compare_logits, comparison, err));
        for (int i = 0; i < end - comparison->first; i++) {
            tally_add(&result->kl, comparison->kl[i], 1);
            tally_add(&result->same_top, comparison->same_top[i], 1);
        }
    }
    return isfinite(result->kl.sum) ? 0
                                    : error_set(err, -EDOM, "the model's logits are not finite");
}

static int compare_windows(struct eval_divergence *result, const struct loaded *loaded,
                           const struct engine_options *options, const int32_t *ids, int windows,
                           struct error *err)
{
    int vocabulary = model_info(loaded->model)->vocabulary, length = result->subject.lengths[0];
    struct model_options exact_options = {
        .weights = "f32", .kv = "f32", .kernels = options->kernels, .vocabulary = vocabulary};
    CLEANUP(model_close) struct model *exact = NULL;
    CLEANUP(free) float *logits = calloc((size_t)STRETCH * vocabulary, sizeof *logits);
    if (!logits)
        return error_memory(err);
    TRY(model_open(&exact, loaded->checkpoint, &exact_options, loaded->pool, err));
    struct comparison comparison = {
        .loaded = loaded, .exact = exact, .vocabulary = vocabulary, .logits = logits};
    for (int i = 0; i < windows; i++) {
        TRY(compare_window(result, &comparison, ids + (size_t)i * length, length, err));
        report_progress(options->reporter, "Comparing", i + 1, windows);
    }
    return 0;
}

int eval_divergence(struct eval_divergence *result, const struct engine_options *options,
                    const struct eval_settings *settings, struct error *err)
{
    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    *result = (struct eval_divergence){0};
    TRY(loaded_open(&loaded, options, err));
    TRY(subject_describe(&result->subject, loaded, settings->lengths,
                         (const int[]){DEFAULT_LENGTH, 0}, 0, err));
    int wanted;
    if (__builtin_mul_overflow(result->subject.lengths[0], settings->contexts, &wanted))
        return error_set(err, -EINVAL, "the windows have more than %d tokens in all", INT_MAX);
    struct tokens tokens = {0};
    int status = read_tokens(&tokens, loaded, settings, wanted, err);
    if (status == 0)
        status = compare_windows(result, loaded, options, tokens.ids, settings->contexts, err);
    free(tokens.ids);
    return status;
}
