/* The level that every processor runs, and that the others are checked against. */
#define LANES 4
#include "engine/kernels/body/vector.h"

enum { TILE_ROWS = 2, TILE_SUMS = 4, WEIGHT_BIAS = 0, SOFTMAX_LEVELS = 255 };

typedef int16_t shorts __attribute__((vector_size(sizeof(ints))));
typedef uint16_t unsigned_shorts __attribute__((vector_size(sizeof(ints))));

INLINE floats fused(floats a, floats b, floats c)
{
    return a * b + c;
}

INLINE floats larger(floats a, floats b)
{
    return choose(a > b, a, b);
}

/* Adding this leaves no bits for a fraction, and the integer in the low ones. */
#define ROUNDER 0x1.8p23F

INLINE ints round_nearest(floats x)
{
    return (ints)((words)(x + ROUNDER) - (words)splat(ROUNDER));
}

INLINE floats round_down(floats x)
{
    floats nearest = x + ROUNDER - ROUNDER;
    return nearest + to_floats(nearest > x);
}

INLINE void narrow(void *out, const ints v[VECTORS], bool is_signed)
{
    int low = is_signed ? INT8_MIN : 0, high = is_signed ? INT8_MAX : UINT8_MAX;
    for (int i = 0; i < BLOCK; i++)
        ((uint8_t *)out)[i] = (uint8_t)CLAMP(v[i / LANES][i % LANES], low, high);
}

/* The even or the odd bytes, widened. Their products fit in 16 bits. */
INLINE shorts widen(ints bytes, bool odd, bool is_signed)
{
    unsigned_shorts high = odd ? (unsigned_shorts)bytes : (unsigned_shorts)bytes << 8;
    return is_signed ? (shorts)high >> 8 : (shorts)(high >> 8);
}

INLINE ints dot_bytes(ints sum, ints columns, ints inputs, bool is_signed)
{
    UNROLL
    for (int odd = 0; odd < 2; odd++) {
        ints pairs = (ints)(widen(columns, odd, true) * widen(inputs, odd, is_signed));
        sum = (ints)((words)sum + (words)((pairs >> 16) + ((ints)((words)pairs << 16) >> 16)));
    }
    return sum;
}

INLINE ints dot_signed(ints sum, ints weights, ints inputs)
{
    return dot_bytes(sum, weights, inputs, true);
}

INLINE ints dot_unsigned(ints sum, ints values, ints inputs)
{
    return dot_bytes(sum, values, inputs, false);
}

INLINE ints look_up(const uint8_t table[16], ints indices)
{
    uint8_t *bytes = (uint8_t *)&indices;
    for (size_t i = 0; i < sizeof indices; i++)
        bytes[i] = table[bytes[i]];
    return indices;
}

#include "engine/kernels/body/table.h"

KERNEL_TABLE(plain);
