/* Every passage is read at each chunk size: its tail gives the perplexity, and its probes the
 * recall or the answers. */
#include "engine/eval/eval.h"

#include "engine/eval/quality.h"
#include "engine/eval/questions.h"
#include "engine/eval/reading.h"
#include "engine/eval/subject.h"
#include "engine/eval/text_file.h"

enum { DEFAULT_LENGTH = 2048, LEAST_TAIL = 64, QUESTIONS = RECALL_TESTS };

const char *const keep_names[KEEP_CHOICES] = {"learnt", "window", "stride"};
static const enum keeping keeping_rules[KEEP_CHOICES] = {KEEPING_BEST, KEEPING_LAST, KEEPING_EVEN};

struct evaluation {
    const struct eval_settings *settings;
    const struct reporter *reporter;
    struct loaded *loaded;
    struct text_buffer prose;
    struct questions questions;
    double done, total; /* prompt tokens, for the progress bar */
    struct passage passage;
};

static void evaluation_free(struct evaluation *evaluation)
{
    loaded_close(evaluation->loaded);
    text_release(&evaluation->prose);
    questions_release(&evaluation->questions);
    free(evaluation->passage.ids);
    free(evaluation);
}
DEFINE_CLEANUP(struct evaluation *, evaluation_free)

/* Reads the prompt and then a reply's worth of the text one token at a time, and times both. */
static int time_request(struct eval_cell *cell, struct reading *reading, struct error *err)
{
    double start = clock_now();
    TRY(reading_advance(reading, 0, err));
    double first_token = clock_now();
    for (int count = 1; count < EVAL_REPLY_TOKENS; count++)
        TRY(reading_advance(reading, count, err));
    double end = clock_now();
    tally_add(&cell->prefill, log(first_token - start), 1);
    tally_add(&cell->each_token, log((end - first_token) / (EVAL_REPLY_TOKENS - 1)), 1);
    tally_add(&cell->request, log(end - start), 1);
    return 0;
}

/* The loss is of the tail but for its first token. `*base` is NaN until a chunk size sets it. */
static int score_tail(struct eval_cell *cell, double *base, struct reading *reading,
                      struct error *err)
{
    int count = reading->passage->tail - 1;
    double loss = 0;
    TRY(reading_score_tail(&loss, reading, err));
    if (isnan(*base))
        *base = loss;
    tally_add(&cell->loss, loss, count);
    tally_add(&cell->extra_loss, loss - *base, count);
    return 0;
}

static int score_facts(struct eval_cell *cell, enum recall_test test, struct reading *reading,
                       struct error *err)
{
    const struct passage *passage = reading->passage;
    int recalled[EVAL_DEPTHS] = {0}, asked[EVAL_DEPTHS] = {0}, all = 0;
    for (int i = 0; i < passage->probe_count; i++) {
        const struct probe *probe = &passage->probes[i];
        double loss = 0;
        int right = reading_score_probe(&loss, reading, probe, err);
        TRY(right);
        recalled[probe->depth] += right;
        asked[probe->depth]++;
        all += right;
    }
    tally_add(&cell->recall[test], all, passage->probe_count);
    for (int depth = 0; depth < EVAL_DEPTHS; depth++)
        tally_add(&cell->recall_by_depth[test][depth], recalled[depth], asked[depth]);
    return 0;
}

/* Generates greedily, to the end of a line or of the reply. */
static int answer(struct text_buffer *reply, struct reading *reading, const struct probe *probe,
                  struct error *err)
{
    const struct tokenizer *tokenizer = reading->loaded->tokenizer;
    reading_pose(reading, probe);
    text_append(reply, "", 0);
    for (int count = probe->asked; count < probe->asked + ANSWER_MAX_TOKENS; count++) {
        TRY(reading_advance(reading, count, err));
        int32_t token = reading->choices[count];
        struct text bytes = tokenizer_bytes(tokenizer, token);
        if (tokenizer_is_control(tokenizer, token))
            break;
        reading->ids[reading->passage->length + count] = token;
        text_append(reply, bytes.data, bytes.size);
        char *newline =
            reply->failed ? NULL : strchr(reply->data + strspn(reply->data, " \n"), '\n');
        if (newline) {
            *newline = '\0';
            break;
        }
    }
    return reply->failed ? error_memory(err) : 0;
}

static int score_answers(struct eval_cell *cell, struct reading *reading, struct error *err)
{
    const struct passage *passage = reading->passage;
    struct answer_score sum = {0};
    TRY(reading_advance(reading, 0, err));
    for (int i = 0; i < passage->probe_count; i++) {
        CLEANUP(text_release) struct text_buffer reply = {0};
        TRY(answer(&reply, reading, &passage->probes[i], err));
        struct answer_score score = answer_score(reply.data, passage->probes[i].answers);
        sum.exact_match += score.exact_match;
        sum.f1 += score.f1;
        sum.contained += score.contained;
    }
    tally_add(&cell->exact_match, sum.exact_match, passage->probe_count);
    tally_add(&cell->f1, sum.f1, passage->probe_count);
    tally_add(&cell->contained, sum.contained, passage->probe_count);
    return 0;
}

/* `test` is a recall test or QUESTIONS. */
static int read_passage(struct eval_cell *cell, double *base_loss, struct evaluation *evaluation,
                        int chunk_size, int test, struct error *err)
{
    const struct passage *passage = &evaluation->passage;
    CLEANUP(reading_close) struct reading *reading = NULL;
    TRY(reading_open(&reading, evaluation->loaded, passage, chunk_size, err));
    solo_keep(reading->solo, keeping_rules[evaluation->settings->keep]);
    cell->cache_bytes =
        model_info(evaluation->loaded->model)->page_bytes *
        layout_peak_pages(&reading->layout, passage->length + EVAL_REPLY_TOKENS - 1);
    if (test == QUESTIONS)
        return score_answers(cell, reading, err);
    TRY(time_request(cell, reading, err));
    TRY(score_tail(cell, base_loss, reading, err));
    return score_facts(cell, test, reading, err);
}

/* The chunk sizes take turns on a passage, so that a change in the machine's speed slows all. */
static int run_test(struct eval_cell *cells, struct evaluation *evaluation, int test,
                    struct error *err)
{
    const struct loaded *loaded = evaluation->loaded;
    struct passage *passage = &evaluation->passage;
    struct text prose = {evaluation->prose.data, evaluation->prose.size};
    struct random random = {evaluation->settings->seed ^ (uint64_t)test << 56};
    for (int context = 0; context < evaluation->settings->contexts; context++) {
        TRY(test == QUESTIONS
                ? passage_question(passage, &evaluation->questions, &random, err)
                : passage_plant(passage, loaded->tokenizer, prose, test, &random, err));
        double base_loss = NAN;
        for (int i = 0; i < loaded->chunk_size_count; i++) {
            TRY(read_passage(&cells[i], &base_loss, evaluation, loaded->chunk_sizes[i], test, err));
            evaluation->done += passage->length;
            report_progress(evaluation->reporter, "Evaluating", evaluation->done,
                            evaluation->total);
        }
    }
    return 0;
}

static bool runs(const struct evaluation *evaluation, int test)
{
    return test == QUESTIONS ? evaluation->questions.paragraphs != NULL
                             : evaluation->settings->tests[test];
}

static int prepare(struct evaluation *evaluation, const struct eval_subject *subject,
                   struct error *err)
{
    size_t capacity = subject->lengths[subject->length_count - 1] + PASSAGE_TAIL + 1;
    evaluation->passage.ids = calloc(capacity, sizeof(int32_t));
    if (!evaluation->passage.ids)
        return error_memory(err);
    double passages = (double)evaluation->settings->contexts * subject->chunk_size_count;
    for (int i = 0; i < subject->length_count; i++)
        for (int test = 0; test <= QUESTIONS; test++)
            evaluation->total += runs(evaluation, test) ? passages * subject->lengths[i] : 0;
    const struct loaded *loaded = evaluation->loaded;
    return runs(evaluation, QUESTIONS)
               ? questions_frame(&evaluation->questions, loaded->tokenizer, loaded->chat, err)
               : 0;
}

static int run_all(struct eval_results *results, struct evaluation *evaluation, struct error *err)
{
    struct passage *passage = &evaluation->passage;
    int context = model_info(evaluation->loaded->model)->spec->context;
    /* The longest first: if the text is too short for it, no time is lost. */
    for (int i = results->subject.length_count - 1; i >= 0; i--) {
        passage->length = results->subject.lengths[i];
        passage->tail = MIN(PASSAGE_TAIL, context - passage->length);
        for (int test = 0; test <= QUESTIONS; test++)
            if (runs(evaluation, test))
                TRY(run_test(results->cells[i], evaluation, test, err));
    }
    return 0;
}

int eval_quality(struct eval_results *results, const struct engine_options *options,
                 const struct eval_settings *settings, struct error *err)
{
    CLEANUP(evaluation_free) struct evaluation *evaluation = calloc(1, sizeof *evaluation);
    if (!evaluation)
        return error_memory(err);
    evaluation->settings = settings;
    evaluation->reporter = options->reporter;
    memset(results, 0, sizeof *results);
    TRY(text_file_read_prose(&evaluation->prose, settings->text_path, err));
    if (settings->questions_path)
        TRY(questions_load(&evaluation->questions, settings->questions_path, err));
    TRY(loaded_open(&evaluation->loaded, options, err));
    if (settings->keep != KEEP_LEARNT && !loaded_needs_adapter(evaluation->loaded))
        return error_set(err, -EINVAL, "a %s needs a dense model and a chunk size above 1",
                         keep_names[settings->keep]);
    TRY(subject_describe(&results->subject, evaluation->loaded, settings->lengths,
                         (const int[]){DEFAULT_LENGTH, 0}, LEAST_TAIL, err));
    if (settings->keep != KEEP_LEARNT)
        results->subject.predictor = keep_names[settings->keep];
    TRY(prepare(evaluation, &results->subject, err));
    TRY(run_all(results, evaluation, err));

    struct error failure;
    if (settings->store && settings->keep == KEEP_LEARNT &&
        quality_store(evaluation->loaded, results, &failure) < 0) {
        error_prefix(&failure, "the result cannot be stored for /info and /estimate");
        report_warning(options->reporter, failure.message);
    }
    return 0;
}
