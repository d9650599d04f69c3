#include "engine/adapt/samples.h"

#include <math.h>
#include <string.h>

enum { TEXT_PAGES = LONGEST_TEXT / PAGE_ENTRIES };

static const char request[] = "\n\nRepeat the text above, word for word:\n\n";

/* Prose, code and records, so that names, numbers and symbols all turn up. */
static const char *const openings[SAMPLE_COUNT] = {
    "The town was founded in",
    "In 1962, the ministry announced",
    "Dear Dr.",
    "import json\nimport re\n\nclass",
    "#include <stdlib.h>\n\nstatic",
    "Purchase order 73",
    "Long ago, in a distant valley,",
    "The trial enrolled",
    "You will need:\n- 300 ml",
    "id,surname,postcode\n",
    "Question: How many",
    "Officials said on Monday that",
    "{\"user\": \"",
    "He died on",
    "To find the area",
    "Minutes of the board, 9 June:",
    "The match ended",
    "Flight BA",
    "Part number\tPrice\n",
    "2021-04-17 08:",
    "The album was released on",
    "Contact details\nTelephone:",
    "References\n[1]",
    "The river rises at an altitude of",
};

struct writing {
    const struct loaded *loaded;
    uint64_t seed;
    struct batch batch;
    int32_t pages[SAMPLE_COUNT][TEXT_PAGES];
};

/* Returns how many tokens it wrote. */
static int put_text(int32_t *out, const struct tokenizer *tokenizer, const char *text,
                    unsigned flags, struct error *err)
{
    struct tokens tokens;
    TRY(tokenizer_encode(&tokens, tokenizer, (struct text){text, strlen(text)}, flags, err));
    int count = MIN(tokens.count, SAMPLE_REQUEST);
    if (count)
        memcpy(out, tokens.ids, count * sizeof *out);
    free(tokens.ids);
    return count;
}

static void pick_token(void *context, const struct slice *slice, int position, float *logits,
                       int worker)
{
    const struct writing *writing = context;
    int32_t *tokens = slice->owner;
    ptrdiff_t index = slice - writing->batch.slices;
    struct sampling sampling = SAMPLING_GREEDY;
    sampling.temperature = 1;
    sampling.top_k = 50;
    sampling.seed = writing->seed + index;
    for (int i = 0; i < writing->loaded->end_token_count; i++)
        logits[writing->loaded->end_tokens[i]] = -INFINITY;
    tokens[position + 1] = sampler_pick(writing->loaded->samplers[worker], &sampling, logits,
                                        tokens, position + 1, position + 1);
}

static int open_text(struct writing *writing, int32_t *tokens, int index, struct error *err)
{
    const struct loaded *loaded = writing->loaded;
    int opening = put_text(tokens, loaded->tokenizer, openings[index], ENCODE_ADD_SPECIAL, err);
    TRY(opening);
    for (int page = 0; page < TEXT_PAGES; page++)
        writing->pages[index][page] = index * TEXT_PAGES + page;
    writing->batch.slices[writing->batch.count++] = (struct slice){
        .owner = tokens,
        .layout = loaded_layout(loaded, 1, opening, false),
        .tokens = tokens,
        .ordered_pages = writing->pages[index],
    };
    return 0;
}

static int add_repeat(struct sample *sample, const struct tokenizer *tokenizer, struct error *err)
{
    int asked = put_text(sample->tokens + SAMPLE_TEXT, tokenizer, request, 0, err);
    TRY(asked);
    /* A second start token would tell the model to forget the text. */
    int skipped = tokenizer_is_control(tokenizer, sample->tokens[0]);
    sample->repeat_start = SAMPLE_TEXT + asked;
    sample->end = sample->repeat_start + SAMPLE_TEXT - skipped;
    memcpy(sample->tokens + sample->repeat_start, sample->tokens + skipped,
           (SAMPLE_TEXT - skipped) * sizeof(int32_t));
    return 0;
}

int samples_write_texts(int32_t *texts, int length, uint64_t seed, const struct loaded *loaded,
                        const struct reporter *reporter, struct error *err)
{
    CLEANUP(free) struct writing *writing = calloc(1, sizeof *writing);
    if (!writing)
        return error_memory(err);
    writing->loaded = loaded;
    writing->seed = seed;
    TRY(model_reserve_pages(loaded->model, SAMPLE_COUNT * TEXT_PAGES, err));
    for (int i = 0; i < SAMPLE_COUNT; i++)
        TRY(open_text(writing, texts + (size_t)i * length, i, err));
    for (int end = 1; end < length; end++) {
        for (int i = 0; i < SAMPLE_COUNT; i++) {
            writing->batch.slices[i].start = end - 1;
            writing->batch.slices[i].end = end;
        }
        TRY(model_run(loaded->model, &writing->batch, pick_token, writing, err));
        report_progress(reporter, "writing samples to fit on", end, length - 1);
    }
    return 0;
}

int samples_write(struct sample samples[SAMPLE_COUNT], const struct loaded *loaded,
                  const struct reporter *reporter, struct error *err)
{
    int32_t texts[SAMPLE_COUNT * SAMPLE_TEXT];
    TRY(samples_write_texts(texts, SAMPLE_TEXT, 0, loaded, reporter, err));
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        memcpy(samples[i].tokens, texts + i * SAMPLE_TEXT, SAMPLE_TEXT * sizeof *texts);
        TRY(add_repeat(&samples[i], loaded->tokenizer, err));
    }
    return 0;
}
