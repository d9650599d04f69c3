/* A CAT's compressor: it turns each finished chunk into its summary. */
#pragma once

#include "engine/model/pass.h"

enum { COMPRESSOR_MAX_CHUNKS = 64 };

struct compressor {
    const struct model_spec *spec;
    const struct tensor *embedding, *chunk_size, *chunk_number;
    struct stack_weights stack;
    struct matrix projections[MAX_CHUNK_SIZES]; /* by log2 of the chunk size */
    struct cache cache;                         /* one layer's, for the chunks in the pass */
    struct pass pass;
    int32_t pages[2 * COMPRESSOR_MAX_CHUNKS];
    /* The queued chunks. */
    int sizes[COMPRESSOR_MAX_CHUNKS];
    float *destinations[COMPRESSOR_MAX_CHUNKS];
    int first_projected;
};

void compressor_place(struct compressor *compressor, struct arena *arena,
                      const struct compute *compute, const struct model_spec *spec,
                      enum format weights, enum format kv);
int compressor_load(struct compressor *compressor, const struct checkpoint *checkpoint,
                    struct error *err);

/* Queues chunk `number` of `tokens`. Its summary is in `destination` after compressor_flush(). */
int compressor_add(struct compressor *compressor, float *destination, const int32_t *tokens,
                   int size, int number, struct error *err);
int compressor_flush(struct compressor *compressor, struct error *err);
