/* Tokens that are found by their spelling, before the text is split into words. */
#pragma once

#include "engine/base/text_buffer.h"
#include "engine/text/json_fields.h"

enum { ADDED_TOKEN_MAX_BYTES = 1024 };

struct added_token {
    int32_t id;
    bool control, normalized, single_word, lstrip, rstrip;
    struct text_buffer spelling; /* as it is searched for: normalized, if the token is */
    struct text_buffer bytes;    /* what it decodes to */
};

/* Those to look for in one pass, sorted by spelling. */
struct added_index {
    const struct added_token **sorted;
    size_t count;
    bool starts[256];
};

struct added_tokens {
    struct added_token *tokens; /* sorted by id */
    size_t count;
    struct added_index raw, normalized;
};

/* `root` is tokenizer.json. The caller releases `added` after a failure too. */
int added_tokens_read(struct added_tokens *added, const json_t *root, bool nfc, struct error *err);
void added_tokens_release(struct added_tokens *added);

const struct added_token *added_tokens_get(const struct added_tokens *added, int32_t id);

/* The leftmost, longest spelling from *offset on, whose start it leaves there; or NULL. */
const struct added_token *added_index_find(const struct added_index *index, struct text text,
                                           size_t *offset);

/* Whether neither side of text[start, end) touches a word character. */
bool stands_alone(struct text text, size_t start, size_t end);
