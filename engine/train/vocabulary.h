/* Learns a byte-level BPE tokenizer, with GPT-2's rule for words. */
#pragma once

#include "engine/train/corpus.h"

#define END_OF_TEXT "<|endoftext|>"

/* Writes a tokenizer.json of at most `size` tokens: the bytes, merges learnt from a sample of the
 * training part, and END_OF_TEXT. */
int vocabulary_learn(const char *path, const struct corpus *corpus, int size, struct error *err);
