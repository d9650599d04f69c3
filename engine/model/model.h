/* A model ready to run: packed weights, the cache's pages and the forward pass. One thread at a
 * time runs it. A row's logits depend on its sequence's tokens and layout, and on nothing else: not
 * the batch, the slicing, the pages or the threads. */
#pragma once

#include "engine/base/pool.h"
#include "engine/base/reporter.h"
#include "engine/batch/batch.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/model/predictor.h"

struct model;

struct model_options {
    const char *weights; /* "int8", "int4" or "f32"; NULL for the default */
    const char *kv;      /* "int8" or "f32"; NULL for the default */
    const char *kernels; /* an instruction set's name; NULL for the best that runs here */
    int vocabulary;      /* the tokenizer's size: rows past it are padding, and get no logits */
};

struct model_info {
    const struct model_spec *spec;
    const char *weights, *kv, *kernels;
    int vocabulary;
    bool can_exit;
    size_t resident_bytes; /* weights and working memory */
    size_t page_bytes;
    /* What a decode step reads of the weights, and the multiply-adds in a unit of struct work. */
    size_t step_bytes;
    struct work multiply_adds;
};

/* The checkpoint and the pool must outlive the model. */
int model_open(struct model **model, const struct checkpoint *checkpoint,
               const struct model_options *options, struct pool *pool, struct error *err);
void model_close(struct model *model);
DEFINE_CLEANUP(struct model *, model_close)

/* Packs a dense model's quantized weights again, more accurately, from what it sees of their inputs
 * on some ordinary text. Takes over the pages. */
int model_balance(struct model *model, const int32_t *tokens, int count, struct error *err);

const struct model_info *model_info(const struct model *model);
const struct kernels *model_kernels(const struct model *model);

/* Replaces the cache by pages 0 to count - 1. A page costs memory only once it is written; one
 * that never was reads as zeros, so a timing may start a sequence at any position. */
int model_reserve_pages(struct model *model, int count, struct error *err);

/* The state that the model keeps for a sequence of at most `end` tokens, or NULL without memory.
 * Safe on any thread. Release it with free(). */
struct lists *model_new_lists(const struct model *model, const struct layout *layout, int end);

/* Receives the logits that follow the token at `position`, and may overwrite them. They are aligned
 * to 64 bytes and padded with -INFINITY to a multiple of 64. Runs on the pool's workers, for
 * several positions at once and in any order. */
typedef void logits_reader(void *context, const struct slice *slice, int position, float *logits,
                           int worker);

/* `reader` may be NULL. Allocates nothing. Fails only if an embedding cannot be read from the
 * checkpoint. */
int model_run(struct model *model, const struct batch *batch, logits_reader *reader, void *context,
              struct error *err);

/* The predictor's memory, for an adapter to fill. It starts as zeros. */
struct predictor model_predictor(struct model *model);

/* Shows each layer's workings to whoever fits an adapter. */
struct tracer {
    /* Filled before each call of `layer`: by head (queries, keys, then values), by row, a head
     * padded to whole blocks. Queries are scaled so that a product with a key is a log2. */
    float *heads;
    bool bare; /* heads as projected: before any bias, norm, scale or RoPE */
    /* `inputs` are the layer's, padded to whole blocks. It may use the pool. */
    void (*layer)(void *context, int layer, const float *inputs, int rows);
    void *context;
};

/* NULL ends the tracing. */
void model_trace(struct model *model, const struct tracer *tracer);

/* Makes old prompt tokens stop at the map's layer. The map is copied. NULL removes the exit. */
int model_set_exit(struct model *model, const struct exit_map *map, struct error *err);
