/* Undoes the forms of write_layers.c and write_weights.c, of which some are other tools' too. Each
 * weight becomes one DequantizeLinear of its stored integers, which read_pairs.c then takes, and
 * its readers become float nodes again. */
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"
#include "onnx/metadata.h"
#include "onnx/notes.h"
#include "onnx/read_recurrent.h"
#include "onnx/reader.h"
#include "query/editor.h"
#include "query/views.h"

/* Stored numbers, and what is done to them on their way to a node, from first to last. */
typedef struct operand {
    edge *stored; /* NULL if it is left out. */
    bool is_transposed;
    const node *lookup;
    int per_byte; /* More than 1 if bytes are taken apart into digits. */
    int64_t offset;
    int64_t block, axis; /* Unless `block` is 0, each number is repeated for its block. */
} operand;

typedef struct spelled_weight {
    operand codes, scales, zero_points;
    int64_t block, axis; /* As DequantizeLinear has them, for the stored layout. */
} spelled_weight;

typedef struct layer_reader {
    editor edit;
    name_map notes;
    size_t edge_count; /* At the start; the arrays by edge index cover these. */
    const size_t *uses;
    edge **weights;      /* For stored integers, the floats that were first made of them. */
    edge **replacements; /* What readers get in its place, or NULL. */
} layer_reader;

/* The producer of `e`, if that is such a node with at least so many inputs. */
static node *made_by(const edge *e, const char *op_type, int inputs) {
    node *n = e ? e->producer : NULL;
    if (!n || !node_is(n, op_type) || n->unsupported_reason)
        return NULL;
    for (int i = 0; i < inputs; i++)
        if (!node_input(n, i))
            return NULL;
    return n;
}

/* 0 unless it is a stored integer. */
static int64_t scalar_of(const edge *e) {
    bool is_scalar = e->data && e->shape.rank == 0 && !dtype_is_float(e->dtype);
    return is_scalar ? element_get_integer(e->dtype, e->data, 0) : 0;
}

/* Skips a Cast that keeps every number. One from 2 bits to 4 is marked as unsupported, as no node
 * can give such a type. */
static edge *uncast(edge *e) {
    edge *from = node_is(e->producer, "Cast") ? node_input(e->producer, 0) : NULL;
    if (from && e->producer->unsupported_reason && sub_byte_bits(from->stored_dtype) == 2)
        return from;
    const node *n = made_by(e, "Cast", 1);
    int64_t to = n ? node_int(n, "to", 0) : 0;
    bool is_widened =
        n && is_sub_byte_type(n->inputs[0]->stored_dtype) && to == n->inputs[0]->dtype;
    return to == TN_FLOAT32 || to == TN_INT32 || is_widened ? n->inputs[0] : e;
}

/* Gather(each, Range(0, length, 1) / block). */
static edge *skip_spreading(operand *o, edge *e) {
    const node *gather = made_by(e, "Gather", 2);
    const node *divide = gather ? made_by(gather->inputs[1], "Div", 2) : NULL;
    const node *range = divide ? made_by(divide->inputs[0], "Range", 3) : NULL;
    if (!range || node_int(gather, "axis", 0) >= 0 || scalar_of(range->inputs[0]) != 0 ||
        scalar_of(range->inputs[2]) != 1 || scalar_of(divide->inputs[1]) < 1)
        return e;
    o->block = scalar_of(divide->inputs[1]);
    o->axis = node_int(gather, "axis", 0);
    return gather->inputs[0];
}

/* The tensor that `e` is this operator's result of, with `number` as its second input; or NULL. */
static edge *undo(const edge *e, const char *op_type, int64_t number) {
    const node *n = made_by(e, op_type, 2);
    return n && scalar_of(n->inputs[1]) == number ? n->inputs[0] : NULL;
}

/* Concat(bytes % base, bytes / base % base, ...) - offset. */
static edge *skip_digits(operand *o, edge *e) {
    const node *subtract = made_by(e, "Sub", 2);
    const node *join = made_by(subtract ? subtract->inputs[0] : e, "Concat", 2);
    if (!join || (join->input_count != 2 && join->input_count != 4) ||
        node_int(join, "axis", 0) != -1)
        return e;
    int64_t base = 1 << 8 / join->input_count, power = base;
    edge *bytes = undo(join->inputs[0], "Mod", base);
    for (int k = 1; k < join->input_count; k++, power *= base) {
        const edge *digit = join->inputs[k];
        if (undo(k + 1 < join->input_count ? undo(digit, "Mod", base) : digit, "Div", power) !=
            bytes)
            return e;
    }
    if (!bytes || (subtract && scalar_of(subtract->inputs[1]) != base / 2))
        return e;
    o->per_byte = join->input_count;
    o->offset = subtract ? base / 2 : 0;
    return bytes;
}

/* Also true of an input that is left out. */
static bool parse_operand(operand *o, edge *e) {
    *o = (operand){.per_byte = 1};
    if (!e)
        return true;
    e = uncast(skip_digits(o, uncast(skip_spreading(o, uncast(e)))));
    const node *gather = made_by(e, "Gather", 2), *transpose = made_by(e, "Transpose", 1);
    if (gather && node_int(gather, "axis", 0) == 0)
        o->lookup = gather;
    o->is_transposed = transpose && transposed_from(transpose, 2, 0) == 1;
    o->stored = uncast(o->lookup || o->is_transposed ? e->producer->inputs[0] : e);
    bool is_matrix = o->stored->shape.rank == 2;
    return o->stored->data && (is_matrix || !(o->lookup || o->is_transposed)) &&
           (o->per_byte == 1 || (is_matrix && edge_file_dtype(o->stored) == TN_UINT8));
}

static bool parse_weight(spelled_weight *w, edge *codes, edge *scales, edge *zero_points) {
    *w = (spelled_weight){0};
    if (!parse_operand(&w->codes, codes) || !parse_operand(&w->scales, scales) ||
        !parse_operand(&w->zero_points, zero_points) || !w->codes.stored || !w->scales.stored)
        return false;
    int bits = integer_type_of(w->codes.stored->dtype).bits;
    return bits && bits <= 16 && !w->codes.block && w->scales.stored->dtype == TN_FLOAT32 &&
           (!zero_points || w->zero_points.stored->dtype == w->codes.stored->dtype);
}

static bool is_plain(const operand *o) {
    return !o->is_transposed && !o->lookup && !o->block && o->per_byte == 1;
}

/* Integers that were read before have passed their name on. */
static bool is_noted(const layer_reader *r, const edge *e) {
    const edge *floats = e->data ? r->weights[e->index] : NULL;
    return name_map_get(&r->notes, floats ? floats->name : e->name) != NULL;
}

static tn_shape shape_of(const operand *o) {
    tn_shape shape = o->stored->shape;
    if (o->per_byte > 1)
        shape.dims[1] *= o->per_byte;
    return shape;
}

/* A new initializer with the operand's numbers, one to an element. */
static edge *numbers_of(editor *e, const operand *o, const char *suffix, const tn_shape *shape) {
    tn_tensor contents = {o->offset ? TN_INT8 : o->stored->dtype, .shape = *shape, o->stored->data};
    if (o->per_byte == 1)
        return edit_constant(e, suffix, &contents);
    const uint8_t *bytes = o->stored->data;
    uint8_t *digits = contents.data = mem_alloc(tensor_bytes(&contents), 1);
    if (!digits) {
        edit_ok(e, TN_ERROR_MEMORY);
        return NULL;
    }
    size_t width = (size_t)o->stored->shape.dims[1], count = tn_shape_count(&o->stored->shape);
    int bits = 8 / o->per_byte;
    for (size_t row = 0; row < count; row += width)
        for (int shift = 0; shift < 8; shift += bits)
            for (size_t j = row; j < row + width; j++)
                *digits++ = (uint8_t)((bytes[j] >> shift & ((1 << bits) - 1)) - o->offset);
    edge *numbers = edit_constant(e, suffix, &contents);
    mem_free(contents.data);
    return numbers;
}

static edge *encodings_of(editor *e, const spelled_weight *w, const operand *o) {
    if (!o->stored)
        return NULL;
    tn_shape shape = shape_of(o);
    if (!w->block)
        shape = SHAPE((int64_t)tn_shape_count(&shape));
    return numbers_of(e, o, "encodings", &shape);
}

static size_t data_bytes(const edge *e) {
    return tn_shape_count(&e->shape) * tn_dtype_size(e->dtype);
}

/* An input that is left out stands for zeros. */
static bool have_same_numbers(const edge *a, const edge *b) {
    if (a && b)
        return data_bytes(a) == data_bytes(b) && memcmp(a->data, b->data, data_bytes(a)) == 0;
    const edge *given = a ? a : b;
    for (size_t i = 0; given && i < data_bytes(given); i++)
        if (((const uint8_t *)given->data)[i])
            return false;
    return true;
}

static bool ends_as_quantized(const char *name) {
    size_t length = strlen(name), suffix = sizeof QUANTIZED_SUFFIX - 1;
    return length > suffix && strcmp(name + length - suffix, QUANTIZED_SUFFIX) == 0;
}

/* Adds the weight's DequantizeLinear, unless another reader has. Its result is `output`, or if that
 * is NULL a new tensor that takes the integers' name. */
static edge *add_weight(layer_reader *r, const spelled_weight *w, edge *output) {
    editor *e = &r->edit;
    edge *codes = w->codes.stored, **first = &r->weights[codes->index];
    e->stem = codes->name;
    edge *scales = encodings_of(e, w, &w->scales);
    edge *zero_points = encodings_of(e, w, &w->zero_points);
    if (!scales || e->status != TN_OK)
        return NULL;
    int64_t axis = tn_shape_count(&scales->shape) > 1 ? w->axis : 0;
    const node *known = *first && !output ? (*first)->producer : NULL;
    if (known && node_int(known, "axis", 0) == axis &&
        node_int(known, "block_size", 0) == w->block &&
        have_same_numbers(known->inputs[1], scales) &&
        have_same_numbers(node_input(known, 2), zero_points))
        return *first;
    if (!output && (output = edit_edge(e, "quantized")) && !*first) {
        if (is_noted(r, codes) || !ends_as_quantized(codes->name))
            edit_swap_names(e, output, codes);
        *first = output;
    }
    tn_shape shape = shape_of(&w->codes);
    if (w->codes.per_byte > 1)
        codes = numbers_of(e, &w->codes, "integers", &shape);
    edge *operands[] = {codes, scales, zero_points};
    output = edit_node(e, output, "DequantizeLinear", operands, zero_points ? 3 : 2);
    return edit_attribute(e, edit_attribute(e, output, "axis", axis), "block_size", w->block);
}

/* Puts a node in the place of `n`, with the name of `namesake`. */
static void replace_node(layer_reader *r, node *n, const char *op_type, edge *a, edge *b,
                         const node *namesake) {
    if (!a || !b || !EDIT(&r->edit, n->outputs[0], op_type, a, b))
        return;
    n->outputs[0]->producer->name = namesake->name;
    graph_remove_node(r->edit.graph, n);
}

static void restore_lookup(layer_reader *r, node *n, const spelled_weight *w) {
    const node *lookup = w->codes.lookup;
    replace_node(r, n, "Gather", add_weight(r, w, NULL), lookup->inputs[1], lookup);
}

static const edge *ids_of(const operand *o) {
    return o->lookup ? o->lookup->inputs[1] : NULL;
}

/* Finds the axis and the block from how the encodings meet the codes. */
static bool settle_product(spelled_weight *w) {
    const operand *scales = &w->scales, *zeros = &w->zero_points;
    tn_shape each = shape_of(scales), zeros_shape = zeros->stored ? shape_of(zeros) : each;
    int rank = w->codes.stored->shape.rank;
    if (w->codes.is_transposed || scales->is_transposed || each.rank > rank ||
        !shape_equal(&each, &zeros_shape) ||
        (zeros->stored && (zeros->is_transposed || ids_of(zeros) != ids_of(scales) ||
                           zeros->block != scales->block || zeros->axis != scales->axis)) ||
        ids_of(scales) != (each.rank == rank ? ids_of(&w->codes) : NULL))
        return false;
    w->block = scales->block;
    w->axis = rank + scales->axis;
    if (w->block)
        return w->axis >= (scales->lookup ? 1 : 0);
    for (int axis = 0; axis < each.rank; axis++)
        w->axis = each.dims[axis] > 1 ? rank - each.rank + axis : w->axis;
    return long_axes(&each) <= 1;
}

/* (codes - zero_points) * scales. Only a note tells it from a model's own arithmetic. */
static void read_product(layer_reader *r, node *n) {
    const node *subtract = made_by(n->inputs[0], "Sub", 2);
    spelled_weight w;
    if (!parse_weight(&w, subtract ? subtract->inputs[0] : n->inputs[0], n->inputs[1],
                      subtract ? subtract->inputs[1] : NULL) ||
        !is_noted(r, w.codes.lookup ? w.codes.stored : n->outputs[0]) || !settle_product(&w))
        return;
    if (w.codes.lookup)
        restore_lookup(r, n, &w);
    else if (add_weight(r, &w, n->outputs[0]))
        graph_remove_node(r->edit.graph, n);
}

/* The DynamicQuantizeLinear whose outputs these are, or NULL. */
static const node *dynamic_source(const edge *codes, const edge *scale, const edge *zero_point) {
    const node *n = made_by(codes, "DynamicQuantizeLinear", 1);
    return n && n->output_count == 3 && n->outputs[0] == codes && n->outputs[1] == scale &&
                   n->outputs[2] == zero_point && !edge_is_initializer(n->inputs[0])
               ? n
               : NULL;
}

/* Gives the tensor that now has the quantizer. In another tool's file that is a copy, if the tensor
 * is to get another quantizer, or if a layer that reads it as floats would then read it rounded. */
static edge *hang_dynamic_quantizer(layer_reader *r, const node *source) {
    editor *e = &r->edit;
    edge *x = source->inputs[0], **known = &r->weights[source->outputs[0]->index];
    if (*known)
        return *known;
    bool needs_copy = node_is(x->producer, "DequantizeLinear");
    for (const node *n = e->graph->first; n && !graph_metadata(e->graph, QUANTIZERS_KEY);
         n = n->next)
        needs_copy |= node_is_any(n, "Gemm MatMul") && node_input(n, 0) == x;
    e->stem = x->name;
    if (needs_copy)
        x = EDIT(e, NULL, "Identity", x);
    if (x && needs_copy)
        x->producer->name = x->name;
    const tn_quantizer q = {.enabled = true, .bits = 8, .range = TN_RANGE_DYNAMIC, .channels = 1};
    return *known = x && edit_ok(e, quantizer_attach(e->graph, x, &q)) ? x : NULL;
}

static edge *transpose_of(editor *e, edge *weight) {
    e->stem = weight ? weight->name : NULL;
    edge *result = weight ? EDIT(e, edit_edge(e, "transposed"), "Transpose", weight) : NULL;
    if (result)
        result->producer->name = result->name;
    return result;
}

/* Cast(MatMulInteger) * (the input's scale * the weight's), with `sums` as the first factor. */
static bool read_dynamic_layer(layer_reader *r, node *n, const edge *sums, const edge *steps) {
    const node *cast = made_by(sums, "Cast", 1), *scales = made_by(steps, "Mul", 2);
    const node *layer = cast ? made_by(cast->inputs[0], "MatMulInteger", 3) : NULL;
    if (!layer || !scales || node_int(cast, "to", 0) != TN_FLOAT32)
        return false;
    int side = scales->inputs[0]->producer != layer->inputs[0]->producer;
    const node *source = dynamic_source(layer->inputs[0], scales->inputs[side], layer->inputs[2]);
    spelled_weight w;
    if (!source || !parse_weight(&w, layer->inputs[1], scales->inputs[!side], node_input(layer, 3)))
        return false;
    const tn_shape *shape = &w.codes.stored->shape, *each = &w.scales.stored->shape;
    w.axis = !w.codes.is_transposed;
    if (shape->rank != 2 || w.codes.lookup || w.codes.per_byte > 1 || !is_plain(&w.scales) ||
        !is_plain(&w.zero_points) || each->rank > 1 ||
        (tn_shape_count(each) != 1 && each->dims[0] != shape->dims[w.axis]))
        return false;
    edge *x = hang_dynamic_quantizer(r, source), *weight = add_weight(r, &w, NULL);
    replace_node(r, n, "MatMul", x, w.codes.is_transposed ? transpose_of(&r->edit, weight) : weight,
                 layer);
    return true;
}

/* A layer's [K, N] view of a weight that is stored as [N, K]. A Gemm transposes it by itself. */
static void read_transposed(layer_reader *r, node *n, spelled_weight *w) {
    w->block = node_int(n, "block_size", 0);
    w->axis = 1 - node_int(n, "axis", 1) % 2;
    if (w->block < 0 || w->axis > 1 || w->scales.is_transposed != (w->block > 0) ||
        (w->zero_points.stored && w->zero_points.is_transposed != (w->block > 0)))
        return;
    edge *weight = add_weight(r, w, NULL), *view = n->outputs[0];
    node *layer = n->next;
    while (layer && node_input(layer, 1) != view)
        layer = layer->next;
    if (weight && layer && node_is(layer, "Gemm") && !node_int(layer, "transB", 0)) {
        layer->inputs[1] = weight;
        edit_ok(&r->edit, node_set_int(r->edit.graph, layer, "transB", 1));
    } else if (!graph_has_output(r->edit.graph, view)) {
        r->replacements[view->index] = transpose_of(&r->edit, weight);
    }
}

static void read_dequantize(layer_reader *r, node *n) {
    const node *source = dynamic_source(n->inputs[0], n->inputs[1], node_input(n, 2));
    spelled_weight w;
    if (source && is_noted(r, n->outputs[0]))
        r->replacements[n->outputs[0]->index] = hang_dynamic_quantizer(r, source);
    if (source || !parse_weight(&w, n->inputs[0], n->inputs[1], node_input(n, 2)))
        return;
    if (w.codes.is_transposed && is_noted(r, w.codes.stored))
        read_transposed(r, n, &w);
    else if (w.codes.lookup && is_plain(&w.scales) && is_plain(&w.zero_points) &&
             edge_file_dtype(w.scales.stored) == TN_FLOAT32 && !node_int(n, "output_dtype", 0) &&
             tn_shape_count(&w.scales.stored->shape) == 1)
        restore_lookup(r, n, &w);
}

/* The Max of one input that keeps a layer apart from what follows it. */
static void drop_separator(layer_reader *r, node *n) {
    edge *raw = n->inputs[0], *result = n->outputs[0];
    if (!graph_metadata(r->edit.graph, QUANTIZERS_KEY) || raw->index >= r->edge_count ||
        r->uses[raw->index] != 1 || !node_is_any(raw->producer, "Add Gemm MatMul"))
        return;
    graph_remove_node(r->edit.graph, n);
    node_replace_output(raw, result);
}

static void read_node(layer_reader *r, node *n) {
    for (int i = 0; i < n->input_count; i++)
        if (n->inputs[i] && n->inputs[i]->index < r->edge_count &&
            r->replacements[n->inputs[i]->index])
            n->inputs[i] = r->replacements[n->inputs[i]->index];
    if (n->unsupported_reason || !node_input(n, 0) || !node_first_output(n))
        return;
    if (node_is(n, "Max") && n->input_count == 1)
        drop_separator(r, n);
    if (!node_input(n, 1))
        return;
    r->edit.before = n;
    if (node_is(n, "DequantizeLinear"))
        read_dequantize(r, n);
    else if (node_is(n, "Mul") && !read_dynamic_layer(r, n, n->inputs[0], n->inputs[1]) &&
             !read_dynamic_layer(r, n, n->inputs[1], n->inputs[0]))
        read_product(r, n);
}

static tn_status read_with(layer_reader *r, const size_t *uses) {
    graph *g = r->edit.graph;
    r->uses = uses;
    TRY(notes_read(&r->notes, &r->edit.scratch, g));
    r->weights = edit_alloc(&r->edit, r->edge_count, sizeof *r->weights);
    r->replacements = edit_alloc(&r->edit, r->edge_count, sizeof *r->replacements);
    for (node *n = g->first; n && r->edit.status == TN_OK; n = n->next)
        read_node(r, n);
    TRY(r->edit.status);
    return graph_sweep(g, uses, r->edge_count);
}

tn_status read_layers(graph *g) {
    TRY(read_integer_lstms(g));
    const node *n = g->first;
    while (n && !node_is_any(n, "DequantizeLinear MatMulInteger"))
        n = n->next;
    if (!n && !graph_metadata(g, QUANTIZERS_KEY))
        return TN_OK;
    layer_reader r = {{.graph = g}, .edge_count = g->edges.count};
    size_t *uses = graph_count_uses(g);
    edit_ok(&r.edit, uses ? read_with(&r, uses) : TN_ERROR_MEMORY);
    mem_free(uses);
    name_map_release(&r.notes);
    return editor_finish(&r.edit);
}
