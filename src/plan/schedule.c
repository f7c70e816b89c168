#include "plan/schedule.h"

#include <string.h>

enum {
    /* A smaller constant is copied into each schedule. */
    SHARED_CONSTANT_BYTES = 256,
    RECENT_FORMS = 16
};

typedef struct scheduler {
    schedule *schedule;
    backend *device;
    compilation *compilation;
    memory_map map;
    const tn_tensor *forms[RECENT_FORMS];
    size_t form_count;
} scheduler;

static tn_status copy_constant(prepared *out, void *payload) {
    const value *v = payload;
    TRY(prepared_allocate(out, value_bytes(v)));
    memcpy(out->data, v->data, value_bytes(v));
    return TN_OK;
}

static const void *lasting_copy(builder *b, const void *data, size_t bytes) {
    return memcpy(build_lasting(b, bytes, 1), data, bytes);
}

static void keep_constant(builder *b, value *v) {
    if (!v || !v->data || v->lasts)
        return;
    if (value_bytes(v) < SHARED_CONSTANT_BYTES) {
        v->data = lasting_copy(b, v->data, value_bytes(v));
    } else {
        weight_key key = {2, {value_identity(v), value_bytes(v)}};
        build_try(b, weights_get(&v->data, b->program->weights, &key, copy_constant, v));
    }
    v->lasts = true;
}

static bool has_work(const instruction *self) {
    size_t elements = 0;
    for (int i = 0; i < self->output_count; i++)
        elements += value_count(self->outputs[i]);
    return !(self->primitive->flags & PRIMITIVE_VIEW) && (elements || !self->output_count);
}

static void add_step(builder *b, const scheduler *job, instruction *self) {
    schedule *s = job->schedule;
    step *next = &s->steps[s->step_count];
    self->params = (void *)lasting_copy(b, self->params, self->primitive->params_size);
    *next = (step){.params = self->params,
                   .input_count = self->input_count,
                   .output_count = self->output_count,
                   .stage = self->stage};
    build_try(b, job->device->prepare(job->device, &next->kernel, self, s->spec->training));
    next->description = timesheet_describe(s->step_count++, self, next->kernel.name);
    s->most_inputs = MAX(s->most_inputs, self->input_count);
    s->scratch_bytes = MAX(s->scratch_bytes, next->kernel.scratch_bytes);
    s->own_bytes += next->kernel.state_bytes;
}

static void choose_kernels(builder *b, const scheduler *job) {
    size_t count = 0;
    FOR_EACH_INSTRUCTION (self, b->program)
        count += has_work(self);
    job->schedule->steps = build_lasting(b, count, sizeof(step));
    FOR_EACH_INSTRUCTION (self, b->program) {
        b->origin = self->origin;
        for (int i = 0; i < self->input_count; i++)
            keep_constant(b, self->inputs[i]);
        if (has_work(self))
            add_step(b, job, self);
    }
    b->origin = NULL;
}

static const tn_tensor *form_of(builder *b, scheduler *job, const value *v) {
    for (size_t i = 0; i < MIN(job->form_count, (size_t)RECENT_FORMS); i++)
        if (job->forms[i]->dtype == v->dtype && shape_equal(&job->forms[i]->shape, &v->shape))
            return job->forms[i];
    tn_tensor form = {.dtype = v->dtype, .shape = v->shape};
    return job->forms[job->form_count++ % RECENT_FORMS] = lasting_copy(b, &form, sizeof form);
}

static operand operand_of(builder *b, scheduler *job, const value *v) {
    static const tn_tensor absent = {0};
    return v ? (operand){form_of(b, job, v), job->map.locations[v->id]}
             : (operand){&absent, {IN_CONSTANT, .constant = NULL}};
}

static const operand *operands_of(builder *b, scheduler *job, value *const *values, int count) {
    operand *all = build_lasting(b, (size_t)count, sizeof *all);
    for (int i = 0; i < count; i++)
        all[i] = operand_of(b, job, values[i]);
    return all;
}

static scheduled_input input_of(builder *b, scheduler *job, const bound_input *in) {
    scheduled_input placed = {in->edge ? in->edge->name : NULL, operand_of(b, job, in->value),
                              in->carried_at};
    if (!in->value) {
        const tn_tensor *given = tn_batch_get(job->compilation->given, placed.name);
        placed.operand.form = form_of(b, job, &(value){given->dtype, given->shape});
    }
    return placed;
}

static void place_operands(builder *b, scheduler *job) {
    schedule *s = job->schedule;
    const compilation *c = job->compilation;
    step *next = s->steps;
    FOR_EACH_INSTRUCTION (self, b->program)
        if (has_work(self)) {
            next->in = operands_of(b, job, self->inputs, self->input_count);
            next++->out = operands_of(b, job, self->outputs, self->output_count);
        }
    s->inputs = build_lasting(b, s->input_count = c->input_count, sizeof *s->inputs);
    for (size_t i = 0; i < c->input_count; i++)
        s->inputs[i] = input_of(b, job, &c->inputs[i]);
    s->taps = build_lasting(b, s->spec->tap_count, sizeof *s->taps);
    for (size_t i = 0; i < s->spec->tap_count; i++)
        s->taps[i] = (scheduled_tap){operand_of(b, job, c->taps[i].value),
                                     operand_of(b, job, c->taps[i].gradient).location};
}

static void explain_gradient(builder *b, schedule *s, const bound_parameter *bound) {
    const node *n = bound->blocker;
    char *reason =
        bound->gradient
            ? ""
            : region_format(&s->memory,
                            "%s \"%s\" stands between it and the loss, and has no gradient",
                            n->op_type, n->name);
    build_try(b, reason ? name_map_put(&s->missing_gradients, bound->parameter->info.name, reason)
                        : TN_ERROR_MEMORY);
}

static void note_parameters(builder *b, schedule *s, const compilation *c) {
    s->assumptions = build_lasting(b, c->parameter_count, sizeof *s->assumptions);
    for (size_t i = 0; i < c->parameter_count; i++) {
        const bound_parameter *bound = &c->parameters[i];
        const parameter *p = bound->parameter;
        s->assumptions[s->assumption_count++] =
            (assumption){p, p->version, p->mask_version, bound->value->data != NULL, bound->trains};
        if (bound->gradient || bound->blocker)
            explain_gradient(b, s, bound);
    }
}

void schedule_fill(builder *b, schedule *s, backend *device, compilation *c) {
    scheduler job = {s, device, c};
    s->spec = c->spec;
    optimize_program(b, c);
    choose_kernels(b, &job);
    for (size_t i = 0; i < s->spec->tap_count; i++)
        keep_constant(b, c->taps[i].value);
    job.map = allocate_values(b, c, s->scratch_bytes, device->threads);
    s->arena_bytes = job.map.arena_bytes;
    place_operands(b, &job);
    note_parameters(b, s, c);
    s->own_bytes += s->memory.bytes;
}

tn_status schedule_new(schedule **out, backend *device, const plan_spec *spec) {
    schedule *s = *out = mem_alloc(1, sizeof *s);
    if (!s)
        return TN_ERROR_MEMORY;
    *s = (schedule){.spec = spec,
                    .weights = {.cache = &device->weights},
                    .quantizer_version = spec->graph->quantizer_version,
                    .most_inputs = PADDED_OPERANDS};
    return TN_OK;
}

void schedule_free(schedule *s) {
    for (size_t i = 0; i < s->step_count; i++)
        if (s->steps[i].kernel.destroy)
            s->steps[i].kernel.destroy(s->steps[i].kernel.state);
    weights_release(&s->weights);
    name_map_release(&s->missing_gradients);
    region_release(&s->memory);
    mem_free(s);
}

bool schedule_fits(const schedule *s, const tn_batch *inputs) {
    for (const scheduled_input *in = s->inputs; in < s->inputs + s->input_count; in++) {
        const tn_tensor *given = in->name ? tn_batch_get(inputs, in->name) : in->operand.form;
        if (!given || given->dtype != in->operand.form->dtype ||
            !shape_equal(&given->shape, &in->operand.form->shape))
            return false;
    }
    return true;
}

bool schedule_is_current(const schedule *s) {
    if (s->quantizer_version != s->spec->graph->quantizer_version)
        return false; /* The parameters of a learned range may be gone. */
    for (size_t i = 0; i < s->assumption_count; i++) {
        const assumption *then = &s->assumptions[i];
        const parameter *now = then->parameter;
        if (now->mask_version != then->mask_version ||
            (s->spec->training && parameter_trains(now) != then->trains) ||
            (then->is_constant && now->version != then->version))
            return false;
    }
    return true;
}
