/* Asks for the next weights or entries from inside the inner loop. A burst of prefetches would
 * stall the arithmetic behind it, so they are spread evenly over all of a call's tiles. */
#pragma once

/* A tile's product takes four inputs a step. */
enum { TILE_STEPS = BLOCK / 4, CACHE_LINE = 64 };

struct prefetcher {
    const struct ahead *ahead;
    int piece;
    size_t offset;
    size_t pace; /* bytes for each step and each vector of columns */
};

/* Where prefetching stands within one strip of one tile. */
struct lookout {
    const char *next;
    size_t pace;
};

/* For a call with so many tiles, and so many calls of look_aside(). */
static struct prefetcher prefetcher_over(const struct ahead *ahead, int tiles, int asides)
{
    size_t steps = (size_t)(MAX(tiles, 1) * VECTORS + asides) * TILE_STEPS;
    size_t pace = DIV_UP(ahead->piece_bytes * ahead->count, steps);
    /* A step fetches no more than it reads; the sixteenth makes up for the panels' headers. */
    return (struct prefetcher){.ahead = ahead, .pace = MIN(pace, sizeof(ints) * 17 / 16)};
}

INLINE struct lookout next_lookout(struct prefetcher *at, int vectors)
{
    if (at->piece >= at->ahead->count)
        return (struct lookout){(const char *)at, 0};
    struct lookout lookout = {at->ahead->pieces[at->piece] + at->offset, at->pace * vectors};
    at->offset += lookout.pace * TILE_STEPS;
    if (at->offset >= at->ahead->piece_bytes) {
        at->offset = 0;
        at->piece++;
    }
    return lookout;
}

INLINE void look_ahead(struct lookout *lookout, int vectors)
{
    UNROLL
    for (size_t i = 0; i < sizeof(ints) * vectors; i += CACHE_LINE)
        __builtin_prefetch(lookout->next + i);
    lookout->next += lookout->pace;
}

/* Keeps memory busy through work that is not a tile's product. */
INLINE void look_aside(struct prefetcher *prefetcher)
{
    struct lookout lookout = next_lookout(prefetcher, 1);
    UNROLL
    for (int step = 0; step < TILE_STEPS; step++)
        look_ahead(&lookout, 1);
}
