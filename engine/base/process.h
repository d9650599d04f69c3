/* What the daemon asks of the kernel. A refused setting is harmless, and ignored. */
#pragma once

#include <pthread.h>

/* pthread_create(), with signals left to the program's own thread. Returns a negative code. */
int start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/* Since Linux 6.12, a waking thread with a shorter slice than the running one preempts it, so it
 * does not wait for a worker's turn to end. Threads that it starts do not inherit this. */
void ask_for_short_slice(void);

/* Once a large block is freed, malloc keeps up to 64 MB for each thread, for good. This stops it.
 */
void return_large_blocks(void);

/* The usual soft limit of 1,024 exists for select(), which nothing here calls. */
void raise_descriptor_limit(void);
