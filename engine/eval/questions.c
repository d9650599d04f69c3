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

int questions_load(struct questions *questions, const char *path, struct error *err)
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
    questions->paragraphs = TAKE(paragraphs);
    return 0;
}

void questions_release(struct questions *questions)
{
    json_decref(questions->paragraphs);
    free(questions->turn.ids);
}

static int render_turn(struct tokens *turn, const struct chat *chat, const char *content,
                       struct error *err)
{
    return chat_encode(turn, chat, &(struct chat_message){text_of("user"), text_of(content)}, 1,
                       err);
}

/* What two turns with different messages share is the template's. */
int questions_frame(struct questions *questions, const struct tokenizer *tokenizer,
                    const struct chat *chat, struct error *err)
{
    struct tokens *turn = &questions->turn, other;
    questions->tokenizer = tokenizer;
    if (!chat)
        return 0;
    TRY(render_turn(turn, chat, "1", err));
    TRY(render_turn(&other, chat, "2", err));
    int shared = MIN(turn->count, other.count), opening = 0, closing = 0;
    while (opening < shared && turn->ids[opening] == other.ids[opening])
        opening++;
    while (opening + closing < shared &&
           turn->ids[turn->count - 1 - closing] == other.ids[other.count - 1 - closing])
        closing++;
    questions->opening = opening;
    questions->closing = closing;
    free(other.ids);
    return 0;
}

static int ask(struct passage *passage, const struct questions *questions, const json_t *item,
               struct error *err)
{
    const json_t *answers = json_object_get(item, "answers");
    if (!json_array_size(answers))
        return 0;
    CLEANUP(text_release) struct text_buffer question = {0};
    text_printf(&question, "\n\nAnswer in a few words from the text above.\nQuestion: %s%s",
                json_string_value(json_object_get(item, "question")),
                questions->closing ? "" : "\n");
    if (question.failed)
        return error_memory(err);
    const struct tokens *turn = &questions->turn;
    struct passage draft = passage_draft(passage);
    TRY(passage_append(&draft, questions->tokenizer, text_of(question.data), err));
    if (questions->closing)
        passage_append_ids(&draft, turn->ids + turn->count - questions->closing,
                           questions->closing);
    TRY(passage_append(&draft, questions->tokenizer, text_of("Answer:"), err));
    passage->probes[passage->probe_count].answers = answers;
    passage_keep(passage, &draft, draft.filled, ANSWER_MAX_TOKENS);
    return 0;
}

static const json_t *paragraph_field(const struct questions *questions, size_t index,
                                     const char *key)
{
    const json_t *paragraphs = questions->paragraphs;
    return json_object_get(json_array_get(paragraphs, index % json_array_size(paragraphs)), key);
}

/* Goes round the `old` paragraphs from `first` on, at even steps if there are more than probes. */
static int ask_about(struct passage *passage, const struct questions *questions, size_t first,
                     int old, struct error *err)
{
    int stops = MIN(old, PASSAGE_PROBES);
    for (int turn = 0; turn < PASSAGE_PROBES * stops; turn++) {
        const json_t *items = paragraph_field(questions, first + turn % stops * old / stops, "qas");
        if (passage->probe_count < PASSAGE_PROBES)
            TRY(ask(passage, questions, json_array_get(items, turn / stops), err));
    }
    return 0;
}

int passage_question(struct passage *passage, const struct questions *questions,
                     struct random *random, struct error *err)
{
    size_t count = json_array_size(questions->paragraphs), first = random_below(random, (int)count);
    int old = 0;
    TRY(passage_start(passage, questions->tokenizer, err));
    if (questions->opening) {
        passage->filled = 0; /* the template has its own start token */
        passage_append_ids(passage, questions->turn.ids, questions->opening);
    }
    for (size_t i = 0; passage->filled < passage->length; i++) {
        if (i == count)
            return error_set(err, -EINVAL, "the questions' paragraphs are too short for %d tokens",
                             passage->length);
        const char *context = json_string_value(paragraph_field(questions, first + i, "context"));
        TRY(passage_append(passage, questions->tokenizer, text_of(context), err));
        old += passage->filled <= (old ? passage_old_end(passage) : passage->length);
        TRY(passage_append(passage, questions->tokenizer, text_of("\n\n"), err));
    }
    return ask_about(passage, questions, first, old, err);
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

static bool contains(const struct words *reply, const struct words *answer)
{
    for (int start = 0; start + answer->count <= reply->count; start++) {
        int i = 0;
        while (i < answer->count && strcmp(reply->items[start + i], answer->items[i]) == 0)
            i++;
        if (i == answer->count)
            return answer->count > 0 || reply->count == 0;
    }
    return false;
}

static struct answer_score compare(const struct words *reply, const struct words *answer)
{
    bool used[MAX_WORDS] = {0}, contained = contains(reply, answer);
    if (contained && reply->count == answer->count)
        return (struct answer_score){1, 1, 1};
    int shared = 0;
    for (int i = 0; i < reply->count; i++) {
        int j = 0;
        while (j < answer->count && (used[j] || strcmp(reply->items[i], answer->items[j]) != 0))
            j++;
        if (j < answer->count) {
            used[j] = true;
            shared++;
        }
    }
    return (struct answer_score){0, 2.0 * shared / (reply->count + answer->count), contained};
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
        best.contained = MAX(best.contained, score.contained);
    }
    return best;
}
