#include "engine/model/arena.h"

#include "engine/base/macros.h"

#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void *arena_take(struct arena *arena, size_t count, size_t size)
{
    size_t offset = arena->used;
    arena->used += ROUND_UP(count * size, 64);
    return arena->base ? arena->base + offset : NULL;
}

int arena_map(struct arena *arena, struct error *err)
{
    size_t size = ROUND_UP(arena->used + 1, HUGE_PAGE);
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return error_errno(err, "cannot map %zu MB", size / 1000000);
    madvise(base, size, MADV_HUGEPAGE);
    *arena = (struct arena){.base = base, .size = size};
    return 0;
}

void arena_release(struct arena *arena)
{
    if (arena->base)
        munmap(arena->base, arena->size);
    *arena = (struct arena){0};
}
