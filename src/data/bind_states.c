/* Binds the state of a recurrent network, which has its samples along the second axis. For a single
 * sample that changes only the shape, so such a model's batches have one. */
#include <inttypes.h>

#include "data/binding.h"
#include "graph/shape.h"
#include "model/model.h"
#include "query/inputs.h"

tn_status bind_state(const binder *b, const source *s, size_t input, feed *f) {
    const graph *g = b->model->graph;
    const edge *port = g->inputs.items[input];
    const stored_array *array = input_is_state(g, port) ? find_named_array(s, f->name) : NULL;
    if (!array)
        return TN_END;
    f->array = array;
    if (array->problem)
        return source_check_array(s, array);
    tn_shape stored = sample_shape_of(&array->tensor.shape);
    tn_shape each = SHAPE(port->shape.dims[0], port->shape.dims[2]);
    if (tn_shape_count(&stored) != tn_shape_count(&each) || shape_last(&stored) != each.dims[1] ||
        (size_t)array->tensor.shape.dims[0] != s->count)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s has the shape %s, but the model's input \"%s\" is a state, which is stored "
                    "with its samples first: [%zu, %" PRId64 ", %" PRId64 "]",
                    array->origin, shape_text(&array->tensor.shape).text, f->name, s->count,
                    each.dims[0], each.dims[1]);
    f->is_state = true;
    f->stored_dtype = array->tensor.dtype;
    f->fit.shape = each;
    f->count = tn_shape_count(&each);
    return source_check_array(s, array);
}
