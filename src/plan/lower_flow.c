/* Lowers If, Loop and Scan. A program has no jumps: it gets the branch that is taken, and a copy of
 * a body for each trip. So passes and gradients need to know nothing of control flow. Where the
 * data decides a condition, ir/elements.h supplies it. */
#include <inttypes.h>

#include "ir/elements.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "plan/lowerer.h"
#include "query/facts.h"

enum {
    MOST_TRIPS = 4096,
    MOST_UNROLLED_NODES = 100 * 1000
};

/* A subgraph, as its owner has it. */
typedef struct part {
    const node *owner, *entry;
    const graph_scope *scope;
    edge *const *arguments, *const *results;
    int argument_count, result_count;
} part;

/* The values that one visit of a subgraph had in the lowering as declared. */
typedef struct visit {
    struct visit *next;
    value **values;
} visit;

static void append(builder *b, value_list *list, value *v) {
    if (list->count == list->capacity) {
        value **longer = build_alloc(b, list->capacity = 2 * list->count + 1, sizeof *longer);
        for (size_t i = 0; i < list->count; i++)
            longer[i] = list->items[i];
        list->items = longer;
    }
    list->items[list->count++] = v;
}

/* What is needed */

/* NULL for what is there whichever way the graph goes. */
static const graph_scope *inner_scope(const flow_state *flow, const edge *e) {
    const graph_scope *scope = e->producer ? flow->scopes.of_edge[e->index] : NULL;
    return scope && scope->outer ? scope : NULL;
}

flow_state *flow_survey(builder *b, const plan_spec *spec) {
    flow_state *flow = build_alloc(b, 1, sizeof *flow);
    bool *tapped = build_alloc(b, spec->graph->edges.count, sizeof *tapped);
    for (size_t i = 0; i < spec->tap_count; i++) /* A computed weight is there without data. */
        tapped[spec->taps[i].edge->index] = true;
    build_try(b,
              graph_find_scopes_hoisting(&flow->scopes, &b->program->memory, spec->graph, tapped));
    flow->is_tapped = build_alloc(b, flow->scopes.count, sizeof *flow->is_tapped);
    for (size_t i = 0; i < spec->tap_count; i++)
        for (const graph_scope *s = inner_scope(flow, spec->taps[i].edge); s; s = s->outer)
            flow->is_tapped[s->index] = true;
    return flow;
}

void flow_begin(const lowerer *l) {
    flow_state *flow = l->flow;
    flow->tapped = build_alloc(l->b, l->c->spec->tap_count, sizeof *flow->tapped);
    flow->next_declared = &flow->first_declared;
    flow->nodes = 0;
}

static bool is_marked(const bool *needed, const edge *e) {
    return e && needed[e->index];
}

static bool holds_tap(const flow_state *flow, const edge *handle) {
    const graph_scope *scope = handle_entry(handle) ? flow->scopes.of_edge[handle->index] : NULL;
    return scope && flow->is_tapped[scope->index];
}

void flow_mark_needed(const flow_state *flow, const node *n, const bool *starts, bool *needed) {
    for (int i = n->subgraph ? entry_first_capture(n) : n->output_count; i < n->output_count; i++) {
        const edge *outer = n->inputs[entry_captured_input(n, i)];
        needed[outer->index] |= needed[n->outputs[i]->index] && !starts[outer->index];
    }
    if (n->subgraph)
        return;
    bool runs = false;
    for (int i = 0; i < n->output_count; i++)
        runs |= is_marked(needed, n->outputs[i]);
    for (int i = 0; i < n->input_count; i++)
        runs |= holds_tap(flow, n->inputs[i]);
    for (int i = 0, handle = -1; runs && i < n->input_count; i++) {
        handle = handle_entry(n->inputs[i]) ? i : handle;
        int result = i - handle - 1;
        bool is_idle = node_is(n, "If") && handle >= 0 && result >= 0 && result < n->output_count &&
                       !is_marked(needed, n->outputs[result]);
        if (n->inputs[i] && !is_idle)
            needed[n->inputs[i]->index] = !starts[n->inputs[i]->index];
    }
}

/* Visits */

static part part_of(const lowerer *l, const node *owner, const char *name) {
    int handle = node_subgraph(owner, name);
    REQUIRE(l->b, handle >= 0, "has no graph for its attribute \"%s\"", name);
    const node *entry = handle_entry(owner->inputs[handle]);
    return (part){owner,
                  entry,
                  l->flow->scopes.of_edge[entry->outputs[0]->index],
                  entry->outputs + 1,
                  owner->inputs + handle + 1,
                  entry->subgraph->argument_count,
                  entry->subgraph->result_count};
}

/* Copies the values of all that the subgraph defines from a table by edge index to a list, or back.
 * Without a list, it only counts them. */
static size_t copy_values(const part *p, value **table, value **list, bool to_table) {
    size_t count = 0;
    for (const scoped_node *at = &(scoped_node){p->entry, p->scope->first}; at; at = at->next)
        for (int i = 0; i < at->node->output_count; i++, count++) {
            if (!list || !at->node->outputs[i])
                continue;
            value **place = &table[at->node->outputs[i]->index];
            *(to_table ? place : &list[count]) = to_table ? list[count] : *place;
        }
    return count;
}

/* For another batch size each node is lowered beside its twin, which is that of the same trip. */
static visit *begin_visit(const lowerer *l, const part *p) {
    flow_state *flow = l->flow;
    flow->nodes += 1 + p->scope->node_count + (size_t)p->entry->output_count;
    SUPPORT(l->b, flow->nodes <= MOST_UNROLLED_NODES,
            "takes the nodes in subgraphs, counted for each trip, past the limit of %d",
            MOST_UNROLLED_NODES);
    if (l->as_declared)
        *flow->next_declared = build_alloc(l->b, 1, sizeof(visit));
    else if (!l->declared)
        return NULL;
    visit *twin = *flow->next_declared;
    SUPPORT(l->b, twin && (l->as_declared || twin->values), "goes another way for this batch size");
    flow->next_declared = &twin->next;
    if (l->declared)
        copy_values(p, l->declared, twin->values, true);
    return twin;
}

typedef struct trial {
    lowerer lowerer;
    const void *subject;
} trial;

/* Whether it went well. */
static bool try_lowering(const lowerer *l, void (*lower)(builder *b, void *trial),
                         const void *subject) {
    builder own = *l->b;
    trial attempt = {*l, subject};
    attempt.lowerer.b = &own;
    tn_status status = builder_run(&own, lower, &attempt);
    build_try(l->b, status == TN_ERROR_MEMORY ? status : TN_OK);
    return status == TN_OK;
}

static void lower_node_on_trial(builder *b, void *payload) {
    (void)b;
    const trial *attempt = payload;
    lower_node(&attempt->lowerer, attempt->subject);
}

/* Follows the definitions of the arguments. */
static void finish_visit(const lowerer *l, const part *p, visit *twin) {
    /* So that a tap of the handle counts the visits. */
    l->c->edge_values[p->entry->outputs[0]->index] = build_scalar(l->b, TN_BOOL, true);
    for (int i = entry_first_capture(p->entry); i < p->entry->output_count; i++)
        if (l->needed[p->entry->outputs[i]->index])
            lower_define(l, p->entry->outputs[i],
                         lower_value_of(l, p->entry->inputs[entry_captured_input(p->entry, i)]));
    for (const scoped_node *at = p->scope->first; at; at = at->next)
        if (l->is_lenient)
            try_lowering(l, lower_node_on_trial, at->node);
        else
            lower_node(l, at->node);
    l->b->origin = p->owner;
    if (l->as_declared) {
        twin->values = build_alloc(l->b, copy_values(p, NULL, NULL, false), sizeof *twin->values);
        copy_values(p, l->c->edge_values, twin->values, false);
    }
    const plan_spec *spec = l->c->spec;
    for (size_t i = 0; l->flow->is_tapped[p->scope->index] && i < spec->tap_count; i++)
        if (inner_scope(l->flow, spec->taps[i].edge) == p->scope &&
            l->c->edge_values[spec->taps[i].edge->index])
            append(l->b, &l->flow->tapped[i], lower_tap(l, &spec->taps[i], false));
}

static bool rows_are_alike(const value *a, const value *b) {
    tn_shape as_long = b->shape;
    as_long.dims[0] = a->shape.dims[0];
    return a->dtype == b->dtype && shape_equal(&a->shape, &as_long);
}

value *flow_tap(const lowerer *l, size_t index) {
    const tap *t = &l->c->spec->taps[index];
    if (!inner_scope(l->flow, t->edge))
        return NULL;
    const value_list *visits = &l->flow->tapped[index];
    if (!visits->count) /* With as many axes as any reader may look at. */
        return build_constant(l->b, TN_FLOAT32, &SHAPE(0, 1, 1, 1, 1, 1, 1, 1), NULL);
    if (visits->count == 1)
        return visits->items[0];
    value_list pieces = {0};
    for (size_t i = 0; i < visits->count; i++) {
        value *v = visits->items[i];
        v = t->any_order ? build_flatten(l->b, v) : build_raise_rank(l->b, v, 1);
        if (!i || rows_are_alike(pieces.items[0], v))
            append(l->b, &pieces, v);
    }
    return build_concat(l->b, 0, pieces.items, (int)pieces.count);
}

static void define_output(const lowerer *l, const node *n, int position, value *v) {
    const edge *e = position < n->output_count ? n->outputs[position] : NULL;
    if (e && !l->starts[e->index])
        lower_define(l, e, v);
}

static bool is_wanted(const lowerer *l, const node *n, int position) {
    return position < n->output_count && is_marked(l->needed, n->outputs[position]);
}

/* If */

static void visit_branch(const lowerer *l, const part *p) {
    finish_visit(l, p, begin_visit(l, p));
    for (int i = 0; i < p->result_count; i++)
        if (is_wanted(l, p->owner, i))
            lower_value_of(l, p->results[i]);
}

static void visit_on_trial(builder *b, void *payload) {
    (void)b;
    const trial *attempt = payload;
    visit_branch(&attempt->lowerer, attempt->subject);
}

/* A branch need not fit inputs that are meant for the other one. */
static bool try_branch(const lowerer *l, const part *p, bool is_taken) {
    lowerer own = *l;
    own.is_lenient |= !is_taken;
    const instruction *last = l->b->program->last;
    bool fits = try_lowering(&own, visit_on_trial, p);
    /* A survey without taps counts the work of all instructions. */
    bool counts = l->c->spec->tap_count || (is_taken && fits);
    while (!counts && l->b->program->last != last)
        program_remove(l->b->program, l->b->program->last);
    return fits;
}

static void lower_if(const lowerer *l, const node *n) {
    builder *b = l->b;
    part branches[] = {part_of(l, n, "else_branch"), part_of(l, n, "then_branch")};
    REQUIRE(b, node_own_inputs(n) == 1 && n->inputs[0], "takes one input, its condition");
    for (int i = 0; i < 2; i++)
        REQUIRE(b, !branches[i].argument_count && branches[i].result_count == n->output_count,
                "has %d outputs, but a branch with %d inputs and %d outputs", n->output_count,
                branches[i].argument_count, branches[i].result_count);
    bool taken = build_count(b, lower_value_of(l, n->inputs[0]), "condition", 1) != 0;
    bool may_try = !l->as_declared && !l->declared;
    if (!may_try || !b->program->guesses) {
        visit_branch(l, &branches[taken]);
    } else if (!try_branch(l, &branches[taken], true)) {
        taken = !taken;
        visit_branch(l, &branches[taken]);
    }
    if (may_try && l->c->whole_graph)
        try_branch(l, &branches[!taken], false);
    for (int i = 0; i < n->output_count; i++)
        if (is_wanted(l, n, i))
            define_output(l, n, i, lower_value_of(l, branches[taken].results[i]));
}

/* Loop and Scan */

static int64_t setting(const value *v) {
    return *(const int64_t *)v->data;
}

/* (x, axis, index) -> x at that index, without the axis */
static void lower_step(builder *b, lowering *op) {
    int axis = (int)setting(op->in[1]);
    op->out[0] =
        build_squeeze(b, build_narrow(b, op->in[0], axis, setting(op->in[2]), 1), 1u << axis);
}

/* (axis, pieces...) -> the pieces along a new axis */
static void lower_stack(builder *b, lowering *op) {
    const tn_shape *each = &op->in[1]->shape;
    SUPPORT(b, each->rank < TN_MAX_RANK, "gives a tensor with more than %d axes", TN_MAX_RANK);
    int axis = lower_axis(b, setting(op->in[0]), each->rank + 1);
    tn_shape shape = {each->rank + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : each->dims[i - (i > axis)];
    value **pieces = build_alloc(b, (size_t)op->input_count, sizeof *pieces);
    for (int i = 1; i < op->input_count; i++) {
        REQUIRE(b, shape_equal(&op->in[i]->shape, each), "cannot stack the shapes %s and %s",
                shape_text(each).text, shape_text(&op->in[i]->shape).text);
        pieces[i - 1] = build_reshape(b, op->in[i], &shape);
    }
    op->out[0] = build_concat(b, axis, pieces, op->input_count - 1);
}

/* Lowers an operator of this file as any node is: for another batch size, beside its twin. */
static value *apply(const lowerer *l, void (*lower)(builder *b, lowering *op), value_list inputs,
                    value_list twin_inputs, const edge *output) {
    static const bool needed[PADDED_OPERANDS] = {true};
    value *out[PADDED_OPERANDS] = {0}, *twin_out[PADDED_OPERANDS] = {0};
    lowering op = {l->b->origin, inputs.items, out, needed, (int)inputs.count, 1}, twin = op;
    if (!l->declared) {
        lower(l->b, &op);
        return out[0];
    }
    twin.in = twin_inputs.items;
    twin.out = twin_out;
    twin_out[0] = l->declared[output->index];
    fixed_batch_lower(l->b, l->batch, &(op_def){.lower = lower}, &op, &twin);
    return out[0];
}

static value *twin_of(const lowerer *l, const edge *e) {
    return l->declared ? l->declared[e->index] : NULL;
}

/* A body's trips. Its states come `skipped` places into its arguments and the owner's inputs. */
typedef struct loop {
    part body;
    int skipped, state_count, stacked_count;
    edge *const *state_results; /* The results to stack follow these. */
    value **states;
    value_list *pieces, *twin_pieces; /* For each output that is stacked. */
} loop;

static loop begin_loop(const lowerer *l, const part *body, int skipped, int state_count) {
    int conditions = skipped > 0, stacked = body->result_count - conditions - state_count;
    REQUIRE(l->b, stacked >= 0 && body->owner->output_count <= state_count + stacked,
            "has %d states and %d outputs, but a body with %d outputs", state_count,
            body->owner->output_count, body->result_count);
    loop trips = {*body,
                  skipped,
                  state_count,
                  stacked,
                  body->results + conditions,
                  build_alloc(l->b, (size_t)state_count, sizeof *trips.states),
                  build_alloc(l->b, (size_t)stacked, sizeof *trips.pieces),
                  build_alloc(l->b, (size_t)stacked, sizeof *trips.twin_pieces)};
    for (int i = 0; i < state_count; i++) {
        trips.states[i] = lower_value_of(l, body->owner->inputs[skipped + i]);
        REQUIRE(l->b, trips.states[i], "lacks its input %d", skipped + i);
    }
    return trips;
}

/* Follows the definitions of the other arguments. */
static void finish_trip(const lowerer *l, loop *trips, visit *twin) {
    for (int i = 0; i < trips->state_count; i++)
        lower_define(l, trips->body.arguments[trips->skipped + i], trips->states[i]);
    finish_visit(l, &trips->body, twin);
    for (int i = 0; i < trips->state_count; i++)
        trips->states[i] = lower_value_of(l, trips->state_results[i]);
    for (int i = 0; i < trips->stacked_count; i++) {
        const edge *piece = trips->state_results[trips->state_count + i];
        append(l->b, &trips->pieces[i], lower_value_of(l, piece));
        append(l->b, &trips->twin_pieces[i], twin_of(l, piece));
    }
}

/* The entry `index` of a list of axes or directions, which is 0 if the node has no such list. */
static int64_t listed(builder *b, const node *n, const char *name, int index, int count) {
    const attribute *list = node_is(n, "Scan") ? node_attribute(n, name, ATTRIBUTE_INTS) : NULL;
    REQUIRE(b, !list || list->count == (size_t)count, "has %zu %s, not %d", list->count, name,
            count);
    return list ? list->ints[index] : 0;
}

/* With no trip, only the body's declaration tells the type and the other sizes. */
static value *empty_stack(builder *b, const loop *trips, int index, int64_t axis) {
    const subgraph *s = trips->body.entry->subgraph;
    const edge *port =
        &s->ports[s->argument_count + s->result_count - trips->stacked_count + index];
    tn_shape shape = {MIN(MAX(port->shape.rank, 0) + 1, TN_MAX_RANK)};
    int along = lower_axis(b, axis, shape.rank);
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == along ? 0 : MAX(port->shape.dims[i - (i > along)], 0);
    return build_constant(b, port->dtype ? port->dtype : TN_FLOAT32, &shape, NULL);
}

static value *stack(const lowerer *l, const loop *trips, int index) {
    builder *b = l->b;
    const node *n = trips->body.owner;
    int64_t axis = listed(b, n, "scan_output_axes", index, trips->stacked_count);
    bool reverses = listed(b, n, "scan_output_directions", index, trips->stacked_count) != 0;
    size_t count = trips->pieces[index].count;
    if (!count)
        return empty_stack(b, trips, index, axis);
    value_list inputs = {0}, twins = {0};
    append(b, &inputs, build_constant(b, TN_INT64, &(tn_shape){0}, &axis));
    append(b, &twins, inputs.items[0]);
    for (size_t i = 0; i < count; i++) {
        append(b, &inputs, trips->pieces[index].items[reverses ? count - 1 - i : i]);
        append(b, &twins, trips->twin_pieces[index].items[reverses ? count - 1 - i : i]);
    }
    return apply(l, lower_stack, inputs, twins, n->outputs[trips->state_count + index]);
}

static void end_loop(const lowerer *l, const loop *trips) {
    const node *n = trips->body.owner;
    for (int i = 0; i < trips->state_count; i++)
        define_output(l, n, i, trips->states[i]);
    for (int i = 0; i < trips->stacked_count; i++)
        if (is_wanted(l, n, trips->state_count + i))
            define_output(l, n, trips->state_count + i, stack(l, trips, i));
}

static void check_trips(builder *b, int64_t count) {
    SUPPORT(b, count <= MOST_TRIPS, "makes more than the limit of %d trips", MOST_TRIPS);
}

/* Some exporters declare these with one axis. */
static void define_scalar(const lowerer *l, const part *body, int position, tn_dtype dtype,
                          int64_t number) {
    bool has_axis = body->entry->subgraph->ports[position].shape.rank == 1;
    value *v = build_scalar(l->b, dtype, (double)number);
    lower_define(l, body->arguments[position], build_raise_rank(l->b, v, has_axis));
}

/* As in ONNX Runtime, the body's condition counts even where the node has none. */
static void lower_loop(const lowerer *l, const node *n) {
    builder *b = l->b;
    part body = part_of(l, n, "body");
    int inputs = node_own_inputs(n);
    REQUIRE(b, inputs >= 2 && body.argument_count == inputs,
            "has %d inputs and a body with %d; both need as many, and at least 2", inputs,
            body.argument_count);
    loop trips = begin_loop(l, &body, 2, inputs - 2);
    const value *most = lower_value_of(l, n->inputs[0]), *goes = lower_value_of(l, n->inputs[1]);
    int64_t count = most ? build_count(b, most, "trip count", 1) : INT64_MAX;
    for (int64_t trip = 0; trip < count && (!goes || build_count(b, goes, "condition", !trip));
         trip++) {
        check_trips(b, trip + 1);
        visit *twin = begin_visit(l, &body);
        define_scalar(l, &body, 0, TN_INT64, trip);
        define_scalar(l, &body, 1, TN_BOOL, true);
        finish_trip(l, &trips, twin);
        goes = lower_value_of(l, body.results[0]);
    }
    end_loop(l, &trips);
}

/* As the file's batch size has it, which may be what is scanned. */
static const tn_shape *scanned_shape(const lowerer *l, const edge *e) {
    REQUIRE(l->b, e, "lacks an input to scan");
    const value *v = lower_value_of(l, e);
    return &(l->declared ? twin_of(l, e) : v)->shape;
}

static void define_step(const lowerer *l, const loop *trips, int index, int64_t trip) {
    builder *b = l->b;
    const node *n = trips->body.owner;
    int scans = trips->body.argument_count - trips->state_count;
    const edge *x = n->inputs[trips->state_count + index];
    const edge *step = trips->body.arguments[trips->state_count + index];
    const tn_shape *shape = scanned_shape(l, x);
    int axis = lower_axis(b, listed(b, n, "scan_input_axes", index, scans), shape->rank);
    bool reverses = listed(b, n, "scan_input_directions", index, scans) != 0;
    int64_t place = reverses ? shape->dims[axis] - 1 - trip : trip;
    value *in[PADDED_OPERANDS] = {lower_value_of(l, x), build_scalar(b, TN_INT64, axis),
                                  build_scalar(b, TN_INT64, (double)place)};
    value *twins[PADDED_OPERANDS] = {twin_of(l, x), in[1], in[2]};
    lower_define(l, step, apply(l, lower_step, (value_list){in, 3}, (value_list){twins, 3}, step));
}

static int64_t scan_length(const lowerer *l, const node *n, int first, int scans) {
    int64_t length = 0;
    for (int i = 0; i < scans; i++) {
        const tn_shape *shape = scanned_shape(l, n->inputs[first + i]);
        int axis = lower_axis(l->b, listed(l->b, n, "scan_input_axes", i, scans), shape->rank);
        REQUIRE(l->b, !i || shape->dims[axis] == length,
                "scans inputs of %" PRId64 " and %" PRId64 " steps", length, shape->dims[axis]);
        length = shape->dims[axis];
    }
    return length;
}

static void lower_scan(const lowerer *l, const node *n) {
    part body = part_of(l, n, "body");
    int inputs = node_own_inputs(n);
    int64_t scans = node_int(n, "num_scan_inputs", 0);
    REQUIRE(l->b, scans >= 1 && scans <= inputs && body.argument_count == inputs,
            "has %d inputs, %" PRId64 " of them to scan, and a body with %d", inputs, scans,
            body.argument_count);
    loop trips = begin_loop(l, &body, 0, inputs - (int)scans);
    int64_t length = scan_length(l, n, trips.state_count, (int)scans);
    check_trips(l->b, length);
    for (int64_t trip = 0; trip < length; trip++) {
        visit *twin = begin_visit(l, &body);
        for (int i = 0; i < scans; i++)
            define_step(l, &trips, i, trip);
        finish_trip(l, &trips, twin);
    }
    end_loop(l, &trips);
}

void lower_flow(const lowerer *l, const node *n) {
    (node_is(n, "If") ? lower_if : node_is(n, "Loop") ? lower_loop : lower_scan)(l, n);
}
