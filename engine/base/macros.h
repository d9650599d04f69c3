#pragma once

#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)
#define DIV_UP(n, unit) (((n) + (unit)-1) / (unit))
#define ROUND_UP(n, unit) (DIV_UP(n, unit) * (unit))

/* Returns from the caller if the call gives a negative error code. */
#define TRY(call)             \
    do {                      \
        int status_ = (call); \
        if (status_ < 0)      \
            return status_;   \
    } while (0)

/* DEFINE_CLEANUP(T *, f) lets a variable be declared `CLEANUP(f) T *x`, to be freed by f(x). */
#define CLEANUP(release) __attribute__((cleanup(release##_at_exit)))
#define DEFINE_CLEANUP(type, release)                 \
    static inline void release##_at_exit(type *owner) \
    {                                                 \
        if (*owner)                                   \
            release(*owner);                          \
    }

static inline void free_at_exit(void *owner)
{
    free(*(void **)owner);
}

/* Moves a pointer out of a CLEANUP variable. */
#define TAKE(owner)                   \
    ({                                \
        __auto_type taken_ = (owner); \
        (owner) = NULL;               \
        taken_;                       \
    })
