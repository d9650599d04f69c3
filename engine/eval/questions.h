/* Questions about paragraphs in SQuAD's format, and SQuAD's scores for the answers. */
#pragma once

#include "engine/eval/passage.h"
#include "engine/text/chat.h"

enum { ANSWER_MAX_TOKENS = 24 };

struct questions {
    json_t *paragraphs;
    const struct tokenizer *tokenizer;
    /* An instruction-tuned model answers only in its chat template: a user's turn in it, whose
     * first `opening` and last `closing` tokens stand around the message. No tokens for any other
     * model. */
    struct tokens turn;
    int opening, closing;
};

/* Zero-initialise `questions`, and release it after a failure too. */
int questions_load(struct questions *questions, const char *path, struct error *err);
void questions_release(struct questions *questions);

/* Call it before asking. `chat` may be NULL. */
int questions_frame(struct questions *questions, const struct tokenizer *tokenizer,
                    const struct chat *chat, struct error *err);

/* Fills the prompt with consecutive paragraphs from a random one on, and asks about the old ones in
 * turn. Questions with no answer are left out. The probes borrow from `questions`. */
int passage_question(struct passage *passage, const struct questions *questions,
                     struct random *random, struct error *err);

/* Each is from 0 to 1, against the best of the accepted answers. ASCII case and punctuation, and
 * English articles, do not count. */
struct answer_score {
    double exact_match, f1;
    double contained; /* the answer stands in the reply, as when a model answers with a sentence */
};

struct answer_score answer_score(const char *reply, const json_t *answers);
