/* Each passage's prompt is read once at each chunk size, as a request's would be. What follows is
 * teacher-forced: the text's own continuation for perplexity, and then, going back to the prompt's
 * end each time, every probe. A fact is recalled if each of its tokens is the greedy choice. */
#include "engine/eval/eval.h"

#include "engine/eval/quality.h"
#include "engine/eval/questions.h"
#include "engine/eval/subject.h"
#include "engine/eval/text_file.h"
#include "engine/model/solo.h"

#include <float.h>

enum { DEFAULT_LENGTH = 2048, LEAST_TAIL = 64, QUESTIONS = RECALL_TESTS };

struct evaluation {
    const struct eval_settings *settings;
    const struct reporter *reporter;
    struct loaded *loaded;
    struct text_buffer prose;
    struct questions questions;
    double done, total; /* prompt tokens, for the progress bar */

    struct passage passage;
    int32_t *ids; /* the passage's, or its prompt and a probe */
    /* What the model predicts for the tokens after the prompt. */
    int32_t choices[PASSAGE_TAIL + 1];
    float logprobs[PASSAGE_TAIL + 1];
};

static void evaluation_free(struct evaluation *evaluation)
{
    loaded_close(evaluation->loaded);
    text_release(&evaluation->prose);
    questions_release(&evaluation->questions);
    free(evaluation->passage.ids);
    free(evaluation->ids);
    free(evaluation);
}
DEFINE_CLEANUP(struct evaluation *, evaluation_free)

static void read_logits(void *context, const struct slice *slice, int position, float *logits,
                        int worker)
{
    struct evaluation *evaluation = context;
    struct sampler *sampler = evaluation->loaded->samplers[worker];
    int index = position + 1 - slice->layout.prompt_tokens;
    evaluation->choices[index] = sampler_pick(sampler, &SAMPLING_GREEDY, logits, NULL, 0, 0);
    evaluation->logprobs[index] =
        sampler_score(sampler, logits, slice->tokens[position + 1], NULL, 0);
}

/* Runs until `count` tokens after the prompt have been read. */
static int advance(struct evaluation *evaluation, struct solo *solo, int count, struct error *err)
{
    return solo_run(solo, evaluation->ids, evaluation->passage.length + count, SLICE_MAX_ROWS,
                    read_logits, evaluation, err);
}

/* Reads the prompt and then a reply's worth of the text one token at a time, and times both. */
static int time_request(struct eval_cell *cell, struct evaluation *evaluation, struct solo *solo,
                        struct error *err)
{
    double start = clock_now();
    TRY(advance(evaluation, solo, 0, err));
    double first_token = clock_now();
    for (int count = 1; count < EVAL_REPLY_TOKENS; count++)
        TRY(advance(evaluation, solo, count, err));
    double end = clock_now();
    tally_add(&cell->prefill, log(first_token - start), 1);
    tally_add(&cell->each_token, log((end - first_token) / (EVAL_REPLY_TOKENS - 1)), 1);
    tally_add(&cell->request, log(end - start), 1);
    return 0;
}

/* The loss is of the tail but for its first token. `*base` is NaN until a chunk size sets it. */
static int score_tail(struct eval_cell *cell, double *base, struct evaluation *evaluation,
                      struct solo *solo, struct error *err)
{
    int count = evaluation->passage.tail - 1;
    double loss = 0;
    TRY(advance(evaluation, solo, count, err));
    for (int i = 1; i <= count; i++)
        loss -= evaluation->logprobs[i];
    if (loss >= FLT_MAX)
        return error_set(err, -EDOM, "the model's logits are not finite");
    if (isnan(*base))
        *base = loss;
    tally_add(&cell->loss, loss, count);
    tally_add(&cell->extra_loss, loss - *base, count);
    return 0;
}

static void pose(struct evaluation *evaluation, struct solo *solo, const struct probe *probe)
{
    int length = evaluation->passage.length;
    solo_rewind(solo, length);
    memcpy(evaluation->ids + length, probe->ids, probe->count * sizeof(int32_t));
}

static int score_facts(struct eval_cell *cell, enum recall_test test, struct evaluation *evaluation,
                       struct solo *solo, struct error *err)
{
    const struct passage *passage = &evaluation->passage;
    int recalled[EVAL_DEPTHS] = {0}, asked[EVAL_DEPTHS] = {0}, all = 0;
    for (int i = 0; i < passage->probe_count; i++) {
        const struct probe *probe = &passage->probes[i];
        pose(evaluation, solo, probe);
        TRY(advance(evaluation, solo, probe->count - 1, err));
        bool right = memcmp(evaluation->choices + probe->asked, probe->ids + probe->asked,
                            (probe->count - probe->asked) * sizeof(int32_t)) == 0;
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
static int answer(struct text_buffer *reply, struct evaluation *evaluation, struct solo *solo,
                  const struct probe *probe, struct error *err)
{
    const struct tokenizer *tokenizer = evaluation->loaded->tokenizer;
    pose(evaluation, solo, probe);
    text_append(reply, "", 0);
    for (int count = probe->asked; count < probe->asked + ANSWER_MAX_TOKENS; count++) {
        TRY(advance(evaluation, solo, count, err));
        int32_t token = evaluation->choices[count];
        struct text bytes = tokenizer_bytes(tokenizer, token);
        if (tokenizer_is_control(tokenizer, token))
            break;
        evaluation->ids[evaluation->passage.length + count] = token;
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

static int score_answers(struct eval_cell *cell, struct evaluation *evaluation, struct solo *solo,
                         struct error *err)
{
    const struct passage *passage = &evaluation->passage;
    struct answer_score sum = {0};
    TRY(advance(evaluation, solo, 0, err));
    for (int i = 0; i < passage->probe_count; i++) {
        CLEANUP(text_release) struct text_buffer reply = {0};
        TRY(answer(&reply, evaluation, solo, &passage->probes[i], err));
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
    struct model *model = evaluation->loaded->model;
    struct layout layout = loaded_layout(evaluation->loaded, chunk_size, passage->length, false);
    CLEANUP(solo_close) struct solo *solo = NULL;
    TRY(solo_open(&solo, model, &layout, passage->length + passage->tail, err));
    memcpy(evaluation->ids, passage->ids, passage->filled * sizeof(int32_t));
    cell->cache_bytes = model_info(model)->page_bytes *
                        layout_peak_pages(&layout, passage->length + EVAL_REPLY_TOKENS - 1);
    if (test == QUESTIONS)
        return score_answers(cell, evaluation, solo, err);
    TRY(time_request(cell, evaluation, solo, err));
    TRY(score_tail(cell, base_loss, evaluation, solo, err));
    return score_facts(cell, test, evaluation, solo, err);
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
    evaluation->ids = calloc(capacity, sizeof(int32_t));
    evaluation->passage.ids = calloc(capacity, sizeof(int32_t));
    if (!evaluation->ids || !evaluation->passage.ids)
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
    TRY(subject_describe(&results->subject, evaluation->loaded, settings->lengths,
                         (const int[]){DEFAULT_LENGTH, 0}, LEAST_TAIL, err));
    TRY(prepare(evaluation, &results->subject, err));
    TRY(run_all(results, evaluation, err));

    struct error failure;
    if (settings->store && quality_store(evaluation->loaded, results, &failure) < 0) {
        error_prefix(&failure, "the result cannot be stored for /info and /estimate");
        report_warning(options->reporter, failure.message);
    }
    return 0;
}
