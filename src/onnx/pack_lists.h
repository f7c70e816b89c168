/* The last stage of packing: a list of numbers in as few bytes as its range allows. */
#ifndef ONNX_PACK_LISTS_H
#define ONNX_PACK_LISTS_H

#include "query/editor.h"

/* About what a file spends on each, beyond a constant's elements. */
enum {
    NODE_BYTES = 24,
    CONSTANT_BYTES = 16,
    RESHAPE_BYTES = NODE_BYTES + CONSTANT_BYTES
};

/* Integers, or the bits of floats, that are to become a tensor of `dtype`. */
typedef struct number_list {
    tn_dtype dtype;
    size_t count;
    int32_t least, most;
    const int32_t *numbers;
} number_list;

number_list list_of(tn_dtype dtype, const int32_t *numbers, size_t count);

static inline size_t list_plain_bytes(const number_list *list) {
    return CONSTANT_BYTES + list->count * tn_dtype_size(list->dtype);
}

/* The type of the indices and counts that rebuild `count` elements. ONNX Runtime holds every
 * tensor that it folds until it has folded all, so large ones are narrow, though that takes more
 * Casts. */
static inline tn_dtype working_type(size_t count) {
    return count > 1 << 16 && count < INT32_MAX ? TN_INT32 : TN_INT64;
}

/* Zeros, for mem_free(). A failure gives NULL, and stays noted in the editor. */
int32_t *edit_array(editor *e, size_t count);

/* Gives a tensor of one axis. `numbers` is not read after a failure. */
edge *pack_numbers(editor *e, tn_dtype dtype, const int32_t *numbers, size_t count);
/* About the bytes that this adds to the file. */
size_t list_bytes(tn_dtype dtype, size_t count, int32_t least, int32_t most);

edge *pack_uniform(editor *e, tn_dtype dtype, int32_t number, const tn_shape *shape);

/* The largest radix of which `digits` fit in the widest word. */
int32_t radix_of_digits(int digits);

#endif
