#include "onnx/fused/speller.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/plain_text.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"

enum {
    MOST_RESULTS = 4,
    LONGEST_TEXT = 256,
    /* One node can become dozens, and a small file can call a function that has many. */
    MOST_NEW_EDGES = 1000 * 1000
};

struct speller {
    editor edit;
    size_t edge_count; /* At the start; `uses` covers these. */
    size_t *uses;
    tn_dtype *dtypes; /* These two go by edge index, and cover `described` edges. */
    partial_shape *shapes;
    size_t described, dtype_capacity, shape_capacity;
    name_map made; /* Tensors, by how they were spelled. */

    node *subject;
    size_t first_edge; /* Of those made for the subject. */
    bool *taken;       /* For each of its inputs, and then for each attribute. */
    edge *results[MOST_RESULTS];
    jmp_buf unwind;
};

/* Unwinds if anything has failed. */
static void check(speller *s, tn_status status) {
    if (!edit_ok(&s->edit, status))
        longjmp(s->unwind, 1);
}

__attribute__((returns_nonnull)) static void *checked(speller *s, void *made) {
    check(s, TN_OK);
    if (made)
        return made;
    s->edit.status = TN_ERROR_MEMORY;
    longjmp(s->unwind, 1);
}

#define FORMAT_INTO(text, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        plain_vsnprintf(text, sizeof(text), format, arguments);                                    \
        va_end(arguments);                                                                         \
    } while (0)

void spell_refuse(speller *s, const char *format, ...) {
    char text[LONGEST_TEXT];
    FORMAT_INTO(text, format);
    s->edit.status =
        FAIL(TN_ERROR_FORMAT, "%s \"%.1000s\" %s", s->subject->op_type, s->subject->name, text);
    longjmp(s->unwind, 1);
}

void spell_decline(speller *s, const char *format, ...) {
    char text[LONGEST_TEXT];
    FORMAT_INTO(text, format);
    s->subject->unsupported_reason = checked(s, region_copy_text(&s->edit.graph->memory, text));
    longjmp(s->unwind, 1);
}

void *spell_alloc(speller *s, size_t count, size_t size) {
    return checked(s, edit_alloc(&s->edit, count, size));
}

const char *spell_text(speller *s, const char *format, ...) {
    char text[LONGEST_TEXT];
    FORMAT_INTO(text, format);
    return checked(s, region_copy_text(&s->edit.scratch, text));
}

/* Types and shapes */

static tn_status describe_new_edges(speller *s) {
    const edge_list *edges = &s->edit.graph->edges;
    TRY(mem_reserve(&s->dtypes, &s->dtype_capacity, edges->count, sizeof *s->dtypes));
    TRY(mem_reserve(&s->shapes, &s->shape_capacity, edges->count, sizeof *s->shapes));
    for (; s->described < edges->count; s->described++) {
        s->dtypes[s->described] = edge_file_dtype(edges->items[s->described]);
        s->shapes[s->described] = declared_shape(edges->items[s->described]);
    }
    return TN_OK;
}

static void describe_outputs(speller *s, const node *n) {
    for (int i = 0; i < n->output_count; i++) {
        const edge *y = n->outputs[i];
        if (y && !s->dtypes[y->index])
            s->dtypes[y->index] = node_output_dtype(n, i, s->dtypes);
        if (y)
            s->shapes[y->index] = infer_partial_shape(n, i, s->shapes);
    }
}

static edge *described(speller *s, edge *e) {
    checked(s, e);
    check(s, describe_new_edges(s));
    return e;
}

tn_dtype known_dtype(const speller *s, const edge *e) {
    return s->dtypes[e->index];
}

partial_shape known_shape(const speller *s, const edge *e) {
    return s->shapes[e->index];
}

int needed_rank(speller *s, const edge *e) {
    int rank = known_shape(s, e).rank;
    COVER(s, rank >= 0, "depends on the rank of \"%.100s\", which the file does not show", e->name);
    return rank;
}

bool is_single(const speller *s, const edge *e) {
    partial_shape shape = known_shape(s, e);
    return (shape.rank == 0 || shape.rank == 1) && shape.width == 1;
}

edge *note_shape(speller *s, edge *e, partial_shape shape) {
    shape.rows = shape.rows ? shape.rows : e;
    s->shapes[e->index] = shape;
    return e;
}

/* The subject */

const node *spell_subject(const speller *s) {
    return s->subject;
}

bool spell_is(const speller *s, const char *op_types) {
    return words_include(op_types, s->subject->op_type);
}

edge *take_optional(speller *s, int position) {
    if (position < s->subject->input_count)
        s->taken[position] = true;
    return node_input(s->subject, position);
}

edge *take_input(speller *s, int position) {
    edge *e = take_optional(s, position);
    DEMAND(s, e, "lacks its input %d", position);
    return e;
}

const attribute *take_attribute(speller *s, const char *name, attribute_kind kind) {
    bool *taken = &s->taken[s->subject->input_count];
    for (const attribute *a = s->subject->attributes; a; a = a->next, taken++)
        if (strcmp(a->name, name) == 0) {
            DEMAND(s, a->kind == kind, "has an attribute \"%s\" of the wrong type", name);
            *taken = true;
            return a;
        }
    return NULL;
}

int64_t take_int(speller *s, const char *name, int64_t fallback) {
    const attribute *a = take_attribute(s, name, ATTRIBUTE_INT);
    return a ? a->ints[0] : fallback;
}

float take_float(speller *s, const char *name, float fallback) {
    const attribute *a = take_attribute(s, name, ATTRIBUTE_FLOAT);
    return a ? a->floats[0] : fallback;
}

const char *take_text(speller *s, const char *name, const char *fallback) {
    const attribute *a = take_attribute(s, name, ATTRIBUTE_STRING);
    return a ? a->text : fallback;
}

int64_t take_count(speller *s, const char *name, int64_t fallback) {
    int64_t count = take_int(s, name, fallback);
    DEMAND(s, count > 0 && count <= INT32_MAX, "needs a \"%s\" from 1 to %d, not %" PRId64, name,
           INT32_MAX, count);
    return count;
}

void take_only(speller *s, const char *name, int64_t covered) {
    int64_t given = take_int(s, name, covered);
    COVER(s, given == covered, "has %s=%" PRId64, name, given);
}

edge *pass_attributes(speller *s, edge *y, const char *names) {
    for (const attribute *a = s->subject->attributes; a; a = a->next)
        if (words_include(names, a->name))
            check(s, node_set_attribute(s->edit.graph, y->producer,
                                        take_attribute(s, a->name, a->kind)));
    describe_outputs(s, y->producer);
    return y;
}

bool is_wanted(const speller *s, int output) {
    const edge *y = output < s->subject->output_count ? s->subject->outputs[output] : NULL;
    return y && s->uses[y->index];
}

void give_output(speller *s, int output, edge *result) {
    s->results[output] = result;
}

/* New nodes */

/* The graph's output took the place of a result, and the nodes of a declined expansion are gone. */
edge *spell_recall(const speller *s, const char *key) {
    edge *e = name_map_get(&s->made, key);
    return e && (e->producer || e->data) ? e : NULL;
}

edge *spell_remember(speller *s, const char *key, edge *e) {
    check(s, name_map_put(&s->made, key, e));
    return e;
}

/* `text` is what follows a name and its "=". */
static void set_spelled_attribute(speller *s, node *n, const char *name, const char *text) {
    graph *g = s->edit.graph;
    int length = (int)strcspn(text, " ");
    if (plain_isalpha(*text)) {
        check(s, node_set_text(g, n, name, spell_text(s, "%.*s", length, text)));
        return;
    }
    int64_t numbers[TN_MAX_RANK];
    size_t count = 0;
    for (char *next = (char *)text; next < text + length && count < TN_MAX_RANK; next++)
        numbers[count++] = strtoll(next, &next, 10);
    check(s, count == 1 ? node_set_int(g, n, name, numbers[0])
                        : node_set_ints(g, n, name, numbers, count));
}

node *spell_node(speller *s, const char *spelling, int outputs, edge *const *inputs, int count) {
    const char *op_type = spell_text(s, "%.*s", (int)strcspn(spelling, " "), spelling);
    edge *results[MOST_RESULTS];
    for (int i = 0; i < outputs; i++) {
        size_t serial = s->edit.graph->edges.count - s->first_edge;
        results[i] = described(s, edit_edge(&s->edit, spell_text(s, "%s%zu", op_type, serial)));
    }
    while (count && !inputs[count - 1])
        count--;
    node *n;
    check(s, graph_add_node(&n, s->edit.graph, s->subject, op_type, NULL, inputs, count, results,
                            outputs));
    for (const char *at = spelling; (at = strchr(at, ' '));) {
        int length = (int)strcspn(++at, "=");
        set_spelled_attribute(s, n, spell_text(s, "%.*s", length, at), at + length + 1);
    }
    describe_outputs(s, n);
    return n;
}

edge *spell_shared(speller *s, const char *spelling, edge *const *inputs, int count) {
    const char *key = spelling;
    for (int i = 0; i < count; i++)
        key = checked(s, region_format(&s->edit.scratch, "%s:%zu", key,
                                       inputs[i] ? inputs[i]->index + 1 : 0));
    edge *known = spell_recall(s, key);
    return known ? known
                 : spell_remember(s, key, spell_node(s, spelling, 1, inputs, count)->outputs[0]);
}

edge *spell_layer(speller *s, const char *spelling, edge *const *inputs, int count) {
    node *n = spell_node(s, spelling, 1, inputs, count);
    n->name = s->subject->name;
    return n->outputs[0];
}

edge *with_float(speller *s, edge *y, const char *name, float number) {
    check(s, node_set_float(s->edit.graph, y->producer, name, number));
    return y;
}

edge *with_name_of(speller *s, edge *y, edge *namesake) {
    if (!graph_has_output(s->edit.graph, namesake))
        edit_swap_names(&s->edit, y, namesake);
    return checked(s, y);
}

edge *spell_number(speller *s, tn_dtype dtype, double number) {
    COVER(s, tn_dtype_size(dtype), "reads a tensor whose type the file does not show");
    const char *key = spell_text(s, "%d %a", (int)dtype, number);
    edge *known = spell_recall(s, key);
    double element = 0;
    element_set_real(dtype, &element, 0, number);
    tn_tensor contents = {dtype, .data = &element};
    return known ? known
                 : spell_remember(s, key,
                                  described(s, edit_constant(&s->edit, "constant", &contents)));
}

edge *spell_list(speller *s, const int64_t *numbers, int count) {
    return described(s, edit_list(&s->edit, numbers, count));
}

edge *spell_stored(speller *s, const char *suffix, tn_dtype dtype, const tn_shape *shape) {
    edge *e = checked(s, edit_edge(&s->edit, suffix));
    edge_set_file_dtype(e, held_dtype(dtype));
    if (is_sub_byte_type(dtype))
        e->stored_dtype = dtype;
    e->shape = *shape;
    size_t count = tn_shape_count(shape), size = tn_dtype_size(e->dtype);
    e->data = memset(checked(s, mem_alloc_aligned(count, size)), 0, count * size);
    return described(s, e);
}

/* Replacing */

static void begin(speller *s, node *n) {
    size_t operands = (size_t)n->input_count;
    for (const attribute *a = n->attributes; a; a = a->next)
        operands++;
    s->subject = n;
    s->first_edge = s->edit.graph->edges.count;
    s->taken = spell_alloc(s, operands, sizeof *s->taken);
    memset(s->results, 0, sizeof s->results);
    DEMAND(s, node_first_output(n), "lacks its first output");
    const edge *y = n->outputs[0];
    s->edit.stem = strlen(y->name) < LONGEST_TEXT ? y->name : spell_text(s, "fused%zu", y->index);
    if (s->first_edge - s->edge_count > MOST_NEW_EDGES)
        check(s, FAIL(TN_ERROR_UNSUPPORTED, "its fused operators stand for more than %d tensors",
                      MOST_NEW_EDGES));
}

static void check_coverage(speller *s) {
    const node *n = s->subject;
    const bool *taken = s->taken;
    for (int i = 0; i < n->input_count; i++, taken++)
        COVER(s, *taken || !n->inputs[i], "has an input %d, which thinnet does not read", i);
    for (const attribute *a = n->attributes; a; a = a->next, taken++)
        COVER(s, *taken, "has the attribute \"%.60s\", which thinnet does not read", a->name);
    for (int i = 0; i < n->output_count; i++)
        COVER(s, !is_wanted(s, i) || (i < MOST_RESULTS && s->results[i]),
              "gives an output %d, which thinnet does not compute", i);
}

/* Puts `y` in the place of a tensor that only the subject's nodes know. */
static void substitute(speller *s, node *first, edge *y, edge *result) {
    node_replace_output(result, y);
    for (node *n = first; n != s->subject; n = n->next)
        for (int i = 0; i < n->input_count; i++)
            n->inputs[i] = n->inputs[i] == result ? y : n->inputs[i];
    for (int i = 0; i < MOST_RESULTS; i++)
        s->results[i] = s->results[i] == result ? y : s->results[i];
    for (size_t i = s->first_edge; i < s->described; i++)
        s->shapes[i].rows = s->shapes[i].rows == result ? y : s->shapes[i].rows;
    s->dtypes[y->index] = s->dtypes[result->index];
    s->shapes[y->index] = s->shapes[result->index];
}

static node *following(const graph *g, const node *previous) {
    return previous ? previous->next : g->first;
}

static void replace_subject(speller *s, const node *previous) {
    node *n = s->subject;
    for (int i = 0; i < MIN(n->output_count, MOST_RESULTS); i++) {
        edge *result = s->results[i];
        if (!result || !n->outputs[i])
            continue;
        if (result->index < s->first_edge || !result->producer)
            result = OWN_OP(s, "Identity", result);
        substitute(s, following(s->edit.graph, previous), n->outputs[i], result);
    }
    graph_remove_node(s->edit.graph, n);
}

static void expand_node(speller *s, node *n, const expansion *row) {
    const node *const previous = n->previous;
    if (setjmp(s->unwind)) {
        while (n->previous != previous)
            graph_remove_node(s->edit.graph, n->previous);
        return;
    }
    begin(s, n);
    row->expand(s);
    check_coverage(s);
    replace_subject(s, previous);
}

static const expansion *find_row(const node *n, const expansion *table, size_t count) {
    for (const expansion *row = table; row < table + count && !n->unsupported_reason; row++)
        if (strcmp(n->domain, row->domain) == 0 && words_include(row->op_types, n->op_type) &&
            (!row->applies || row->applies(n)))
            return row;
    return NULL;
}

/* Takes out what the replaced nodes alone read, and what was spelled in vain. */
static tn_status sweep(speller *s) {
    graph *g = s->edit.graph;
    size_t *uses = edit_alloc(&s->edit, g->edges.count, sizeof *uses);
    for (size_t i = 0; uses && i < g->edges.count; i++)
        uses[i] = i < s->edge_count ? s->uses[i] : 1;
    return uses ? graph_sweep(g, uses, g->edges.count) : s->edit.status;
}

tn_status speller_run(graph *g, const expansion *table, size_t count) {
    const node *first = g->first;
    while (first && !find_row(first, table, count))
        first = first->next;
    if (!first)
        return TN_OK;
    speller s = {{.graph = g}, g->edges.count, graph_count_uses(g)};
    edit_ok(&s.edit, s.uses ? describe_new_edges(&s) : TN_ERROR_MEMORY);
    for (node *n = g->first; n && s.edit.status == TN_OK; n = n->next) {
        const expansion *row = find_row(n, table, count);
        if (row)
            expand_node(&s, n, row);
        if (!row || n->unsupported_reason)
            describe_outputs(&s, n);
    }
    if (s.edit.status == TN_OK)
        edit_ok(&s.edit, sweep(&s));
    mem_free(s.uses);
    mem_free(s.dtypes);
    mem_free(s.shapes);
    name_map_release(&s.made);
    return editor_finish(&s.edit);
}
