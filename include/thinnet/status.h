/* How calls report failure, and the conventions that all headers share.
 *
 * - A call that can fail returns a tn_status. The library never prints, exits or aborts.
 * - A call whose first argument is `out` gives the caller a handle, to pass to the `free` of its
 *   type, which accepts NULL. Every other pointer is borrowed.
 * - An options struct starts with its size. Fill it with its `init` function, passing
 *   `sizeof options`, and then set fields. NULL stands for the defaults. Strings and arrays in
 *   it need only last for the call.
 * - Later versions may add values to any enum, and fields to the end of a struct that starts with
 *   its size or that only the library makes. Any other struct keeps its size, and new fields take
 *   the place of its `reserved` ones, which are zero.
 * - Pointers, those that callbacks get too, are to the host's memory, whatever the context's
 *   device. Only a tensor's `device` can say otherwise.
 * - Text is UTF-8, paths are the system's bytes, and nothing depends on the locale.
 * - Different handles may be used from different threads, each from one thread at a time.
 *   Only inference may use one model from several at once: see tn_model_run(). */
#ifndef THINNET_STATUS_H
#define THINNET_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_status {
    TN_OK = 0,
    TN_END = 1,               /* A stream has no more items. Not an error. */
    TN_CANCELLED = 2,         /* A callback asked to stop. */
    TN_ERROR_ARGUMENT = 3,    /* The call itself is wrong. */
    TN_ERROR_IO = 4,          /* A file could not be read or written. */
    TN_ERROR_FORMAT = 5,      /* A file is damaged or breaks its format's rules. */
    TN_ERROR_UNSUPPORTED = 6, /* Valid, but beyond what thinnet does. */
    TN_ERROR_MISMATCH = 7,    /* Two valid things do not fit, such as a model and its data. */
    TN_ERROR_MEMORY = 8,
    TN_ERROR_NUMERIC = 9, /* Training produced a NaN or an infinity. */
    TN_ERROR_DEVICE = 10  /* A device, a kernel library or another rank failed. */
} tn_status;

/* The message of this thread's last failure, valid until its next call into the library. */
TN_API const char *tn_last_error(void);

/* "major.minor.patch" of the library that is loaded. */
TN_API const char *tn_version(void);

#ifdef __cplusplus
}
#endif
#endif
