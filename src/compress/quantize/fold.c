#include "compress/quantize/fold.h"

#include <float.h>
#include <math.h>

#include <thinnet/quantize.h>

#include "compress/quantize/simplify.h"
#include "compress/quantize/tail.h"
#include "model/quantizers.h"
#include "ops/layers/norm.h"
#include "query/editor.h"

/* What a tail comes to: y = scale * (the layer's product) + shift, for each channel. */
typedef struct affine {
    double *scale, *shift;
    edge *bias; /* A parameter that can take the shift, or NULL. */
} affine;

/* The tail's node behind `n`, which may be the layer's own; NULL at the end. */
static node *next_in_tail(const graph_map *map, const layer_tail *t, const node *n) {
    return n->outputs[0] == t->end ? NULL : map_sole_reader(map, n->outputs[0]);
}

static size_t channels_of(const weight_layer *l) {
    return (size_t)l->outputs;
}

static bool is_step(const node *n) {
    return node_is_arithmetic(n) || node_is(n, "BatchNormalization");
}

/* A MatMul has no bias, and only that of two matrices can become a Gemm. */
static bool takes_bias(const graph_map *map, const weight_layer *l) {
    return node_takes_bias(l->node) ||
           (map_shape(map, l->input)->rank == 2 && !map->usage[l->input->index].rank_may_vary);
}

static bool has_odd_bias(const graph_map *map, const weight_layer *l) {
    const edge *bias = node_input(l->node, 2);
    if (!bias || map->usage[bias->index].varies)
        return false;
    const tn_shape *shape = map_shape(map, bias);
    bool per_channel = tn_shape_count(shape) == (size_t)shape_last(shape);
    return per_channel &&
           (!bias->parameter || l->beta != 1 || !shape_equal(shape, &SHAPE(l->outputs)));
}

/* A bias behind a Transpose moves up to its layer, so that the Transpose may cancel. */
static bool gains_by_shift(const graph_map *map, const layer_tail *t) {
    const node *first = next_in_tail(map, t, t->layer.node);
    return has_odd_bias(map, &t->layer) ||
           (first && (takes_bias(map, &t->layer) || node_is(first, "Transpose")));
}

/* Those with something to fold. NULL if memory runs out. */
static layer_tail *list_tails(size_t *count, graph_map *map, bool keep_batch_norm) {
    size_t layers = 0;
    FOR_EACH_NODE (n, map->model->graph)
        layers += node_is_product(n);
    layer_tail *tails = region_alloc(&map->memory, layers, sizeof *tails), t;
    *count = 0;
    FOR_EACH_NODE (n, map->model->graph)
        if (tails && tail_find(&t, map, n) &&
            (t.scales ? !keep_batch_norm : gains_by_shift(map, &t)))
            tails[(*count)++] = t;
    return tails;
}

/* Computes all that depends on parameters alone, weights aside: the factors of each batch norm, and
 * what exporters leave as arithmetic, such as gamma / sqrt(variance + epsilon). */
static void evaluate_constants(builder *b, void *payload) {
    (void)payload;
    FOR_EACH_INSTRUCTION (self, b->program) {
        for (int i = 0; i < self->input_count; i++) {
            const parameter *p = self->inputs[i] ? self->inputs[i]->parameter : NULL;
            if (p && !parameter_is_prunable(p))
                self->inputs[i]->data = p->values;
        }
        b->origin = self->origin;
        build_fold(b, self);
    }
}

/* NaN if it was not evaluated, which leaves its tail as it is. */
static double constant_at(const value *v, size_t channel) {
    return v->data ? ((const float *)v->data)[value_count(v) > 1 ? channel : 0] : NAN;
}

/* A batch norm's scale and shift are the ones that its operator gives the float model. */
static linear_step step_of(const graph_map *map, const node *n, size_t c) {
    if (node_is_arithmetic(n)) {
        int side = !map_from_data(map, n->inputs[0]);
        return arithmetic_step(n, side, constant_at(map->values[n->inputs[1 - side]->index], c));
    }
    const instruction *norm = map->values[n->outputs[0]->index]->producer;
    while (norm->primitive != &prim_affine)
        norm = norm->inputs[0]->producer;
    return (linear_step){constant_at(norm->inputs[NORM_SCALE], c),
                         constant_at(norm->inputs[NORM_SHIFT], c)};
}

static void offer_bias(const graph_map *map, const weight_layer *l, edge *e, affine *a) {
    if (!a->bias && e && e->parameter && e->parameter->info.kind == TN_PARAMETER_BIAS &&
        e->parameter->info.count == channels_of(l) && map->usage[e->index].readers == 1)
        a->bias = e;
}

static tn_status compose(graph_map *map, const layer_tail *t, affine *a) {
    const weight_layer *l = &t->layer;
    *a = (affine){.scale = region_alloc(&map->memory, channels_of(l), 2 * sizeof *a->scale)};
    if (!a->scale)
        return TN_ERROR_MEMORY;
    a->shift = a->scale + channels_of(l);
    edge *own = node_input(l->node, 2);
    offer_bias(map, l, own, a);
    for (size_t c = 0; c < channels_of(l); c++) {
        a->scale[c] = t->scales ? l->alpha : 1;
        a->shift[c] = own ? l->beta * constant_at(map->values[own->index], c) : 0;
    }
    for (const node *n = l->node; (n = next_in_tail(map, t, n));) {
        for (size_t c = 0; is_step(n) && c < channels_of(l); c++) {
            linear_step step = step_of(map, n, c);
            a->scale[c] *= step.scale;
            a->shift[c] = a->shift[c] * step.scale + step.shift;
        }
        for (int i = 0; i < n->input_count; i++)
            offer_bias(map, l, n->inputs[i], a);
    }
    return TN_OK;
}

static bool is_finite(const affine *a, size_t channels) {
    for (size_t c = 0; c < channels; c++)
        if (!(fabs(a->scale[c]) <= FLT_MAX && fabs(a->shift[c]) <= FLT_MAX))
            return false;
    return true;
}

static void scale_values(const weight_layer *l, const double *factors) {
    parameter *p = l->weight->parameter;
    size_t width = (size_t)p->info.shape.dims[l->output_axis];
    size_t run = (size_t)shape_product(&p->info.shape, l->output_axis + 1, p->info.shape.rank);
    size_t group_size = p->info.count / (channels_of(l) / width);
    float *values = parameter_edit(p);
    for (size_t i = 0, end = 0, channel = 0; i < p->info.survivors; i++) {
        size_t at = p->positions ? p->positions[i] : i;
        if (at >= end) {
            channel = at / group_size * width + at / run % width;
            end = (at / run + 1) * run;
        }
        values[i] = (float)(values[i] * factors[channel]);
    }
}

/* The steps grow with the weights, so that the integers stay; a negative factor mirrors them. */
static tn_status scale_weight(graph_map *map, const weight_layer *l, const double *factors) {
    const tn_quantizer *old = quantizer_of(l->weight);
    if (old) {
        float *scale = region_alloc(&map->memory, channels_of(l), sizeof *scale);
        int32_t *zero_point = region_alloc(&map->memory, channels_of(l), sizeof *zero_point);
        if (!scale || !zero_point)
            return TN_ERROR_MEMORY;
        for (size_t c = 0; c < channels_of(l); c++) {
            encoding e = quantizer_encoding(old, old->channels > 1 ? c : 0);
            double step = e.scale * (factors[c] == 0 ? 1 : fabs(factors[c]));
            bool mirrored = factors[c] < 0 && old->symmetry == TN_ASYMMETRIC;
            scale[c] = (float)fmin(fmax(step, FLT_MIN), FLT_MAX);
            zero_point[c] = mirrored ? old->lowest + old->highest - e.zero_point : e.zero_point;
        }
        tn_quantizer q = *old;
        q.channels = channels_of(l);
        q.axis = l->output_axis;
        q.scale = scale;
        q.zero_point = zero_point;
        TRY(model_set_quantizer(map->model, l->weight, &q));
    }
    scale_values(l, factors);
    return TN_OK;
}

static tn_status store_shift(graph_map *map, const weight_layer *l, affine *a) {
    tn_shape shape = SHAPE(l->outputs);
    if (a->bias) {
        TRY(model_set_quantizer(map->model, a->bias, NULL));
        TRY(store_set_mask(&map->model->store, a->bias->parameter, NULL, 0));
        a->bias->shape = a->bias->parameter->info.shape = shape;
    } else {
        const char *name = region_format(&map->memory, "%s_bias", l->weight->name);
        tn_tensor zeros = {TN_FLOAT32, .shape = shape};
        TRY(name ? graph_add_initializer(&a->bias, map->model->graph, name, &zeros)
                 : TN_ERROR_MEMORY);
    }
    a->bias->stored_dtype = map->usage[l->weight->index].origin->stored_dtype;
    float *values = a->bias->parameter ? parameter_edit(a->bias->parameter) : a->bias->data;
    for (size_t c = 0; c < channels_of(l); c++)
        values[c] = (float)a->shift[c];
    return TN_OK;
}

static tn_status attach_bias(graph_map *map, const weight_layer *l, edge *bias) {
    graph *g = map->model->graph;
    node *n = l->node, *add;
    if (takes_bias(map, l)) {
        n->op_type = node_takes_bias(n) ? n->op_type : "Gemm";
        node_remove_attribute(n, "beta");
        return node_set_input(g, n, 2, bias);
    }
    edge *sum = n->outputs[0], *product;
    TRY(graph_add_edge(&product, g, sum->name));
    TRY(graph_add_node(&add, g, n->next, "Add", NULL, (edge *[]){product, bias}, 2, &sum, 1));
    n->outputs[0] = product;
    product->producer = n;
    return TN_OK;
}

/* The steps become copies, for simplify_graph() to remove. */
static tn_status clear_tail(graph_map *map, const layer_tail *t) {
    edge *x = t->layer.product;
    for (node *n = t->layer.node; (n = next_in_tail(map, t, n)); x = n->outputs[0]) {
        TRY(model_set_quantizer(map->model, x, NULL));
        if (is_step(n))
            node_become_identity(n, x);
    }
    return TN_OK;
}

static tn_status fold_layer(graph_map *map, const layer_tail *t) {
    const weight_layer *l = &t->layer;
    affine a;
    TRY(compose(map, t, &a));
    if (!is_finite(&a, channels_of(l)))
        return TN_OK;
    TRY(store_shift(map, l, &a));
    if (t->scales) {
        TRY(scale_weight(map, l, a.scale));
        node_remove_attribute(l->node, "alpha");
    }
    TRY(clear_tail(map, t));
    return attach_bias(map, l, a.bias);
}

static tn_status fold_all(graph_map *map, bool keep_batch_norm) {
    size_t count;
    const layer_tail *tails = list_tails(&count, map, keep_batch_norm);
    if (!count)
        return tails ? TN_OK : TN_ERROR_MEMORY;
    tn_status status = builder_run(&(builder){.program = &map->program}, evaluate_constants, NULL);
    for (size_t i = 0; status == TN_OK && i < count; i++)
        status = fold_layer(map, &tails[i]);
    TRY(map_renew(map));
    return status;
}

tn_status fold_layers(graph_map *map, bool keep_batch_norm) {
    TRY(respell_dense_layers(map));
    TRY(settle_weights(map));
    TRY(remove_shaped_dropout(map));
    TRY(fold_all(map, keep_batch_norm));
    return simplify_graph(map);
}

bool has_batch_norm_to_fold(const graph_map *map) {
    FOR_EACH_NODE (n, map->model->graph)
        if (layer_result(map, n) != node_first_output(n))
            return true;
    return false;
}

tn_status tn_model_fold_batch_norm(tn_model *model) {
    REQUIRE_ARGUMENT(model);
    graph_map map;
    tn_status status = map_open(&map, model, NULL);
    if (status == TN_OK)
        status = fold_layers(&map, false);
    map_close(&map);
    return status;
}
