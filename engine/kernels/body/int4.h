/* Four-bit weights. A rotated block is close to Gaussian, so its 16 levels are spaced as Lloyd and
 * Max found best for one, and a table turns a code into an int8 weight on the way to the product.
 * A byte holds the codes of inputs i and i + 32. */
#pragma once

#define INT4_LEVELS(L)                                                                         \
    L(-127), L(-97), L(-76), L(-59), L(-45), L(-31), L(-18), L(-6), L(6), L(18), L(31), L(45), \
        L(59), L(76), L(97), L(127)
#define AS_FLOAT(level) (level)
#define AS_WEIGHT(level) (uint8_t)((level) + WEIGHT_BIAS)

static const float int4_levels[16] = {INT4_LEVELS(AS_FLOAT)};
static const uint8_t int4_weights[16] = {INT4_LEVELS(AS_WEIGHT)};

/* The nearest level's distance from the middle of the table, and its size. */
INLINE floats nearest_level(ints *steps, floats size)
{
    floats level = splat(int4_levels[8]);
    *steps = (ints){0};
    UNROLL
    for (int i = 9; i < 16; i++) {
        ints past = size > (int4_levels[i - 1] + int4_levels[i]) / 2;
        level = choose(past, splat(int4_levels[i]), level);
        *steps -= past;
    }
    return level;
}

/* Tries scales around the block's own spread, refitting each to the levels that it chose. */
INLINE float best_int4_scale(const floats *x)
{
    float spread = sqrtf(dot((const float *)x, (const float *)x, 1) / BLOCK) + SMALLEST_PEAK;
    float best = spread, best_gain = 0;
    for (int trial = 0; trial < 3; trial++) {
        float factor = (float)(42 + 6 * trial) / spread;
        floats agreement = {0}, energy = {0};
        UNROLL
        for (int i = 0; i < VECTORS; i++) {
            ints steps;
            floats level = nearest_level(&steps, magnitude(x[i]) * factor);
            agreement = fused(level, magnitude(x[i]), agreement);
            energy = fused(level, level, energy);
        }
        float shared = sum_of(agreement), scale = shared / sum_of(energy);
        if (shared * scale >= best_gain) {
            best_gain = shared * scale;
            best = scale;
        }
    }
    return best;
}

static void pack_int4(char *tile, int column, const floats *x)
{
    union {
        float value;
        uint32_t bits;
    } scale = {best_int4_scale(x)};
    scale.bits = (scale.bits + 0x8000) & 0xffff0000;
    ((uint16_t *)tile)[column] = (uint16_t)(scale.bits >> 16);

    ints codes[VECTORS];
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        ints steps;
        nearest_level(&steps, magnitude(x[i]) * (1 / MAX(scale.value, SMALLEST_PEAK)));
        codes[i] = 8 + (steps ^ (x[i] < 0));
    }
    UNROLL
    for (int i = 0; i < VECTORS / 2; i++)
        codes[i] |= codes[i + VECTORS / 2] << 4;
    uint8_t bytes[BLOCK];
    narrow(bytes, codes, false);
    put_cells(tile + INT4_HEADER, column, bytes, BLOCK / 8, 0);
}
