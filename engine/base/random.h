/* SplitMix64: any 64-bit seed is a good one, and the sequence is the same on every machine. */
#pragma once

#include <math.h>
#include <stdint.h>

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *random)
{
    uint64_t z = (random->state += 0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

/* In [0, 1). */
static inline double random_uniform(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

/* In [0, limit). */
static inline int random_below(struct random *random, int limit)
{
    return (int)(random_uniform(random) * limit);
}

static inline double random_normal(struct random *random)
{
    double radius = sqrt(-2 * log1p(-random_uniform(random)));
    return radius * cos(2 * M_PI * random_uniform(random));
}
