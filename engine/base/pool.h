/* The worker pool. One thread at a time calls pool_run(), and works as worker 0.
 *
 * Each worker starts on its own contiguous share of the tasks, so it streams through memory, and
 * then steals from the far end of the others'. A run ends when its tasks do: a worker that the
 * kernel has descheduled delays nobody unless it holds one. Idle workers spin briefly, then sleep.
 */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"

enum { POOL_MAX_THREADS = 1024 };

struct pool;

/* `worker` is below pool_threads() and no two running tasks share it: index scratch by it. */
typedef void pool_task(void *context, int task, int worker);

int pool_open(struct pool **pool, int threads, struct error *err);
void pool_close(struct pool *pool);
DEFINE_CLEANUP(struct pool *, pool_close)

int pool_threads(const struct pool *pool);

/* Runs tasks 0 to count - 1 and returns when all are done. A task may not call it. */
void pool_run(struct pool *pool, int count, pool_task *task, void *context);

/* The first task of a worker's own share, so that it can prefetch for a run before it starts. */
int pool_share_start(const struct pool *pool, int count, int worker);

/* pool_run() for tasks that can fail. Returns the first failure, and starts no task after it. */
typedef int pool_fallible_task(void *context, int task, int worker, struct error *err);
int pool_try(struct pool *pool, int count, pool_fallible_task *task, void *context,
             struct error *err);
