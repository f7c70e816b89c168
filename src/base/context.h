/* The inside of a tn_context: its threads, its ranks, and the callbacks for logging and polling. */
#ifndef BASE_CONTEXT_H
#define BASE_CONTEXT_H

#include <thinnet/ranks.h>

#include "base/error.h"

struct tn_context {
    tn_device device;
    int threads;
    tn_log_callback log;
    void *log_payload;
    tn_poll_callback poll;
    void *poll_payload;
    tn_ranks ranks;
    struct group *group; /* NULL for a process on its own. */
};

/* What all ranks have to say, only rank 0 does. The second is for what the others cannot know. */
PRINTF_LIKE(3)
void context_log(const tn_context *context, tn_log_level level, const char *format, ...);
PRINTF_LIKE(2) void context_warn_from_any_rank(const tn_context *context, const char *format, ...);

tn_status context_poll(const tn_context *context);

#endif
