/* Exit statuses, and the little that every file of the program needs. */
#ifndef CLI_COMMON_H
#define CLI_COMMON_H

#include <thinnet/thinnet.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Whoever first returns another outcome than DONE has told the user why. */
typedef enum outcome {
    DONE = 0,
    FAILED = 1,
    WRONG_CALL = 2
} outcome;

#define TRY(step)                                                                                  \
    do {                                                                                           \
        outcome tried_ = (step);                                                                   \
        if (tried_ != DONE)                                                                        \
            return tried_;                                                                         \
    } while (0)

/* These end the program when there is no memory. `allocate` zeroes it. */
void *or_exit(void *memory, size_t count, size_t size);
void *allocate(size_t count, size_t size);
void *reallocate(void *memory, size_t count, size_t size);

/* On a monotonic clock. */
double seconds_now(void);

#endif
