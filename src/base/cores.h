/* How many threads the process can keep busy. */
#ifndef BASE_CORES_H
#define BASE_CORES_H

/* The cores that it may run on. */
int cores_allowed(void);
/* The CPU quota of its control group and those above it, in cores rounded up, or INT_MAX. `root` is
 * put before /proc and /sys. */
int cores_in_quota(const char *root);
/* The least of those two, OMP_NUM_THREADS and OMP_THREAD_LIMIT. */
int cores_default_threads(void);

/* Lets the calling thread run on all of the allowed cores. */
void cores_unbind_thread(void);

#endif
