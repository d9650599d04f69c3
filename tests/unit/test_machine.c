#include "engine/base/cgroup.h"
#include "engine/base/machine.h"
#include "tests/unit/scratch.h"

#include <math.h>
#include <sched.h>

START_TEST(version_2_takes_the_tightest_limit_above)
{
    scratch_write_text("proc/self/mountinfo",
                       "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
                       "2 1 0:2 / /c\\040g rw shared:9 - cgroup2 cgroup2 rw\n");
    scratch_write_text("proc/self/cgroup", "0::/pods/pod/app\n");
    scratch_write_text("c g/pods/cpu.max", "800000 100000\n");
    scratch_write_text("c g/pods/pod/cpu.max", "125000 50000\n");
    scratch_write_text("c g/pods/pod/app/cpu.max", "max 100000\n");
    scratch_write_text("c g/pods/other/cpu.max", "1000 100000\n");
    scratch_write_text("c g/memory.max", "5000000000\n");
    scratch_write_text("c g/pods/pod/app/memory.max", "max\n");
    ck_assert_double_eq(cgroup_limits(".").cpus, 2.5);
    ck_assert_double_eq(cgroup_limits(".").bytes, 5e9);
    scratch_write_text("c g/pods/pod/app/memory.high", "4000000000\n");
    ck_assert_double_eq(cgroup_limits(".").bytes, 4e9);
}
END_TEST

START_TEST(version_1_in_a_container_that_sees_only_its_own_group)
{
    scratch_write_text("proc/self/mountinfo",
                       "2 1 0:2 /docker/a /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                       "3 1 0:3 /docker/a /memory rw - cgroup cgroup rw,memory\n"
                       "4 1 0:3 /docker/ab /other rw - cgroup cgroup rw,memory\n");
    scratch_write_text("proc/self/cgroup", "5:cpuset:/docker/a/set\n4:memory:/docker/a/job\n"
                                           "3:cpu,cpuacct:/docker/a\n0::/\n");
    scratch_write_text("cpu/cpu.cfs_quota_us", "300000\n");
    scratch_write_text("cpu/cpu.cfs_period_us", "100000\n");
    scratch_write_text("memory/memory.limit_in_bytes", "9223372036854771712\n");
    scratch_write_text("memory/job/memory.limit_in_bytes", "1073741824\n");
    scratch_write_text("memory/set/memory.limit_in_bytes", "1\n");
    scratch_write_text("other/memory.limit_in_bytes", "1\n");
    ck_assert_double_eq(cgroup_limits(".").cpus, 3);
    ck_assert_double_eq(cgroup_limits(".").bytes, 1 << 30);
    scratch_write_text("cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert(isinf(cgroup_limits(".").cpus));
}
END_TEST

START_TEST(no_cgroups_mean_no_limits)
{
    ck_assert(isinf(cgroup_limits(".").cpus) && isinf(cgroup_limits(".").bytes));
}
END_TEST

START_TEST(threads_follow_affinity)
{
    cpu_set_t cpus;
    ck_assert_int_eq(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    ck_assert_int_le(machine_threads(), CPU_COUNT(&cpus));
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    ck_assert_int_eq(sched_setaffinity(0, sizeof cpus, &cpus), 0);
    ck_assert_int_eq(machine_threads(), 1);
}
END_TEST

START_TEST(memory_and_processor_are_known)
{
    ck_assert_uint_gt(machine_memory(), 16 << 20);
    ck_assert_double_le(machine_memory(), cgroup_limits("").bytes);
    char name[128] = "";
    machine_processor(name, sizeof name);
    ck_assert_str_ne(name, "");
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("machine", &tests);
    tcase_add_test(tests, version_2_takes_the_tightest_limit_above);
    tcase_add_test(tests, version_1_in_a_container_that_sees_only_its_own_group);
    tcase_add_test(tests, no_cgroups_mean_no_limits);
    tcase_add_test(tests, threads_follow_affinity);
    tcase_add_test(tests, memory_and_processor_are_known);
    return suite;
}
