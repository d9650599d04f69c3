#include "engine/adapt/syllabus.h"

#include "engine/adapt/samples.h"

/* Writing a text costs more than a lesson on it, so each serves several, with other facts. */
enum { USES_OF_A_TEXT = 5, SHORTEST_LEAD = LESSON_TOKENS - LONGEST_TEXT + 1, LEAD_RANGE = 256 };

_Static_assert((int)HELD_OUT_LESSONS <= (int)SAMPLE_COUNT, "one round of texts is held out");

struct syllabus {
    const struct loaded *loaded;
    const struct corpus *corpus;
    struct random random;
    struct lesson held_out[HELD_OUT_LESSONS];
    int32_t texts[SAMPLE_COUNT * LONGEST_TEXT];
    int uses_left;
};

static int write_texts(struct syllabus *syllabus, const struct reporter *reporter,
                       struct error *err)
{
    syllabus->uses_left = USES_OF_A_TEXT * SAMPLE_COUNT;
    return samples_write_texts(syllabus->texts, LONGEST_TEXT, random_next(&syllabus->random),
                               syllabus->loaded, reporter, err);
}

/* The start of a random text leads in to the next one, whose tail so differs from use to use. */
static int take_own_text(int32_t text[LESSON_TOKENS], struct syllabus *syllabus, struct error *err)
{
    if (!syllabus->uses_left)
        TRY(write_texts(syllabus, NULL, err));
    int next = --syllabus->uses_left % SAMPLE_COUNT;
    int other = (next + 1 + random_below(&syllabus->random, SAMPLE_COUNT - 1)) % SAMPLE_COUNT;
    int lead = SHORTEST_LEAD + random_below(&syllabus->random, LEAD_RANGE);
    const int32_t *own = syllabus->texts + next * LONGEST_TEXT;
    memcpy(text, syllabus->texts + other * LONGEST_TEXT, lead * sizeof *text);
    /* Its first token may be a start token, which would tell the model to forget the lead. */
    memcpy(text + lead, own + 1, (LESSON_TOKENS - lead) * sizeof *text);
    return 0;
}

static int take_excerpt(int32_t text[LESSON_TOKENS], struct syllabus *syllabus,
                        enum corpus_part part, struct error *err)
{
    const struct tokenizer *tokenizer = syllabus->loaded->tokenizer;
    struct passage start = {.ids = text, .tail = SINK_TOKENS};
    TRY(passage_start(&start, tokenizer, err));
    double offset = random_uniform(&syllabus->random) * (double)corpus_size(syllabus->corpus, part);
    return corpus_tokens(text + start.filled, LESSON_TOKENS - start.filled, syllabus->corpus,
                         (struct excerpt){part, (int64_t)offset, INT32_MAX}, tokenizer, -1, err);
}

static int compose(struct lesson *lesson, struct syllabus *syllabus, enum corpus_part part,
                   struct error *err)
{
    int32_t text[LESSON_TOKENS] = {0};
    TRY(syllabus->corpus ? take_excerpt(text, syllabus, part, err)
                         : take_own_text(text, syllabus, err));
    return lesson_compose(lesson, text, syllabus->loaded->tokenizer, &syllabus->random, err);
}

int syllabus_open(struct syllabus **out, const struct loaded *loaded, const struct corpus *corpus,
                  uint64_t seed, const struct reporter *reporter, struct error *err)
{
    CLEANUP(free) struct syllabus *syllabus = calloc(1, sizeof *syllabus);
    if (!syllabus)
        return error_memory(err);
    syllabus->loaded = loaded;
    syllabus->corpus = corpus;
    syllabus->random.state = seed;
    if (!corpus)
        TRY(write_texts(syllabus, reporter, err));
    for (int i = 0; i < HELD_OUT_LESSONS; i++)
        TRY(compose(&syllabus->held_out[i], syllabus, CORPUS_HELD_OUT, err));
    if (!corpus)
        TRY(write_texts(syllabus, reporter, err));
    *out = TAKE(syllabus);
    return 0;
}

const struct lesson *syllabus_held_out(const struct syllabus *syllabus, int index)
{
    return &syllabus->held_out[index];
}

int syllabus_next(struct lesson *lesson, struct syllabus *syllabus, struct error *err)
{
    return compose(lesson, syllabus, CORPUS_TRAINING, err);
}
