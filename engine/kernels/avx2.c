/* AVX2 with FMA. Compiled with those instructions on; kernels.c decides whether it runs. */
#define LANES 8
#include "engine/kernels/body/vector.h"

#include <immintrin.h>

/* vpmaddubsw saturates a pair's sum at 16 bits, so its unsigned side has to stay within 128. */
enum { TILE_ROWS = 4, TILE_SUMS = 8, WEIGHT_BIAS = 0, SOFTMAX_LEVELS = 127 };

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

/* In assembly, and in order: left to itself, gcc interleaves the products and spills the sums. */
#define ADD_PRODUCTS(signed_bytes)                                 \
    "vpmaddubsw " signed_bytes ", %[unsigned_bytes], %[pairs]\n\t" \
    "vpmaddwd %[ones], %[pairs], %[pairs]\n\t"                     \
    "vpaddd %[pairs], %[sum], %[sum]"

INLINE ints dot_unsigned(ints sum, ints values, ints inputs)
{
    ints pairs;
    __asm__ volatile(
        ADD_PRODUCTS("%[values]")
        : [sum] "+x"(sum), [pairs] "=&x"(pairs)
        : [unsigned_bytes] "x"(inputs), [values] "x"(values), [ones] "x"(_mm256_set1_epi16(1)));
    return sum;
}

/* Moves the weights' signs to the inputs, which are never -128. */
INLINE ints dot_signed(ints sum, ints weights, ints inputs)
{
    ints pairs;
    __asm__ volatile(
        "vpsignb %[weights], %[inputs], %[pairs]\n\t" ADD_PRODUCTS("%[pairs]")
        : [sum] "+x"(sum), [pairs] "=&x"(pairs)
        : [unsigned_bytes] "x"(_mm256_abs_epi8((__m256i)weights)), [weights] "x"(weights),
          [inputs] "x"(inputs), [ones] "x"(_mm256_set1_epi16(1)));
    return sum;
}

INLINE ints look_up(const uint8_t table[16], ints indices)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)table));
    return (ints)_mm256_shuffle_epi8(both, (__m256i)indices);
}

#include "engine/kernels/body/table.h"

KERNEL_TABLE(avx2);
