#include "data/source.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/digest.h"
#include "data/columns/table.h"
#include "graph/dtype.h"
#include "graph/shape.h"

enum {
    MOST_LOADED_BYTES = 64 << 20
};

stored_array *source_add(source *s, storage *store, const name_parts *parts, const char *file,
                         const char *member) {
    region *small = &store->small;
    stored_array *array = region_alloc(small, 1, sizeof *array);
    if (!array)
        return NULL;
    array->name = region_copy_text(small, parts->stem);
    array->file = file;
    array->origin = member ? region_format(small, "%s: array \"%s\"", file, member) : file;
    array->role = parts->role;
    array->bare = !parts->rest[0];
    if (!array->name || !array->origin)
        return NULL;
    stored_array **end = &s->arrays;
    while (*end)
        end = &(*end)->next;
    *end = array;
    if (!s->path)
        s->path = file;
    return array;
}

const stored_array *source_find_role(const source *s, array_role role) {
    const stored_array *last[2] = {NULL, NULL};
    size_t matches[2] = {0, 0};
    for (const stored_array *array = s->arrays; array; array = array->next)
        if (array->role == role) {
            last[array->bare] = array;
            matches[array->bare]++;
        }
    bool bare = matches[true] > 0;
    return matches[bare] == 1 ? last[bare] : NULL;
}

static int64_t length_of(const stored_array *array) {
    return array->tensor.shape.rank > 0 ? array->tensor.shape.dims[0] : 1;
}

tn_status source_check_array(const source *s, const stored_array *array) {
    if (array->problem)
        return FAIL(TN_ERROR_UNSUPPORTED, "%s: %s", array->origin, array->problem);
    const tn_shape *shape = &array->tensor.shape;
    if (!tn_shape_count(shape))
        return FAIL(TN_ERROR_FORMAT, "%s is empty: its shape is %s", array->origin,
                    shape_text(shape).text);
    if ((size_t)length_of(array) != s->count)
        return FAIL(TN_ERROR_MISMATCH, "%s has %" PRId64 " samples, but the inputs have %zu",
                    array->origin, length_of(array), s->count);
    return TN_OK;
}

/* The inputs if they are known, and otherwise the longest array. */
static const stored_array *leading_array(const source *s) {
    const stored_array *leader = source_find_role(s, ROLE_INPUT);
    if (leader && leader->bare)
        return leader;
    leader = s->arrays;
    for (const stored_array *array = leader; array; array = array->next)
        if (length_of(array) > length_of(leader))
            leader = array;
    return leader;
}

tn_status source_finish(source *s) {
    if (!s->arrays || s->photos || s->table || s->lines)
        return TN_OK;
    const stored_array *leader = leading_array(s);
    s->count = (size_t)length_of(leader);
    return source_check_array(s, leader);
}

double stored_element(const stored_array *array, size_t index) {
    size_t size = tn_dtype_size(array->tensor.dtype);
    uint64_t aligned;
    memcpy(&aligned, (const uint8_t *)array->tensor.data + index * size, size);
    return element_get_real(array->tensor.dtype, &aligned, 0);
}

/* Labels, with one element for a sample, are gone through many times. */
tn_status stored_take(storage *store, file_part elements, bool may_stay, stored_array *array) {
    const tn_shape *shape = &array->tensor.shape;
    bool is_large = elements.size > MOST_LOADED_BYTES && shape_product(shape, 1, shape->rank) > 1;
    if (may_stay && is_large && elements.file) {
        file_keep_open(elements.file);
        array->unread = elements;
        return TN_OK;
    }
    byte_span loaded;
    TRY(part_load(store, elements, &loaded));
    array->tensor.data = (void *)loaded.data;
    return TN_OK;
}

void stored_set_rows(stored_array *array, tn_dtype dtype, void *elements, const size_t *starts,
                     size_t rows) {
    bool is_even = starts[1] > 0;
    for (size_t row = 1; is_even && row < rows; row++)
        is_even = starts[row + 1] - starts[row] == starts[1];
    array->tensor =
        (tn_tensor){dtype, TN_DEVICE_CPU, SHAPE((int64_t)rows, (int64_t)starts[1]), elements};
    array->tensor.shape.rank = is_even ? 2 : 1;
    array->starts = is_even ? NULL : starts;
    array->problem = is_even ? NULL : "its rows differ in length, which only a model's tokens may";
}

void make_integers_if_whole(tn_tensor *labels) {
    const double *values = labels->data;
    size_t count = tn_shape_count(&labels->shape);
    for (size_t i = 0; i < count; i++)
        if (values[i] != floor(values[i]) || fabs(values[i]) > 0x1p53)
            return;
    for (size_t i = 0; i < count; i++) {
        int64_t whole = (int64_t)values[i];
        memcpy((uint8_t *)labels->data + i * sizeof whole, &whole, sizeof whole);
    }
    labels->dtype = TN_INT64;
}

tn_status stored_read(const stored_array *array, size_t first, size_t count, void *to) {
    size_t size = tn_dtype_size(array->tensor.dtype);
    if (array->unread.file)
        return part_read(part_within(array->unread, first * size, count * size), to);
    if (array->tensor.data) {
        memcpy(to, (const uint8_t *)array->tensor.data + first * size, count * size);
        return TN_OK;
    }
    size_t width = (size_t)array->tensor.shape.dims[1];
    float *next = to;
    for (size_t row = first / width; row < (first + count) / width; row++)
        for (size_t i = 0; i < width; i++)
            *next++ = (float)table_cell(array->table, row, array->columns[i]);
    return TN_OK;
}

uint32_t stored_digest(uint32_t digest, const stored_array *array, size_t sample) {
    if (array->samples) {
        const stored_array *one = &array->samples[sample];
        const tn_shape *shape = &one->tensor.shape;
        digest = digest_bytes(digest, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
        return one->tensor.data ? digest_bytes(digest, one->tensor.data, tensor_bytes(&one->tensor))
                                : digest_text(digest, one->name);
    }
    const tn_tensor *stored = &array->tensor;
    size_t count = (size_t)shape_product(&stored->shape, 1, stored->shape.rank);
    size_t bytes = count * tn_dtype_size(stored->dtype);
    if (array->starts)
        return digest_bytes(digest, (const uint8_t *)stored->data + array->starts[sample] * bytes,
                            (array->starts[sample + 1] - array->starts[sample]) * bytes);
    if (array->unread.file) /* What cannot be read counts for nothing; the first batch will tell. */
        return part_digest(digest, part_within(array->unread, sample * bytes, bytes));
    if (stored->data)
        return digest_bytes(digest, (const uint8_t *)stored->data + sample * bytes, bytes);
    for (size_t i = 0; i < count; i++) {
        float cell = (float)table_cell(array->table, sample, array->columns[i]);
        digest = digest_bytes(digest, &cell, sizeof cell);
    }
    return digest;
}

message_part sample_place(const source *s, const stored_array *array, size_t sample) {
    message_part place;
    const data_table *t = array ? array->table : NULL;
    if (s->lines)
        snprintf(place.text, sizeof place.text, "%s: line %zu", s->path, s->lines[sample]);
    else if (s->photos || !array)
        snprintf(place.text, sizeof place.text, "%s", s->photos ? s->photos[sample] : s->path);
    else if (array->samples)
        snprintf(place.text, sizeof place.text, "%s", array->samples[sample].origin);
    else if (t && array->role == ROLE_LABEL)
        snprintf(place.text, sizeof place.text, "%s: %s", s->path,
                 cell_place(t, sample, array->columns[0]).text);
    else if (t && t->lines)
        snprintf(place.text, sizeof place.text, "%s: line %zu", s->path, t->lines[sample]);
    else
        snprintf(place.text, sizeof place.text, "%s: sample %zu", array->origin, sample);
    return place;
}

tn_status tensor_swap_bytes(storage *store, tn_tensor *tensor) {
    size_t size = tn_dtype_size(tensor->dtype), count = tn_shape_count(&tensor->shape);
    if (size == 1)
        return TN_OK;
    uint8_t *to = storage_alloc(store, count, size);
    if (!to)
        return TN_ERROR_MEMORY;
    const uint8_t *from = tensor->data;
    for (size_t byte = 0; byte < count * size; byte++)
        to[byte] = from[byte ^ (size - 1)];
    tensor->data = to;
    return TN_OK;
}
