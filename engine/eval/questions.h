/* Questions about paragraphs in SQuAD's format, and SQuAD's scores for the answers. */
#pragma once

#include "engine/eval/passage.h"

enum { ANSWER_MAX_TOKENS = 16 };

/* Gives an array of the file's paragraphs. */
int questions_load(json_t **paragraphs, const char *path, struct error *err);

/* Fills the prompt with consecutive paragraphs from a random one on, and asks about the old ones in
 * turn. Questions with no answer are left out. The probes borrow from `paragraphs`. */
int passage_question(struct passage *passage, const struct tokenizer *tokenizer,
                     const json_t *paragraphs, struct random *random, struct error *err);

/* Each is from 0 to 1, against the best of the accepted answers. ASCII case and punctuation, and
 * English articles, do not count. */
struct answer_score {
    double exact_match, f1;
};

struct answer_score answer_score(const char *reply, const json_t *answers);
