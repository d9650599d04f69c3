/* What bpe_load.c builds and bpe.c reads: flat arrays and two open-addressed hash tables, each at
 * most half full. Tokens are kept as raw bytes, so text never passes through the byte-level
 * alphabet. */
#pragma once

#include "engine/text/bpe.h"

#include <stdatomic.h>
#include <string.h>

struct token_span {
    uint32_t start, size;
};

/* Ranks start at 1; 0 marks a free slot. */
struct merge {
    int32_t left, right, rank, result;
};

struct bpe {
    int size;
    bool ignore_merges;
    int32_t byte_ids[256]; /* -1 for a byte that has no token */
    struct text_buffer bytes;
    struct token_span *spans;
    /* Whether merging a token's bytes was seen to give that token. It nearly always does, and from
     * then on that word costs one look-up. Racing threads store the same answer. */
    atomic_bool *whole;
    int32_t *token_slots; /* ids, or -1 */
    struct merge *merge_slots;
    size_t token_mask, merge_mask;
};

static inline uint64_t hash_mix(uint64_t value)
{
    value *= 0x9e3779b97f4a7c15;
    return value ^ (value >> 32);
}

/* The slot that holds these bytes' id, or the free one where it belongs. */
static inline int32_t *token_slot(const struct bpe *bpe, struct text word)
{
    uint64_t hash = word.size;
    for (size_t i = 0; i < word.size; i++)
        hash = hash * 0x100000001b3 + (uint8_t)word.data[i];
    for (size_t at = hash_mix(hash);; at++) {
        int32_t *slot = &bpe->token_slots[at & bpe->token_mask];
        if (*slot < 0)
            return slot;
        struct token_span span = bpe->spans[*slot];
        if (span.size == word.size && !memcmp(bpe->bytes.data + span.start, word.data, word.size))
            return slot;
    }
}

static inline struct merge *merge_slot(const struct bpe *bpe, int32_t left, int32_t right)
{
    for (size_t at = hash_mix((uint64_t)left * BPE_MAX_TOKENS + (uint64_t)right);; at++) {
        struct merge *slot = &bpe->merge_slots[at & bpe->merge_mask];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}
