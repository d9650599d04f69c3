/* Byte-level BPE from tokenizer.json, with the ids that the `tokenizers` library gives. Once open,
 * a tokenizer is safe on any number of threads. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"
#include "engine/base/text_buffer.h"
#include "engine/text/tokens.h"

enum { TOKENIZER_MAX_TEXT_BYTES = 1 << 29 };

struct json_t;
struct tokenizer;

enum encode_flags {
    ENCODE_ADD_SPECIAL = 1, /* the post-processor's tokens, such as a start token */
    ENCODE_PLAIN_TEXT = 2,  /* control tokens' spellings stay text */
};

int tokenizer_open(struct tokenizer **tokenizer, const char *path, struct error *err);
int tokenizer_from_json(struct tokenizer **tokenizer, const struct json_t *root, struct error *err);
void tokenizer_close(struct tokenizer *tokenizer);
DEFINE_CLEANUP(struct tokenizer *, tokenizer_close)

/* One more than the largest id. */
int tokenizer_size(const struct tokenizer *tokenizer);

/* -EILSEQ if the text is not UTF-8. After a failure there is nothing to free. */
int tokenizer_encode(struct tokens *out, const struct tokenizer *tokenizer, struct text text,
                     unsigned flags, struct error *err);

/* Encodes with no flags, but a control token's spelling stays text if any of its bytes has a
 * non-zero byte in `plain`, which is as long as the text. */
int tokenizer_encode_marked(struct tokens *out, const struct tokenizer *tokenizer, struct text text,
                            const char *plain, struct error *err);

/* Appends the tokens' text as valid UTF-8. -EINVAL for an id outside the vocabulary. */
int tokenizer_decode(struct text_buffer *out, const struct tokenizer *tokenizer, const int32_t *ids,
                     int count, struct error *err);

/* A token's bytes, which may be part of a character. Empty for an id that no token has. */
struct text tokenizer_bytes(const struct tokenizer *tokenizer, int32_t id);
bool tokenizer_is_control(const struct tokenizer *tokenizer, int32_t id);

/* The id of the added token with this spelling, or -1. */
int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *spelling);
