/* The processor's back end: which family of kernels takes an instruction. */
#include <string.h>

#include "backend/timesheet.h"
#include "base/checked.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/memory.h"
#include "cpu/cpu.h"
#include "cpu/direct/direct.h"
#include "cpu/dnnl/onednn.h"
#include "cpu/integer/integer.h"
#include "cpu/peak.h"
#include "cpu/recurrent/recurrent.h"
#include "cpu/simd/simd.h"
#include "cpu/sparse/sparse.h"
#include "cpu/update/update.h"

typedef struct cpu_backend {
    backend table;
    cpu_isa isa;
} cpu_backend;

/* Of the back end or its target. */
static cpu_isa isa_of(const void *self) {
    return ((const cpu_backend *)self)->isa;
}

static void destroy(backend *self) {
    timesheet_free(self->timesheet);
    lock_end(&self->compiling);
    lock_end(&self->bookkeeping);
    mem_free(self);
}

static void *allocate(backend *self, size_t bytes) {
    (void)self;
    return mem_alloc_pages(bytes);
}

static void release(backend *self, void *buffer) {
    (void)self;
    mem_free_pages(buffer);
}

static void upload(backend *self, void *buffer, const void *host, size_t bytes) {
    (void)self;
    if (bytes)
        memcpy(buffer, host, bytes);
}

static _Thread_local float_mode outside;

/* Optimizer moments and small gradients decay into subnormal numbers, which are many times slower
 * to compute with. The pool's threads take the mode of the one that gives them work. */
static void enter(backend *self) {
    (void)self;
    outside = float_mode_get();
    float_mode_set(outside | FLUSH_SUBNORMALS);
}

static void leave(backend *self) {
    (void)self;
    float_mode_set(outside);
}

static bool prefers_sparse(const program_target *self, const conv_params *conv, bool training) {
    return sparse_is_faster(conv, training, isa_of(self));
}

static bool joins_gradients(const program_target *self, const conv_params *conv) {
    return sparse_joins_gradients(conv, isa_of(self));
}

static bool takes_integers(const program_target *self, const integer_conv_params *conv,
                           bool residual) {
    return integer_takes(conv, residual, isa_of(self));
}

/* The first family to take an instruction has it. oneDNN serves only training, since its kernels
 * take milliseconds to generate for each new shape and keep weights in layouts of their own. */
static tn_status prepare(backend *self, kernel *out, const instruction *what, bool training) {
    static tn_status (*const families[])(kernel *, const instruction *, cpu_isa, int) = {
        sparse_prepare,  direct_prepare,    direct_prepare_stack,
        integer_prepare, recurrent_prepare, simd_prepare};
    if (training && !direct_beats_onednn(what, self->threads))
        TRY(onednn_prepare(out, what, isa_of(self), self->threads));
    for (size_t i = 0; i < COUNT_OF(families) && !out->run; i++)
        TRY(families[i](out, what, isa_of(self), self->threads));
    if (!out->run)
        *out = (kernel){.name = "reference", .run = what->primitive->reference};
    return TN_OK;
}

static void update(backend *self, const struct update_job *jobs, size_t count) {
    double start = timesheet_clock(self->timesheet);
    cpu_update(jobs, count, isa_of(self), self->threads);
    if (self->timesheet)
        timesheet_add_update(self->timesheet, start);
}

static double measure_peak(backend *self, bool integers) {
    return cpu_measure_peak(isa_of(self), integers, self->threads);
}

tn_status cpu_backend_new(backend **out, int threads, cpu_isa isa) {
    cpu_backend *self = mem_alloc(1, sizeof *self);
    if (!self)
        return TN_ERROR_MEMORY;
    self->table = (backend){.target = {prefers_sparse, joins_gradients, takes_integers},
                            .threads = threads,
                            .destroy = destroy,
                            .allocate = allocate,
                            .release = release,
                            .upload = upload,
                            .enter = enter,
                            .leave = leave,
                            .prepare = prepare,
                            .update = update,
                            .measure_peak = measure_peak};
    lock_init(&self->table.compiling);
    lock_init(&self->table.bookkeeping);
    self->isa = isa;
    *out = &self->table;
    return TN_OK;
}
