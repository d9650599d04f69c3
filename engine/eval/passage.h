/* A passage is a long prompt and what is asked about it afterwards. */
#pragma once

#include "engine/base/random.h"
#include "engine/eval/eval.h"
#include "engine/text/tokenizer.h"

#include <jansson.h>

enum { PASSAGE_PROBES = 8, PASSAGE_TAIL = 128 };

/* Tokens that follow the prompt in place of the text's own. */
struct probe {
    int32_t ids[PASSAGE_TAIL]; /* the question, then a planted fact's answer */
    int asked, count;
    int depth;             /* a fact's, below EVAL_DEPTHS, from the prompt's start */
    const json_t *answers; /* or a question's */
};

struct passage {
    /* The prompt is the first `length` of `ids`, and the text goes on for `tail` more. */
    int32_t *ids;
    int length, tail;
    int filled;
    struct probe probes[PASSAGE_PROBES];
    int probe_count;
};

/* Empties the passage, but for the tokens with which the tokenizer starts a text. */
int passage_start(struct passage *passage, const struct tokenizer *tokenizer, struct error *err);

/* Appends the text's tokens, or as many as there is room for. */
int passage_append(struct passage *passage, const struct tokenizer *tokenizer, struct text text,
                   struct error *err);

void passage_append_ids(struct passage *passage, const int32_t *ids, int count);

/* The next probe, as an empty passage to append its question to. */
struct passage passage_draft(struct passage *passage);

/* Keeps the probe, unless it and `spare` more tokens exceed the tail. */
void passage_keep(struct passage *passage, const struct passage *draft, int asked, int spare);

/* What is asked about lies before this position: in a long prompt, outside the exact window. */
int passage_old_end(const struct passage *passage);

/* Fills the passage with whole sentences from a random place in the prose, and plants facts among
 * them at even steps. Each fact that fits becomes a probe. */
int passage_plant(struct passage *passage, const struct tokenizer *tokenizer, struct text prose,
                  enum recall_test test, struct random *random, struct error *err);
