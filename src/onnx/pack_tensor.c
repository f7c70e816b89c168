#include "onnx/pack_tensor.h"

#include "base/checked.h"
#include "base/memory.h"
#include "onnx/pack_sparse.h"
#include "ops/layers/encoding.h"

enum {
    LARGEST_TABLE = 256,
    SLOT_BITS = 10
};

/* Element i is entries[starts[its channel] + codes[i]]. Where there are zeros, their code is 0. */
typedef struct table {
    int axis;
    channel_indexer map;
    int32_t *codes, *starts, *entries;
    size_t entry_count;
    sparse_form form; /* Of the codes. */
    size_t bytes;     /* SIZE_MAX if there are too many values. */
} table;

static void table_release(table *t) {
    mem_free(t->codes);
    mem_free(t->starts);
    mem_free(t->entries);
    *t = (table){.bytes = SIZE_MAX};
}

/* The codes of one channel. */
typedef struct coder {
    int32_t *entries;
    size_t count, capacity;
    int16_t slots[1 << SLOT_BITS]; /* A code plus 1, or 0. */
} coder;

/* -1 if the table is full. */
static int32_t code_of(coder *c, int32_t number) {
    size_t slot = (uint32_t)number * 0x9e3779b1u >> (32 - SLOT_BITS);
    while (c->slots[slot] && c->entries[c->slots[slot] - 1] != number)
        slot = (slot + 1) % COUNT_OF(c->slots);
    if (!c->slots[slot] && c->count < c->capacity) {
        c->entries[c->count++] = number;
        c->slots[slot] = (int16_t)c->count;
    }
    return c->slots[slot] - 1;
}

static bool fill_table(table *t, const number_list *all, size_t capacity) {
    bool has_zeros = false;
    for (size_t i = 0; i < all->count && !has_zeros; i++)
        has_zeros = !all->numbers[i];
    size_t run = t->map.run;
    for (size_t channel = 0; channel < t->map.channels; channel++) {
        coder c = {t->entries + t->entry_count, .capacity = capacity};
        if (has_zeros)
            code_of(&c, 0);
        for (size_t start = channel * run; start < all->count; start += t->map.channels * run)
            for (size_t i = start; i < start + run; i++) {
                t->codes[i] = code_of(&c, all->numbers[i]);
                if (t->codes[i] < 0)
                    return false;
            }
        t->starts[channel] = (int32_t)t->entry_count;
        t->entry_count += c.count;
    }
    return true;
}

/* One table for the tensor if `axis` is -1. Scales for each channel, of a quantizer or a folded
 * batch norm, give each channel of a clustered tensor values of its own. */
static table table_along(editor *e, const number_list *all, const tn_shape *shape, int axis) {
    size_t channels = axis < 0 ? 1 : (size_t)shape->dims[axis];
    size_t capacity = MIN(LARGEST_TABLE, all->count / channels / 2);
    table t = {axis, map_channels(shape, axis, channels), .bytes = SIZE_MAX};
    if (capacity < 2 || all->count > INT32_MAX || (axis >= 0 && channels == 1))
        return t;
    t.codes = edit_array(e, all->count);
    t.starts = edit_array(e, channels);
    t.entries = edit_array(e, channels * capacity);
    if (t.codes && t.starts && t.entries && fill_table(&t, all, capacity)) {
        number_list codes = list_of(TN_INT64, t.codes, all->count);
        t.form = best_sparse_form(&codes);
        t.bytes = t.form.bytes + NODE_BYTES +
                  list_bytes(all->dtype, t.entry_count, all->least, all->most);
        if (channels > 1)
            t.bytes += list_bytes(TN_INT64, channels, 0, (int32_t)t.entry_count) +
                       2 * (size_t)RESHAPE_BYTES;
    }
    return t;
}

edge *pack_reshaped(editor *e, edge *x, const tn_shape *shape) {
    return shape->rank == 1 ? x
                            : EDIT(e, NULL, "Reshape", x, edit_list(e, shape->dims, shape->rank));
}

static edge *pack_table(editor *e, const table *t, tn_dtype dtype, const tn_shape *shape) {
    size_t count = tn_shape_count(shape);
    number_list codes = list_of(working_type(count), t->codes, count);
    edge *index = pack_reshaped(e, pack_sparse(e, &codes, &t->form), shape);
    if (t->axis >= 0) {
        tn_shape along = shape_along(shape->rank - t->axis, 0, t->map.channels);
        edge *starts = pack_numbers(e, codes.dtype, t->starts, t->map.channels);
        index = EDIT(e, NULL, "Add", index, pack_reshaped(e, starts, &along));
    }
    return EDIT(e, NULL, "Gather", pack_numbers(e, dtype, t->entries, t->entry_count), index);
}

/* The smaller of the two is taken, unless `bytes` are those of the plain tensor. */
typedef struct tensor_form {
    sparse_form direct;
    table table;
    size_t bytes;
} tensor_form;

static tensor_form best_form(editor *e, const number_list *all, const tn_shape *shape) {
    tensor_form form = {.table.bytes = SIZE_MAX, .bytes = list_plain_bytes(all)};
    if (all->least == all->most) {
        form.bytes = MIN(form.bytes, NODE_BYTES + 2 * CONSTANT_BYTES);
        return form;
    }
    form.direct = best_sparse_form(all);
    const int axes[] = {-1, 0, shape->rank - 1};
    for (size_t i = 0; i < (shape->rank > 1 ? COUNT_OF(axes) : 1); i++) {
        table t = table_along(e, all, shape, axes[i]);
        if (t.bytes < form.table.bytes) {
            table_release(&form.table);
            form.table = t;
        } else {
            table_release(&t);
        }
    }
    form.bytes = MIN(form.bytes, MIN(form.table.bytes, form.direct.bytes) + reshaping_bytes(shape));
    return form;
}

size_t packed_bytes(editor *e, const number_list *all, const tn_shape *shape) {
    tensor_form form = best_form(e, all, shape);
    table_release(&form.table);
    return form.bytes;
}

static edge *rebuild(editor *e, const tensor_form *form, const number_list *all,
                     const tn_shape *shape) {
    if (all->least == all->most)
        return pack_uniform(e, all->dtype, all->least, shape);
    if (form->table.bytes < form->direct.bytes)
        return pack_table(e, &form->table, all->dtype, shape);
    return pack_reshaped(e, pack_sparse(e, all, &form->direct), shape);
}

edge *pack_tensor(editor *e, const number_list *all, const tn_shape *shape) {
    tensor_form form = best_form(e, all, shape);
    edge *x = form.bytes < list_plain_bytes(all) ? rebuild(e, &form, all, shape) : NULL;
    table_release(&form.table);
    return x;
}
