/* What a predictor is tuned on. A lesson is a passage of ordinary text with made-up facts planted
 * in its old spans. Its probes ask for each fact and for a quotation, and its tail is how the text
 * goes on. No sentence here may resemble those of `catd eval`, or its recall would measure nothing.
 */
#pragma once

#include "engine/batch/layout.h"
#include "engine/eval/passage.h"

enum {
    LESSON_SPANS = 6, /* that are old; one more is seen in full */
    LESSON_OLD = LESSON_SPANS * SPAN_TOKENS,
    LESSON_PROMPT = LESSON_OLD + SPAN_TOKENS,
    LESSON_TAIL = 64, /* also bounds a probe */
    LESSON_TOKENS = LESSON_PROMPT + LESSON_TAIL,
};

struct lesson {
    struct passage passage;
    int32_t ids[LESSON_TOKENS]; /* the passage's */
};

int lesson_compose(struct lesson *lesson, const int32_t text[LESSON_TOKENS],
                   const struct tokenizer *tokenizer, struct random *random, struct error *err);
