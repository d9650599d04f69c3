/* AVX2 with FMA. Compiled with those instructions on; kernels.c decides whether it runs. */
#define LANES 8
#include "engine/kernels/body/vector.h"

#include <immintrin.h>

/* vpmaddubsw saturates a pair's sum at 16 bits, so its unsigned side has to stay within 128. */
enum { TILE_ROWS = 4, STRIP = 2, WEIGHT_BIAS = 0, SOFTMAX_LEVELS = 127 };

INLINE floats fused(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

INLINE floats round_down(floats x)
{
    return _mm256_floor_ps(x);
}

INLINE ints round_nearest(floats x)
{
    return (ints)_mm256_cvtps_epi32(x);
}

INLINE void narrow(void *out, const ints v[VECTORS], bool is_signed)
{
    UNROLL
    for (int i = 0; i < VECTORS; i += 4) {
        __m256i low = _mm256_packs_epi32((__m256i)v[i], (__m256i)v[i + 1]);
        __m256i high = _mm256_packs_epi32((__m256i)v[i + 2], (__m256i)v[i + 3]);
        ints bytes =
            (ints)(is_signed ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high));
        bytes = __builtin_shufflevector(bytes, bytes, 0, 4, 1, 5, 2, 6, 3, 7);
        memcpy((char *)out + (size_t)i * LANES, &bytes, sizeof bytes);
    }
}

INLINE ints dot_unsigned(ints sum, ints values, ints inputs)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)inputs, (__m256i)values);
    __m256i total = _mm256_add_epi32((__m256i)sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    /* Left to itself the compiler regroups these sums, and runs out of registers. */
    __asm__("" : "+x"(total));
    return (ints)total;
}

/* Moves the weights' signs to the inputs, which are never -128. */
INLINE ints dot_signed(ints sum, ints weights, ints inputs)
{
    return dot_unsigned(sum, (ints)_mm256_sign_epi8((__m256i)inputs, (__m256i)weights),
                        (ints)_mm256_abs_epi8((__m256i)weights));
}

INLINE ints look_up(const uint8_t table[16], ints indices)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)table));
    return (ints)_mm256_shuffle_epi8(both, (__m256i)indices);
}

#include "engine/kernels/body/table.h"

KERNEL_TABLE(avx2);
