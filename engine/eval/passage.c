#include "engine/eval/passage.h"

#include "engine/batch/layout.h"

#include <stdio.h>
#include <string.h>

enum { BYTES_A_TOKEN = 8 }; /* more than prose has */

const char *const recall_test_names[RECALL_TESTS] = {"codes", "details"};

void passage_append_ids(struct passage *passage, const int32_t *ids, int count)
{
    for (int i = 0; i < count && passage->filled < passage->length + passage->tail; i++)
        passage->ids[passage->filled++] = ids[i];
}

static int append_tokens(struct passage *passage, const struct tokenizer *tokenizer,
                         struct text text, unsigned flags, struct error *err)
{
    struct tokens tokens;
    TRY(tokenizer_encode(&tokens, tokenizer, text, flags, err));
    passage_append_ids(passage, tokens.ids, tokens.count);
    free(tokens.ids);
    return 0;
}

int passage_start(struct passage *passage, const struct tokenizer *tokenizer, struct error *err)
{
    passage->filled = passage->probe_count = 0;
    return append_tokens(passage, tokenizer, (struct text){"", 0}, ENCODE_ADD_SPECIAL, err);
}

int passage_append(struct passage *passage, const struct tokenizer *tokenizer, struct text text,
                   struct error *err)
{
    return append_tokens(passage, tokenizer, text, ENCODE_PLAIN_TEXT, err);
}

struct passage passage_draft(struct passage *passage)
{
    return (struct passage){.ids = passage->probes[passage->probe_count].ids,
                            .tail = passage->tail};
}

void passage_keep(struct passage *passage, const struct passage *draft, int asked, int spare)
{
    struct probe *probe = &passage->probes[passage->probe_count];
    probe->asked = asked;
    probe->count = draft->filled;
    passage->probe_count += asked > 0 && probe->count + spare < passage->tail;
}

int passage_old_end(const struct passage *passage)
{
    return MAX(passage->length - 3 * SPAN_TOKENS, passage->length / 2);
}

/* Takes a sentence off the front of `rest`. The space before a sentence is part of it. One longer
 * than `limit` bytes is cut at a space or, failing that, between characters. */
static struct text take_sentence(struct text *rest, size_t limit)
{
    size_t size = 1;
    for (; size < rest->size; size++) {
        bool character_starts = (rest->data[size] & 0xc0) != 0x80;
        if (rest->data[size] == ' ' ? rest->data[size - 1] == '.' || size > limit
                                    : character_starts && size > 2 * limit)
            break;
    }
    struct text sentence = {rest->data, size};
    *rest = (struct text){rest->data + size, rest->size - size};
    return sentence;
}

struct fact {
    char question[96], answer[32];
};

static void shuffle(const char **items, int count, struct random *random)
{
    for (int i = 1; i < count; i++) {
        int other = random_below(random, i + 1);
        const char *item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}

static void invent_codes(struct fact *facts, struct random *random)
{
    const char *names[] = {"walnut", "harbour", "falcon", "copper", "meadow", "lantern",
                           "violet", "glacier", "saddle", "comet",  "marble", "orchid"};
    shuffle(names, COUNT_OF(names), random);
    for (int i = 0; i < PASSAGE_PROBES; i++) {
        snprintf(facts[i].question, sizeof facts[i].question, "\n\nThe code for the %s door is",
                 names[i]);
        snprintf(facts[i].answer, sizeof facts[i].answer, " %d",
                 100000 + random_below(random, 900000));
    }
}

/* Each form opens with the kind of its value: a name, two words or a number. */
static void invent_details(struct fact *facts, struct random *random)
{
    const char *forms[] = {
        "NThe lighthouse keeper's parrot is called",
        "NThe ferry sank near the village of",
        "NThe violin was left to a cousin named",
        "NThe beekeeper buys her smoke from",
        "WThe spy's signal at the bakery is",
        "WThe racehorse owes its speed to",
        "WThe painting in the attic shows",
        "WThe chess club's mascot is",
        "#The tram depot's lost umbrellas number",
        "#The oldest yew in the abbey bears the tag",
        "#The glassblower's kiln has been lit exactly",
        "#The night train's whistle was patent",
    };
    const char *heads[] = {"Bran", "Tol", "Mer", "Quin", "Hal", "Zor", "Fen", "Dru", "Gav", "Pel"};
    const char *ends[] = {"dwick", "vath", "moor", "issa", "berry", "okan", "stead", "umir"};
    const char *kinds[] = {"frozen", "purple", "salted", "crooked", "silent", "wooden", "burnt"};
    const char *things[] = {"turnips", "anchors", "ribbons", "otters", "kettles", "plums", "boots"};
    shuffle(forms, COUNT_OF(forms), random);
    for (int i = 0; i < PASSAGE_PROBES; i++) {
        struct fact *fact = &facts[i];
        int first = random_below(random, 1 << 20), second = random_below(random, 1 << 20);
        snprintf(fact->question, sizeof fact->question, "\n\n%s", forms[i] + 1);
        if (forms[i][0] == 'N')
            snprintf(fact->answer, sizeof fact->answer, " %s%s", heads[first % COUNT_OF(heads)],
                     ends[second % COUNT_OF(ends)]);
        else if (forms[i][0] == 'W')
            snprintf(fact->answer, sizeof fact->answer, " %s %s", kinds[first % COUNT_OF(kinds)],
                     things[second % COUNT_OF(things)]);
        else
            snprintf(fact->answer, sizeof fact->answer, " %d", 1000 + first % 9000);
    }
}

static int plant_fact(struct passage *passage, const struct tokenizer *tokenizer,
                      const struct fact *fact, int number, struct error *err)
{
    char sentence[sizeof *fact + 8];
    int size = snprintf(sentence, sizeof sentence, "%s%s.\n\n", fact->question, fact->answer);
    int before = passage->filled;
    TRY(passage_append(passage, tokenizer, (struct text){sentence, size}, err));
    if (passage->filled > passage->length) {
        passage->filled = before;
        return 0;
    }
    passage->probes[passage->probe_count].depth = number * EVAL_DEPTHS / PASSAGE_PROBES;
    struct passage draft = passage_draft(passage);
    TRY(passage_append(&draft, tokenizer, text_of(fact->question), err));
    int asked = draft.filled;
    TRY(passage_append(&draft, tokenizer, text_of(fact->answer), err));
    passage_keep(passage, &draft, asked, 0);
    return 0;
}

int passage_plant(struct passage *passage, const struct tokenizer *tokenizer, struct text prose,
                  enum recall_test test, struct random *random, struct error *err)
{
    struct fact facts[PASSAGE_PROBES];
    (test == RECALL_CODES ? invent_codes : invent_details)(facts, random);
    int wanted = passage->length + passage->tail, planted = 0;
    double starts = (double)prose.size - (double)BYTES_A_TOKEN * wanted;
    size_t start = (size_t)(random_uniform(random) * MAX(starts, 0));
    struct text rest = {prose.data + start, prose.size - start};
    /* A sentence much longer than the step between facts would crowd them out. */
    double step = (double)passage_old_end(passage) / PASSAGE_PROBES;
    size_t limit = (size_t)(step * BYTES_A_TOKEN / 2);
    if (start)
        take_sentence(&rest, limit);

    TRY(passage_start(passage, tokenizer, err));
    while (passage->filled < wanted) {
        if (!rest.size)
            return error_set(err, -EINVAL, "the text is too short for %d tokens", wanted);
        TRY(passage_append(passage, tokenizer, take_sentence(&rest, limit), err));
        if (planted < PASSAGE_PROBES && passage->filled > (planted + 0.5) * step) {
            TRY(plant_fact(passage, tokenizer, &facts[planted], planted, err));
            planted++;
        }
    }
    return 0;
}
