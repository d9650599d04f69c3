/* Rotation, and the ways from floats into operands and panels. */
#pragma once

/* Keeps the reciprocal of a scale finite when a block is all zeros. */
#define SMALLEST_PEAK 0x1p-40F

/* Loads a block and multiplies it by the Hadamard matrix over 8, which is orthonormal. */
INLINE void rotate(floats v[VECTORS], const float *x)
{
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        floats lanes = ((const floats *)x)[i] * 0.125F;
#define STEP(distance)                                                    \
    lanes = fused(lanes, to_floats(((LANE_INDEX & (distance)) != 0) | 1), \
                  SWAP_LANES(lanes, distance));
        EACH_DISTANCE(STEP)
#undef STEP
        v[i] = lanes;
    }
    UNROLL
    for (int stage = 0; stage < __builtin_ctz(VECTORS); stage++) {
        UNROLL
        for (int i = 0; i < VECTORS; i++) {
            if (i >> stage & 1)
                continue;
            floats a = v[i], b = v[i + (1 << stage)];
            v[i] = a + b;
            v[i + (1 << stage)] = a - b;
        }
    }
}

INLINE floats peak_of(const floats v[VECTORS], floats peak)
{
    UNROLL
    for (int i = 0; i < VECTORS; i++)
        peak = larger(peak, magnitude(v[i]));
    return peak;
}

/* Returns the sum of the bytes, by lane. */
INLINE words to_bytes(int8_t out[BLOCK], const floats v[VECTORS], floats factor)
{
    ints rounded[VECTORS];
    words sum = {0};
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        rounded[i] = round_nearest(v[i] * factor);
        sum += (words)rounded[i];
    }
    narrow(out, rounded, true);
    return sum;
}

INLINE void encode_block(void *operand, enum format format, int block, const floats v[VECTORS])
{
    if (format == FORMAT_F32) {
        UNROLL
        for (int i = 0; i < VECTORS; i++)
            ((floats *)operand)[block * VECTORS + i] = v[i];
        return;
    }
    struct int8_block *out = (struct int8_block *)operand + block;
    float peak = largest_of(peak_of(v, splat(SMALLEST_PEAK)))[0];
    words sum = to_bytes(out->values, v, splat(127 / peak));
#define STEP(distance) sum += SWAP_LANES(sum, distance);
    EACH_DISTANCE(STEP)
#undef STEP
    out->scale = peak * (1.0F / 127);
    out->start = (int32_t)(-sum[0] * WEIGHT_BIAS);
}

static void encode(void *out, enum format format, const float *x, int blocks)
{
    for (int block = 0; block < blocks; block++, x += BLOCK) {
        floats v[VECTORS];
        rotate(v, x);
        encode_block(out, format, block, v);
    }
}

static void encode_mean(void *out, enum format format, const struct partial *partial, int blocks)
{
    for (int block = 0; block < blocks; block++) {
        floats v[VECTORS];
        UNROLL
        for (int i = 0; i < VECTORS; i++)
            v[i] = ((const floats *)partial->values)[block * VECTORS + i] * (1 / partial->sum);
        encode_block(out, format, block, v);
    }
}

static void add_energy(float energy[BLOCK], const struct int8_block *block)
{
    alignas(64) float x[BLOCK];
    for (int i = 0; i < BLOCK; i++)
        x[i] = (float)block->values[i] * block->scale;
    floats v[VECTORS];
    rotate(v, x); /* the rotation is its own inverse */
    for (int i = 0; i < VECTORS; i++)
        ((floats *)energy)[i] += v[i] * v[i];
}

/* Rotates a row in place, and returns the scale that takes it to int8. */
static float rotate_row(float *x, int blocks)
{
    floats peak = splat(SMALLEST_PEAK);
    for (int block = 0; block < blocks; block++, x += BLOCK) {
        floats v[VECTORS];
        rotate(v, x);
        peak = peak_of(v, peak);
        UNROLL
        for (int i = 0; i < VECTORS; i++)
            ((floats *)x)[i] = v[i];
    }
    return largest_of(peak)[0] * (1.0F / 127);
}

/* Writes a column's first `count` four-byte cells. */
INLINE void put_cells(char *tile, int column, const void *cells, int count, uint32_t flip)
{
    UNROLL
    for (int i = 0; i < count; i++) {
        uint32_t cell;
        memcpy(&cell, (const char *)cells + sizeof cell * i, sizeof cell);
        cell ^= flip;
        memcpy(tile + sizeof cell * (i * BLOCK + column), &cell, sizeof cell);
    }
}

#include "engine/kernels/body/int4.h"

static void pack_column(char *panel, enum format format, int column, float *x, int blocks)
{
    float scale = rotate_row(x, blocks);
    ((float *)panel)[column] = format == FORMAT_INT8 ? scale : 1;
    char *tile = panel + PANEL_HEADER;
    for (int block = 0; block < blocks; block++, x += BLOCK, tile += tile_bytes(format)) {
        if (format == FORMAT_F32) {
            put_cells(tile, column, x, BLOCK, 0);
        } else if (format == FORMAT_INT8) {
            int8_t bytes[BLOCK];
            to_bytes(bytes, (const floats *)x, splat(1 / scale));
            put_cells(tile, column, bytes, BLOCK / 4, WEIGHT_BIAS * 0x01010101U);
        } else {
            pack_int4(tile, column, (const floats *)x);
        }
    }
}

static void pack_value(char *panel, enum format format, int entry, float *x, int blocks)
{
    float scale = rotate_row(x, blocks);
    ((float *)panel)[entry] = format == FORMAT_INT8 ? log2f(scale) : 0;
    char *tile = panel + PANEL_HEADER;
    for (int block = 0; block < blocks; block++, x += BLOCK, tile += tile_bytes(format)) {
        if (format == FORMAT_F32) {
            memcpy((float *)tile + (size_t)entry * BLOCK, x, BLOCK * sizeof *x);
            continue;
        }
        int8_t bytes[BLOCK], *out = (int8_t *)tile + int8_tile_offset(entry, 0);
        to_bytes(bytes, (const floats *)x, splat(1 / scale));
        UNROLL
        for (int i = 0; i < BLOCK; i++)
            out[int8_tile_offset(0, i)] = bytes[i];
    }
}
