/* The one inner loop: a block of a few rows times a strip of a tile, held in registers. */
#pragma once

#include "engine/kernels/body/prefetch.h"

enum { MAX_STRIP = 8 };

/* A strip is as wide as the registers allow, so that a lone row reads memory in order. */
INLINE int strip_vectors(int rows)
{
    int room = MIN(TILE_SUMS / rows, VECTORS);
    return room >= MAX_STRIP ? MAX_STRIP : room >= 4 ? 4 : 2;
}

/* Unrolled loops over a register tile of `rows` rows. */
#define EACH_ROW(r) \
    UNROLL          \
    for (int r = 0; (r) < rows; (r)++)
#define EACH_VECTOR(v) \
    UNROLL             \
    for (int v = 0; (v) < strip_vectors(rows); (v)++)

/* Expands `call(rows)` for each number of rows that the registers hold, as a constant. */
#define WITH_CONSTANT_ROWS(count, call)     \
    if ((count) == TILE_ROWS)               \
        call(TILE_ROWS);                    \
    else if ((count) == 1)                  \
        call(1);                            \
    else if (TILE_ROWS > 2 && (count) == 2) \
        call(2);                            \
    else if (TILE_ROWS > 3 && (count) == 3) \
        call(3);                            \
    else if (TILE_ROWS > 4 && (count) == 4) \
        call(4);                            \
    else if (TILE_ROWS > 5)                 \
        call(5);

/* Cuts rows into the fewest register tiles, as equal as they can be: a thin one is slow. */
INLINE int next_tile_rows(int rows_left)
{
    return rows_left > 3 * TILE_ROWS ? TILE_ROWS : DIV_UP(rows_left, DIV_UP(rows_left, TILE_ROWS));
}

/* Rows of one block each, `stride` bytes apart. Softmax weights are unsigned. */
struct inputs {
    const char *first;
    size_t stride;
    bool is_unsigned;
};

INLINE const struct int8_block *input_block(struct inputs inputs, int row)
{
    return (const struct int8_block *)(inputs.first + row * inputs.stride);
}

INLINE floats input_scale(enum format format, struct inputs inputs, int row)
{
    return splat(format == FORMAT_F32 ? 1 : input_block(inputs, row)->scale);
}

INLINE void tile_f32(floats out[][MAX_STRIP], int rows, struct inputs inputs, const floats *columns)
{
    EACH_ROW (r)
        EACH_VECTOR (v)
            out[r][v] = (floats){0};
    for (int k = 0; k < BLOCK; k++, columns += VECTORS) {
        EACH_ROW (r) {
            floats input = splat(((const float *)(inputs.first + r * inputs.stride))[k]);
            EACH_VECTOR (v)
                out[r][v] = fused(input, columns[v], out[r][v]);
        }
    }
}

INLINE void add_four_inputs(ints sums[][MAX_STRIP], int rows, struct inputs inputs, int k,
                            const ints *columns)
{
    EACH_ROW (r) {
        ints input = splat_bytes(inputs.first + r * inputs.stride + k);
        EACH_VECTOR (v) {
            sums[r][v] = inputs.is_unsigned ? dot_unsigned(sums[r][v], columns[v], input)
                                            : dot_signed(sums[r][v], columns[v], input);
        }
    }
}

INLINE void tile_int8(ints sums[][MAX_STRIP], int rows, struct inputs inputs, const ints *tile,
                      struct lookout lookout)
{
    for (int k = 0; k < BLOCK; k += 8) {
        UNROLL
        for (int step = 0; step < 2; step++, tile += VECTORS) {
            ints columns[MAX_STRIP];
            look_ahead(&lookout, strip_vectors(rows));
            EACH_VECTOR (v)
                columns[v] = tile[v];
            add_four_inputs(sums, rows, inputs, k + 4 * step, columns);
        }
    }
}

INLINE void tile_int4(ints sums[][MAX_STRIP], int rows, struct inputs inputs, const words *tile,
                      struct lookout lookout)
{
    for (int k = 0; k < BLOCK / 2; k += 4, tile += VECTORS) {
        look_ahead(&lookout, strip_vectors(rows));
        lookout.next += lookout.pace;
        UNROLL
        for (int half = 0; half < 2; half++) {
            ints columns[MAX_STRIP];
            EACH_VECTOR (v)
                columns[v] = look_up(int4_weights, (ints)(tile[v] >> 4 * half & 0x0f0f0f0f));
            add_four_inputs(sums, rows, inputs, k + half * BLOCK / 2, columns);
        }
    }
}

INLINE floats int4_scales(const char *tile, int vector)
{
    return (floats)(__builtin_convertvector(((const halves *)tile)[vector], words) << 16);
}

/* The product for the columns from vector `strip` on, without the inputs' and the panel's scales.
 */
INLINE void tile_product(floats out[][MAX_STRIP], enum format format, int rows,
                         struct inputs inputs, const char *tile, int strip,
                         struct prefetcher *prefetcher)
{
    if (format == FORMAT_F32) {
        tile_f32(out, rows, inputs, (const floats *)tile + strip);
        return;
    }
    ints sums[TILE_ROWS][MAX_STRIP];
    EACH_ROW (r)
        EACH_VECTOR (v) {
            sums[r][v] = (ints){0};
            if (WEIGHT_BIAS != 0 && !inputs.is_unsigned)
                sums[r][v] = splat_bytes(&input_block(inputs, r)->start);
        }
    struct lookout lookout = next_lookout(prefetcher, strip_vectors(rows));
    if (format == FORMAT_INT8)
        tile_int8(sums, rows, inputs, (const ints *)tile + strip, lookout);
    else
        tile_int4(sums, rows, inputs, (const words *)(tile + INT4_HEADER) + strip, lookout);
    EACH_ROW (r)
        EACH_VECTOR (v) {
            out[r][v] = to_floats(sums[r][v]);
            if (format == FORMAT_INT4)
                out[r][v] *= int4_scales(tile, strip + v);
        }
}
