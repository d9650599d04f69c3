/* The vocabulary and its merges: one word's bytes to ids. */
#pragma once

#include "engine/base/text_buffer.h"
#include "engine/text/json_fields.h"

enum { BPE_MAX_TOKENS = 1 << 22 };

struct bpe;

/* One thread's output and working memory. Zero-initialise it. */
struct bpe_output {
    int32_t *ids;
    size_t count, capacity;
    void *scratch;
    size_t scratch_size;
};

/* `model` is that member of tokenizer.json. The caller closes *bpe after a failure too. */
int bpe_open(struct bpe **bpe, const json_t *model, struct error *err);
void bpe_close(struct bpe *bpe);

/* One more than the largest id. */
int bpe_size(const struct bpe *bpe);

/* Empty for an id that no token has. */
struct text bpe_bytes(const struct bpe *bpe, int32_t id);

/* Both return false without memory. */
bool bpe_encode(struct bpe_output *out, const struct bpe *bpe, struct text word);
bool bpe_output_append(struct bpe_output *out, int32_t id);
void bpe_output_release(struct bpe_output *out);
#define bpe_output_release_at_exit bpe_output_release

/* Appends the bytes that a spelling in the byte-level alphabet stands for. One with any other
 * character stands for itself, and gives false. */
bool byte_level_decode(struct text_buffer *out, struct text spelling);
