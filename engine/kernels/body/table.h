/* The kernels' body, for a level to include after its primitives. Each part uses those above it. */
#pragma once

#include "engine/kernels/body/rows.h"

#include "engine/kernels/body/quantize.h"

#include "engine/kernels/body/tile.h"

#include "engine/kernels/body/attend.h"
#include "engine/kernels/body/multiply.h"

static void read_memory(const void *memory, size_t bytes)
{
    const words *in = memory;
    words sum = {0};
    /* It prefetches as a product does, so that the two can be compared. */
    enum { DISTANCE = 32 << 10 };
    for (size_t tile = 0; tile < bytes / (sizeof *in * VECTORS); tile++, in += VECTORS) {
        struct lookout lookout = {(const char *)in + DISTANCE, 0};
        look_ahead(&lookout, VECTORS);
        UNROLL
        for (int i = 0; i < VECTORS; i++)
            sum ^= in[i];
    }
    volatile words kept = sum;
    (void)kept;
}

static double spin_multiply(int rounds)
{
    enum { CHAINS = 12 };
    volatile ints kept = LANE_INDEX;
    ints sums[CHAINS], bytes = kept;
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = kept;
    for (int round = 0; round < rounds; round++) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            sums[i] = dot_unsigned(sums[i], sums[i], bytes);
    }
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        kept = sums[i];
    return (double)rounds * CHAINS * sizeof(ints);
}

#define KERNEL_TABLE(level)                  \
    const struct kernels kernels_##level = { \
        .name = #level,                      \
        .normalise = normalise,              \
        .add_scaled = add_scaled,            \
        .rope = rope,                        \
        .swiglu = swiglu,                    \
        .dot = dot,                          \
        .block_maxima = block_maxima,        \
        .block_masses = block_masses,        \
        .exponentiate = exponentiate,        \
        .encode = encode,                    \
        .encode_mean = encode_mean,          \
        .add_energy = add_energy,            \
        .pack_column = pack_column,          \
        .pack_value = pack_value,            \
        .multiply = multiply,                \
        .attend = attend,                    \
        .merge = merge,                      \
        .read_memory = read_memory,          \
        .spin_multiply = spin_multiply,      \
    }
