#pragma once

#include <time.h>

/* Monotonic seconds. Every time and duration in catd is a double in seconds until it is shown. */
static inline double clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
