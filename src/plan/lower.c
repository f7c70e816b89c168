/* Lowering: turns the nodes that the taps depend on into primitives, each by its operator's
 * lower(), and binds the inputs, parameters and quantizers that they read. */
#include "base/random.h"
#include "ops/elementwise.h"
#include "ops/layers/survivors.h"
#include "plan/lowerer.h"
#include "plan/quantizers.h"
#include "plan/runtime.h"
#include "query/grids.h"
#include "query/inputs.h"

static bool has_subgraphs(const node *n) {
    return node_own_inputs(n) < n->input_count;
}

static bool node_is_needed(const node *n, const bool *needed) {
    for (int i = 0; i < n->output_count; i++)
        if (n->outputs[i] && needed[n->outputs[i]->index])
            return true;
    return has_subgraphs(n) && needed[n->inputs[node_own_inputs(n)]->index];
}

static bool *find_starts(builder *b, const plan_spec *spec) {
    bool *starts = build_alloc(b, spec->graph->edges.count, sizeof *starts);
    for (size_t i = 0; i < spec->start_count; i++)
        starts[spec->starts[i]->index] = spec->starts[i]->producer != NULL;
    return starts;
}

static bool *find_needed_edges(builder *b, const compilation *c, const flow_state *flow,
                               const bool *starts) {
    const graph *g = c->spec->graph;
    bool *needed = build_alloc(b, g->edges.count, sizeof *needed);
    for (size_t i = 0; i < c->spec->tap_count; i++)
        needed[c->spec->taps[i].edge->index] = !starts[c->spec->taps[i].edge->index];
    for (size_t i = 0; c->whole_graph && i < g->outputs.count; i++)
        needed[g->outputs.items[i]->index] = true;
    FOR_EACH_NODE_REVERSED (n, g) {
        if (c->whole_graph && n->output_count && n->outputs[0])
            needed[n->outputs[0]->index] = true;
        if (n->subgraph || has_subgraphs(n)) {
            flow_mark_needed(flow, n, starts, needed);
            continue;
        }
        for (int i = 0, count = node_is_needed(n, needed) ? n->input_count : 0; i < count; i++)
            if (n->inputs[i])
                needed[n->inputs[i]->index] = !starts[n->inputs[i]->index];
    }
    return needed;
}

static bool fits_declaration(const tn_shape *given, const tn_shape *declared) {
    if (declared->rank >= 0 && declared->rank != given->rank)
        return false;
    for (int axis = 1; axis < declared->rank; axis++)
        if (declared->dims[axis] >= 0 && declared->dims[axis] != given->dims[axis])
            return false;
    return true;
}

static const tn_tensor *given_input(builder *b, const compilation *c, const edge *e) {
    const tn_tensor *given = tn_batch_get(c->given, e->name);
    REQUIRE(b, given, "the batch has no tensor for the input \"%s\"", e->name);
    REQUIRE(b, given->dtype == e->dtype || given->dtype == e->stored_dtype,
            "the input \"%s\" takes %s, not %s", e->name, tn_dtype_name(e->dtype),
            tn_dtype_name(given->dtype));
    REQUIRE(b, fits_declaration(&given->shape, &e->shape),
            "the input \"%s\" takes the shape %s, not %s", e->name, shape_text(&e->shape).text,
            shape_text(&given->shape).text);
    return given;
}

static bool fixes_batch(const edge *e) {
    return e->shape.rank > 0 && e->shape.dims[0] > 0;
}

static value *lower_input(const lowerer *l, const edge *e) {
    const tn_tensor *given = given_input(l->b, l->c, e);
    value *v = build_value(l->b, given->dtype, &given->shape);
    if (l->as_declared && fixes_batch(e))
        v->shape.dims[0] = e->shape.dims[0];
    else if (l->as_declared && v->shape.rank > 0 && v->shape.dims[0] == l->batch->given)
        v->shape.dims[0] = l->batch->declared;
    l->c->inputs[l->c->input_count++] = (bound_input){e, v};
    v = build_cast(l->b, v, e->dtype);
    return l->declared ? fixed_batch_input(l->b, l->batch, e, v, &l->declared[e->index]->shape) : v;
}

static value *bind_parameter(const lowerer *l, parameter *p) {
    tn_shape survivors = SHAPE((int64_t)p->info.survivors);
    value *v = build_value(l->b, TN_FLOAT32, p->positions ? &survivors : &p->info.shape);
    v->parameter = p;
    v->learns = l->c->spec->training && parameter_trains(p);
    l->c->parameters[l->c->parameter_count++] =
        (bound_parameter){.parameter = p, .value = v, .trains = parameter_trains(p)};
    return v;
}

/* `stored` is a value as the store holds `p`, which may be NULL. */
static value *spread(builder *b, const parameter *p, value *stored) {
    if (!p || !p->positions)
        return stored;
    survivors_params params = {{p->positions, p->info.survivors, p->mask_version}, p->info.shape};
    return EMIT(b, &prim_spread_survivors, &params, stored);
}

/* Each trip of a loop asks again. */
static value *lower_range(const lowerer *l, parameter *p) {
    for (size_t i = 0; p && l->flow->nodes && i < l->c->parameter_count; i++)
        if (l->c->parameters[i].parameter == p)
            return spread(l->b, p, l->c->parameters[i].value);
    return p ? spread(l->b, p, bind_parameter(l, p)) : NULL;
}

/* A shape of three axes for the elements of `v`, whose middle one counts the parts that each get a
 * dynamic range of their own. Those are the runs of a fixed batch. For scores they are the samples,
 * which then do not depend on their batch. These come first, or second after a sequence's steps. */
static tn_shape dynamic_parts(const lowerer *l, const value *v) {
    if (batch_layout_of(&l->batch->trace, v).state == BATCH_APART)
        return batch_turns(&l->batch->trace, v);
    const tn_shape *first = l->c->input_count ? &l->c->inputs[0].value->shape : NULL;
    int64_t samples = l->runtime && first && first->rank > 1 ? first->dims[0] : 1;
    int64_t count = (int64_t)value_count(v);
    const int64_t *dims = v->shape.dims;
    if (samples < 2 || v->shape.rank < 2 || !count)
        return SHAPE(1, 1, count);
    if (v->shape.rank > 2 && dims[0] != samples && dims[1] == samples)
        return SHAPE(dims[0], samples, count / dims[0] / samples);
    return dims[0] % samples ? SHAPE(1, 1, count) : SHAPE(1, samples, count / samples);
}

static void define_dynamic(const lowerer *l, const edge *e, value *v, batch_layout layout) {
    tn_shape parts = dynamic_parts(l, v);
    value *rounded = lower_dynamic_quantizer(l->b, e, v, &parts);
    l->quantizers[e->index].rounded = rounded;
    if (layout.state)
        batch_layout_set(l->b, &l->batch->trace, rounded, layout);
}

/* A pruned weight is quantized as survivors, so that sparse kernels can take it. */
void lower_define(const lowerer *l, const edge *e, value *v) {
    batch_layout layout = batch_layout_of(&l->batch->trace, v);
    const value *given = v;
    if (l->runtime && !e->producer)
        v = runtime_round_port(l->b, e, v);
    if (v && edge_is_quantized(e) && !edge_is_dynamic(e)) {
        lowered_quantizer *q = &l->quantizers[e->index];
        value *width = lower_range(l, e->quantizer->width);
        v = lower_quantizer(l->b, q, e, v, width, lower_range(l, e->quantizer->zero));
    }
    if (l->runtime && e->producer)
        v = runtime_round_port(l->b, e, v);
    layout.pieces = NULL;
    if (layout.state && v != given)
        batch_layout_set(l->b, &l->batch->trace, v, layout);
    if (v && edge_is_dynamic(e))
        define_dynamic(l, e, v, layout);
    l->c->edge_values[e->index] = spread(l->b, e->parameter, v);
}

static value *lower_start(const lowerer *l, const edge *e) {
    const tn_tensor *given = tn_batch_get(l->c->given, e->name);
    REQUIRE(l->b, given, "needs \"%s\", which the batch does not have", e->name);
    value *v = build_value(l->b, given->dtype, &given->shape);
    l->c->inputs[l->c->input_count++] = (bound_input){e, v};
    return v;
}

/* Initializers are lowered where they are first used, so that what is derived from them is too. */
value *lower_value_of(const lowerer *l, const edge *e) {
    if (!e)
        return NULL;
    if (!l->c->edge_values[e->index] && l->starts[e->index]) {
        lower_define(l, e, lower_start(l, e));
    } else if (!l->c->edge_values[e->index] && e->parameter) {
        lower_define(l, e, bind_parameter(l, e->parameter));
    } else if (!l->c->edge_values[e->index]) {
        REQUIRE(l->b, e->data, "needs \"%s\", which nothing provides", e->name);
        value *v = build_value(l->b, e->dtype, &e->shape);
        v->data = e->data;
        v->lasts = true;
        v->identity = l->c->graph_identity ? random_bits(l->c->graph_identity, e->index) : 0;
        lower_define(l, e, v);
    }
    return l->c->edge_values[e->index];
}

/* By edge index: the outputs, and the scores behind them that losses and metrics read. */
static const bool *find_results(builder *b, const graph *g) {
    bool *results = build_alloc(b, g->edges.count, sizeof *results);
    for (size_t i = 0; i < g->outputs.count; i++)
        results[g->outputs.items[i]->index] = true;
    FOR_EACH_NODE_REVERSED (n, g) {
        const op_def *def = operator_find(n);
        if (def && node_input(n, 0) && node_first_output(n) && results[n->outputs[0]->index] &&
            (def->flags & OPERATOR_REARRANGES || node_is_any(n, "LogSoftmax Sigmoid Softmax")))
            results[n->inputs[0]->index] = true;
    }
    return results;
}

value *lower_tap(const lowerer *l, const tap *t, bool is_result) {
    value *v = lower_value_of(l, t->edge), *raw = l->quantizers[t->edge->index].input;
    if (t->unquantized && raw)
        return spread(l->b, t->edge->parameter, raw);
    bool stacks = (is_result || t->differentiated) && !t->any_order && !l->as_declared &&
                  (l->declared || !t->as_exported);
    const value *declared = l->declared ? l->declared[t->edge->index] : v;
    return stacks ? fixed_batch_stack(l->b, l->batch, t->edge, v, &declared->shape) : v;
}

static lowering empty_lowering(builder *b, const node *n) {
    return (lowering){
        .node = n,
        .in = build_alloc(b, (size_t)MAX(n->input_count, PADDED_OPERANDS), sizeof(value *)),
        .out = build_alloc(b, (size_t)MAX(n->output_count, PADDED_OPERANDS), sizeof(value *)),
        .input_count = n->input_count,
        .output_count = n->output_count};
}

static void lower_beside_declared(const lowerer *l, const op_def *def, lowering *op) {
    const node *n = op->node;
    lowering declared = empty_lowering(l->b, n);
    for (int i = 0; i < n->input_count; i++)
        declared.in[i] = n->inputs[i] ? l->declared[n->inputs[i]->index] : NULL;
    for (int i = 0; i < n->output_count; i++)
        declared.out[i] = n->outputs[i] ? l->declared[n->outputs[i]->index] : NULL;
    fixed_batch_lower(l->b, l->batch, def, op, &declared);
}

static void lower_operator(const lowerer *l, const node *n, const op_def *def) {
    builder *b = l->b;
    lowering op = empty_lowering(b, n);
    while (op.input_count && !n->inputs[op.input_count - 1])
        op.input_count--;
    REQUIRE(b, op.input_count <= def->most_inputs, "has %d inputs, and takes at most %d",
            op.input_count, def->most_inputs);
    for (int i = 0; i < n->input_count; i++)
        op.in[i] = lower_value_of(l, n->inputs[i]);
    /* Operators with any number of inputs have no optional ones. */
    for (int i = 0;
         i < (def->most_inputs > PADDED_OPERANDS ? MAX(op.input_count, 1) : def->fewest_inputs);
         i++)
        REQUIRE(b, op.in[i], "lacks its input %d", i);
    bool *needed = build_alloc(b, (size_t)MAX(n->output_count, PADDED_OPERANDS), sizeof *needed);
    for (int i = 0; i < n->output_count; i++)
        needed[i] = n->outputs[i] && l->needed[n->outputs[i]->index];
    op.needed = needed;
    round_integer_bias(b, &op, l->quantizers);
    if (node_is_dynamic_layer(n))
        op.in[0] = l->quantizers[n->inputs[0]->index].rounded;
    else if (l->runtime)
        def = runtime_adapt(b, l->runtime, def, &op);

    if (l->declared)
        lower_beside_declared(l, def, &op);
    else
        def->lower(b, &op);
    for (int i = 0; i < n->output_count; i++) {
        SUPPORT(b, op.out[i] || !needed[i], "cannot give its output %d", i);
        if (n->outputs[i] && !l->starts[n->outputs[i]->index])
            lower_define(l, n->outputs[i], op.out[i]);
    }
}

void lower_node(const lowerer *l, const node *n) {
    if (!node_is_needed(n, l->needed))
        return;
    l->b->origin = n;
    const op_def *def = operator_find(n);
    SUPPORT(l->b, def && !n->unsupported_reason, "is not supported");
    if (node_is_any(n, FLOW_OP_TYPES))
        lower_flow(l, n);
    else
        lower_operator(l, n, def);
    l->b->origin = NULL;
}

static void lower_graph(const lowerer *l) {
    builder *b = l->b;
    compilation *c = l->c;
    const graph *g = c->spec->graph;
    size_t parameters = 0;
    for (size_t i = 0; i < g->edges.count; i++) /* A learned range has two. */
        parameters +=
            (g->edges.items[i]->parameter != NULL) + (g->edges.items[i]->quantizer ? 2 : 0);
    b->program->first = b->program->last = NULL;
    c->input_count = c->parameter_count = 0;
    c->edge_values = build_alloc(b, g->edges.count, sizeof *c->edge_values);
    c->inputs = build_alloc(b, g->inputs.count + c->spec->start_count, sizeof *c->inputs);
    c->parameters = build_alloc(b, parameters, sizeof *c->parameters);
    c->taps = build_alloc(b, c->spec->tap_count, sizeof *c->taps);
    flow_begin(l);

    for (size_t i = 0; i < g->inputs.count; i++)
        if (l->needed[g->inputs.items[i]->index])
            lower_define(l, g->inputs.items[i], lower_input(l, g->inputs.items[i]));
    for (const scoped_node *at = l->flow->scopes.main->first; at; at = at->next)
        lower_node(l, at->node);
    const bool *results = find_results(b, g);
    for (size_t i = 0; i < c->spec->tap_count; i++) {
        const tap *t = &c->spec->taps[i];
        value *inner = flow_tap(l, i);
        c->taps[i].value = inner ? inner : lower_tap(l, t, results[t->edge->index]);
    }
}

/* By the first input that is given another size than its file fixes, or else the first of all. */
static fixed_batch find_fixed_batch(const lowerer *l) {
    const edge_list *inputs = &l->c->spec->graph->inputs;
    fixed_batch found = {0};
    for (size_t i = 0; i < inputs->count && found.given == found.declared; i++) {
        const edge *e = inputs->items[i];
        bool is_open_state = input_is_state(l->c->spec->graph, e) && e->shape.dims[1] < 0;
        if (!l->needed[e->index] || !fixes_batch(e) || is_open_state)
            continue;
        int64_t given = given_input(l->b, l->c, e)->shape.dims[0];
        if (!found.declared || given != e->shape.dims[0])
            found = (fixed_batch){given, e->shape.dims[0]};
    }
    return found;
}

static void lower_by_samples(builder *b, void *payload) {
    lowerer l = *(const lowerer *)payload;
    l.b = b;
    fixed_batch_begin(b, l.batch, false);
    lower_graph(&l);
}

/* A static export has its batch size baked into constants. To tell which numbers those are, the
 * graph is first lowered as declared, and then again with each node set beside its twin. */
static void lower_for_other_batch(lowerer *l) {
    l->as_declared = true;
    lower_graph(l);
    l->as_declared = false;
    l->declared = l->c->edge_values;
    builder trial = *l->b;
    bool samples_are_runs = l->batch->declared == 1 && l->batch->given > 0;
    tn_status status = samples_are_runs ? TN_END : builder_run(&trial, lower_by_samples, l);
    if (status != TN_END) {
        build_try(l->b, status);
        return;
    }
    l->b->origin = trial.origin; /* The node that mixes samples is why inputs are filled up. */
    fixed_batch_begin(l->b, l->batch, true);
    lower_graph(l);
}

static void move_statistics_last(builder *b) {
    instruction *last = b->program->last;
    for (instruction *i = b->program->first, *next; i && i != last; i = next) {
        next = i->next;
        if (i->stage == STAGE_STATISTICS)
            program_move(b->program, i, NULL);
    }
}

void pass_lower(builder *b, compilation *c) {
    lowerer l = {.b = b, .c = c, .starts = find_starts(b, c->spec)};
    l.flow = flow_survey(b, c->spec);
    l.needed = find_needed_edges(b, c, l.flow, l.starts);
    l.quantizers = build_alloc(b, c->spec->graph->edges.count, sizeof *l.quantizers);
    l.runtime = c->spec->as_runtime ? runtime_survey(b, c->spec->graph) : NULL;
    b->training = c->spec->training && !c->spec->fixed_statistics;
    b->dropout = c->spec->dropout;
    program_limit_work(b->program, c->spec->graph, WORK_PER_WEIGHT);
    fixed_batch batch = find_fixed_batch(&l);
    l.batch = &batch;
    if (batch.given == batch.declared) {
        fixed_batch_begin(b, &batch, batch.declared == 1);
        lower_graph(&l);
    } else {
        SUPPORT(b, !c->spec->start_count,
                "a plan that starts at an inner tensor needs the file's own batch size");
        lower_for_other_batch(&l);
    }
    move_statistics_last(b);
}
