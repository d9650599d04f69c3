#include "engine/kernels/kernels.h"

#include <string.h>
#include <sys/auxv.h>

const struct kernels *kernels_level(int level)
{
    const struct kernels *levels[3] = {&kernels_plain};
    int count = 1;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        levels[count++] = &kernels_avx2;
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        levels[count++] = &kernels_avx512;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        levels[count++] = &kernels_neon;
#endif
    return level < count ? levels[level] : NULL;
}

const struct kernels *kernels_best(void)
{
    int level = 0;
    while (kernels_level(level + 1))
        level++;
    return kernels_level(level);
}

void cache_block_copy(char *to, int to_entry, const char *from, int from_entry, enum format format,
                      int head_blocks)
{
    /* A key panel, its header too, is rows of 64 four-byte cells, one cell for each entry. */
    enum { CELL = 4, ROW = BLOCK * CELL };
    size_t values = panel_bytes(format, head_blocks);
    for (size_t row = 0; row <= values; row += ROW)
        memcpy(to + row + (size_t)to_entry * CELL, from + row + (size_t)from_entry * CELL, CELL);

    for (size_t tile = values + PANEL_HEADER; tile < 2 * values; tile += tile_bytes(format)) {
        if (format == FORMAT_F32) {
            memcpy(to + tile + (size_t)to_entry * ROW, from + tile + (size_t)from_entry * ROW, ROW);
            continue;
        }
        char *out = to + tile + int8_tile_offset(to_entry, 0);
        const char *in = from + tile + int8_tile_offset(from_entry, 0);
        for (int i = 0; i < ROW; i += CELL)
            out[i] = in[i];
    }
}
