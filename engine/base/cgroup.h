/* The limits that control groups, version 1 or 2, put on this process. A group's limit binds all
 * groups below it, so each is the tightest on the way up to the hierarchy's mount point. */
#pragma once

struct cgroup_limits {
    double cpus, bytes; /* INFINITY where there is none */
};

/* Reads /proc and /sys below `root`, which is "" for the real ones. */
struct cgroup_limits cgroup_limits(const char *root);
