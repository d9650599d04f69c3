/* Vector types, and what can be said of them in GNU C alone. A level defines LANES before it
 * includes this, then its own primitives, and then includes table.h. Those primitives are:
 *
 *   TILE_ROWS          the most rows in a register tile
 *   TILE_SUMS          the most vectors in one; their running totals need as many again
 *   WEIGHT_BIAS        added to signed weights' bytes as they are stored
 *   SOFTMAX_LEVELS     the largest byte that dot_unsigned() takes
 *   fused(a, b, c)     a * b + c
 *   larger(a, b)       the maximum
 *   round_down(x), round_nearest(x)
 *   narrow(out, v, is_signed)          64 integers to bytes, saturating
 *   dot_signed(sum, weights, inputs)   adds each lane's four products of bytes
 *   dot_unsigned(sum, values, inputs)  the same, for unsigned inputs and unbiased values
 *   look_up(table, indices)            bytes from a table of 16
 *
 * With HAS_EXP2_PARTS it gives fraction() and times_exp2() in place of round_down(). */
#pragma once

#include "engine/base/macros.h"
#include "engine/kernels/kernels.h"

#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum { VECTORS = BLOCK / LANES };

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES), may_alias));
typedef uint16_t halves __attribute__((vector_size(2 * LANES), may_alias));

#define FOUR_LANES(s, i) (i) ^ (s), ((i) + 1) ^ (s), ((i) + 2) ^ (s), ((i) + 3) ^ (s)
#if LANES == 4
#define LANE_NUMBERS(s) FOUR_LANES(s, 0)
#define EACH_DISTANCE(step) step(1) step(2)
#elif LANES == 8
#define LANE_NUMBERS(s) FOUR_LANES(s, 0), FOUR_LANES(s, 4)
#define EACH_DISTANCE(step) step(1) step(2) step(4)
#else
#define LANE_NUMBERS(s) FOUR_LANES(s, 0), FOUR_LANES(s, 4), FOUR_LANES(s, 8), FOUR_LANES(s, 12)
#define EACH_DISTANCE(step) step(1) step(2) step(4) step(8)
#endif

#define LANE_INDEX ((ints){LANE_NUMBERS(0)})
/* Lane i takes lane i ^ distance. */
#define SWAP_LANES(x, distance) __builtin_shufflevector(x, x, LANE_NUMBERS(distance))

INLINE floats splat(float x)
{
    return x - (floats){0};
}

INLINE ints splat_bytes(const void *four)
{
    int32_t word;
    memcpy(&word, four, sizeof word);
    return word + (ints){0};
}

INLINE floats to_floats(ints x)
{
    return __builtin_convertvector(x, floats);
}

INLINE floats magnitude(floats x)
{
    return (floats)((ints)x & INT32_MAX);
}

INLINE floats choose(ints mask, floats yes, floats no)
{
    return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}

INLINE float sum_of(floats x)
{
#define STEP(distance) x += SWAP_LANES(x, distance);
    EACH_DISTANCE(STEP)
#undef STEP
    return x[0];
}
