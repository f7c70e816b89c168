#include "query/inputs.h"

#include <string.h>

bool input_is_cache_position(const edge *e) {
    return e->shape.rank == 1 && strcmp(e->name, "cache_position") == 0;
}

bool input_is_cache_switch(const edge *e) {
    return e->dtype == TN_BOOL &&
           (!e->shape.rank || (e->shape.rank == 1 && e->shape.dims[0] == 1)) &&
           strcmp(e->name, "use_cache_branch") == 0;
}

bool input_is_setting(const graph *g, const edge *e) {
    bool is_input = false, has_batch = false, has_open_batch = false;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const tn_shape *shape = &g->inputs.items[i]->shape;
        is_input |= g->inputs.items[i] == e;
        has_batch |= shape->rank > 0;
        has_open_batch |= shape->rank > 0 && shape->dims[0] < 0;
    }
    if (e->shape.rank == 0 || input_is_cache_position(e) || input_is_cache_switch(e))
        return is_input && has_batch;
    return is_input && has_open_batch && e->shape.rank == 1 && e->shape.dims[0] > 1;
}

bool input_is_state(const graph *g, const edge *e) {
    const tn_shape *first = &g->inputs.items[0]->shape;
    const int64_t *dims = e->shape.dims;
    if (e == g->inputs.items[0] || first->rank < 1 || e->shape.rank != 3 || dims[0] < 1 ||
        dims[2] < 1)
        return false;
    const char *batch = g->inputs.items[0]->dim_names[0], *own = e->dim_names[1];
    if (dims[0] == 1 && batch && own && strcmp(batch, own) != 0) /* One sequence of any length. */
        return false;
    return first->dims[0] < 0 ? dims[1] < 0 : first->dims[0] == 1 && dims[0] > 1 && dims[1] == 1;
}

size_t graph_fixed_batch(const graph *g) {
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        if (e->shape.rank > 0 && e->shape.dims[0] > 0 && !input_is_setting(g, e) &&
            !input_is_state(g, e))
            return (size_t)e->shape.dims[0];
    }
    return 0;
}
