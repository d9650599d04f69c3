/* The definition of a model: its sizes and the names of its weights. The loader, the forward pass
 * and the trainer all work from it. */
#pragma once

#include "engine/base/error.h"
#include "engine/batch/layout.h"

enum {
    MAX_HEAD_SIZE = 256,
    MAX_END_TOKENS = 16,
    MAX_LAYERS = 1024,
    MAX_WIDTH = 1 << 18, /* of any row of activations */
    MAX_VOCABULARY = 1 << 22,
    MAX_CONTEXT = 1 << 24,
};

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

/* A tensor as a checkpoint stores it. */
struct stored_weight {
    char name[64];
    enum stack stack;
    int layer;
    enum weight weight;
    int rows, columns;
    bool vector; /* its shape is [columns], not [1, columns] */
    bool fused;  /* WEIGHT_QUERY's rows are followed by WEIGHT_KEY's and WEIGHT_VALUE's */
};

/* Whether the spec stores such a tensor: it stores no tied output, nor fused keys and values. */
bool spec_weight(struct stored_weight *stored, const struct model_spec *spec, enum stack stack,
                 int layer, enum weight weight);

/* Every stored tensor, in a fixed order. Returns their number; the caller frees the list. */
int spec_list_weights(struct stored_weight **list, const struct model_spec *spec,
                      struct error *err);

/* A tensor's name in the spec's family, whether or not its sizes are known yet. */
bool spec_weight_name(char name[64], const struct model_spec *spec, enum stack stack, int layer,
                      enum weight weight);

/* Whether the family is the CAT authors': "cat" or "cat-dense". */
bool spec_has_cat_blocks(const struct model_spec *spec);

/* Given the sizes and `summarises`, fills in what the CAT authors fix: the family, the norms'
 * epsilon and RoPE. Then checks the spec. */
int spec_complete_cat(struct model_spec *spec, struct error *err);

/* Plain RoPE over the stack's head size. */
void spec_set_rope(struct stack_spec *stack, double base);

/* Refuses sizes that contradict each other or pass the limits above. */
int spec_check(const struct model_spec *spec, struct error *err);
