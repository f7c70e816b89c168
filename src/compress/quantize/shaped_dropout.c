/* Removes dropout of whole channels or samples. ONNX drops only elements, so exporters write it as
 * a product with a Dropout of ones, which would keep integer kernels apart. */
#include "compress/quantize/simplify.h"
#include "query/editor.h"

static bool is_one(const tn_tensor *tensor) {
    return tensor->dtype == TN_FLOAT32 && tn_shape_count(&tensor->shape) == 1 &&
           *(const float *)tensor->data == 1;
}

static bool makes_ones(const node *n) {
    tn_tensor source;
    if (node_is(n, "Expand"))
        return edge_constant(node_input(n, 0), &source) && is_one(&source);
    const attribute *fill =
        node_is(n, "ConstantOfShape") ? node_attribute(n, "value", ATTRIBUTE_TENSOR) : NULL;
    return fill && is_one(&fill->tensor);
}

static bool is_dropout_of_ones(const graph_map *map, const edge *e) {
    bool drops = false;
    for (; map_is_copy(map, e->producer) || node_is_any(e->producer, "Dropout Reshape Transpose");
         e = e->producer->inputs[0])
        drops = drops || node_is(e->producer, "Dropout");
    return drops && makes_ones(e->producer);
}

tn_status remove_shaped_dropout(graph_map *map) {
    bool any = false;
    FOR_EACH_NODE (n, map->model->graph) {
        if (!node_is(n, "Mul") || !node_is_arithmetic(n) ||
            !map_has_shape(map, node_first_output(n)))
            continue;
        int side = is_dropout_of_ones(map, n->inputs[0]);
        edge *x = n->inputs[side];
        if (is_dropout_of_ones(map, n->inputs[!side]) &&
            shape_equal(map_shape(map, x), map_shape(map, n->outputs[0]))) {
            node_become_identity(n, x);
            any = true;
        }
    }
    return any ? finish_edit(map, TN_OK) : TN_OK;
}
