#include "compress/refine/outline.h"

#include "model/survey.h"
#include "ops/elementwise.h"
#include "ops/layers/survivors.h"
#include "ops/movement.h"
#include "plan/compilation.h"
#include "query/facts.h"

enum {
    /* Without data, open sizes are taken as this. Only the channels matter then. */
    STAND_IN_SIZE = 224
};

const instruction *outline_reader(const outline *o, const value *v) {
    return o->uses[v->id] == 1 ? o->readers[v->id] : NULL;
}

int trail_axis(const trail *t) {
    const tn_shape *shape = &t->at->shape;
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        if (shape->dims[axis] == t->channels &&
            shape_product(shape, axis + 1, shape->rank) == t->run)
            return axis;
    return -1;
}

void trail_move(trail *t, const value *to, int axis) {
    t->at = to;
    t->run = shape_product(&to->shape, axis + 1, to->shape.rank);
}

const instruction *trail_advance(const outline *o, trail *t) {
    for (;;) {
        const instruction *next = outline_reader(o, t->at);
        if (next && next->primitive == &prim_reshape) {
            t->at = next->outputs[0];
        } else if (next && next->primitive == &prim_transpose && trail_axis(t) >= 0) {
            int axis = 0;
            while (((const transpose_params *)next->params)->order[axis] != trail_axis(t))
                axis++;
            trail_move(t, next->outputs[0], axis);
        } else {
            return next;
        }
    }
}

/* The parameter whose elements `v` has, in their order, if they go nowhere else. */
static parameter *own_parameter(const outline *o, const value *v) {
    while (outline_reader(o, v) &&
           (produced_by(v, &prim_reshape) || produced_by(v, &prim_spread_survivors)))
        v = v->producer->inputs[0];
    return outline_reader(o, v) ? v->parameter : NULL;
}

static parameter *own_bias(const outline *o, const value *v) {
    parameter *p = own_parameter(o, v);
    return p && !p->positions ? p : NULL;
}

static void find_bias(const outline *o, weight_layer *l) {
    const value *given = l->product->inputs[CONV_BIAS];
    if (given) {
        l->bias = own_bias(o, given);
        l->foreign_bias = !l->bias;
        return;
    }
    l->foreign_bias = node_input(l->node, 2) != NULL;
    trail t = l->result;
    const instruction *sum = trail_advance(o, &t);
    int axis = trail_axis(&t);
    if (!sum || sum->primitive != &prim_binary || axis < 0 ||
        ((const binary_params *)sum->params)->kind != BINARY_ADD)
        return;
    const value *addend = sum->inputs[sum->inputs[0] == t.at];
    if (addend->shape.dims[axis] != l->outputs || (int64_t)value_count(addend) != l->outputs)
        return;
    l->bias = own_bias(o, addend);
    if (l->bias) {
        l->foreign_bias = false;
        trail_move(&l->result, sum->outputs[0], axis);
    }
}

static bool read_layer(const outline *o, const instruction *product, weight_layer *l) {
    const node *n = product->origin;
    bool transposed = product->primitive == &prim_conv_grad_input;
    if ((!transposed && product->primitive != &prim_conv) ||
        !node_is_any(n, "Conv ConvTranspose Gemm MatMul") || node_int(n, "transA", 0))
        return false;
    const conv_params *p = product->params;
    *l = (weight_layer){.node = n,
                        .product = product,
                        .conv = p,
                        .transposed = transposed,
                        .inputs = transposed ? p->out_channels : p->in_channels,
                        .outputs = transposed ? p->in_channels : p->out_channels,
                        .groups = p->groups,
                        .taps = volume(p->window.kernel),
                        .pixels_in = volume(transposed ? p->window.out : p->window.in),
                        .pixels_out = volume(transposed ? p->window.in : p->window.out),
                        .weights = own_parameter(o, product->inputs[CONV_W])};
    l->columns = l->inputs / l->groups * l->taps;
    l->result = (trail){product->outputs[0], l->outputs, 1};
    if (!l->weights || !value_count(product->inputs[CONV_X]) || !value_count(l->result.at))
        return false;
    find_bias(o, l);
    return true;
}

typedef struct drawing {
    outline *outline;
    const tn_model *model;
    const tn_batch *inputs;
} drawing;

static void draw(builder *b, void *payload) {
    const drawing *d = payload;
    outline *o = d->outline;
    const graph *g = d->model->graph;
    tap *taps = build_alloc(b, g->outputs.count, sizeof *taps);
    for (size_t i = 0; i < g->outputs.count; i++)
        taps[i].edge = g->outputs.items[i];
    plan_spec spec = {.graph = g, .taps = taps, .tap_count = g->outputs.count};
    compilation c = {.spec = &spec, .given = d->inputs};
    pass_lower(b, &c);
    pass_remove_unused(b, &c);

    o->uses = count_uses(b, &c).of;
    o->readers = build_alloc(b, o->program.value_count, sizeof *o->readers);
    o->edges = build_alloc(b, o->program.value_count, sizeof *o->edges);
    for (size_t i = 0; i < g->edges.count; i++)
        if (c.edge_values[i])
            o->edges[c.edge_values[i]->id] = g->edges.items[i];
    FOR_EACH_INSTRUCTION (self, &o->program)
        for (int i = 0; i < self->input_count; i++)
            if (self->inputs[i])
                o->readers[self->inputs[i]->id] = self;
    o->layers = build_alloc(b, c.parameter_count + 1, sizeof *o->layers);
    FOR_EACH_INSTRUCTION (self, &o->program)
        o->layer_count += read_layer(o, self, &o->layers[o->layer_count]);
}

static tn_status draw_for(const tn_batch *inputs, void *payload) {
    drawing *d = payload;
    d->inputs = inputs;
    tn_status status = builder_run(&(builder){.program = &d->outline->program}, draw, d);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", d->model->label);
}

static tn_status draw_without_data(drawing *d) {
    const tn_port *first = tn_model_input(d->model, 0);
    tn_shape sample = {first ? MAX(first->shape.rank - 1, 0) : 0};
    for (int axis = 0; axis < sample.rank; axis++) {
        int64_t size = first->shape.dims[axis + 1];
        sample.dims[axis] = size < 0 ? STAND_IN_SIZE : size;
    }
    tn_batch *inputs = NULL;
    tn_status status = model_sketch_inputs(&inputs, d->model, 0, &sample);
    if (status == TN_OK)
        status = draw_for(inputs, d);
    tn_batch_free(inputs);
    return status == TN_END ? TN_ERROR_MISMATCH : status;
}

tn_status outline_make(outline *o, const tn_model *model, const refinement *r) {
    *o = (outline){0};
    drawing d = {o, model};
    if (!r->loader)
        return draw_without_data(&d);
    refinement one = *r;
    one.options.samples = 1;
    one.options.callback = NULL;
    return refinement_read(&one, draw_for, &d);
}

void outline_release(outline *o) {
    region_release(&o->program.memory);
    *o = (outline){0};
}
