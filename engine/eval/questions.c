#include "engine/eval/questions.h"

#include "engine/base/json_file.h"

#include <ctype.h>
#include <string.h>

enum { MAX_FILE_BYTES = 256 << 20, MAX_WORDS = 128 };

static bool is_question(const json_t *item)
{
    const json_t *answers = json_object_get(item, "answers"), *answer;
    size_t i;
    json_array_foreach (answers, i, answer)
        if (!json_is_string(json_object_get(answer, "text")))
            return false;
    return json_is_string(json_object_get(item, "question")) && json_is_array(answers);
}

static bool is_paragraph(const json_t *paragraph)
{
    const json_t *items = json_object_get(paragraph, "qas"), *item;
    size_t i;
    json_array_foreach (items, i, item)
        if (!is_question(item))
            return false;
    return json_is_string(json_object_get(paragraph, "context")) && json_is_array(items);
}

int questions_load(json_t **out, const char *path, struct error *err)
{
    CLEANUP(json_decref) json_t *root = NULL;
    CLEANUP(json_decref) json_t *paragraphs = json_array();
    TRY(json_file_load(&root, path, MAX_FILE_BYTES, err));
    json_t *article, *paragraph;
    size_t i, j;
    json_array_foreach (json_object_get(root, "data"), i, article)
        json_array_foreach (json_object_get(article, "paragraphs"), j, paragraph) {
            if (!is_paragraph(paragraph))
                return error_set(err, -EINVAL,
                                 "%s: data[%zu].paragraphs[%zu] needs a context, and "
                                 "qas that each have a question and answers",
                                 path, i, j);
            if (json_array_append(paragraphs, paragraph) < 0)
                return error_memory(err);
        }
    if (!json_array_size(paragraphs))
        return error_set(err, -EINVAL, "%s: has no data[].paragraphs[], as SQuAD's format does",
                         path);
    *out = TAKE(paragraphs);
    return 0;
}

static int ask(struct passage *passage, const struct tokenizer *tokenizer, const json_t *item,
               struct error *err)
{
    const json_t *answers = json_object_get(item, "answers");
    if (!json_array_size(answers))
        return 0;
    CLEANUP(text_release) struct text_buffer question = {0};
    text_printf(&question, "\n\nQuestion: %s\nShort answer:",
                json_string_value(json_object_get(item, "question")));
    if (question.failed)
        return error_memory(err);
    passage->probes[passage->probe_count].answers = answers;
    return passage_ask(passage, tokenizer, question.data, "", ANSWER_MAX_TOKENS, err);
}

/* Goes round the `old` paragraphs from `first` on, at even steps if there are more than probes. */
static int ask_about(struct passage *passage, const struct tokenizer *tokenizer,
                     const json_t *paragraphs, size_t first, int old, struct error *err)
{
    int stops = MIN(old, PASSAGE_PROBES);
    for (int turn = 0; turn < PASSAGE_PROBES * stops; turn++) {
        size_t index = (first + (size_t)(turn % stops * old / stops)) % json_array_size(paragraphs);
        const json_t *items = json_object_get(json_array_get(paragraphs, index), "qas");
        if (passage->probe_count < PASSAGE_PROBES)
            TRY(ask(passage, tokenizer, json_array_get(items, turn / stops), err));
    }
    return 0;
}

int passage_question(struct passage *passage, const struct tokenizer *tokenizer,
                     const json_t *paragraphs, struct random *random, struct error *err)
{
    size_t count = json_array_size(paragraphs), first = random_below(random, (int)count);
    int old = 0;
    TRY(passage_start(passage, tokenizer, err));
    for (size_t i = 0; passage->filled < passage->length; i++) {
        if (i == count)
            return error_set(err, -EINVAL, "the questions' paragraphs are too short for %d tokens",
                             passage->length);
        const json_t *context =
            json_object_get(json_array_get(paragraphs, (first + i) % count), "context");
        struct text text = {json_string_value(context), json_string_length(context)};
        TRY(passage_append(passage, tokenizer, text, err));
        old += passage->filled <= (old ? passage_old_end(passage) : passage->length);
        TRY(passage_append(passage, tokenizer, (struct text){"\n\n", 2}, err));
    }
    return ask_about(passage, tokenizer, paragraphs, first, old, err);
}

struct words {
    char bytes[8 * MAX_WORDS];
    const char *items[MAX_WORDS];
    int count;
};

static void split_words(struct words *words, const char *text)
{
    size_t size = 0;
    for (; *text && size < sizeof words->bytes - 1; text++)
        if (!ispunct((unsigned char)*text))
            words->bytes[size++] = (char)tolower((unsigned char)*text);
    words->bytes[size] = '\0';
    words->count = 0;
    char *rest = words->bytes;
    for (char *word; words->count < MAX_WORDS && (word = strsep(&rest, " \t\r\n"));)
        if (*word && strcmp(word, "a") != 0 && strcmp(word, "an") != 0 && strcmp(word, "the") != 0)
            words->items[words->count++] = word;
}

static struct answer_score compare(const struct words *reply, const struct words *answer)
{
    bool used[MAX_WORDS] = {0}, same = reply->count == answer->count;
    int shared = 0;
    for (int i = 0; i < reply->count; i++) {
        same = same && strcmp(reply->items[i], answer->items[i]) == 0;
        int j = 0;
        while (j < answer->count && (used[j] || strcmp(reply->items[i], answer->items[j]) != 0))
            j++;
        if (j < answer->count) {
            used[j] = true;
            shared++;
        }
    }
    return (struct answer_score){same, same ? 1 : 2.0 * shared / (reply->count + answer->count)};
}

struct answer_score answer_score(const char *reply, const json_t *answers)
{
    struct answer_score best = {0};
    struct words said, accepted;
    split_words(&said, reply);
    const json_t *answer;
    size_t i;
    json_array_foreach (answers, i, answer) {
        split_words(&accepted, json_string_value(json_object_get(answer, "text")));
        struct answer_score score = compare(&said, &accepted);
        best.exact_match = MAX(best.exact_match, score.exact_match);
        best.f1 = MAX(best.f1, score.f1);
    }
    return best;
}
