/* Small macros that C lacks. */
#ifndef CLI_SYSTEM_MACROS_H
#define CLI_SYSTEM_MACROS_H

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#endif
