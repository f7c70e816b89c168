/* Runs a schedule's steps on a plan's arena. */
#include <string.h>

#include "graph/dtype.h"
#include "plan/decider.h"
#include "plan/schedule.h"

enum {
    MOST_SPARE_BYTES = 64 << 20
};

static void *address_of(const plan *p, const location *at) {
    switch (at->kind) {
    case IN_ARENA: return p->arena + at->offset;
    case IN_CONSTANT: return (void *)at->constant;
    case IN_PARAMETER: return (void *)at->parameter->values;
    case IN_GRADIENT: return at->parameter->gradient;
    }
    return NULL;
}

/* Up to `padded`, those that the step lacks have no data. */
static void bind(tn_tensor *to, const plan *p, const operand *from, int count, int padded) {
    for (int i = 0; i < count; i++) {
        to[i] = *from[i].form;
        to[i].data = address_of(p, &from[i].location);
    }
    if (count < padded)
        memset(to + count, 0, (size_t)(padded - count) * sizeof *to);
}

static tn_status run_step(plan *p, const step *s) {
    tn_tensor out[MOST_OUTPUTS];
    bind(p->arguments, p, s->in, s->input_count, PADDED_OPERANDS);
    bind(out, p, s->out, s->output_count, MOST_OUTPUTS);
    if (s->stage == STAGE_STATISTICS && s->in[0].location.kind == IN_PARAMETER)
        p->arguments[0].data = parameter_edit(s->in[0].location.parameter);
    tn_status status = s->kernel.run(&(kernel_call){.params = s->params,
                                                    .in = p->arguments,
                                                    .out = out,
                                                    .input_count = s->input_count,
                                                    .output_count = s->output_count,
                                                    .state = s->kernel.state,
                                                    .scratch = p->arena,
                                                    .scratch_room = p->schedule->scratch_bytes,
                                                    .random_key = p->random_key});
    const tn_kernel_time *about = &s->description.time;
    if (status != TN_OK && *about->op_type)
        error_prefix("%s \"%s\"", about->op_type, about->layer);
    return status;
}

static tn_status time_step(plan *p, const step *s, timesheet *sheet) {
    double start = timesheet_clock(sheet);
    TRY(run_step(p, s));
    double seconds = timesheet_clock(sheet) - start;
    lock_take(&p->backend->bookkeeping);
    tn_status status = timesheet_add(sheet, &s->description, seconds);
    lock_give(&p->backend->bookkeeping);
    return status;
}

static void report_gradients(const step *s, gradient_watcher *watch, void *payload) {
    for (int i = 0; i < s->output_count; i++)
        if (s->out[i].location.kind == IN_GRADIENT)
            watch(s->out[i].location.parameter, payload);
    watch(NULL, payload);
}

static tn_status run_stage(plan *p, stage wanted, gradient_watcher *watch, void *payload) {
    backend *device = p->backend;
    tn_status status = TN_OK;
    device->enter(device);
    for (size_t i = 0; i < p->schedule->step_count && status == TN_OK; i++) {
        const step *s = &p->schedule->steps[i];
        if (s->stage != wanted)
            continue;
        status = device->timesheet ? time_step(p, s, device->timesheet) : run_step(p, s);
        if (watch)
            report_gradients(s, watch, payload);
    }
    device->leave(device);
    return status;
}

/* A new arena costs a page fault for each page that is used, and nothing for the others. So
 * inference leaves room for longer inputs. */
static tn_status reserve_arena(plan *p) {
    size_t bytes = p->schedule->arena_bytes;
    if (p->arena && p->arena_bytes >= bytes)
        return TN_OK;
    if (!p->schedule->spec->training)
        bytes += MIN(3 * bytes, (size_t)MOST_SPARE_BYTES);
    p->backend->release(p->backend, p->arena);
    p->arena = p->backend->allocate(p->backend, bytes);
    p->arena_bytes = bytes;
    return p->arena ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status run_forward(plan *p, const tn_batch *inputs) {
    const schedule *s = p->schedule;
    TRY(reserve_arena(p));
    for (const scheduled_input *in = s->inputs; in < s->inputs + s->input_count; in++) {
        const operand *x = &in->operand;
        if (x->location.kind == IN_ARENA)
            p->backend->upload(p->backend, address_of(p, &x->location),
                               in->name ? tn_batch_get(inputs, in->name)->data
                                        : p->carried + in->carried_at,
                               tensor_bytes(x->form));
    }
    return run_stage(p, STAGE_FORWARD, NULL, NULL);
}

tn_status plan_run_probe(plan *p, const tn_batch *inputs) {
    const schedule *s = p->schedule;
    TRY(mem_reserve(&p->carried, &p->carried_capacity, s->carried_bytes, 1));
    TRY(mem_reserve(&p->arguments, &p->argument_capacity, (size_t)s->most_inputs,
                    sizeof *p->arguments));
    TRY(run_forward(p, inputs));
    for (size_t i = 0; i < s->spec->tap_count; i++) {
        const operand *y = &s->taps[i].operand;
        memcpy(p->carried + s->carried[i].offset, address_of(p, &y->location),
               tensor_bytes(y->form));
    }
    return TN_OK;
}

tn_status plan_forward(plan *p, const tn_batch *inputs, uint64_t random_key) {
    const schedule *s = p->schedule;
    p->random_key = random_key;
    if (takes_decisions(p->backend, s->spec))
        TRY(decider_extend(&inputs, p->backend->decider, s->spec->graph));
    TRY(run_forward(p, inputs));
    for (size_t i = 0; i < s->spec->tap_count; i++)
        p->taps[i].data = address_of(p, &s->taps[i].operand.location);
    return TN_OK;
}

const tn_tensor *plan_tap(const plan *p, size_t index) {
    return &p->taps[index];
}

float *plan_tap_gradient(const plan *p, size_t index) {
    return address_of(p, &p->schedule->taps[index].gradient);
}

tn_status plan_backward(plan *p) {
    return run_stage(p, STAGE_BACKWARD, NULL, NULL);
}

tn_status plan_backward_watched(plan *p, gradient_watcher *watch, void *payload) {
    return run_stage(p, STAGE_BACKWARD, watch, payload);
}

bool plan_moves_statistics(const plan *p) {
    for (size_t i = 0; i < p->schedule->step_count; i++)
        if (p->schedule->steps[i].stage == STAGE_STATISTICS)
            return true;
    return false;
}

tn_status plan_update_statistics(plan *p) {
    return run_stage(p, STAGE_STATISTICS, NULL, NULL);
}

bool plan_is_current(const plan *p) {
    return schedule_is_current(p->schedule);
}

const char *plan_missing_gradient(const plan *p, const parameter *wanted) {
    const char *reason = name_map_get(&p->schedule->missing_gradients, wanted->info.name);
    if (!reason)
        return "it is on a branch that feeds no output with a loss";
    return *reason ? reason : NULL;
}

size_t plan_bytes(const plan *p) {
    return p->schedule->arena_bytes + p->schedule->own_bytes + p->schedule->weights.bytes;
}

const char *plan_kernel_name(const plan *p, size_t index) {
    return index < p->schedule->step_count ? p->schedule->steps[index].kernel.name : NULL;
}
