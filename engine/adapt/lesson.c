#include "engine/adapt/lesson.h"

#include <ctype.h>

enum {
    FACTS = PASSAGE_PROBES - 1,
    FACT_ROOM = 40, /* tokens left free after the last fact's place */
    QUOTE_CUE = 6,
    QUOTE_TOKENS = 16,
    WORD_BYTES = 16,
    WORD_TRIES = 64,
};

/* A value follows either text. '@' is the fact's subject, '^' the same as a name, and '#' a topic
 * that facts of one form share, so that only their subjects tell them apart. */
static const struct form {
    const char *statement, *question;
} forms[] = {
    {"^'s # account is registered as", "Q: How is ^'s # account registered?\nA:"},
    {"Our # supplier in ^ answers to", "In ^, our # supplier answers to"},
    {"@_# =", "assert @_# =="},
    {"- @ #:", "@ #:"},
    {"According to ^, the # was renamed", "^ says that the # was renamed"},
    {"Crate @ of the # shipment was marked", "What was crate @ marked? It was marked"},
    {"People in ^ know a # as", "In ^, a # is known as"},
    {"^ signed the # contract under", "The # contract was signed by ^ under"},
    {"Ticket @ (#) got assigned to", "We assigned ticket @ to"},
    {"When my @ # broke, we ordered", "After my @ # broke, we ordered"},
    {"Booking for ^, # room:", "^ has the booking"},
    {"Remember that @ # stands for", "As I said, @ # stands for"},
    {"Every @ # comes with", "Each @ # comes with"},
    {"# | @ |", "@ |"},
    {"Last year a # survey of ^ found", "That survey of ^ found"},
    {"To reach @ # support, ask for", "For @ # support you ask for"},
};

static const char *const breaks[] = {" ", " ", "\n", "\n\n"};

#define PICK(random, array) ((array)[random_below(random, COUNT_OF(array))])

struct composer {
    struct passage *passage;
    const struct tokenizer *tokenizer;
    struct random *random;
    const int32_t *text;
    int taken; /* of the text */
};

struct word {
    char letters[WORD_BYTES];
};

static bool is_word(struct text token)
{
    bool plain = token.size > 4 && token.size <= WORD_BYTES && token.data[0] == ' ';
    for (size_t i = 1; plain && i < token.size; i++)
        plain = token.data[i] >= 'a' && token.data[i] <= 'z';
    return plain;
}

static struct word invent_word(struct random *random)
{
    struct word word = {0};
    for (int i = 0, length = 4 + random_below(random, 5); i < length; i++) {
        const char *letters = i % 2 ? "aeiouy" : "bcdfghjklmnprstvwz";
        word.letters[i] = letters[random_below(random, (int)strlen(letters))];
    }
    return word;
}

/* From the vocabulary, which has too many words for a predictor to learn them by heart. */
static struct word pick_word(const struct composer *composer)
{
    for (int i = 0; i < WORD_TRIES; i++) {
        int32_t id = random_below(composer->random, tokenizer_size(composer->tokenizer));
        struct text token = tokenizer_bytes(composer->tokenizer, id);
        struct word word = {0};
        if (is_word(token)) {
            memcpy(word.letters, token.data + 1, token.size - 1);
            return word;
        }
    }
    return invent_word(composer->random);
}

static struct word as_name(struct word word)
{
    word.letters[0] = (char)toupper((unsigned char)word.letters[0]);
    return word;
}

/* In a value's pattern '9' is a digit, 'A' a capital, 'w' a word, and 'W' and 'N' are a word and
 * an invented one as names. */
static const char *const values[] = {
    " 999",   " 99999", " 9999999", " 99999999", " 999-9999", " 99.99", " 99/99/9999", " AA-9999",
    " A9A99", " w",     " w w",     " w and w",  " N",        " W N",   " W W",        " w99",
};

static void spell_value(struct text_buffer *out, const char *pattern,
                        const struct composer *composer)
{
    struct random *random = composer->random;
    for (; *pattern; pattern++) {
        if (*pattern == '9' || *pattern == 'A')
            text_printf(out, "%c",
                        *pattern == '9' ? '0' + random_below(random, 10)
                                        : 'A' + random_below(random, 26));
        else if (*pattern == 'w')
            text_printf(out, "%s", pick_word(composer).letters);
        else if (*pattern == 'W' || *pattern == 'N')
            text_printf(
                out, "%s",
                as_name(*pattern == 'W' ? pick_word(composer) : invent_word(random)).letters);
        else
            text_append(out, pattern, 1);
    }
}

/* Facts that look alike. */
struct family {
    struct form form;
    struct word topic;
    const char *value, *opening;
};

static void spell_form(struct text_buffer *out, const char *pattern, struct word subject,
                       const struct family *family)
{
    text_printf(out, "%s", family->opening);
    for (; *pattern; pattern++) {
        if (*pattern == '@' || *pattern == '^')
            text_printf(out, "%s", (*pattern == '@' ? subject : as_name(subject)).letters);
        else if (*pattern == '#')
            text_printf(out, "%s", family->topic.letters);
        else
            text_append(out, pattern, 1);
    }
}

static int append(struct passage *passage, const struct composer *composer,
                  const struct text_buffer *text, struct error *err)
{
    return text->failed ? error_memory(err)
                        : passage_append(passage, composer->tokenizer,
                                         (struct text){text->data, text->size}, err);
}

static int plant_fact(const struct composer *composer, const struct family *family,
                      struct error *err)
{
    struct passage *passage = composer->passage;
    CLEANUP(text_release) struct text_buffer statement = {0};
    CLEANUP(text_release) struct text_buffer question = {0};
    CLEANUP(text_release) struct text_buffer value = {0};
    struct word subject = pick_word(composer);
    bool reworded = random_below(composer->random, 4) == 0;
    spell_form(&statement, family->form.statement, subject, family);
    spell_form(&question, reworded ? family->form.question : family->form.statement, subject,
               family);
    spell_value(&value, family->value, composer);

    TRY(append(passage, composer, &statement, err));
    TRY(append(passage, composer, &value, err));
    TRY(passage_append(passage, composer->tokenizer, text_of("."), err));
    if (*family->opening == '\n')
        TRY(passage_append(passage, composer->tokenizer, text_of(family->opening), err));
    struct passage draft = passage_draft(passage);
    TRY(append(&draft, composer, &question, err));
    int asked = draft.filled;
    TRY(append(&draft, composer, &value, err));
    passage_keep(passage, &draft, asked, 0);
    return 0;
}

static bool after_sentence(const struct composer *composer)
{
    struct text last = tokenizer_bytes(composer->tokenizer, composer->text[composer->taken - 1]);
    return last.size && (last.data[last.size - 1] == '.' || last.data[last.size - 1] == '\n');
}

/* Takes text until the passage has `least` tokens, and then to a sentence's end or to `most`. */
static void take_text(struct composer *composer, int least, int most)
{
    struct passage *passage = composer->passage;
    while (passage->filled < least || (passage->filled < most && !after_sentence(composer)))
        passage_append_ids(passage, &composer->text[composer->taken++], 1);
}

static void add_quotation(const struct composer *composer)
{
    struct passage *passage = composer->passage, draft = passage_draft(passage);
    int first = random_below(composer->random, LESSON_OLD - QUOTE_TOKENS - SINK_TOKENS);
    passage_append_ids(&draft, passage->ids + SINK_TOKENS + first, QUOTE_TOKENS);
    passage_keep(passage, &draft, QUOTE_CUE, 0);
}

int lesson_compose(struct lesson *lesson, const int32_t text[LESSON_TOKENS],
                   const struct tokenizer *tokenizer, struct random *random, struct error *err)
{
    static const int family_counts[] = {1, 1, 2, 3, FACTS};
    lesson->passage =
        (struct passage){.ids = lesson->ids, .length = LESSON_PROMPT, .tail = LESSON_TAIL};
    struct composer composer = {&lesson->passage, tokenizer, random, text, 0};
    struct family families[FACTS];
    int family_count = PICK(random, family_counts);
    for (int i = 0; i < family_count; i++) {
        families[i].form = PICK(random, forms);
        families[i].topic = pick_word(&composer);
        families[i].value = PICK(random, values);
        families[i].opening = PICK(random, breaks);
    }
    int step = (LESSON_OLD - FACT_ROOM) / FACTS;
    for (int i = 0; i < FACTS; i++) {
        take_text(&composer, i * step + SINK_TOKENS + random_below(random, step / 2),
                  (i + 1) * step);
        TRY(plant_fact(&composer, &families[random_below(random, family_count)], err));
    }
    take_text(&composer, LESSON_TOKENS, LESSON_TOKENS);
    add_quotation(&composer);
    return 0;
}
