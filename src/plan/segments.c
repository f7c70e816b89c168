#include "plan/segments.h"

#include <inttypes.h>
#include <string.h>

#include "ir/elements.h"
#include "ops/operator.h"
#include "query/facts.h"

/* What one cut has found out about a value. */
typedef struct findings {
    size_t cut; /* The rest is out of date unless this is the current one. */
    bool is_wanted;
    bool is_read_later; /* As far as can be told before all is lowered. */
    bool varies;        /* From run to run. What does not is left for folding. */
    value *copy;        /* In the probe. */
} findings;

typedef struct value_note {
    bool is_carried;
    size_t offset;
    findings found;
} value_note;

void segments_cover(builder *whole, segmenter *s) {
    size_t count = whole->program->value_count;
    if (count <= s->capacity)
        return;
    value_note *notes = build_alloc(whole, 2 * count, sizeof *notes);
    if (s->notes)
        memcpy(notes, s->notes, s->capacity * sizeof *notes);
    s->notes = notes;
    s->capacity = 2 * count;
}

static findings *findings_of(const segmenter *s, const value *v) {
    findings *found = &s->notes[v->id].found;
    if (found->cut != s->cuts)
        *found = (findings){.cut = s->cuts};
    return found;
}

static bool is_computed(const segmenter *s, const value *v) {
    return v->producer && !s->notes[v->id].is_carried;
}

/* Gives 1 if that adds an output to look for. */
static size_t want(const segmenter *s, const value *v) {
    findings *found = findings_of(s, v);
    bool is_new = !found->is_wanted;
    found->is_wanted = true;
    return is_new && is_computed(s, v);
}

static size_t wanted_outputs(const segmenter *s, const instruction *self) {
    size_t count = 0;
    for (int i = 0; i < self->output_count; i++)
        count += is_computed(s, self->outputs[i]) && findings_of(s, self->outputs[i])->is_wanted;
    return count;
}

typedef struct slice {
    const instruction *first; /* Or NULL. */
    size_t operands;          /* Of all its instructions. */
} slice;

/* A value from before the last cut that a new instruction reads is likely to be read again, as the
 * state of a loop is. Carrying it keeps the work linear in the number of cuts. */
static slice find_slice(const segmenter *s, const program *p, const value *asked) {
    slice found = {0};
    size_t missing = want(s, asked);
    for (const instruction *self = p->last; self && missing; self = self->previous) {
        size_t outputs = wanted_outputs(s, self);
        bool is_new = outputs && self->outputs[0]->id >= s->first_new_id;
        missing -= outputs;
        for (int i = 0; i < self->input_count; i++) {
            const value *input = self->inputs[i];
            if (input && outputs)
                missing += want(s, input);
            if (input && (!outputs || (is_new && input->id < s->first_new_id)))
                findings_of(s, input)->is_read_later = true;
        }
        if (outputs)
            found = (slice){self, found.operands + (size_t)self->input_count + MOST_OUTPUTS};
    }
    return found;
}

static void expect_reader(const segmenter *s, const edge *e) {
    const value *v = e ? s->whole->edge_values[e->index] : NULL;
    if (v)
        findings_of(s, v)->is_read_later = true;
}

static void find_later_readers(const segmenter *s, const value *asked) {
    const compilation *c = s->whole;
    for (int i = 0; asked->producer && i < asked->producer->output_count; i++)
        findings_of(s, asked->producer->outputs[i])->is_read_later = true;
    for (size_t i = 0; i < c->spec->tap_count; i++)
        expect_reader(s, c->spec->taps[i].edge);
    FOR_EACH_NODE (n, c->spec->graph) {
        const edge *output = node_first_output(n);
        if ((output && c->edge_values[output->index]) || node_has_flag(n, OPERATOR_READS_SHAPE))
            continue;
        for (int i = 0; i < n->input_count; i++)
            expect_reader(s, n->inputs[i]);
    }
}

/* Of a value that the probe does not compute. */
static value *copy_source(builder *b, compilation *probe, const segmenter *s, const value *v) {
    findings *found = findings_of(s, v);
    const value_note *note = &s->notes[v->id];
    value *copy = found->copy = build_value(b, v->dtype, &v->shape);
    size_t id = copy->id;
    *copy = *v;
    copy->id = id;
    copy->producer = NULL;
    found->varies = !v->data && !v->parameter;
    if (v->parameter)
        probe->parameters[probe->parameter_count++] = (bound_parameter){
            .parameter = v->parameter, .value = copy, .trains = parameter_trains(v->parameter)};
    else if (!v->data && note->is_carried)
        probe->inputs[probe->input_count++] = (bound_input){NULL, copy, note->offset};
    return copy;
}

static value *copy_of(builder *b, compilation *probe, const segmenter *s, const value *v) {
    value *copy = v ? findings_of(s, v)->copy : NULL;
    return copy || !v ? copy : copy_source(b, probe, s, v);
}

static void copy_inputs(builder *b, compilation *probe, const segmenter *s) {
    const compilation *c = s->whole;
    for (const bound_input *in = c->inputs; in < c->inputs + c->input_count; in++) {
        bool is_read = findings_of(s, in->value)->is_wanted && !in->value->data;
        const tn_shape *given = &tn_batch_get(c->given, in->edge->name)->shape;
        SUPPORT(b, !is_read || shape_equal(given, &in->value->shape),
                "has a shape that the data decides, so the model runs only on the batch of %" PRId64
                " that it was exported for, and not on one of %" PRId64,
                in->value->shape.dims[0], given->dims[0]);
        value *copy = is_read ? copy_source(b, probe, s, in->value) : NULL;
        probe->inputs[probe->input_count++] = (bound_input){in->edge, copy};
    }
}

static void copy_instruction(builder *b, compilation *probe, const segmenter *s,
                             const instruction *self) {
    value **inputs = build_alloc(b, (size_t)self->input_count, sizeof *inputs);
    bool varies = self->primitive->flags & PRIMITIVE_RANDOM;
    for (int i = 0; i < self->input_count; i++) {
        inputs[i] = copy_of(b, probe, s, self->inputs[i]);
        varies |= inputs[i] && findings_of(s, self->inputs[i])->varies;
    }
    b->origin = self->origin;
    const instruction *copy =
        build_instruction(b, self->primitive, self->params, inputs, self->input_count);
    for (int i = 0; i < self->output_count; i++) {
        findings *found = findings_of(s, self->outputs[i]);
        if (is_computed(s, self->outputs[i])) {
            found->copy = copy->outputs[i];
            found->varies = varies;
        }
    }
}

typedef struct tap_list {
    carried_tensor *places;
    bound_tap *bound;
    size_t count;
} tap_list;

static void carry(tap_list *taps, segmenter *s, const value *v, value *copy) {
    taps->places[taps->count] = (carried_tensor){v->id, s->carried_bytes};
    taps->bound[taps->count++].value = copy;
    s->carried_bytes += round_up(value_bytes(v), CACHE_LINE);
}

static void carry_outputs(tap_list *taps, segmenter *s, const instruction *self,
                          const value *asked) {
    for (int i = 0; i < self->output_count; i++) {
        const value *v = self->outputs[i];
        const findings *found = findings_of(s, v);
        if (v != asked && is_computed(s, v) && found->varies && found->is_read_later)
            carry(taps, s, v, found->copy);
    }
}

const carried_tensor *segments_cut_probe(builder *b, compilation *probe, segmenter *s,
                                         const program *whole, const value *asked) {
    const compilation *c = s->whole;
    s->cuts++;
    slice part = find_slice(s, whole, asked);
    find_later_readers(s, asked);

    size_t most = part.operands + 1;
    probe->inputs = build_alloc(b, c->input_count + most, sizeof *probe->inputs);
    probe->parameters = build_alloc(b, most, sizeof *probe->parameters);
    copy_inputs(b, probe, s);
    for (const instruction *self = part.first; self; self = self->next)
        if (wanted_outputs(s, self))
            copy_instruction(b, probe, s, self);
    b->origin = NULL;

    tap_list taps = {build_alloc(b, most, sizeof *taps.places),
                     build_alloc(b, most, sizeof *taps.bound)};
    carry(&taps, s, asked, copy_of(b, probe, s, asked));
    for (const instruction *self = part.first; self; self = self->next)
        if (wanted_outputs(s, self))
            carry_outputs(&taps, s, self, asked);
    plan_spec *spec = build_lasting(b, 1, sizeof *spec);
    *spec = *c->spec;
    spec->taps = build_lasting(b, spec->tap_count = taps.count, sizeof *spec->taps);
    probe->spec = spec;
    probe->taps = taps.bound;
    return memcpy(build_lasting(b, taps.count, sizeof *taps.places), taps.places,
                  taps.count * sizeof *taps.places);
}

void segments_pass_probe(segmenter *s, const program *whole, const carried_tensor *taps,
                         size_t count, size_t carried_bytes) {
    for (size_t i = 1; i < count; i++)
        s->notes[taps[i].id] = (value_note){.is_carried = true, .offset = taps[i].offset};
    s->carried_bytes = carried_bytes;
    s->first_new_id = whole->value_count;
}

static bool *find_read_values(builder *b, const compilation *c) {
    bool *is_read = build_alloc(b, b->program->value_count, sizeof *is_read);
    FOR_EACH_INSTRUCTION (self, b->program)
        for (int i = 0; i < self->input_count; i++)
            if (self->inputs[i])
                is_read[self->inputs[i]->id] = true;
    for (size_t i = 0; i < c->spec->tap_count; i++)
        is_read[c->taps[i].value->id] = true;
    return is_read;
}

/* What depends on a parameter that trains is computed again, since gradients go through it. */
void segments_cut_rest(builder *whole, segmenter *s) {
    compilation *c = s->whole;
    segments_cover(whole, s);
    size_t count = c->input_count;
    bound_input *inputs = build_alloc(whole, count + whole->program->value_count, sizeof *inputs);
    memcpy(inputs, c->inputs, count * sizeof *inputs);
    FOR_EACH_INSTRUCTION (self, whole->program)
        for (int i = 0; i < self->output_count; i++) {
            value *v = self->outputs[i];
            if (s->notes[v->id].is_carried && !v->learns) {
                inputs[count++] = (bound_input){NULL, v, s->notes[v->id].offset};
                build_detach(whole, v);
            }
        }
    pass_remove_unused(whole, c);
    const bool *is_read = find_read_values(whole, c);
    c->inputs = inputs;
    c->input_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_read[inputs[i].value->id] || inputs[i].value->data)
            inputs[i].value = NULL;
        if (inputs[i].edge || inputs[i].value)
            inputs[c->input_count++] = inputs[i];
    }
}
