#include "cpu/simd/job.h"

#include <string.h>

#include "base/memory.h"
#include "base/parallel.h"

enum {
    /* A few microseconds, about what it takes to hand work to a waiting thread and join it. */
    LEAST_PART_COST = 1 << 15
};

job job_plan(job_body *body, int64_t tasks, int64_t cost, int threads) {
    int64_t parts = MIN(MIN(cost / LEAST_PART_COST, tasks), threads);
    return (job){body, tasks, (int)MAX(parts, 1)};
}

typedef struct job_call {
    const job *work;
    const kernel_call *call;
} job_call;

static void run_part(void *payload, int part) {
    const job_call *c = payload;
    int64_t tasks = c->work->tasks, parts = c->work->parts;
    c->work->body(c->call, (share){tasks * part / parts, tasks * (part + 1) / parts, part});
}

void job_run(const job *work, const kernel_call *call) {
    parallel_for(work->parts, run_part, &(job_call){work, call});
}

static tn_status run_first_job(const kernel_call *call) {
    job_run(call->state, call);
    return TN_OK;
}

tn_status job_install(kernel *out, const char *name, const void *state, size_t size, size_t extra) {
    out->state = mem_alloc(1, size + extra);
    if (!out->state)
        return TN_ERROR_MEMORY;
    memcpy(out->state, state, size);
    out->name = name;
    out->run = run_first_job;
    out->destroy = mem_free;
    out->state_bytes = size + extra;
    return TN_OK;
}
