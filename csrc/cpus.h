/* How many threads to use by default. Include this first, for _GNU_SOURCE. */
#ifndef CENSLIK_CPUS_H
#define CENSLIK_CPUS_H

#define _GNU_SOURCE /* sched_getaffinity */
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sched.h>
#include <unistd.h>
#endif

/* A limit that is not positive is no limit. */
static inline long at_most(long count, long limit)
{
    return limit > 0 && limit < count ? limit : count;
}

static inline long scheduled_cpus(void)
{
#ifdef _WIN32
    return (long)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
#else
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
#endif
}

static inline long number_in_environment(const char *name)
{
    const char *const text = getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

/* Leaves alone any number that the file lacks. */
static inline void read_numbers(const char *folder, const char *name, long *first, long *second)
{
    char path[8192];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *const file = fopen(path, "r");
    if (!file)
        return;
    const int found = fscanf(file, "%ld %ld", first, second);
    (void)found;
    fclose(file);
}

/* The least quota of a control group and its ancestors, in CPUs, rounded up. A container may
 * show the host's name for its group, but have that group at the top of `mount`. */
static inline long least_quota(const char *mount, const char *group)
{
    char folder[4096];
    long cpus = LONG_MAX;
    snprintf(folder, sizeof folder, "%.1000s%.3000s/", mount, group);
    for (char *end; (end = strrchr(folder + strlen(mount), '/'));) {
        long quota = 0, period = 0, unused;
        *end = '\0';
        read_numbers(folder, "cpu.max", &quota, &period); /* cgroup v2, and then v1 */
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
        if (quota > 0 && period > 0)
            cpus = at_most(cpus, (quota + period - 1) / period);
    }
    return cpus;
}

/* `groups` is a file of lines "id:controllers:group", in which v2's has no controllers. */
static inline long quota_cpus(const char *groups, const char *mount)
{
    FILE *const file = fopen(groups, "r");
    long cpus = LONG_MAX;
    if (!file)
        return cpus;
    for (char line[4096], controllers[256], group[3000], v1[1000]; fgets(line, sizeof line, file);)
        if (sscanf(line, "0::%2999[^\n]", group) == 1) {
            cpus = at_most(cpus, least_quota(mount, group));
        } else if (sscanf(line, "%*d:%255[^:]:%2999[^\n]", controllers, group) == 2) {
            snprintf(v1, sizeof v1, "%.700s/%s", mount, controllers);
            cpus = at_most(cpus, least_quota(v1, group));
        }
    fclose(file);
    return cpus;
}

static inline long usable_cpus(void)
{
    long cpus = scheduled_cpus();
#ifdef __linux__
    static atomic_long quota;
    if (!atomic_load(&quota))
        atomic_store(&quota, quota_cpus("/proc/self/cgroup", "/sys/fs/cgroup"));
    cpus = at_most(cpus, atomic_load(&quota));
#endif
    cpus = at_most(cpus, number_in_environment("OMP_NUM_THREADS"));
    cpus = at_most(cpus, number_in_environment("PYTHON_CPU_COUNT"));
    return cpus > 0 ? cpus : 1;
}

#endif
