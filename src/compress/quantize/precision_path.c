/* A step takes the quantizer off one activation, or gives one weight 8 bits, 16 or floats. More
 * follows from it. The nodes whose integer kernels needed that quantizer now compute in floats, so
 * the activations that only they needed lose theirs, and their weights need not be narrow. */
#include "compress/quantize/precision_path.h"

#include <float.h>

#include "base/checked.h"
#include "base/memory.h"
#include "compress/quantize/site.h"
#include "model/quantizers.h"
#include "model/runtime_cost.h"
#include "ops/recurrent/operators.h"

/* As a share of the model's cost. No step is free, so that none is taken for nothing. */
static const double LEAST_COST = 1e-4;

enum {
    /* A step's price depends only on tensors that are fewer operations away than this. */
    REACH = 6,
    WIDE_BITS = 16,
    /* In fewer weights that width saves too little, and they stay exact. */
    FEWEST_WIDE_WEIGHTS = 1 << 15
};

/* One that has a quantizer at the start. */
typedef struct tensor {
    const edge *edge;
    double distortion; /* At the start. A weight's falls with the square of its grid's step. */
    bool is_weight, is_dynamic, is_overridden;
    double quantizing_time, dequantizing_time;
    const struct operation *kernel; /* The one that can give it as integers, or NULL. */
    struct use *uses;
    const struct operation *source; /* Whose result it is, or NULL. */
    double price;                   /* Of what its next step removes, unless it is `stale`. */
    int stale;                      /* Counts down with the distance from a change. */
} tensor;

/* A node with quantized operands. */
typedef struct operation {
    node *node;
    struct use *operands; /* What it reads, and its result if an integer kernel needs that. */
    tensor *input, *weight, *result; /* Each may be NULL. */
    bool adds_pairs, has_kernel;
    double times[RUNTIME_UNFUSED + 1]; /* By form. */
} operation;

typedef struct use {
    tensor *tensor;
    operation *operation;
    struct use *next_use, *next_operand;
} use;

typedef struct width {
    uint8_t bits;
    bool is_narrow;
} width;

typedef struct state {
    width *widths;    /* By tensor. */
    bool *is_integer; /* By operation. */
    /* Since it was copied. The last is the time in floats of what has left the integers. */
    double distortion_removed, added_bytes, added_time, floated_time;
} state;

struct precision_path {
    const graph_map *map;
    const tn_quantize_options *options;
    region *memory; /* The map's. */
    tensor *tensors, **by_edge;
    operation *operations;
    size_t tensor_count, operation_count;
    bool seeks_speed;
    double whole_time, whole_bytes, most_time;
    state start, now, trial;
    const tensor **steps;
    struct milestone {
        double distortion, time, bytes;
    } * after; /* By the number of steps. */
    size_t length;
};

static width *width_in(const precision_path *p, const state *s, const tensor *t) {
    return &s->widths[t - p->tensors];
}

static bool is_quantized(const precision_path *p, const state *s, const tensor *t) {
    return t && width_in(p, s, t)->bits != TN_STAY_FLOAT;
}

static double levels_of(width w) {
    return w.is_narrow ? 2 * NARROW_WEIGHT : ldexp(1, w.bits) - 1;
}

static double distortion_at(const precision_path *p, const tensor *t, width w) {
    double step = levels_of(*width_in(p, &p->start, t)) / levels_of(w);
    return w.bits == TN_STAY_FLOAT ? 0 : t->distortion * step * step;
}

static double bytes_at(const tensor *t, width w) {
    double each = w.bits == 4 ? 0.5 : ceil((double)w.bits / BYTE);
    return t->is_weight ? each * (double)tn_shape_count(&t->edge->shape) : 0;
}

static runtime_form form_of(const precision_path *p, const state *s, const operation *o) {
    if (s->is_integer[o - p->operations])
        return o->input && o->input->is_dynamic ? RUNTIME_DYNAMIC_INT8 : RUNTIME_STATIC_INT8;
    if (!is_quantized(p, s, o->weight))
        return RUNTIME_FLOAT;
    int bits = width_in(p, s, o->weight)->bits;
    if (node_is_convolution(o->node))
        return is_quantized(p, s, o->input) ? RUNTIME_UNFUSED : RUNTIME_WEIGHTS_8;
    return bits > 4 ? RUNTIME_WEIGHTS_8 : bits > 2 ? RUNTIME_WEIGHTS_4 : RUNTIME_WEIGHTS_2;
}

/* Of a node that keeps the grid. A pool of bytes is sure to be quick only right behind an integer
 * layer: ONNX Runtime may put the channels first again ahead of any other kernel. */
static runtime_form moving_form(const precision_path *p, const state *s, const operation *o) {
    if (!is_quantized(p, s, o->input))
        return RUNTIME_FLOAT;
    const operation *maker = o->input->kernel;
    bool follows_layer = maker && node_is_product(maker->node);
    return follows_layer && s->is_integer[maker - p->operations] ? RUNTIME_STATIC_INT8
                                                                 : RUNTIME_UNFUSED;
}

/* With the conversions that it makes necessary. */
static double time_of(const precision_path *p, const state *s, const operation *o) {
    if (node_keeps_grid(o->node))
        return o->times[moving_form(p, s, o)];
    double time = o->times[form_of(p, s, o)];
    if (s->is_integer[o - p->operations])
        return time;
    for (const use *u = o->operands; u; u = u->next_operand)
        if (u->tensor != o->result && is_quantized(p, s, u->tensor))
            time += u->tensor->dequantizing_time;
    bool quantizes = is_quantized(p, s, o->result) && o->result->kernel == o;
    return time + (quantizes ? o->result->quantizing_time : 0);
}

/* All that depends on its width. */
static double time_around(const precision_path *p, const state *s, const tensor *t) {
    double time = !t->kernel && is_quantized(p, s, t) ? t->quantizing_time : 0;
    bool has_kernel = !t->kernel;
    for (const use *u = t->uses; u; u = u->next_use) {
        time += time_of(p, s, u->operation);
        has_kernel |= u->operation == t->kernel;
    }
    return time + (has_kernel ? 0 : time_of(p, s, t->kernel));
}

static void set_width(const precision_path *p, state *s, const tensor *t, width w) {
    width *own = width_in(p, s, t);
    s->distortion_removed += distortion_at(p, t, *own) - distortion_at(p, t, w);
    s->added_bytes += bytes_at(t, w) - bytes_at(t, *own);
    s->added_time -= time_around(p, s, t);
    *own = w;
    s->added_time += time_around(p, s, t);
}

static void compute_in_floats(const precision_path *p, state *s, const operation *o) {
    s->floated_time += s->is_integer[o - p->operations] ? o->times[RUNTIME_FLOAT] : 0;
    bool has_readers = o->result && o->result->kernel == o;
    s->added_time -= has_readers ? time_around(p, s, o->result) : time_of(p, s, o);
    s->is_integer[o - p->operations] = false;
    s->added_time += has_readers ? time_around(p, s, o->result) : time_of(p, s, o);
}

/* A Gemm or MatMul may still get an integer kernel when it gives floats. */
static bool could_saturate(const precision_path *p, const state *s, const operation *o) {
    return o->adds_pairs && o->input && width_in(p, s, o->input)->bits == BYTE &&
           (s->is_integer[o - p->operations] || !node_is_convolution(o->node));
}

static void set_byte_width(const precision_path *p, state *s, const tensor *weight) {
    bool narrows = false;
    for (const use *u = weight->uses; u; u = u->next_use)
        narrows |= could_saturate(p, s, u->operation);
    narrows &= !p->options->full_range && !p->options->config &&
               quantizer_of(weight->edge)->symmetry != TN_ASYMMETRIC;
    set_width(p, s, weight, (width){BYTE, narrows});
}

static bool is_needed(const precision_path *p, const state *s, const tensor *t) {
    for (const use *u = t->uses; u; u = u->next_use)
        if (s->is_integer[u->operation - p->operations])
            return true;
    return t->is_overridden;
}

static void make_float(const precision_path *p, state *s, const tensor *t) {
    set_width(p, s, t, (width){TN_STAY_FLOAT});
    for (const use *u = t->uses; u; u = u->next_use) {
        compute_in_floats(p, s, u->operation);
        if (!u->operation->has_kernel && !t->is_weight)
            continue;
        for (const use *other = u->operation->operands; other; other = other->next_operand) {
            const tensor *operand = other->tensor;
            if (width_in(p, s, operand)->is_narrow)
                set_byte_width(p, s, operand);
            if (!operand->is_weight && is_quantized(p, s, operand) && !is_needed(p, s, operand))
                make_float(p, s, operand);
        }
    }
}

/* ONNX Runtime rounds float weights that stand between two quantizers, to one scale for all. */
static void keep_weight_float(const precision_path *p, state *s, const operation *o) {
    if (!node_takes_bias(o->node) || !is_quantized(p, s, o->input) ||
        !is_quantized(p, s, o->result) || o->input->is_dynamic)
        return;
    const tensor *side = o->result->is_overridden ? o->input : o->result;
    if (!side->is_overridden)
        make_float(p, s, side);
}

/* A convolution's become floats as ONNX Runtime loads the file, so they cost no time. */
static bool can_be_wide(const precision_path *p, const state *s, const tensor *t) {
    bool can = t->is_weight && width_in(p, s, t)->bits < WIDE_BITS && t->uses &&
               !p->options->config && tn_shape_count(&t->edge->shape) >= FEWEST_WIDE_WEIGHTS;
    for (const use *u = t->uses; can && u; u = u->next_use)
        can = node_is_convolution(u->operation->node);
    return can;
}

static void take_step(const precision_path *p, state *s, const tensor *t) {
    if (t->is_weight && width_in(p, s, t)->bits < BYTE) {
        set_byte_width(p, s, t);
        return;
    }
    bool widens = can_be_wide(p, s, t);
    make_float(p, s, t);
    for (const use *u = t->uses; t->is_weight && u; u = u->next_use)
        keep_weight_float(p, s, u->operation);
    if (widens)
        set_width(p, s, t, (width){WIDE_BITS});
}

static void copy_state(const precision_path *p, state *to, const state *from) {
    memcpy(to->widths, from->widths, p->tensor_count * sizeof *to->widths);
    memcpy(to->is_integer, from->is_integer, p->operation_count * sizeof *to->is_integer);
    to->distortion_removed = to->added_time = to->added_bytes = to->floated_time = 0;
}

static double price_of(const precision_path *p, const state *s) {
    double time = p->seeks_speed ? s->added_time : s->floated_time;
    double cost = time / p->whole_time + s->added_bytes / p->whole_bytes + LEAST_COST;
    return cost < 0 ? cost : cost / fmax(s->distortion_removed, FLT_MIN);
}

static const tensor *best_step(precision_path *p) {
    const tensor *best = NULL;
    for (tensor *t = p->tensors; t < p->tensors + p->tensor_count; t++) {
        bool can_step = !t->is_overridden && is_quantized(p, &p->now, t);
        if (can_step && t->stale) {
            copy_state(p, &p->trial, &p->now);
            take_step(p, &p->trial, t);
            t->price = price_of(p, &p->trial);
        }
        t->stale = 0;
        if (can_step && (!best || t->price < best->price))
            best = t;
    }
    return best;
}

static void mark_stale(tensor *t, int reach);

static void mark_around(const operation *o, int reach) {
    mark_stale(o->result, reach);
    for (const use *u = o->operands; u; u = u->next_operand)
        mark_stale(u->tensor, reach);
}

/* Weighing all steps again after each would take cubic time. */
static void mark_stale(tensor *t, int reach) {
    if (!t || t->stale >= reach)
        return;
    t->stale = reach;
    if (t->source)
        mark_around(t->source, reach - 1);
    for (const use *u = t->uses; u; u = u->next_use)
        mark_around(u->operation, reach - 1);
}

static double distortion_of_state(const precision_path *p, const state *s) {
    double distortion = 0;
    for (const tensor *t = p->tensors; t < p->tensors + p->tensor_count; t++)
        distortion += distortion_at(p, t, *width_in(p, s, t));
    return distortion;
}

static void order_steps(precision_path *p) {
    copy_state(p, &p->now, &p->start);
    p->after[0] =
        (struct milestone){distortion_of_state(p, &p->now), p->whole_time, p->whole_bytes};
    for (const tensor *t; (t = best_step(p));) {
        copy_state(p, &p->trial, &p->now);
        take_step(p, &p->now, t);
        for (size_t i = 0; i < p->tensor_count; i++)
            if (memcmp(&p->now.widths[i], &p->trial.widths[i], sizeof(width)) != 0)
                mark_stale(&p->tensors[i], REACH);
        p->steps[p->length++] = t;
        p->after[p->length] =
            (struct milestone){distortion_of_state(p, &p->now), p->whole_time + p->now.added_time,
                               p->whole_bytes + p->now.added_bytes};
    }
    copy_state(p, &p->now, &p->start);
    for (const tensor *t = p->tensors; t < p->tensors + p->tensor_count; t++)
        if (!t->is_weight && is_quantized(p, &p->now, t))
            make_float(p, &p->now, t);
    p->most_time = fmax(p->whole_time + p->now.added_time, p->after[p->length].time);
}

static void list_tensors(precision_path *p, const runtime_cost *cost, const double *distortions) {
    for (size_t i = 0; i < p->map->edge_count; i++) {
        const edge *e = p->map->model->graph->edges.items[i];
        if (!edge_is_quantized(e))
            continue;
        const tn_quantizer *q = quantizer_of(e);
        tensor *t = p->by_edge[i] = &p->tensors[p->tensor_count++];
        *t =
            (tensor){e, distortions[i], edge_is_initializer(e), edge_is_dynamic(e), .stale = REACH};
        if (map_from_data(p->map, e)) {
            t->quantizing_time = runtime_conversion_time(
                cost, e, t->is_dynamic ? RUNTIME_QUANTIZE_DYNAMICALLY : RUNTIME_QUANTIZE);
            t->dequantizing_time =
                t->is_dynamic ? 0 : runtime_conversion_time(cost, e, RUNTIME_DEQUANTIZE);
        }
        width *own = width_in(p, &p->start, t);
        *own = (width){(uint8_t)q->bits, q->bits == BYTE && q->highest == NARROW_WEIGHT};
        p->whole_bytes += bytes_at(t, *own);
    }
}

static tensor *tensor_behind(const precision_path *p, const node *n, int input) {
    const edge *e = node_input(n, input);
    const edge *source = input == 0 && node_is_dynamic_layer(n) ? e : grid_source(e);
    return source ? p->by_edge[source->index] : NULL;
}

/* The first that the node's result reaches before any other arithmetic. */
static tensor *tensor_ahead(const precision_path *p, node *n) {
    const edge *e = layer_result(p->map, n);
    while (e && !p->by_edge[e->index])
        e = passed_on(p->map, e);
    return e && !edge_is_dynamic(e) ? p->by_edge[e->index] : NULL;
}

static tn_status add_operand(precision_path *p, operation *o, tensor *t) {
    use *u = region_alloc(p->memory, 1, sizeof *u);
    if (!u)
        return TN_ERROR_MEMORY;
    *u = (use){t, o, t->uses, o->operands};
    t->uses = o->operands = u;
    return TN_OK;
}

static bool is_operand(const operation *o, const tensor *t) {
    for (const use *u = o->operands; u; u = u->next_operand)
        if (u->tensor == t)
            return true;
    return false;
}

static tn_status list_operation(precision_path *p, const runtime_cost *cost, node *n) {
    operation *o = &p->operations[p->operation_count];
    tensor *second = node_is_runtime_layer(n) ? tensor_behind(p, n, 1) : NULL;
    *o = (operation){.node = n,
                     .input = tensor_behind(p, n, 0),
                     .weight = second && second->is_weight ? second : NULL,
                     .result = tensor_ahead(p, n),
                     .adds_pairs = layer_adds_pairs(p->map, n),
                     .has_kernel = node_is_integer_layer(n) || node_has_integer_form(n)};
    bool is_dynamic = node_is_dynamic_layer(n);
    bool needs_result =
        node_has_integer_form(n) || (!is_dynamic && layer_needs_integer_result(p->map, n));
    bool is_integer = o->has_kernel && (o->result || !needs_result);
    tn_layer_bits given = bits_of_node(p->map, p->options, n);
    for (int i = 0; i < n->input_count; i++) {
        tensor *t = tensor_behind(p, n, i);
        is_integer &= t || (node_is_integer_layer(n) && i > 1);
        if (t && !map_from_data(p->map, t->edge))
            t->is_overridden |= given.weight_bits != 0;
        if (t && !is_operand(o, t))
            TRY(add_operand(p, o, t));
    }
    if (o->result) {
        o->result->is_overridden |= given.activation_bits != 0;
        o->result->source = o;
    }
    if (is_integer && needs_result)
        TRY(add_operand(p, o, o->result));

    if (is_integer && !is_dynamic && o->result)
        o->result->kernel = o;
    for (size_t form = 0; form < COUNT_OF(o->times); form++)
        o->times[form] = runtime_node_time(cost, n, (runtime_form)form);
    p->start.is_integer[p->operation_count++] = is_integer;
    return TN_OK;
}

static tn_status survey(precision_path *p, const runtime_cost *cost, const double *distortions) {
    size_t edges = p->map->edge_count;
    state *states[] = {&p->start, &p->now, &p->trial};
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        states[i]->widths = region_alloc(p->memory, edges, sizeof(width));
        states[i]->is_integer = region_alloc(p->memory, edges, sizeof(bool));
        if (!states[i]->widths || !states[i]->is_integer)
            return TN_ERROR_MEMORY;
    }
    p->tensors = region_alloc(p->memory, edges, sizeof *p->tensors);
    p->by_edge = region_alloc(p->memory, edges, sizeof *p->by_edge);
    p->operations = region_alloc(p->memory, edges, sizeof *p->operations);
    p->steps = region_alloc(p->memory, 3 * edges, sizeof *p->steps); /* Three for a weight. */
    p->after = region_alloc(p->memory, 3 * edges + 1, sizeof *p->after);
    if (!p->tensors || !p->by_edge || !p->operations || !p->steps || !p->after)
        return TN_ERROR_MEMORY;
    p->whole_time = runtime_model_time(cost);
    list_tensors(p, cost, distortions);
    FOR_EACH_NODE (n, p->map->model->graph) {
        const edge *result = node_first_output(n);
        if (map_from_data(p->map, result) && map_is_float(p->map, result))
            TRY(list_operation(p, cost, n));
    }
    return TN_OK;
}

tn_status path_new(precision_path **out, graph_map *map, const tn_quantize_options *options,
                   const double *distortions, bool seeks_speed) {
    precision_path *p = *out = region_alloc(&map->memory, 1, sizeof *p);
    if (!p)
        return TN_ERROR_MEMORY;
    *p = (precision_path){map, options, &map->memory, .seeks_speed = seeks_speed, .whole_bytes = 1};
    runtime_cost cost;
    tn_status status = runtime_cost_open(&cost, map->model, map->inputs);
    if (status == TN_OK)
        status = survey(p, &cost, distortions);
    runtime_cost_release(&cost);
    TRY(status);
    order_steps(p);
    return TN_OK;
}

size_t path_length(const precision_path *path) {
    return path->length;
}

double path_distortion_left(const precision_path *path, size_t steps) {
    return path->after[steps].distortion;
}

size_t path_best(const precision_path *p, size_t fewest, double price) {
    size_t best = p->length;
    double least = INFINITY;
    for (size_t steps = fewest; steps <= p->length; steps++) {
        const struct milestone *m = &p->after[steps];
        double sum = m->time / p->whole_time + m->bytes / p->whole_bytes + price * m->distortion +
                     LEAST_COST * (double)steps;
        if (m->time <= (1 + LEAST_COST) * p->most_time && sum < least) {
            best = steps;
            least = sum;
        }
    }
    return best;
}

static void walk(precision_path *p, size_t steps) {
    copy_state(p, &p->now, &p->start);
    for (size_t i = 0; i < steps; i++)
        take_step(p, &p->now, p->steps[i]);
}

static tn_status set_quantizers(const precision_path *p, const graph_map *map, site *sites) {
    for (const tensor *t = p->tensors; t < p->tensors + p->tensor_count; t++) {
        edge *e = map->model->graph->edges.items[t->edge->index];
        width now = *width_in(p, &p->now, t);
        if (now.bits == TN_STAY_FLOAT) {
            TRY(model_set_quantizer(map->model, e, NULL));
        } else if (levels_of(now) != levels_of(*width_in(p, &p->start, t))) {
            tn_quantizer *q = &sites[e->index].settings;
            *q = *quantizer_of(e);
            q->bits = now.bits;
            q->highest = now.is_narrow ? NARROW_WEIGHT : 0;
            q->lowest = -q->highest;
        }
    }
    return calibrate_sites(sites, map, NULL, p->options->calibration, NULL);
}

tn_status path_apply(precision_path *path, size_t steps, tn_model *model) {
    walk(path, steps);
    /* A clone's edges have the same indices, which is all that a map's arrays go by. */
    graph_map map = *path->map;
    map.model = model;
    site *sites = mem_alloc(map.edge_count, sizeof *sites);
    tn_status status = sites ? set_quantizers(path, &map, sites) : TN_ERROR_MEMORY;
    mem_free(sites);
    return status;
}

/* NULL if the operation is as it was. */
static const char *gain_of(const precision_path *p, const operation *o) {
    bool has_float_data = false, has_byte_weights = false;
    for (const use *u = o->operands; u; u = u->next_operand) {
        int before = width_in(p, &p->start, u->tensor)->bits;
        int now = width_in(p, &p->now, u->tensor)->bits;
        if (now != before && u->tensor->is_weight && now == TN_STAY_FLOAT)
            return "float weights";
        if (now != before && now == WIDE_BITS)
            return "16-bit weights";
        has_float_data |= now != before && !u->tensor->is_weight;
        has_byte_weights |= now != before && u->tensor->is_weight;
    }
    if (has_byte_weights)
        return has_float_data ? "8-bit weights and float activations" : "8-bit weights";
    return has_float_data ? "float activations" : NULL;
}

static bool is_layer(const operation *o) {
    return node_is_runtime_layer(o->node) || node_is_recurrent(o->node) ||
           (node_input_role(o->node, 0) == ROLE_EMBEDDING && o->operands);
}

/* Gives each operation the number of the step that first changes it, counted from 1. Where a step
 * changes no layer, the node that makes its tensor stands for it. */
static void rank_operations(precision_path *p, size_t steps, size_t *ranks) {
    walk(p, 0);
    for (size_t step = 1; step <= steps; step++) {
        const tensor *t = p->steps[step - 1];
        take_step(p, &p->now, t);
        bool touches_layer = false;
        for (const use *u = t->uses; u; u = u->next_use)
            touches_layer |= is_layer(u->operation);
        for (size_t i = 0; i < p->operation_count; i++) {
            const operation *o = &p->operations[i];
            if (!ranks[i] &&
                (is_layer(o) ? gain_of(p, o) != NULL : !touches_layer && o->result == t))
                ranks[i] = step;
        }
    }
}

tn_status path_describe(precision_path *path, size_t steps, region *memory,
                        const tn_finding *const **layers, size_t *count) {
    size_t *ranks = region_alloc(path->memory, path->operation_count, sizeof *ranks);
    const tn_finding **list = region_alloc(memory, path->operation_count, sizeof *list);
    tn_finding *next = region_alloc(memory, path->operation_count, sizeof *next);
    if (!ranks || !list || !next)
        return TN_ERROR_MEMORY;
    rank_operations(path, steps, ranks);
    *layers = list;
    *count = 0;
    for (size_t step = 1; step <= steps; step++)
        for (size_t i = 0; i < path->operation_count; i++) {
            const operation *o = &path->operations[i];
            if (ranks[i] != step)
                continue;
            *next = (tn_finding){region_copy_text(memory, o->node->name),
                                 is_layer(o) ? gain_of(path, o) : "float activations"};
            if (!next->name)
                return TN_ERROR_MEMORY;
            list[(*count)++] = next++;
        }
    return TN_OK;
}
