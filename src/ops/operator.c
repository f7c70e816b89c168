#include "ops/operator.h"

#include <inttypes.h>

#include "graph/dtype.h"
#include "ir/elements.h"

bool node_keeps_grid(const node *n) {
    const op_def *op = node_has_flag(n, OPERATOR_KEEPS_GRID) ? operator_find(n) : NULL;
    return op && (!op->keeps_grid || op->keeps_grid(n));
}

static bool is_stored(const edge *e) {
    for (int i = 0; i < MOST_REARRANGEMENTS && node_has_flag(e->producer, OPERATOR_REARRANGES); i++)
        e = e->producer->inputs[0];
    return edge_is_initializer(e);
}

int product_weight_input(const node *n) {
    return operator_find(n)->product->kind != PRODUCT_DENSE || !is_stored(n->inputs[0]) ||
           is_stored(n->inputs[1]);
}

int lower_axis(builder *b, int64_t axis, int rank) {
    REQUIRE(b, axis >= -rank && axis < rank, "names axis %" PRId64 " of a tensor with %d axes",
            axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

size_t lower_integers(builder *b, const value *v, const char *what, int64_t *out, size_t capacity) {
    size_t count = value_count(v);
    SUPPORT(b, count <= capacity, "has %zu values for its %s; the limit is %zu", count, what,
            capacity);
    elements_convert(TN_INT64, out, v->dtype, build_elements(b, v, what, 1), count);
    return count;
}

double lower_number(builder *b, const value *v, const char *what, double fallback) {
    if (!v)
        return fallback;
    REQUIRE(b, value_count(v) == 1, "has %zu values for its %s, not one", value_count(v), what);
    return element_get_real(v->dtype, build_elements(b, v, what, fallback ? fallback : 1), 0);
}

void lower_require_float(builder *b, const value *v) {
    SUPPORT(b, !v || v->dtype == TN_FLOAT32, "has a %s input, and is computed only in float32",
            tn_dtype_name(v->dtype));
}
