#include "tests/unit/failing_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* A sanitizer allocates while it starts, before instrumented code can run. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

static atomic_long countdown;
static atomic_bool armed, stays_failed, fails_in_caller;
static atomic_int mappings;
static _Thread_local bool is_caller;

UNSANITIZED static bool fails(void)
{
    if (!armed || is_caller != fails_in_caller)
        return false;
    long left = --countdown;
    if (left > 0 || (left < 0 && !stays_failed))
        return false;
    errno = ENOMEM;
    return true;
}

/* The next allocator is a sanitizer's, if there is one, or else libc's. */
#define INTERPOSE(name, in_libc, parameters, ...)                                 \
    void *__interceptor_##name parameters __attribute__((weak));                  \
    void *in_libc parameters;                                                     \
    UNSANITIZED void *name parameters                                             \
    {                                                                             \
        return fails() ? NULL : (__interceptor_##name ?: (in_libc))(__VA_ARGS__); \
    }
INTERPOSE(malloc, __libc_malloc, (size_t size), size)
INTERPOSE(calloc, __libc_calloc, (size_t count, size_t size), count, size)
INTERPOSE(realloc, __libc_realloc, (void *old, size_t size), old, size)
INTERPOSE(aligned_alloc, __libc_memalign, (size_t alignment, size_t size), alignment, size)

/* These two come through the linker's --wrap, so they are the program's own calls alone. */
__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
    void *mapping =
        fails() ? MAP_FAILED : __real_mmap(address, size, protection, flags, fd, offset);
    mappings += mapping != MAP_FAILED;
    return mapping;
}

int __wrap_munmap(void *address, size_t size)
{
    mappings--;
    return __real_munmap(address, size);
}

void memory_fail_at(long nth, bool for_good, enum failing_threads threads)
{
    is_caller = true;
    fails_in_caller = threads == THIS_THREAD;
    countdown = nth;
    stays_failed = for_good;
    armed = true;
}

bool memory_restore(void)
{
    armed = false;
    return countdown <= 0;
}

int memory_other_holdings(void)
{
    int count = mappings;
    for (int fd = 0; fd < 64; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}
