#include "base/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"

#ifdef __linux__
/* With OMP_PROC_BIND set, an OpenMP runtime in the process binds the main thread to one core as it
 * loads. Its list of places is then the only record of the others. */
__attribute__((weak)) int omp_get_num_places(void);
__attribute__((weak)) void omp_get_place_proc_ids(int place, int *cores);
__attribute__((weak)) int omp_get_place_num_procs(int place);

/* Those of the main thread, since a caller that is pinned must not pin the shared pool. */
static bool find_cores(cpu_set_t *set) {
    if (sched_getaffinity(getpid(), sizeof *set, set) != 0)
        return false;
    for (int place = 0; omp_get_num_places && place < omp_get_num_places(); place++) {
        int cores[CPU_SETSIZE], count = omp_get_place_num_procs(place);
        if (count > CPU_SETSIZE)
            return false;
        omp_get_place_proc_ids(place, cores);
        for (int i = 0; i < count; i++)
            CPU_SET(cores[i], set);
    }
    return true;
}
#endif

int cores_allowed(void) {
#ifdef __linux__
    cpu_set_t set;
    if (find_cores(&set))
        return CPU_COUNT(&set);
#endif
    return (int)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

void cores_unbind_thread(void) {
#ifdef __linux__
    cpu_set_t set;
    if (find_cores(&set))
        (void)sched_setaffinity(0, sizeof set, &set);
#endif
}

/* The `field`-th word of a file, or 0 if it is missing or no number, as "max" is. */
static long read_number(const char *folder, const char *name, int field) {
    char path[PATH_MAX], line[64] = "", *rest = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    long number = 0;
    if (file && fgets(line, sizeof line, file))
        for (int i = 0; i <= field; i++)
            number = strtol(rest, &rest, 10);
    if (file)
        fclose(file);
    return number;
}

/* A container may see its own group at the top of the tree, so missing folders are passed over. */
static long least_quota(const char *root, const char *group, bool version_2) {
    char folder[PATH_MAX];
    int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version_2 ? "" : "/cpu");
    snprintf(folder + top, sizeof folder - (size_t)top, "%s/", group);
    long least = INT_MAX;
    for (char *end; (end = strrchr(folder + top, '/'));) {
        *end = '\0';
        long quota = read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
        long period = read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_period_us", version_2);
        if (quota > 0 && period > 0)
            least = MIN(least, (quota - 1) / period + 1);
    }
    return least;
}

int cores_in_quota(const char *root) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return INT_MAX;
    long least = INT_MAX;
    while (fgets(line, sizeof line, file)) { /* id:controllers:group, with none in version 2. */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        for (char *name; group && (name = strsep(&controllers, ","));)
            if (!*name || strcmp(name, "cpu") == 0) {
                long quota = least_quota(root, group, !*name);
                least = MIN(least, quota);
            }
    }
    fclose(file);
    return (int)least;
}

int cores_default_threads(void) {
    static const char *const limits[] = {"OMP_NUM_THREADS", "OMP_THREAD_LIMIT"};
    int allowed = cores_allowed(), quota = cores_in_quota(""), threads = MIN(allowed, quota);
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        const char *text = getenv(limits[i]);
        long limit = text ? strtol(text, NULL, 10) : 0;
        if (limit > 0 && limit < threads)
            threads = (int)limit;
    }
    return threads;
}
