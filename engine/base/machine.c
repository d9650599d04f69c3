#include "engine/base/machine.h"

#include "engine/base/cgroup.h"
#include "engine/base/file.h"
#include "engine/base/macros.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

enum { MAX_CPUS = 8192 }; /* the kernel's own limit */

/* The lowest CPU on the same core, which stands for the core. */
static int first_sibling(int cpu)
{
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    CLEANUP(text_release) struct text_buffer list = {0};
    struct error ignored;
    if (file_read(&list, path, 4096, &ignored) < 0 || !list.size)
        return cpu;
    long first = strtol(list.data, NULL, 10);
    return (int)CLAMP(first, 0, cpu);
}

static int allowed_cores(void)
{
    cpu_set_t cpus[MAX_CPUS / CPU_SETSIZE], cores[MAX_CPUS / CPU_SETSIZE] = {0};
    if (sched_getaffinity(0, sizeof cpus, cpus) < 0)
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof cpus, cpus))
            CPU_SET_S(first_sibling(cpu), sizeof cores, cores);
    return CPU_COUNT_S(sizeof cores, cores);
}

int machine_threads(void)
{
    /* A quota is rounded down: once it is spent, every thread stalls until the next period. */
    return (int)fmax(1, fmin(allowed_cores(), cgroup_limits("").cpus));
}

size_t machine_memory(void)
{
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (size_t)fmin(installed, cgroup_limits("").bytes);
}

void machine_processor(char *name, size_t size)
{
    uv_cpu_info_t *cpus = NULL;
    int count = 0;
    bool known = uv_cpu_info(&cpus, &count) == 0 && count > 0;
    snprintf(name, size, "%s", known ? cpus[0].model : "unknown");
    if (known)
        uv_free_cpu_info(cpus, count);
}
