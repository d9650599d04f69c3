/* The definition of a model: its sizes and the names of its weights. The loader, the forward pass
 * and the trainer all work from it. */
#pragma once

#include "engine/batch/layout.h"

enum { MAX_HEAD_SIZE = 256, MAX_END_TOKENS = 16 };

/* A stack of pre-norm transformer blocks. */
struct stack_spec {
    int width, layers, heads, kv_heads, head_size, hidden;
    bool qk_norm, qkv_bias;
    float norm_epsilon;
    float rope_frequencies[MAX_HEAD_SIZE / 2]; /* radians a position, any scaling applied */
};

struct model_spec {
    char family[16]; /* "llama", "qwen2", "qwen3", "cat" or "cat-dense" */
    bool summarises; /* a CAT */
    struct stack_spec decoder, compressor;
    int vocabulary; /* rows of the embedding, padding included */
    int context;
    bool tied;                                          /* WEIGHT_OUTPUT is WEIGHT_EMBEDDING */
    int end_tokens[MAX_END_TOKENS], end_token_count;    /* none if the checkpoint names none */
    int chunk_sizes[MAX_CHUNK_SIZES], chunk_size_count; /* a CAT's trained sizes, ascending */
    int largest_chunk; /* the chunk size that WEIGHT_SUMMARY is stored for */
};

enum stack { STACK_DECODER, STACK_COMPRESSOR };

/* A matrix has one row for each output; a vector is one row. */
enum weight {
    /* In every layer of either stack. */
    WEIGHT_ATTENTION_NORM,
    WEIGHT_QUERY,
    WEIGHT_KEY,
    WEIGHT_VALUE,
    WEIGHT_QUERY_BIAS,
    WEIGHT_KEY_BIAS,
    WEIGHT_VALUE_BIAS,
    WEIGHT_QUERY_NORM,
    WEIGHT_KEY_NORM,
    WEIGHT_ATTENTION_OUTPUT,
    WEIGHT_MLP_NORM,
    WEIGHT_GATE,
    WEIGHT_UP,
    WEIGHT_DOWN,
    /* Once in either stack. */
    WEIGHT_EMBEDDING,
    WEIGHT_FINAL_NORM,
    /* The decoder's. */
    WEIGHT_OUTPUT,
    WEIGHT_FIRST_SUMMARY, /* dummy_fx: a row for each log2 of the chunk size */
    WEIGHT_SEPARATOR,
    /* The compressor's. */
    WEIGHT_CHUNK_SIZE,   /* adaptive_token: a row for each log2 of the chunk size */
    WEIGHT_CHUNK_NUMBER, /* pos_tokens */
    WEIGHT_SUMMARY,      /* proj_fx */
    WEIGHT_KINDS,
};
