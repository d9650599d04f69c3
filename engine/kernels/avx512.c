/* AVX-512 with VNNI. Compiled with those instructions on; kernels.c decides whether it runs. */
#define LANES 16
#include "engine/kernels/body/vector.h"

#include <immintrin.h>

/* vpdpbusd multiplies unsigned bytes by signed ones, so weights are stored with a bias. */
enum { TILE_ROWS = 6, TILE_SUMS = 12, WEIGHT_BIAS = 128, SOFTMAX_LEVELS = 255 };

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

#define HAS_EXP2_PARTS

INLINE floats fraction(floats x)
{
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE floats times_exp2(floats factor, floats x)
{
    return _mm512_scalef_ps(factor, x);
}

INLINE ints round_nearest(floats x)
{
    return (ints)_mm512_cvtps_epi32(x);
}

INLINE void narrow(void *out, const ints v[VECTORS], bool is_signed)
{
    __m512i low = _mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]);
    __m512i high = _mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]);
    ints bytes = (ints)(is_signed ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high));
    bytes =
        __builtin_shufflevector(bytes, bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    memcpy(out, &bytes, sizeof bytes);
}

/* In assembly, because gcc 12 surrounds the intrinsic with copies of the sum. */
INLINE ints dot_unsigned(ints sum, ints values, ints inputs)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(values));
    return sum;
}

INLINE ints dot_signed(ints sum, ints biased_weights, ints signed_inputs)
{
    return dot_unsigned(sum, signed_inputs, biased_weights);
}

INLINE ints look_up(const uint8_t table[16], ints indices)
{
    __m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i_u *)table));
    return (ints)_mm512_shuffle_epi8(all, (__m512i)indices);
}

#include "engine/kernels/body/table.h"

KERNEL_TABLE(avx512);
