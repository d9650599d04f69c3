/* An endless supply of lessons, on the user's text files or on texts that the model writes. The
 * held-out lessons share no text with the others. */
#pragma once

#include "engine/adapt/lesson.h"
#include "engine/loaded.h"
#include "engine/train/corpus.h"

enum { HELD_OUT_LESSONS = 24 };

struct syllabus;

/* With no corpus the model writes the texts, and that takes over its pages. Borrows the corpus.
 * Release it with free(). */
int syllabus_open(struct syllabus **syllabus, const struct loaded *loaded,
                  const struct corpus *corpus, uint64_t seed, const struct reporter *reporter,
                  struct error *err);

const struct lesson *syllabus_held_out(const struct syllabus *syllabus, int index);

int syllabus_next(struct lesson *lesson, struct syllabus *syllabus, struct error *err);
