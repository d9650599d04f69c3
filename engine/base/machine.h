/* What this process may use of the machine. */
#pragma once

#include <stddef.h>

/* The smallest of physical cores, CPU affinity and the cgroup's CPU quota. */
int machine_threads(void);

/* The smaller of the machine's memory and the cgroup's limit, in bytes. */
size_t machine_memory(void);

/* The processor's name, for figures. */
void machine_processor(char *name, size_t size);
