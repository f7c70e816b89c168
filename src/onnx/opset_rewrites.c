#include "onnx/opset_rewrites.h"

#include "graph/dtype.h"
#include "query/facts.h"

static tn_status add_named_edge(edge **out, graph *g, const node *n, const char *what) {
    const char *name = region_format(&g->memory, "%s/%s", n->name, what);
    if (name && graph_find_edge(g, name)) /* Nodes may share a name. */
        name = region_format(&g->memory, "%s_%zu", name, g->edges.count);
    return name ? graph_add_edge(out, g, name) : TN_ERROR_MEMORY;
}

tn_status add_operand(edge **out, graph *g, const node *n, const char *what,
                      const tn_tensor *tensor) {
    TRY(add_named_edge(out, g, n, what));
    return edge_set_contents(*out, tensor);
}

static tn_status add_integer(edge **out, graph *g, const node *n, const char *what,
                             int64_t number) {
    return add_operand(out, g, n, what, &(tn_tensor){TN_INT64, .shape = SHAPE(1), &number});
}

/* Inserts `*out = op_type(first, second)` ahead of `n`. `second` may be NULL. */
static tn_status compute_before(edge **out, graph *g, node *n, const char *op_type, edge *first,
                                edge *second) {
    node *added;
    TRY(add_named_edge(out, g, n, op_type));
    return graph_add_node(&added, g, n, op_type, NULL, (edge *[]){first, second}, second ? 2 : 1,
                          out, 1);
}

/* MXNet writes spatial=0 on what is an ordinary batch norm with one value a channel. */
tn_status rewrite_spatial_batch_norm(const upgrade *u, node *n) {
    (void)u;
    tn_tensor scale;
    if (!node_int(n, "spatial", 1) &&
        !(edge_constant(node_input(n, 1), &scale) && scale.shape.rank == 1))
        n->unsupported_reason = "normalizes each position by itself (spatial=0)";
    node_remove_attribute(n, "spatial");
    return TN_OK;
}

/* Having more than one output used to be what chose the batch's statistics. */
tn_status rewrite_training_batch_norm(const upgrade *u, node *n) {
    bool training = false;
    for (int i = 1; i < n->output_count; i++) {
        if (i >= 3 && n->outputs[i] && u->uses[n->outputs[i]->index]) {
            n->unsupported_reason = "has outputs that ONNX dropped in opset 14";
            return TN_OK;
        }
        training = training || n->outputs[i];
    }
    int kept = training ? 3 : 1;
    for (; n->output_count > kept; n->output_count--)
        if (n->outputs[n->output_count - 1])
            n->outputs[n->output_count - 1]->producer = NULL;
    return training ? node_set_int(u->graph, n, "training_mode", 1) : TN_OK;
}

tn_status rewrite_dft(const upgrade *u, node *n) {
    int64_t axis = node_int(n, "axis", 1);
    edge *operand;
    TRY(add_operand(&operand, u->graph, n, "axis", &(tn_tensor){TN_INT64, .data = &axis}));
    node_remove_attribute(n, "axis");
    return node_set_input(u->graph, n, 2, operand);
}

/* ONNX has no Erfc, but tf2onnx leaves TensorFlow's in place, as in Keras's GELU. */
tn_status rewrite_erfc(const upgrade *u, node *n) {
    edge *x = node_input(n, 0), *negated, *one;
    if (!x)
        return TN_OK;
    tn_dtype dtype = tn_dtype_size(u->dtypes[x->index]) ? u->dtypes[x->index] : TN_FLOAT32;
    double scalar;
    elements_convert(dtype, &scalar, TN_FLOAT32, &(float){1}, 1);
    TRY(add_operand(&one, u->graph, n, "one", &(tn_tensor){dtype, .data = &scalar}));
    TRY(compute_before(&negated, u->graph, n, "Neg", x, NULL));
    TRY(compute_before(&n->inputs[0], u->graph, n, "Erf", negated, NULL));
    n->op_type = "Add";
    return node_set_input(u->graph, n, 1, one);
}

/* "bilinear" and "bicubic" lost their "bi". */
tn_status rewrite_mode_name(const upgrade *u, node *n) {
    const char *mode = node_text(n, "mode", "");
    bool old = strcmp(mode, "bilinear") == 0 || strcmp(mode, "bicubic") == 0;
    return old ? node_set_text(u->graph, n, "mode", mode + strlen("bi")) : TN_OK;
}

/* Scale and bias had a value for each group, and now have one for each channel. */
tn_status rewrite_group_norm(const upgrade *u, node *n) {
    if (!node_input(n, 0) || !node_input(n, 1) || !node_input(n, 2))
        return TN_OK;
    graph *g = u->graph;
    edge *groups, *second_axis, *flat, *channels, *group_size;
    TRY(add_integer(&groups, g, n, "groups", node_int(n, "num_groups", 1)));
    TRY(add_integer(&second_axis, g, n, "axes", 1));
    TRY(add_integer(&flat, g, n, "shape", -1));
    TRY(compute_before(&channels, g, n, "Shape", n->inputs[0], NULL));
    TRY(node_set_int(g, channels->producer, "start", 1));
    TRY(node_set_int(g, channels->producer, "end", 2));
    TRY(compute_before(&group_size, g, n, "Div", channels, groups));
    for (int i = 1; i <= 2; i++) {
        edge *column, *repeated;
        TRY(compute_before(&column, g, n, "Unsqueeze", n->inputs[i], second_axis));
        TRY(compute_before(&repeated, g, n, "Expand", column, group_size));
        TRY(compute_before(&n->inputs[i], g, n, "Reshape", repeated, flat));
    }
    return TN_OK;
}

/* ONNX Runtime, like ONNX's own tests, rounds up along the axes that shrink. */
static const char *old_nearest_mode(node *n, const edge *scales) {
    tn_tensor known;
    bool shrinks = false, grows = false;
    for (size_t i = 0; edge_constant(scales, &known) && i < tn_shape_count(&known.shape); i++) {
        shrinks = shrinks || element_get_real(known.dtype, known.data, i) < 1;
        grows = grows || element_get_real(known.dtype, known.data, i) > 1;
    }
    if (shrinks && grows)
        n->unsupported_reason = "both shrinks and grows by nearest neighbour at opset 10";
    return shrinks ? "ceil" : "floor";
}

tn_status rewrite_asymmetric_resize(const upgrade *u, node *n) {
    edge *scales = node_input(n, 1);
    TRY(node_set_input(u->graph, n, 2, scales));
    n->inputs[1] = NULL;
    TRY(rewrite_mode_name(u, n));
    if (strcmp(node_text(n, "mode", "nearest"), "nearest") == 0)
        TRY(node_set_text(u->graph, n, "nearest_mode", old_nearest_mode(n, scales)));
    return node_set_text(u->graph, n, "coordinate_transformation_mode", "asymmetric");
}

tn_status rewrite_empty_resize_operands(const upgrade *u, node *n) {
    for (int i = 1; i <= 2; i++) {
        tn_tensor known;
        if (edge_constant(node_input(n, i), &known) && !tn_shape_count(&known.shape))
            n->inputs[i] = NULL;
    }
    if (strcmp(node_text(n, "coordinate_transformation_mode", ""), "tf_half_pixel_for_nn") != 0)
        return TN_OK;
    if (strcmp(node_text(n, "nearest_mode", ""), "floor") != 0) {
        n->unsupported_reason = "uses tf_half_pixel_for_nn other than with nearest_mode=floor";
        return TN_OK;
    }
    /* That mode lies half a pixel after half_pixel, and floor(x + 0.5) rounds halves up. */
    TRY(node_set_text(u->graph, n, "coordinate_transformation_mode", "half_pixel"));
    return node_set_text(u->graph, n, "nearest_mode", "round_prefer_ceil");
}

tn_status rewrite_roi_align(const upgrade *u, node *n) {
    return node_set_text(u->graph, n, "coordinate_transformation_mode", "output_half_pixel");
}

/* Whether all the axes after `axis` are known to have size 1. */
static bool is_last_long_axis(const node *n, int64_t axis) {
    const edge *x = n->inputs[0];
    const tn_shape *shape = x->shape.rank >= 0 ? &x->shape : &n->outputs[0]->shape;
    if (axis == -1 || (axis == 1 && node_is_any(x->producer, "Gemm Flatten")))
        return true;
    if (shape->rank < 0 || axis < -shape->rank || axis >= shape->rank)
        return false;
    for (int64_t later = (axis < 0 ? axis + shape->rank : axis) + 1; later < shape->rank; later++)
        if (shape->dims[later] != 1)
            return false;
    return true;
}

/* These worked on the input flattened to a matrix at `axis`, and now work along that one axis. */
tn_status rewrite_flattening_softmax(const upgrade *u, node *n) {
    if (!node_input(n, 0) || !node_first_output(n))
        return TN_OK;
    graph *g = u->graph;
    int64_t axis = node_int(n, "axis", 1);
    if (is_last_long_axis(n, axis))
        return node_set_int(g, n, "axis", axis);
    edge *result = n->outputs[0], *shape;
    TRY(compute_before(&shape, g, n, "Shape", n->inputs[0], NULL));
    TRY(compute_before(&n->inputs[0], g, n, "Flatten", n->inputs[0], NULL));
    TRY(node_set_int(g, n->inputs[0]->producer, "axis", axis));
    TRY(node_set_int(g, n, "axis", 1));
    TRY(add_named_edge(&n->outputs[0], g, n, "flat"));
    n->outputs[0]->producer = n;
    node *restore;
    return graph_add_node(&restore, g, n->next, "Reshape", NULL, (edge *[]){n->outputs[0], shape},
                          2, &result, 1);
}
