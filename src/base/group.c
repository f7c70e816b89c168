#include "base/group.h"

#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/cores.h"
#include "base/digest.h"
#include "base/launcher.h"
#include "base/memory.h"
#include "base/options.h"

typedef struct attendance {
    int32_t topic, status;
    uint64_t note[NOTE_BYTES / sizeof(uint64_t)];
} attendance;

typedef struct group {
    tn_collectives table;
    tn_ranks *record;
    attendance *all;
    /* Once this is not TN_OK there are no more exchanges, and `reason` says why. */
    tn_status ending;
    char reason[ERROR_CAPACITY];
    bool closed;
} group;

static const char *const ACTIVITIES[] = {
    [TOPIC_JOIN] = "joining the job",         [TOPIC_LEAVE] = "leaving the job",
    [TOPIC_CALLER] = "in tn_context_agree()", [TOPIC_FILE] = "reading or writing a file",
    [TOPIC_BATCH] = "loading a batch",        [TOPIC_FORWARD] = "in a forward pass",
    [TOPIC_MODEL] = "comparing models",       [TOPIC_BACKWARD] = "in a backward pass",
    [TOPIC_SCORE] = "scoring a model",        [TOPIC_PROGRESS] = "reporting progress",
    [TOPIC_STATISTICS] = "measuring layers",  [TOPIC_SOLUTION] = "solving layers"};

void tn_collectives_init(tn_collectives *table, size_t size) {
    options_write_defaults(table, size, &(tn_collectives){.ranks = 1}, sizeof *table);
}

static tn_status end_with(group *g, tn_status status) {
    snprintf(g->reason, sizeof g->reason, "%s", tn_last_error());
    return g->ending = status;
}

static tn_status check_alive(const group *g) {
    return g->ending == TN_OK ? TN_OK : FAIL(g->ending, "%s", g->reason);
}

static tn_status account(group *g, double since, size_t bytes, tn_status status) {
    g->record->bytes += bytes;
    g->record->waiting_seconds += seconds_now() - since;
    if (status == TN_OK)
        return TN_OK;
    return end_with(g, FAIL(status, "rank %d has lost touch with the other ranks", g->table.rank));
}

static tn_status broadcast(group *g, void *data, size_t bytes, int root) {
    TRY(check_alive(g));
    double since = seconds_now();
    return account(g, since, bytes, g->table.broadcast(data, bytes, root, g->table.payload));
}

tn_status group_broadcast_from(const tn_context *context, int rank, void *data, size_t bytes) {
    return context->group && bytes ? broadcast(context->group, data, bytes, rank) : TN_OK;
}

tn_status group_broadcast(const tn_context *context, void *data, size_t bytes) {
    return group_broadcast_from(context, 0, data, bytes);
}

static tn_status start_sum(group *g, float *values, size_t count) {
    TRY(check_alive(g));
    double since = seconds_now();
    return account(g, since, count * sizeof *values,
                   g->table.start_sum(values, count, g->table.payload));
}

tn_status group_start_sum(const tn_context *context, float *values, size_t count) {
    group *g = context->group;
    if (!g || !count)
        return TN_OK;
    g->record->gradient_bytes += count * sizeof *values;
    return start_sum(g, values, count);
}

tn_status sum_over_ranks(const tn_context *context, float *values, size_t count) {
    TRY(context->group && count ? start_sum(context->group, values, count) : TN_OK);
    return group_advance(context, true);
}

tn_status group_advance(const tn_context *context, bool wait) {
    group *g = context->group;
    if (!g || !g->table.advance)
        return TN_OK;
    TRY(check_alive(g));
    double since = seconds_now();
    return account(g, since, 0, g->table.advance(wait, g->table.payload));
}

void group_count_step(const tn_context *context, uint64_t bytes, uint64_t buckets) {
    context->group->record->step_bytes = bytes;
    context->group->record->step_buckets = buckets;
}

static tn_status hear_failure(group *g, int rank) {
    char message[ERROR_CAPACITY] = "";
    snprintf(message, sizeof message, "%s", tn_last_error());
    TRY(broadcast(g, message, sizeof message, rank));
    tn_status status = (tn_status)g->all[rank].status;
    return rank ? FAIL(status, "rank %d: %s", rank, message) : FAIL(status, "%s", message);
}

static const char *activity(const attendance *a) {
    return (size_t)a->topic < COUNT_OF(ACTIVITIES) ? ACTIVITIES[a->topic] : "another thinnet";
}

tn_status group_meet(const tn_context *context, topic about, tn_status status, const void *note,
                     size_t bytes) {
    group *g = context->group;
    if (g->ending != TN_OK)
        return status != TN_OK ? status : check_alive(g);
    attendance own = {about, status};
    if (bytes)
        memcpy(own.note, note, bytes);
    double since = seconds_now();
    TRY(account(g, since, sizeof own, g->table.gather(&own, g->all, sizeof own, g->table.payload)));
    int failed = -1, astray = 0;
    for (int rank = g->table.ranks - 1; rank >= 0; rank--) {
        failed = g->all[rank].status != TN_OK ? rank : failed;
        astray = g->all[rank].topic != g->all[0].topic ? rank : astray;
    }
    status = failed < 0 ? TN_OK : hear_failure(g, failed);
    if (astray && (status == TN_OK || status == TN_END))
        status = FAIL(TN_ERROR_MISMATCH,
                      "the ranks are out of step: rank 0 is %s, while rank %d is %s; all must make "
                      "the same calls",
                      activity(&g->all[0]), astray, activity(&g->all[astray]));
    return astray ? end_with(g, status) : status;
}

const void *group_note(const tn_context *context, int rank) {
    return context->group->all[rank].note;
}

tn_status group_agree(const tn_context *context, topic about, tn_status status) {
    return context->group ? group_meet(context, about, status, NULL, 0) : status;
}

tn_status group_follow(const tn_context *context, topic about, tn_status status, void *note,
                       size_t bytes) {
    if (!context->group)
        return status;
    TRY(group_meet(context, about, status, note, bytes));
    memcpy(note, group_note(context, 0), bytes);
    return TN_OK;
}

typedef struct introduction {
    uint32_t version, machine;
    int threads, cores;
} introduction;

static introduction introduce(const tn_context *context) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return (introduction){digest_text(0, tn_version()), digest_text(0, host), context->threads,
                          (int)sysconf(_SC_NPROCESSORS_ONLN)};
}

/* Sums depend on the thread count in their last bits, so all ranks must have the same. */
static tn_status settle_threads(tn_context *context, bool chose_threads) {
    introduction own = introduce(context);
    TRY(group_meet(context, TOPIC_JOIN, TN_OK, &own, sizeof own));
    int neighbours = 0;
    for (int rank = 0; rank < context->ranks.count; rank++) {
        const introduction *other = group_note(context, rank);
        if (other->version != own.version)
            return FAIL(TN_ERROR_MISMATCH, "rank %d runs another version of thinnet than %s", rank,
                        tn_version());
        neighbours += other->machine == own.machine;
    }
    int fair_share = MAX(own.cores / MAX(neighbours, 1), 1);
    if (!chose_threads && own.threads < fair_share && own.threads == cores_allowed())
        context_log(context, TN_LOG_NOTE,
                    "each rank may use only %d of the %d cores that it could have; with Open MPI, "
                    "--bind-to none lifts that",
                    own.threads, fair_share);
    own.threads = chose_threads ? own.threads : MIN(own.threads, fair_share);
    TRY(group_meet(context, TOPIC_JOIN, TN_OK, &own, sizeof own));
    for (int rank = 0; rank < context->ranks.count; rank++)
        own.threads = MIN(own.threads, ((const introduction *)group_note(context, rank))->threads);
    context->threads = own.threads;
    return TN_OK;
}

tn_status group_join(tn_context *context, const tn_context_options *options) {
    tn_collectives table = {.ranks = 1};
    context->ranks.count = 1;
    if (options->collectives)
        TRY(options_read(&table, sizeof table, options->collectives, "tn_collectives"));
    else if (options->mpi)
        TRY(launcher_connect(&table));
    if (options->collectives && (table.rank < 0 || table.rank >= table.ranks || !table.gather ||
                                 !table.broadcast || !table.start_sum))
        return FAIL(TN_ERROR_ARGUMENT, "a table of collectives needs `gather`, `broadcast`, "
                                       "`start_sum`, and a `rank` from 0 to below `ranks`");
    if (!table.gather)
        return TN_OK;
    group *g = context->group = mem_alloc(1, sizeof *g);
    if (!g)
        return TN_ERROR_MEMORY;
    context->ranks = (tn_ranks){table.rank, table.ranks};
    *g = (group){table, &context->ranks, mem_alloc((size_t)table.ranks, sizeof *g->all)};
    return g->all ? settle_threads(context, options->threads != 0) : end_with(g, TN_ERROR_MEMORY);
}

const tn_ranks *tn_context_ranks(const tn_context *context) {
    return context ? &context->ranks : NULL;
}

static tn_status agree_for_caller(tn_context *context, topic about, tn_status status,
                                  const char *message) {
    REQUIRE_ARGUMENT(context);
    if (status != TN_OK && message)
        error_write("%s", message);
    return group_agree(context, about, status);
}

tn_status tn_context_agree(tn_context *context, tn_status status, const char *message) {
    return agree_for_caller(context, TOPIC_CALLER, status, message);
}

tn_status tn_context_leave(tn_context *context, tn_status status, const char *message) {
    status = agree_for_caller(context, TOPIC_LEAVE, status, message);
    group *g = context ? context->group : NULL;
    if (!g || g->closed)
        return status;
    g->closed = true;
    g->ending = TN_ERROR_ARGUMENT;
    snprintf(g->reason, sizeof g->reason, "this context has left its job");
    if (g->table.close)
        g->table.close(g->table.payload);
    return status;
}

void group_free(tn_context *context) {
    if (!context->group)
        return;
    char kept[ERROR_CAPACITY];
    snprintf(kept, sizeof kept, "%s", tn_last_error());
    tn_context_leave(context, TN_OK, NULL);
    error_write("%s", kept);
    mem_free(context->group->all);
    mem_free(context->group);
}
