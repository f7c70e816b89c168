/* Binds an input that has no batch axis, such as a sampling rate. Its array holds it once, or again
 * for each sample. */
#include "base/checked.h"
#include "data/binding.h"
#include "graph/dtype.h"
#include "graph/shape.h"
#include "model/model.h"
#include "query/inputs.h"

static tn_status check_repeats(const stored_array *array, const feed *f, const void *first,
                               void *room) {
    size_t count = tn_shape_count(&f->setting.shape), all = tn_shape_count(&array->tensor.shape);
    for (size_t at = count; at < all; at += count) {
        TRY(stored_read(array, at, count, room));
        if (memcmp(first, room, count * tn_dtype_size(array->tensor.dtype)) != 0)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s differs in sample %zu, but the model's input \"%s\" has no batch axis, "
                        "so all samples share it",
                        array->origin, at / count, f->name);
    }
    return TN_OK;
}

tn_status bind_setting(const binder *b, const source *s, size_t input, feed *f) {
    const graph *g = b->model->graph;
    const edge *port = g->inputs.items[input];
    const stored_array *array = input_is_setting(g, port) ? find_named_array(s, f->name) : NULL;
    if (!array)
        return TN_END;
    f->array = array;
    if (array->problem)
        return source_check_array(s, array);
    const tn_shape *stored = &array->tensor.shape;
    /* Only a decoder's places have an open length. */
    tn_shape shape = shape_is_valid(&port->shape) ? port->shape : SHAPE(MAX(shape_last(stored), 1));
    size_t count = tn_shape_count(&shape), all = tn_shape_count(stored);
    if (all != count && !(stored->rank && (size_t)stored->dims[0] == s->count &&
                          (size_t)shape_product(stored, 1, stored->rank) == count))
        return FAIL(TN_ERROR_MISMATCH,
                    "%s has the shape %s, but the model's input \"%s\" takes %s, which all samples "
                    "share",
                    array->origin, shape_text(stored).text, f->name, shape_text(&port->shape).text);
    size_t size = tn_dtype_size(f->stored_dtype = array->tensor.dtype);
    char *elements = region_alloc(b->memory, 2 * count, size);
    f->setting = (tn_tensor){f->dtype, .shape = shape,
                             .data = region_alloc(b->memory, count, tn_dtype_size(f->dtype))};
    if (!elements || !f->setting.data)
        return TN_ERROR_MEMORY;
    TRY(stored_read(array, 0, count, elements));
    elements_convert(f->dtype, f->setting.data, f->stored_dtype, elements, count);
    return check_repeats(array, f, elements, elements + count * size);
}
