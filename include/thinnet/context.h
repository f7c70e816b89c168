/* Where work runs and where messages go. A context must outlive all that was made with it. It
 * never changes, so threads may share one, unless it is a rank of a job: see ranks.h. */
#ifndef THINNET_CONTEXT_H
#define THINNET_CONTEXT_H

#include <thinnet/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_context tn_context;

typedef enum tn_device {
    TN_DEVICE_CPU = 0
} tn_device;

typedef enum tn_log_level {
    TN_LOG_NOTE = 0, /* A decision made on the user's behalf. */
    TN_LOG_WARNING = 1
} tn_log_level;

/* Runs on the thread that called the library. */
typedef void (*tn_log_callback)(tn_log_level level, const char *message, void *payload);

/* Runs on that thread before each batch is loaded, so it reaches every long call. Any status but
 * TN_OK, such as TN_CANCELLED, ends the call with that status. */
typedef tn_status (*tn_poll_callback)(void *payload);

typedef struct tn_context_options {
    size_t size;
    tn_device device;
    /* Of each call. 0 is one for each core that the process may use, but no more than its control
     * group's quota, OMP_NUM_THREADS or OMP_THREAD_LIMIT. */
    int threads;
    tn_log_callback log; /* NULL drops the messages. */
    void *log_payload;
    tn_poll_callback poll;
    void *poll_payload;
    /* Joins the other ranks if a launcher such as mpirun started the process, and then fails
     * without the MPI module. With `threads` at 0, the ranks on a machine share its cores. */
    bool mpi;
    const struct tn_collectives *collectives; /* In place of MPI. It is copied. */
} tn_context_options;

TN_API void tn_context_options_init(tn_context_options *options, size_t size);
TN_API tn_status tn_context_new(tn_context **out, const tn_context_options *options);
TN_API void tn_context_free(tn_context *context);
TN_API int tn_context_threads(const tn_context *context);

#ifdef __cplusplus
}
#endif
#endif
