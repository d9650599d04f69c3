/* The table of kernels. One body (body/) is compiled over each instruction set's vector layer.
 *
 * Everything is cut into blocks of 64 numbers. Before a block is multiplied it is rotated by the
 * 64-point Hadamard matrix, weights and activations alike. That leaves products unchanged and
 * flattens outliers, so one scale serves a whole row of weights and a block's product is integers
 * only. Weights, keys and values all lie in 64 x 64 tiles, and one tile product serves the three.
 *
 * A result's bits depend on its own row's inputs, never on how many rows share the call.
 * Float arrays are aligned to 64 bytes and padded with zeros to whole blocks. */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BLOCK = 64,
    HEAD_MAX_BLOCKS = 4,
    SEGMENT_BLOCKS = 8, /* attention normalises this many blocks of entries at a time */
};

enum format { FORMAT_F32, FORMAT_INT8, FORMAT_INT4 };

/* A block of activations, to be multiplied by int8 or int4. For f32 a block is 64 floats. */
struct int8_block {
    int8_t values[BLOCK];
    float scale;
    int32_t start; /* what a sum starts from, to cancel a level's bias on the weights' bytes */
};

static inline size_t operand_bytes(enum format format, int blocks)
{
    return blocks * (format == FORMAT_F32 ? BLOCK * sizeof(float) : sizeof(struct int8_block));
}

/* A panel is 64 columns of a product: a float scale for each, then a tile for each block of
 * inputs. An int4 tile starts with a further bfloat16 scale for each column. */
enum { PANEL_HEADER = BLOCK * sizeof(float), INT4_HEADER = BLOCK * sizeof(uint16_t) };

static inline size_t tile_bytes(enum format format)
{
    size_t cells = (size_t)BLOCK * BLOCK;
    return format == FORMAT_F32    ? cells * sizeof(float)
           : format == FORMAT_INT8 ? cells
                                   : INT4_HEADER + cells / 2;
}

/* An f32 tile is [input][column]. In an int8 tile each column has four inputs side by side. */
static inline size_t int8_tile_offset(int input, int column)
{
    return ((size_t)(input / 4) * BLOCK + column) * 4 + input % 4;
}

static inline size_t panel_bytes(enum format format, int blocks)
{
    return PANEL_HEADER + blocks * tile_bytes(format);
}

/* A cache block holds 64 entries of one head: a panel of keys, then one of values. The values'
 * header has the log2 of each entry's scale, and their tiles take entries as inputs. */
static inline size_t cache_block_bytes(enum format format, int head_blocks)
{
    return 2 * panel_bytes(format, head_blocks);
}

/* Memory that the caller will want next. A kernel asks for it, evenly, while it computes. */
struct ahead {
    const char *pieces[SEGMENT_BLOCKS];
    int count;
    size_t piece_bytes;
};

/* out[rows][64] = operand[rows][blocks] x panel. */
struct product {
    enum format format;
    int rows, blocks;
    const char *operand;
    size_t operand_stride; /* bytes */
    const char *panel;
    float *out;
    size_t out_stride; /* floats */
    bool accumulate;
    const struct ahead *ahead;
};

/* Attention over some of a row's entries: the output is values / sum. All zeros is none yet. */
struct partial {
    alignas(64) float values[HEAD_MAX_BLOCKS * BLOCK];
    float sum, log_scale;
};

/* Query rows against consecutive cache blocks. Queries carry the score's scale, and log2(e). */
struct segment {
    enum format format;
    int rows, head_blocks;
    const char *queries; /* one row after another */
    const char *blocks[SEGMENT_BLOCKS];
    const int *visible; /* how many entries each row sees, never fewer than the row before */
    const struct ahead *ahead;
};

struct kernels {
    const char *name;

    /* RMSNorm of the first `width` numbers. `gain` may be NULL. */
    void (*normalise)(float *out, const float *x, const float *gain, int width, float epsilon);
    /* x += scale * y */
    void (*add_scaled)(float *x, const float *y, float scale, int blocks);
    /* Turns element i with element i + half; `turns` has the cosines, then the sines. */
    void (*rope)(float *x, const float *turns, float scale, int blocks);
    /* gate = silu(gate) * up */
    void (*swiglu)(float *gate, const float *up, int blocks);
    float (*dot)(const float *x, const float *y, int blocks);

    /* Each block's maximum, or its sum of exp((x - shift) * scale). Both return it over all. */
    float (*block_maxima)(float *maxima, const float *x, int blocks);
    float (*block_masses)(float *masses, const float *x, int blocks, float shift, float scale);
    /* x = exp((x - shift) * scale); returns the sum. */
    float (*exponentiate)(float *x, int blocks, float shift, float scale);

    /* Make an operand: of floats, or of attention's output, which is rotated as its values are. */
    void (*encode)(void *out, enum format format, const float *x, int blocks);
    void (*encode_mean)(void *out, enum format format, const struct partial *partial, int blocks);
    /* Adds the squares of the numbers that a block was encoded from. */
    void (*add_energy)(float energy[BLOCK], const struct int8_block *block);
    /* Stores a row of weights, or a key, as a panel's column. Overwrites `x`. */
    void (*pack_column)(char *panel, enum format format, int column, float *x, int blocks);
    /* Stores a value in the second panel of a cache block. Overwrites `x`. */
    void (*pack_value)(char *panel, enum format format, int entry, float *x, int blocks);

    void (*multiply)(const struct product *product);
    /* Merges the segment into each row's partial. */
    void (*attend)(struct partial *partials, const struct segment *segment);
    /* Attending to a segment alone and merging it later gives the same bits. */
    void (*merge)(struct partial *into, const struct partial *from, int head_blocks);

    /* The machine's limits: reads aligned memory, or multiplies int8 in registers and returns the
     * number of multiply-adds. */
    void (*read_memory)(const void *memory, size_t bytes);
    double (*spin_multiply)(int rounds);
};

/* The levels that this processor runs, from plain C at 0 to the best; NULL past it. */
const struct kernels *kernels_level(int level);
const struct kernels *kernels_best(void);

/* Copies one entry between cache blocks. */
void cache_block_copy(char *to, int to_entry, const char *from, int from_entry, enum format format,
                      int head_blocks);

extern const struct kernels kernels_plain, kernels_avx2, kernels_avx512, kernels_neon;
