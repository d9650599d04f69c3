/* One mapping, on huge pages, that costs memory only where it is written and starts as zeros.
 * Code that places things in it runs twice: before arena_map() to measure, and after it to get the
 * addresses. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>

struct arena {
    char *base;
    size_t used, size;
};

/* Aligned to 64 bytes; NULL while measuring. */
void *arena_take(struct arena *arena, size_t count, size_t size);

/* Maps what has been measured, and starts again from its beginning. */
int arena_map(struct arena *arena, struct error *err);
void arena_release(struct arena *arena);

#define arena_release_at_exit arena_release
#define ARENA_PLACE(arena, pointer, count) \
    ((pointer) = arena_take(arena, count, sizeof(__typeof__(*(pointer)))))
