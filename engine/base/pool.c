#include "engine/base/pool.h"

#include "engine/base/process.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A wait spins for tens of microseconds, yields for about a millisecond, and then sleeps. That
 * bridges the gap between two steps, and gives way to threads that share the core. */
enum { SPINS = 2048, YIELDS = 2048 };

struct worker {
    /* Unclaimed tasks: the first in the low half, the end in the high half. */
    alignas(128) _Atomic uint64_t share;
    struct pool *pool;
    pthread_t thread;
};

/* A counter that threads can wait on. */
struct signal {
    alignas(128) atomic_uint value;
    atomic_int sleepers;
};

struct pool {
    /* Read only after claiming a task: the run cannot end, nor these change, until it is done. */
    pool_task *task;
    void *context;
    int threads, started;
    atomic_bool closing;
    struct signal runs, finished;
    struct worker workers[];
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void signal_add(struct signal *signal, unsigned amount)
{
    atomic_fetch_add(&signal->value, amount);
    if (atomic_load(&signal->sleepers))
        syscall(SYS_futex, &signal->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Returns the first value that differs from `seen`. */
static unsigned signal_wait(struct signal *signal, unsigned seen)
{
    for (int round = 0;; round++) {
        unsigned value = atomic_load(&signal->value);
        if (value != seen)
            return value;
        if (round < SPINS) {
            relax();
        } else if (round < SPINS + YIELDS) {
            sched_yield();
        } else {
            atomic_fetch_add(&signal->sleepers, 1);
            syscall(SYS_futex, &signal->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
            atomic_fetch_sub(&signal->sleepers, 1);
        }
    }
}

/* The owner takes a share's first task and a thief its last. Returns -1 if none is left. */
static int claim(struct worker *owner, bool stealing)
{
    uint64_t share = atomic_load(&owner->share);
    while ((uint32_t)share < share >> 32) {
        uint64_t rest = stealing ? share - (1ULL << 32) : share + 1;
        if (atomic_compare_exchange_weak(&owner->share, &share, rest))
            return (int)(stealing ? rest >> 32 : (uint32_t)share);
    }
    return -1;
}

static void work(struct pool *pool, int worker)
{
    unsigned done = 0;
    for (int i = 0; i < pool->threads; i++) {
        struct worker *owner = &pool->workers[(worker + i) % pool->threads];
        for (int task; (task = claim(owner, i > 0)) >= 0; done++)
            pool->task(pool->context, task, worker);
    }
    if (done)
        signal_add(&pool->finished, done);
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    for (unsigned runs = 0;;) {
        runs = signal_wait(&pool->runs, runs);
        if (atomic_load(&pool->closing))
            return NULL;
        work(pool, (int)(worker - pool->workers));
    }
}

int pool_share_start(const struct pool *pool, int count, int worker)
{
    return (int)DIV_UP((int64_t)count * worker, pool->threads);
}

void pool_run(struct pool *pool, int count, pool_task *task, void *context)
{
    if (count <= 1 || pool->threads == 1) {
        for (int i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    unsigned finished = atomic_load(&pool->finished.value), goal = finished + (unsigned)count;
    for (int i = 0; i < pool->threads; i++) {
        uint64_t first = pool_share_start(pool, count, i);
        uint64_t end = pool_share_start(pool, count, i + 1);
        atomic_store_explicit(&pool->workers[i].share, end << 32 | first, memory_order_release);
    }
    signal_add(&pool->runs, 1);
    work(pool, 0);
    while (finished != goal)
        finished = signal_wait(&pool->finished, finished);
}

static int start_workers(struct pool *pool)
{
    for (int i = 1; i < pool->threads; i++) {
        struct worker *worker = &pool->workers[i];
        worker->pool = pool;
        TRY(start_thread(&worker->thread, worker_main, worker));
        pthread_setname_np(worker->thread, "catd-worker");
        pool->started = i;
    }
    return 0;
}

int pool_open(struct pool **out, int threads, struct error *err)
{
    if (threads < 1 || threads > POOL_MAX_THREADS)
        return error_set(err, -EINVAL, "threads must be from 1 to %d", POOL_MAX_THREADS);
    size_t size = sizeof(struct pool) + threads * sizeof(struct worker);
    CLEANUP(pool_close) struct pool *pool = aligned_alloc(alignof(struct pool), size);
    if (!pool)
        return error_memory(err);
    memset(pool, 0, size);
    pool->threads = threads;
    int status = start_workers(pool);
    if (status < 0)
        return error_set(err, status, "cannot start %d threads: %s", threads, strerror(-status));
    *out = TAKE(pool);
    return 0;
}

void pool_close(struct pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    signal_add(&pool->runs, 1);
    for (int i = 1; i <= pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    free(pool);
}

int pool_threads(const struct pool *pool)
{
    return pool->threads;
}

struct attempt {
    pool_fallible_task *task;
    void *context;
    atomic_int status;
    struct error *err;
};

static void attempt_task(void *context, int task, int worker)
{
    struct attempt *attempt = context;
    if (atomic_load(&attempt->status))
        return;
    struct error err;
    int status = attempt->task(attempt->context, task, worker, &err), none = 0;
    if (status < 0 && atomic_compare_exchange_strong(&attempt->status, &none, status))
        *attempt->err = err;
}

int pool_try(struct pool *pool, int count, pool_fallible_task *task, void *context,
             struct error *err)
{
    struct attempt attempt = {.task = task, .context = context, .err = err};
    pool_run(pool, count, attempt_task, &attempt);
    return attempt.status;
}
