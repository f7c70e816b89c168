#include "jobs/cut_model.h"

#include "base/random.h"
#include "model/model.h"
#include "query/editor.h"

enum {
    FEATURES = 48,
    UNITS = 24
};

static edge *add_layer(editor *e, edge *x, const char *name, int64_t inputs) {
    float weights[FEATURES * UNITS];
    for (size_t i = 0; i < COUNT_OF(weights); i++)
        weights[i] = random_normal(name_hash(name), i) / 4;
    tn_tensor matrix = {TN_FLOAT32, .shape = SHAPE(inputs, UNITS), .data = weights};
    return EDIT(e, NULL, "MatMul", x, edit_constant(e, name, &matrix));
}

static edge *add_rows(editor *e, edge *x) {
    edge *zero = edit_list(e, (int64_t[]){0}, 1), *one = edit_list(e, (int64_t[]){1}, 1);
    edge *most = edit_attribute(e, EDIT(e, NULL, "ReduceMax", x), "keepdims", 0);
    edge *few = EDIT(e, NULL, "Mod", edit_cast(e, most, TN_INT64), edit_scalar(e, TN_INT64, 3));
    edge *rows = edit_attribute(e, EDIT(e, NULL, "Concat", x, x, x), "axis", 0);
    return EDIT(e, NULL, "Slice", rows, zero, EDIT(e, NULL, "Add", few, one));
}

static tn_status fill(graph *g) {
    edge *x;
    TRY(graph_add_edge(&x, g, "x"));
    x->dtype = TN_FLOAT32;
    x->shape = SHAPE(-1, 3, 4, 4);
    editor e = {g, .stem = "net"};
    edge *first = add_layer(&e, EDIT(&e, NULL, "Flatten", x), "first", FEATURES);
    edge *odd = EDIT(&e, NULL, "Wobble", add_layer(&e, add_rows(&e, first), "second", UNITS));
    edge *y = add_layer(&e, odd, "third", UNITS);
    TRY(editor_finish(&e));
    odd->producer->domain = "made.up";
    y->dtype = TN_FLOAT32;
    y->shape = SHAPE(-1, UNITS);
    TRY(graph_add_import(g, "made.up", 1));
    TRY(edge_list_append(&g->inputs, x));
    return edge_list_append(&g->outputs, y);
}

tn_status new_model_to_cut(tn_model **out, tn_context *context) {
    graph *g;
    TRY(graph_new(&g));
    tn_status status = fill(g);
    if (status == TN_OK)
        return model_from_graph(out, context, g, "the model");
    graph_free(g);
    return status;
}
