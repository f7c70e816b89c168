/* Time, for progress bars and benchmarks. */
#ifndef CLI_SYSTEM_CLOCK_H
#define CLI_SYSTEM_CLOCK_H

/* On a monotonic clock. */
double seconds_now(void);

#endif
