/* Rewrites dense layers as rows times a matrix. That is the only form that runtimes have integer
 * kernels for: they take input 1 for the weight, and compute an Einsum in floats. */
#include "compress/quantize/simplify.h"
#include "query/editor.h"

/* Some of a tensor's axes. */
typedef struct axis_group {
    char labels[TN_MAX_RANK + 1];
    tn_shape shape;
} axis_group;

/* Those whose label is in `others`, or with `is_shared` false those whose label is not. */
static axis_group pick(const char *labels, const tn_shape *shape, const char *others,
                       bool is_shared) {
    axis_group group = {0};
    for (int axis = 0; labels[axis]; axis++)
        if ((strchr(others, labels[axis]) != NULL) == is_shared) {
            group.labels[group.shape.rank] = labels[axis];
            group.shape.dims[group.shape.rank++] = shape->dims[axis];
        }
    return group;
}

static axis_group joined(axis_group first, const axis_group *second) {
    memcpy(first.labels + first.shape.rank, second->labels, (size_t)second->shape.rank);
    return first;
}

static edge *transposed(editor *e, edge *x, const char *from, const char *to) {
    if (strcmp(from, to) == 0)
        return x;
    int64_t order[TN_MAX_RANK];
    for (size_t axis = 0; to[axis]; axis++)
        order[axis] = strchr(from, to[axis]) - from;
    edge *y = EDIT(e, edit_edge(e, "transposed"), "Transpose", x);
    return y && edit_ok(e, node_set_ints(e->graph, y->producer, "perm", order, strlen(to))) ? y
                                                                                            : NULL;
}

/* The first `kept` axes stay as they are, whatever their sizes. */
static edge *reshaped(editor *e, edge *x, int kept, const tn_shape *rest) {
    int64_t sizes[TN_MAX_RANK] = {0};
    memcpy(sizes + kept, rest->dims, (size_t)rest->rank * sizeof *sizes);
    return EDIT(e, edit_edge(e, "reshaped"), "Reshape", x, edit_list(e, sizes, kept + rest->rank));
}

/* An Einsum also broadcasts an axis of size 1 against the weight's, which is no matrix product. */
static bool needs_respelling(const graph_map *map, const weight_layer *l) {
    if ((node_is_runtime_layer(l->node) && l->weight_input == 1 &&
         (layer_is_convolution(l) || l->input_trailing == 0)) ||
        !l->is_matrix || !l->input_axes || !l->output_axes || !operand_parameter(l->weight) ||
        map_is_fixed_layer(map, l->node))
        return false;
    for (int axis = 0; l->labels.weight[axis]; axis++) {
        const char *read = strchr(l->labels.input, l->labels.weight[axis]);
        if (read &&
            map_shape(map, l->input)->dims[read - l->labels.input] != l->view.shape.dims[axis])
            return false;
    }
    return true;
}

/* A Gemm's addend turns with its product. */
static edge *turned_addend(editor *e, edge *addend, int rank) {
    return rank == 2   ? transposed(e, addend, "mn", "nm")
           : rank == 1 ? reshaped(e, addend, 0, &SHAPE(-1, 1))
                       : addend;
}

static void respell(editor *e, const graph_map *map, const weight_layer *l) {
    node *n = l->node;
    const axis_labels *of = &l->labels;
    axis_group rows = pick(of->input, map_shape(map, l->input), of->weight, false);
    axis_group inputs = pick(of->weight, &l->view.shape, of->input, true);
    axis_group outputs = pick(of->weight, &l->view.shape, of->input, false);
    e->before = n;
    e->stem = l->input->name;
    edge *x = transposed(e, l->input, of->input, joined(rows, &inputs).labels);
    if (inputs.shape.rank > 1)
        x = reshaped(e, x, rows.shape.rank, &SHAPE(l->inputs));
    e->stem = l->weight->name;
    edge *w = transposed(e, l->weight, of->weight, joined(inputs, &outputs).labels);
    if (l->view.shape.rank > 2)
        w = reshaped(e, w, 0, &SHAPE(l->inputs, l->outputs));
    edge *addend = node_input(n, 2);
    if (addend && l->weight_input == 0)
        addend = turned_addend(e, addend, map_shape(map, addend)->rank);

    e->before = n->next;
    e->stem = l->product->name;
    edge *product = edit_edge(e, "rows"), *y = product;
    if (outputs.shape.rank > 1)
        y = reshaped(e, y, rows.shape.rank, &outputs.shape);
    y = transposed(e, y, joined(rows, &outputs).labels, of->product);
    if (e->status != TN_OK)
        return;
    node_replace_output(l->product, product);
    node_replace_output(y, l->product);
    n->op_type = node_takes_bias(n) ? n->op_type : "MatMul";
    n->inputs[0] = x;
    n->inputs[1] = w;
    if (addend)
        n->inputs[2] = addend;
    node_remove_attribute(n, "equation");
    node_remove_attribute(n, "transA");
    node_remove_attribute(n, "transB");
}

/* The layers are listed first, since the map knows nothing of the tensors that are added. */
tn_status respell_dense_layers(graph_map *map) {
    editor e = {.graph = map->model->graph};
    weight_layer l, **chosen = edit_alloc(&e, map->edge_count, sizeof *chosen);
    size_t count = 0;
    FOR_EACH_NODE (n, e.graph)
        if (chosen && map_layer(&l, map, n) && map_has_shape(map, l.product) &&
            needs_respelling(map, &l) && (chosen[count] = edit_alloc(&e, 1, sizeof l)))
            *chosen[count++] = l;
    for (size_t i = 0; i < count; i++)
        respell(&e, map, chosen[i]);
    tn_status status = editor_finish(&e);
    return count ? finish_edit(map, status) : status;
}
