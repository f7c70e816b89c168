#include "onnx/read_sequences.h"

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "query/editor.h"

enum {
    MOST_ITEMS = 256 /* Each reader of a sequence goes through them. */
};

typedef struct item_list {
    int count;
    edge *items[MOST_ITEMS];
} item_list;

static bool is_made_by(const edge *e, const char *op_type) {
    return e && node_is(e->producer, op_type) && !e->producer->unsupported_reason;
}

static bool read_integer(const edge *e, int64_t *number) {
    tn_tensor t;
    if (!edge_constant(e, &t) || tn_shape_count(&t.shape) != 1)
        return false;
    *number = element_get_integer(t.dtype, t.data, 0);
    return true;
}

/* For a sequence that was put together from tensors, and perhaps appended to. */
static bool list_items(item_list *list, const edge *sequence) {
    const edge *first = sequence;
    int appended = 0;
    for (; is_made_by(first, "SequenceInsert") && appended < MOST_ITEMS; appended++) {
        if (node_input(first->producer, 2))
            return false;
        first = node_input(first->producer, 0);
    }
    if (!is_made_by(first, "SequenceConstruct") && !is_made_by(first, "SequenceEmpty"))
        return false;
    int given = first->producer->input_count;
    if ((list->count = given + appended) > MOST_ITEMS)
        return false;
    for (int i = list->count - 1; i >= 0; i--) {
        list->items[i] = i < given ? first->producer->inputs[i] : node_input(sequence->producer, 1);
        sequence = i < given ? sequence : sequence->producer->inputs[0];
        if (!list->items[i])
            return false;
    }
    return true;
}

static edge *integer_list(editor *e, int64_t number) {
    return edit_list(e, &number, 1);
}

typedef struct bounds {
    edge *start, *end;
} bounds;

/* One size is that of every part, and the last may fall short. */
static bounds stored_bounds(editor *e, const tn_tensor *sizes, int64_t index) {
    int64_t start = 0, end = 0, count = sizes->shape.rank ? sizes->shape.dims[0] : MOST_ITEMS;
    index += index < 0 && sizes->shape.rank ? count : 0;
    if (index < 0 || index >= count)
        return (bounds){0};
    for (int64_t i = 0; i <= index; i++) {
        int64_t size =
            element_get_integer(sizes->dtype, sizes->data, sizes->shape.rank ? (size_t)i : 0);
        if (size < 0 || size > MOST_ELEMENTS)
            return (bounds){0};
        start = end;
        end += size;
    }
    return (bounds){integer_list(e, start), integer_list(e, end)};
}

/* Whether there is one size or a list is not known, so a place past the last reads the last. */
static bounds computed_bounds(editor *e, edge *sizes, int64_t index) {
    if (index < 0)
        return (bounds){0};
    int64_t places[MOST_ITEMS];
    for (int64_t i = 0; i <= index; i++)
        places[i] = i;
    edge *wide = edit_cast(e, sizes, TN_INT64);
    edge *list = EDIT(e, NULL, "Reshape", wide, integer_list(e, -1));
    edge *count = EDIT(e, NULL, "Shape", list),
         *last = EDIT(e, NULL, "Sub", count, integer_list(e, 1));
    edge *read = EDIT(e, NULL, "Min", edit_list(e, places, (int)index + 1), last);
    edge *so_far = EDIT(e, NULL, "Gather", list, read), *end = EDIT(e, NULL, "ReduceSum", so_far);
    edge *own = EDIT(e, NULL, "Gather", so_far, integer_list(e, index));
    return (bounds){EDIT(e, NULL, "Sub", end, own), end};
}

static bool take_part(editor *e, edge *y, const node *split, int64_t index) {
    edge *x = node_input(split, 0), *sizes = node_input(split, 1);
    int64_t axis = node_int(split, "axis", 0);
    if (!x)
        return false;
    if (!sizes) {
        edge *place = node_int(split, "keepdims", 1) ? integer_list(e, index)
                                                     : edit_scalar(e, TN_INT64, index);
        return edit_attribute(e, EDIT(e, y, "Gather", x, place), "axis", axis);
    }
    if (index < -MOST_ITEMS || index >= MOST_ITEMS)
        return false;
    tn_tensor known;
    bounds part = !edge_constant(sizes, &known) ? computed_bounds(e, sizes, index)
                  : known.shape.rank <= 1 && tn_shape_count(&known.shape) <= MOST_ITEMS
                      ? stored_bounds(e, &known, index)
                      : (bounds){0};
    return part.start && EDIT(e, y, "Slice", x, part.start, part.end, integer_list(e, axis));
}

static bool take_item(editor *e, const node *n) {
    edge *sequence = n->inputs[0];
    int64_t index;
    item_list list;
    if (!read_integer(node_input(n, 1), &index))
        return false;
    if (is_made_by(sequence, "SplitToSequence"))
        return take_part(e, n->outputs[0], sequence->producer, index);
    return list_items(&list, sequence) && index >= -list.count && index < list.count &&
           EDIT(e, n->outputs[0], "Identity", list.items[index < 0 ? index + list.count : index]);
}

static bool join_items(editor *e, const node *n) {
    item_list list;
    if (!list_items(&list, n->inputs[0]) || !list.count)
        return false;
    int64_t axis = node_int(n, "axis", 0);
    for (int i = 0; i < list.count && node_int(n, "new_axis", 0); i++)
        list.items[i] = EDIT(e, NULL, "Unsqueeze", list.items[i], integer_list(e, axis));
    return edit_attribute(e, edit_node(e, n->outputs[0], "Concat", list.items, list.count), "axis",
                          axis);
}

static bool reads_sequence(const node *n) {
    return node_is_any(n, "ConcatFromSequence SequenceAt") && !n->unsupported_reason &&
           node_input(n, 0) && node_first_output(n);
}

tn_status read_sequences(graph *g) {
    node *first = g->first;
    while (first && !reads_sequence(first))
        first = first->next;
    if (!first)
        return TN_OK;
    size_t edge_count = g->edges.count, *uses = graph_count_uses(g);
    editor e = {.graph = g, .status = uses ? TN_OK : TN_ERROR_MEMORY};
    for (node *n = first; n && e.status == TN_OK; n = n->next) {
        if (!reads_sequence(n))
            continue;
        const node *previous = n->previous;
        e.before = n;
        e.stem = n->name;
        if (node_is(n, "SequenceAt") ? take_item(&e, n) : join_items(&e, n))
            graph_remove_node(g, n);
        for (node *added = n->previous; added != previous; added = added->previous)
            added->name = added->outputs[0]->name;
    }
    if (e.status == TN_OK)
        edit_ok(&e, graph_sweep(g, uses, edge_count));
    mem_free(uses);
    return editor_finish(&e);
}
