/* NEON with dot products. Compiled with those instructions on; kernels.c decides whether it runs.
 */
#define LANES 4
#include "engine/kernels/body/vector.h"

#include <arm_neon.h>

/* sdot takes signed bytes on both sides. */
enum { TILE_ROWS = 6, TILE_SUMS = 12, WEIGHT_BIAS = 0, SOFTMAX_LEVELS = 127 };

INLINE floats fused(floats a, floats b, floats c)
{
    return vfmaq_f32(c, a, b);
}

INLINE floats larger(floats a, floats b)
{
    return vmaxq_f32(a, b);
}

INLINE floats round_down(floats x)
{
    return vrndmq_f32(x);
}

INLINE ints round_nearest(floats x)
{
    return vcvtnq_s32_f32(x);
}

INLINE void narrow(void *out, const ints v[VECTORS], bool is_signed)
{
    UNROLL
    for (int i = 0; i < VECTORS; i += 2) {
        int16x8_t pair = vqmovn_high_s32(vqmovn_s32(v[i]), v[i + 1]);
        vst1_u8((uint8_t *)out + (size_t)i * LANES,
                is_signed ? (uint8x8_t)vqmovn_s16(pair) : vqmovun_s16(pair));
    }
}

INLINE ints dot_signed(ints sum, ints weights, ints inputs)
{
    return vdotq_s32(sum, (int8x16_t)weights, (int8x16_t)inputs);
}

INLINE ints dot_unsigned(ints sum, ints values, ints inputs)
{
    return dot_signed(sum, values, inputs);
}

INLINE ints look_up(const uint8_t table[16], ints indices)
{
    return (ints)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

#include "engine/kernels/body/table.h"

KERNEL_TABLE(neon);
