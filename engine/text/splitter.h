/* The pre-tokenizer: cuts text into the words that merges may not cross. */
#pragma once

#include "engine/text/bpe.h"

/* GPT-2's rule for words. */
extern const char byte_level_pattern[];

struct splitter;

/* `config` is the "pre_tokenizer" member. The caller closes *splitter after a failure too. */
int splitter_open(struct splitter **splitter, const json_t *config, struct error *err);
void splitter_close(struct splitter *splitter);

/* Encodes each word of valid UTF-8 text. */
int splitter_encode(struct bpe_output *out, const struct splitter *splitter, const struct bpe *bpe,
                    struct text text, struct error *err);
