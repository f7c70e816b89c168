#include "backend/timesheet.h"
#include "plan/compiled.h"

static void *address_of(const plan *p, const value *v) {
    const location *at = &p->map.locations[v->id];
    switch (at->kind) {
    case IN_ARENA: return p->workspace->arena + at->offset;
    case IN_CONSTANT: return (void *)at->constant;
    case IN_PARAMETER: return (void *)at->parameter->values;
    case IN_GRADIENT: return at->parameter->gradient;
    }
    return NULL;
}

static tn_status run_step(plan *p, step *s) {
    const instruction *self = s->instruction;
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i])
            s->in[i].data = address_of(p, self->inputs[i]);
    for (int i = 0; i < self->output_count; i++)
        s->out[i].data = address_of(p, self->outputs[i]);
    tn_status status = s->kernel.run(&(kernel_call){.params = self->params,
                                                    .in = s->in,
                                                    .out = s->out,
                                                    .input_count = self->input_count,
                                                    .output_count = self->output_count,
                                                    .state = s->kernel.state,
                                                    .scratch = p->workspace->arena,
                                                    .scratch_room = p->map.scratch_bytes,
                                                    .threads = p->workspace->backend->threads,
                                                    .random_key = p->random_key});
    if (status != TN_OK && self->origin)
        error_prefix("%s \"%s\"", self->origin->op_type, self->origin->name);
    if (self->stage == STAGE_STATISTICS && self->inputs[0])
        parameter_edit(self->inputs[0]->parameter);
    return status;
}

static tn_status time_step(plan *p, step *s, timesheet *sheet) {
    double start = timesheet_clock(sheet);
    TRY(run_step(p, s));
    return timesheet_add(sheet, (size_t)(s - p->steps), s->instruction, s->kernel.name, start);
}

static void report_gradients(const plan *p, const instruction *self, gradient_watcher *watch,
                             void *payload) {
    for (int i = 0; i < self->output_count; i++) {
        const location *at = &p->map.locations[self->outputs[i]->id];
        if (at->kind == IN_GRADIENT)
            watch(at->parameter, payload);
    }
    watch(NULL, payload);
}

static tn_status run_stage(plan *p, stage wanted, gradient_watcher *watch, void *payload) {
    backend *device = p->workspace->backend;
    tn_status status = TN_OK;
    device->enter(device);
    for (size_t i = 0; i < p->step_count && status == TN_OK; i++) {
        step *s = &p->steps[i];
        if (s->instruction->stage != wanted)
            continue;
        status = device->timesheet ? time_step(p, s, device->timesheet) : run_step(p, s);
        if (watch)
            report_gradients(p, s->instruction, watch, payload);
    }
    device->leave(device);
    return status;
}

static tn_status reserve_arena(workspace *shared, size_t bytes) {
    if (shared->arena && shared->bytes >= bytes)
        return TN_OK;
    shared->backend->release(shared->backend, shared->arena);
    shared->arena = shared->backend->allocate(shared->backend, bytes);
    shared->bytes = bytes;
    return shared->arena ? TN_OK : TN_ERROR_MEMORY;
}

tn_status plan_forward(plan *p, const tn_batch *inputs, uint64_t random_key) {
    const compilation *c = &p->compilation;
    backend *device = p->workspace->backend;
    TRY(reserve_arena(p->workspace, p->map.arena_bytes));
    for (const bound_input *in = c->inputs; in < c->inputs + c->input_count; in++)
        if (value_bytes(in->value))
            device->upload(device, address_of(p, in->value),
                           tn_batch_get(inputs, in->edge->name)->data, value_bytes(in->value));
    for (size_t i = 0; i < c->spec->tap_count; i++)
        p->taps[i].data = address_of(p, c->taps[i].value);
    p->random_key = random_key;
    return run_stage(p, STAGE_FORWARD, NULL, NULL);
}

const tn_tensor *plan_tap(const plan *p, size_t index) {
    return &p->taps[index];
}

float *plan_tap_gradient(const plan *p, size_t index) {
    const value *gradient = p->compilation.taps[index].gradient;
    return gradient ? address_of(p, gradient) : NULL;
}

tn_status plan_backward(plan *p) {
    return run_stage(p, STAGE_BACKWARD, NULL, NULL);
}

tn_status plan_backward_watched(plan *p, gradient_watcher *watch, void *payload) {
    return run_stage(p, STAGE_BACKWARD, watch, payload);
}

bool plan_moves_statistics(const plan *p) {
    for (size_t i = 0; i < p->step_count; i++)
        if (p->steps[i].instruction->stage == STAGE_STATISTICS)
            return true;
    return false;
}

tn_status plan_update_statistics(plan *p) {
    return run_stage(p, STAGE_STATISTICS, NULL, NULL);
}
