/* Einsum, as sums and matrix products of one pair of operands after another. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/plain_text.h"
#include "ops/elementwise.h"
#include "ops/layers/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/tensor/operands.h"

/* Here a label goes by its place in this list, and a set of labels has a bit for each. */
static const char all_labels[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz01234567";
enum {
    LETTERS = 2 * 26,
    LABELS = LETTERS + TN_MAX_RANK
};
_Static_assert(sizeof all_labels == LABELS + 1, "a digit for each axis");
typedef uint64_t label_set;

/* A tensor with a label for each axis. */
typedef struct term {
    value *x;
    int count, labels[TN_MAX_RANK];
    label_set set;
} term;

typedef struct equation {
    const char *text, *next;
    int64_t sizes[LABELS];
    int uses[LABELS];
    int ellipsis_rank;
} equation;

static void add_label(einsum_term *t, char label) {
    if (t->rank++ < TN_MAX_RANK)
        t->labels[t->rank - 1] = label;
}

einsum_term einsum_read_term(const char *text, int dots) {
    for (einsum_term t = {.end = text};; t.end++) {
        if (plain_isalpha(*t.end)) {
            add_label(&t, *t.end);
        } else if (!t.has_dots && strncmp(t.end, "...", 3) == 0) {
            for (int axis = dots - 1; axis >= 0; axis--)
                add_label(&t, (char)('0' + axis));
            t.has_dots = true;
            t.end += 2;
        } else if (*t.end != ' ') {
            return t;
        }
    }
}

einsum_term einsum_read_output(const char *text, int dots) {
    const char *arrow = strstr(text, "->");
    einsum_term t = einsum_read_term(arrow ? arrow + 2 : "...", dots);
    for (const char *letter = all_labels; !arrow && letter < all_labels + LETTERS; letter++)
        if (strchr(text, *letter) && strchr(text, *letter) == strrchr(text, *letter))
            add_label(&t, *letter);
    return t;
}

static label_set only(int label) {
    return (label_set)1 << label;
}

static void append(builder *b, term *t, int label) {
    SUPPORT(b, t->count < TN_MAX_RANK, "needs a tensor of more than %d axes", TN_MAX_RANK);
    t->labels[t->count++] = label;
    t->set |= only(label);
}

static void append_from(builder *b, term *t, const term *source, label_set wanted) {
    for (int i = 0; i < source->count; i++)
        if (wanted & only(source->labels[i]))
            append(b, t, source->labels[i]);
}

static void require_sense(builder *b, const equation *e, bool holds) {
    REQUIRE(b, holds, "has the equation \"%s\", which is malformed or does not fit its inputs",
            e->text);
}

static term term_of(builder *b, const einsum_term *written, value *x) {
    SUPPORT(b, written->rank <= TN_MAX_RANK, "needs a tensor of more than %d axes", TN_MAX_RANK);
    term t = {.x = x};
    for (const char *label = written->labels; *label; label++)
        append(b, &t, (int)(strchr(all_labels, *label) - all_labels));
    return t;
}

static term read_input(builder *b, equation *e, value *x) {
    int dots = x->shape.rank - einsum_read_term(e->next, 0).rank;
    einsum_term written = einsum_read_term(e->next, dots);
    term t = term_of(b, &written, x);
    e->next = written.end;
    e->ellipsis_rank = MAX(e->ellipsis_rank, dots);
    require_sense(b, e, t.count == x->shape.rank);
    for (int axis = 0; axis < t.count; axis++) {
        int64_t size = x->shape.dims[axis], *known = &e->sizes[t.labels[axis]];
        if (e->uses[t.labels[axis]]++ == 0 || *known == 1)
            *known = size;
        REQUIRE(b, size == *known || size == 1,
                "gives axes of sizes %" PRId64 " and %" PRId64 " the same label", *known, size);
    }
    return t;
}

static term read_output(builder *b, equation *e) {
    require_sense(b, e, !*e->next || strncmp(e->next, "->", 2) == 0);
    einsum_term written = einsum_read_output(e->text, e->ellipsis_rank);
    term t = term_of(b, &written, NULL);
    require_sense(b, e, !*written.end && __builtin_popcountll(t.set) == t.count);
    for (int axis = 0; axis < t.count; axis++)
        require_sense(b, e, e->uses[t.labels[axis]] > 0);
    return t;
}

static int axis_of(const term *t, int label) {
    int axis = 0;
    while (axis < t->count - 1 && t->labels[axis] != label)
        axis++;
    return axis;
}

/* Takes the diagonal where a label repeats, sums over the labels that are not `kept`, and drops
 * axes of size 1, so that no broadcasting is left. */
static term simplify(builder *b, term t, label_set kept) {
    term result = {0};
    const tn_shape *shape = &t.x->shape;
    int first[LABELS] = {0};
    label_set seen = 0;
    unsigned summed = 0;
    for (int axis = 0; axis < t.count; axis++) {
        int label = t.labels[axis];
        int64_t size = shape->dims[axis];
        bool repeats = size != 1 && seen & only(label);
        if (repeats) {
            value *off =
                build_compare(b, COMPARE_NOT_EQUAL, build_positions(b, size, axis, t.count),
                              build_positions(b, size, first[label], t.count));
            t.x = build_fill_where(b, off, 0, t.x);
        } else if (size != 1) {
            first[label] = axis;
            seen |= only(label);
        }
        if (size == 1 || repeats || !(kept & only(label)))
            summed |= 1u << axis;
        else
            append(b, &result, label);
    }
    result.x = build_squeeze(b, build_reduce(b, REDUCE_SUM, t.x, summed), summed);
    return result;
}

static tn_shape shape_of(const equation *e, const term *t) {
    tn_shape shape = {.rank = t->count};
    for (int axis = 0; axis < t->count; axis++)
        shape.dims[axis] = e->sizes[t->labels[axis]];
    return shape;
}

static int64_t size_of(const equation *e, label_set set) {
    int64_t size = 1;
    for (int label = 0; label < LABELS; label++)
        size *= set & only(label) ? e->sizes[label] : 1;
    return size;
}

/* Puts the axes of `t` in the order that they have in `wanted`, and then takes `shape`. */
static value *arrange(builder *b, const term *t, const term *wanted, tn_shape shape) {
    int order[TN_MAX_RANK] = {0}, count = 0;
    for (int i = 0; i < wanted->count; i++)
        if (t->set & only(wanted->labels[i]))
            order[count++] = axis_of(t, wanted->labels[i]);
    return build_reshape(b, build_transpose(b, t->x, order), &shape);
}

/* [s, m, k] by [s, k, n] or [k, n], in any shape that has the elements of [s, m, n]. */
static value *multiply(builder *b, value *left, value *right) {
    const int64_t *dims = left->shape.dims;
    int64_t s = dims[0], m = dims[1], k = dims[2], n = shape_last(&right->shape);
    if (left->dtype == TN_FLOAT32 && right->dtype == TN_FLOAT32 && k > 1)
        return build_matmul(b, left, right);
    left = build_reshape(b, left, &SHAPE(s, m, k, 1));
    right = build_reshape(b, right, &SHAPE(s, 1, k, n));
    return build_reduce(b, REDUCE_SUM, build_binary(b, BINARY_MUL, left, right), 1u << 2);
}

static term contract(builder *b, const equation *e, term left, term right, label_set kept) {
    right = simplify(b, right, kept | left.set);
    left = simplify(b, left, kept | right.set);
    label_set stack = left.set & right.set & kept, inner = left.set & right.set & ~kept;
    label_set rows = left.set & ~right.set, columns = right.set & ~left.set;
    term result = {0};
    append_from(b, &result, &left, stack);
    term right_order = result;
    append_from(b, &result, &left, rows);
    term left_order = result;
    append_from(b, &result, &right, columns);
    append_from(b, &left_order, &right, inner);
    append_from(b, &right_order, &right, inner);
    append_from(b, &right_order, &right, columns);

    int64_t s = size_of(e, stack), k = size_of(e, inner), n = size_of(e, columns);
    value *l = arrange(b, &left, &left_order, SHAPE(s, size_of(e, rows), k));
    /* One matrix gets no axis for the stack, so that a dense layer reads it where it lies. */
    value *r = arrange(b, &right, &right_order, s == 1 ? SHAPE(k, n) : SHAPE(s, k, n));
    tn_shape shape = shape_of(e, &result);
    result.x = build_reshape(b, multiply(b, l, r), &shape);
    return result;
}

static void lower_einsum(builder *b, lowering *op) {
    const char *text = node_text(op->node, "equation", NULL);
    REQUIRE(b, text, "has no attribute \"equation\"");
    equation e = {.text = text, .next = text};
    int count = op->input_count;
    term *terms = build_alloc(b, (size_t)count, sizeof *terms);
    for (int i = 0; i < count; i++) {
        require_sense(b, &e, i == 0 || *e.next++ == ',');
        terms[i] = read_input(b, &e, op->in[i]);
    }
    term output = read_output(b, &e), total = terms[0];
    if (count == 2 && product_weight_input(op->node) == 0) { /* A layer's weight comes second. */
        total = terms[1];
        terms[1] = terms[0];
    }
    /* The labels that are still needed once each input has been taken in. */
    label_set *kept = build_alloc(b, (size_t)count, sizeof *kept);
    kept[count - 1] = output.set;
    for (int i = count - 1; i > 0; i--)
        kept[i - 1] = kept[i] | terms[i].set;
    for (int i = 1; i < count; i++)
        total = contract(b, &e, total, terms[i], kept[i]);
    total = simplify(b, total, output.set);
    op->out[0] = arrange(b, &total, &output, shape_of(&e, &output));
}

static const char *einsum_equation(const node *n, const int ranks[2]) {
    (void)ranks;
    return node_text(n, "equation", NULL);
}

const op_def op_einsum = {
    .name = "Einsum",
    .fewest_inputs = 1,
    .most_inputs = INT_MAX,
    .lower = lower_einsum,
    .roles = {ROLE_WEIGHT, ROLE_WEIGHT},
    .product = &(const product_def){PRODUCT_DENSE, einsum_equation},
};
