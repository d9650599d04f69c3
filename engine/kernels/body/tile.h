/* The one inner loop: a block of a few rows times a strip of a tile, held in registers. */
#pragma once

#define EACH_ROW(r) \
    UNROLL          \
    for (int r = 0; (r) < rows; (r)++)
#define EACH_VECTOR(v) \
    UNROLL             \
    for (int v = 0; (v) < STRIP; (v)++)

/* Expands `call(rows)` for each number of rows that the registers hold, as a constant. */
#define WITH_CONSTANT_ROWS(count, call) \
    switch (count) {                    \
    case 1:                             \
        call(1);                        \
        break;                          \
    case 2:                             \
        call(2);                        \
        break;                          \
    case 3:                             \
        call(MIN(3, TILE_ROWS));        \
        break;                          \
    case 4:                             \
        call(MIN(4, TILE_ROWS));        \
        break;                          \
    case 5:                             \
        call(MIN(5, TILE_ROWS));        \
        break;                          \
    default:                            \
        call(TILE_ROWS);                \
        break;                          \
    }

/* Rows of one block each, `stride` bytes apart. */
struct inputs {
    const char *first;
    size_t stride;
};

INLINE const struct int8_block *input_block(struct inputs inputs, int row)
{
    return (const struct int8_block *)(inputs.first + row * inputs.stride);
}

INLINE void tile_f32(floats out[TILE_ROWS][STRIP], int rows, struct inputs inputs,
                     const floats *columns)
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

INLINE void add_four_inputs(ints sums[TILE_ROWS][STRIP], int rows, struct inputs inputs, int k,
                            const ints columns[STRIP], bool softmax)
{
    EACH_ROW (r) {
        ints input = splat_bytes(input_block(inputs, r)->values + k);
        EACH_VECTOR (v) {
            sums[r][v] = softmax ? dot_unsigned(sums[r][v], columns[v], input)
                                 : dot_signed(sums[r][v], columns[v], input);
        }
    }
}

INLINE void tile_int8(ints sums[TILE_ROWS][STRIP], int rows, struct inputs inputs, const ints *tile,
                      bool softmax)
{
    _Pragma("GCC unroll 2")
    for (int k = 0; k < BLOCK; k += 4, tile += VECTORS) {
        ints columns[STRIP];
        EACH_VECTOR (v)
            columns[v] = tile[v];
        add_four_inputs(sums, rows, inputs, k, columns, softmax);
    }
}

INLINE void tile_int4(ints sums[TILE_ROWS][STRIP], int rows, struct inputs inputs,
                      const words *tile)
{
    _Pragma("GCC unroll 1")
    for (int k = 0; k < BLOCK / 2; k += 4, tile += VECTORS) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            ints columns[STRIP];
            EACH_VECTOR (v) {
                columns[v] = look_up(int4_weights, (ints)(tile[v] >> 4 * half & 0x0f0f0f0f));
            }
            add_four_inputs(sums, rows, inputs, k + half * BLOCK / 2, columns, false);
        }
    }
}

/* The product for the columns from vector `strip` on, without the inputs' and the panel's scales.
 * `softmax` inputs are unsigned. */
INLINE void tile_product(floats out[TILE_ROWS][STRIP], enum format format, int rows,
                         struct inputs inputs, const char *tile, int strip, bool softmax)
{
    if (format == FORMAT_F32) {
        tile_f32(out, rows, inputs, (const floats *)tile + strip);
        return;
    }
    ints sums[TILE_ROWS][STRIP];
    EACH_ROW (r)
        EACH_VECTOR (v) {
            sums[r][v] =
                WEIGHT_BIAS && !softmax ? splat_bytes(&input_block(inputs, r)->start) : (ints){0};
        }
    if (format == FORMAT_INT8)
        tile_int8(sums, rows, inputs, (const ints *)tile + strip, softmax);
    else
        tile_int4(sums, rows, inputs, (const words *)(tile + INT4_HEADER) + strip);
    EACH_ROW (r)
        EACH_VECTOR (v) {
            out[r][v] = to_floats(sums[r][v]);
            if (format == FORMAT_INT4)
                out[r][v] *=
                    (floats)(__builtin_convertvector(((const halves *)tile)[strip + v], words)
                             << 16);
        }
}

INLINE floats input_scale(enum format format, struct inputs inputs, int row)
{
    return splat(format == FORMAT_F32 ? 1 : input_block(inputs, row)->scale);
}

/* Walks a struct ahead in equal steps. */
struct prefetcher {
    const struct ahead *ahead;
    int piece;
    size_t offset, step;
};

static struct prefetcher prefetcher_over(const struct ahead *ahead, int steps)
{
    return (struct prefetcher){
        .ahead = ahead,
        .step = DIV_UP(ahead->piece_bytes, (size_t)MAX(steps / MAX(ahead->count, 1), 1)),
    };
}

INLINE void prefetch_step(struct prefetcher *at)
{
    if (at->piece >= at->ahead->count)
        return;
    const char *piece = at->ahead->pieces[at->piece];
    size_t offset = at->offset, end = MIN(offset + at->step, at->ahead->piece_bytes);
    for (; offset < end; offset += 64)
        __builtin_prefetch(piece + offset, 0, 2);
    bool done = offset >= at->ahead->piece_bytes;
    at->piece += done;
    at->offset = done ? 0 : offset;
}

/* Cuts rows into the fewest register tiles, as equal as they can be: a thin one is slow. */
INLINE int next_tile_rows(int rows_left)
{
    return rows_left > 3 * TILE_ROWS ? TILE_ROWS : DIV_UP(rows_left, DIV_UP(rows_left, TILE_ROWS));
}
