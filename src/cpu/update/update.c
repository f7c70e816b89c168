#include "cpu/update/update.h"

#include "base/checked.h"
#include "base/parallel.h"

enum {
    LEAST_PER_THREAD = 16384 /* Fewer elements take less time than waking a thread. */
};

/* What a thread did of a job that an earlier thread began. */
typedef struct carry {
    update_sums *into;
    update_sums sums;
} carry;

/* Runs elements [first, end) of all the jobs laid end to end. */
static carry run_share(const update_job *jobs, size_t count, size_t first, size_t end,
                       update_span_function *span) {
    carry carried = {0};
    size_t start = 0;
    for (const update_job *job = jobs; job < jobs + count && start < end; start += job++->count) {
        if (start + job->count <= first)
            continue;
        size_t stop = MIN(job->count, end - start);
        if (start >= first)
            *job->sums = span(job, 0, stop);
        else
            carried = (carry){job->sums, span(job, first - start, stop)};
    }
    return carried;
}

typedef struct shared_update {
    const update_job *jobs;
    size_t count, share;
    update_span_function *span;
    carry *carries;
} shared_update;

static void run_part(void *payload, int part) {
    const shared_update *u = payload;
    size_t first = (size_t)part * u->share;
    u->carries[part] = run_share(u->jobs, u->count, first, first + u->share, u->span);
}

void cpu_update(const struct update_job *jobs, size_t count, cpu_isa isa, int threads) {
    update_span_function *span = ISA_SELECT(isa, update_span);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += jobs[i].count;
        *jobs[i].sums = (update_sums){0};
    }
    if (threads == 1 || total < 2 * (size_t)LEAST_PER_THREAD) {
        run_share(jobs, count, 0, total, span);
        return;
    }
    size_t share = MAX(round_up(total / (size_t)threads + 1, 16), (size_t)LEAST_PER_THREAD);
    int parts = (int)divide_up((int64_t)total, (int64_t)share);
    carry carries[MOST_THREADS];
    parallel_for(parts, run_part, &(shared_update){jobs, count, share, span, carries});
    /* In order, so that the sums do not depend on which thread ends first. */
    for (const carry *c = carries; c < carries + parts; c++)
        if (c->into) {
            c->into->magnitudes += c->sums.magnitudes;
            c->into->squares += c->sums.squares;
        }
}
