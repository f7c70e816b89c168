#include "query/layers.h"

#include "backend/store.h"
#include "base/checked.h"
#include "query/recurrent_layers.h"

/* Labels */

/* The labels of the axes that "..." stands for. */
static const char DOTS[] = "01234567";

static bool occurs_once(const char *text, char label) {
    return strchr(text, label) && strchr(text, label) == strrchr(text, label);
}

static bool keep_labels(char labels[TN_MAX_RANK + 1], einsum_term term) {
    memcpy(labels, term.labels, sizeof term.labels);
    return term.rank <= TN_MAX_RANK;
}

/* Where a rank is not known, "..." is taken for one axis. A window has as many as its weight. */
static bool read_labels(weight_layer *l, const char *equation, const int ranks[2]) {
    const char *comma = equation ? strchr(equation, ',') : NULL;
    if (!comma)
        return false;
    const char *terms[] = {equation, comma + 1};
    int w = l->weight_input, x = 1 - w, dots[2];
    for (int i = 0; i < 2; i++) {
        int leader = layer_is_convolution(l) ? w : i;
        einsum_term bare = einsum_read_term(terms[leader], 0);
        dots[i] = ranks[leader] < 0 ? bare.has_dots : ranks[leader] - bare.rank;
        if (dots[i] < 0 || (dots[i] && !bare.has_dots))
            return false;
    }
    return keep_labels(l->labels.input, einsum_read_term(terms[x], dots[x])) &&
           keep_labels(l->labels.weight, einsum_read_term(terms[w], dots[w])) &&
           keep_labels(l->labels.product, einsum_read_output(equation, MAX(dots[0], dots[1])));
}

/* Axes and sizes */

static int only_axis(unsigned axes) {
    return __builtin_popcount(axes) == 1 ? __builtin_ctz(axes) : -1;
}

/* How many labels follow that of the weight's `axis`. */
static int trailing(const weight_layer *l, const char *labels, int axis, bool knows_dots) {
    const char *at = axis < 0 ? NULL : strchr(labels, l->labels.weight[axis]);
    return at && (knows_dots || !strpbrk(at, DOTS)) ? (int)strlen(at) - 1 : -1;
}

static void find_axes(weight_layer *l, const int ranks[2]) {
    const axis_labels *of = &l->labels;
    bool slides = layer_is_convolution(l), knows_weight = ranks[l->weight_input] >= 0;
    /* The axes of a stack of matrices cannot be counted without knowing how many there are. */
    if (!slides && !knows_weight && strpbrk(of->weight, DOTS))
        return;
    l->is_matrix = node_takes_bias(l->node) || l->node->input_count == 2;
    for (int axis = 0; of->weight[axis]; axis++) {
        char label = of->weight[axis];
        bool is_read = strchr(of->input, label), is_kept = strchr(of->product, label);
        bool is_dot = strchr(DOTS, label);
        l->input_axes |= (unsigned)(!is_kept && !is_dot) << axis;
        l->output_axes |= (unsigned)(is_kept && !is_read && !is_dot) << axis;
        l->is_matrix &= is_dot ? slides : is_read != is_kept && occurs_once(of->weight, label);
    }
    for (const char *label = of->input; *label; label++)
        l->is_matrix &= occurs_once(of->input, *label) &&
                        (strchr(of->weight, *label) || strchr(of->product, *label));
    l->input_axis = only_axis(l->input_axes);
    l->output_axis = only_axis(l->output_axes);
    bool knows_dots = slides ? knows_weight : ranks[1 - l->weight_input] >= 0;
    l->input_trailing = trailing(l, of->input, l->input_axis, knows_dots);
    l->product_trailing = trailing(l, of->product, l->output_axis, knows_dots);
}

static int64_t size_of(const tn_shape *shape, unsigned axes) {
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        size *= axes >> axis & 1 ? shape->dims[axis] : 1;
    return size;
}

/* The first axis of a grouped kernel spans all groups, and the second only one. */
static void find_sizes(weight_layer *l) {
    const tn_shape *shape = &l->view.shape;
    if (!shape_is_valid(shape) || !tn_shape_count(shape) || l->groups < 1 ||
        (l->groups > 1 && shape->dims[0] % l->groups))
        return;
    bool transposed = l->kind == PRODUCT_TRANSPOSED_CONVOLUTION;
    l->inputs = size_of(shape, l->input_axes) * (transposed ? 1 : l->groups);
    l->outputs = size_of(shape, l->output_axes) * (transposed ? l->groups : 1);
    l->taps = layer_is_convolution(l) ? size_of(shape, ~(l->input_axes | l->output_axes)) : 1;
    l->columns = l->inputs / l->groups * l->taps;
}

static tn_shape shape_at(const edge *e, const tn_tensor *tensors) {
    return tensors ? tensors[e->index].shape : view_of(e).shape;
}

static bool read_node(weight_layer *l, const node *n, int input, const tn_tensor *tensors) {
    const product_def *def = operator_find(n)->product;
    *l = (weight_layer){.node = n->outputs[0]->producer,
                        .kind = def->kind,
                        .weight_input = input,
                        .input = n->inputs[1 - input],
                        .weight = n->inputs[input],
                        .product = n->outputs[0],
                        .addend = node_takes_bias(n) ? node_input(n, 2) : NULL,
                        .result = n->outputs[0],
                        .alpha = node_float(n, "alpha", 1),
                        .beta = node_float(n, "beta", 1),
                        .view = view_of(n->inputs[input]),
                        .output_axis = -1,
                        .input_axis = -1,
                        .input_trailing = -1,
                        .product_trailing = -1};
    l->groups = layer_is_convolution(l) ? node_int(n, "group", 1) : 1;
    l->view.shape = shape_at(l->weight, tensors);
    int ranks[] = {shape_at(n->inputs[0], tensors).rank, shape_at(n->inputs[1], tensors).rank};
    if (!read_labels(l, def->equation(n, ranks), ranks))
        return false;
    find_axes(l, ranks);
    find_sizes(l);
    l->result_trailing = l->product_trailing;
    return true;
}

bool layer_with_weight(weight_layer *out, const node *n, int input) {
    return node_is_product(n) && input < 2 && read_node(out, n, input, NULL);
}

/* Biases */

/* How many axes follow the channels behind a node that moves them. */
static int trailing_through(const node *n, int before, const tn_tensor *tensors) {
    const attribute *order = node_attribute(n, "perm", ATTRIBUTE_INTS);
    if (before < 0 || node_copies_floats(n))
        return before;
    if (!tensors && !(node_is(n, "Transpose") && order && order->count <= TN_MAX_RANK))
        return -1;
    tn_shape from = tensors ? tensors[n->inputs[0]->index].shape : (tn_shape){(int)order->count};
    tn_shape to = tensors ? tensors[n->outputs[0]->index].shape : from;
    int axis = axis_through(n, from.rank - 1 - before, &from, &to);
    return axis < 0 ? -1 : to.rank - 1 - axis;
}

static bool only_moves(const node *n) {
    return node_has_flag(n, OPERATOR_REARRANGES) || node_copies_floats(n);
}

/* Whether `e` has one number for each output channel, with `after` axes behind them. */
static bool is_per_channel(const weight_layer *l, const edge *e, int after,
                           const tn_tensor *tensors) {
    tn_shape shape = shape_at(e, tensors);
    int axis = shape.rank - 1 - after;
    return shape.rank >= 0 && after >= 0 && (int64_t)tn_shape_count(&shape) == l->outputs &&
           (l->outputs == 1 || (axis >= 0 && shape.dims[axis] == l->outputs));
}

/* Whether the Add's input `side` is the bias of a layer that gives the other. */
static bool read_sum(weight_layer *l, const node *add, int side, const tn_tensor *tensors) {
    const node *way[MOST_REARRANGEMENTS], *n = add->inputs[1 - side]->producer;
    int steps = 0;
    for (; steps < MOST_REARRANGEMENTS && only_moves(n); n = n->inputs[0]->producer)
        way[steps++] = n;
    if (!layer_of(l, n, NULL, tensors) || l->addend)
        return false;
    while (steps--)
        l->result_trailing = trailing_through(way[steps], l->result_trailing, tensors);
    l->addend = add->inputs[side];
    l->result = add->outputs[0];
    return view_of(l->addend).stored && is_per_channel(l, l->addend, l->result_trailing, tensors);
}

bool layer_with_result(weight_layer *out, const edge *e, const tn_tensor *tensors) {
    const node *n = e ? e->producer : NULL;
    if (!node_is(n, "Add") || !node_is_arithmetic(n))
        return layer_of(out, n, NULL, tensors);
    return read_sum(out, n, 0, tensors) || read_sum(out, n, 1, tensors);
}

static void find_sum(weight_layer *l, const edge_usage *usage, const tn_tensor *tensors) {
    const node *n = sole_reader(usage, l->product);
    for (int steps = 0; steps < MOST_REARRANGEMENTS && only_moves(n); steps++)
        n = sole_reader(usage, n->outputs[0]);
    weight_layer with_sum;
    if (node_is(n, "Add") && layer_with_result(&with_sum, n->outputs[0], tensors) &&
        with_sum.node == l->node)
        *l = with_sum;
}

const edge *layer_likely_bias(const node *n, const edge_usage *usage) {
    if (!node_is_product(n))
        return NULL;
    if (node_takes_bias(n) && node_input(n, 2))
        return usage[n->inputs[2]->index].origin;
    const edge_usage *next = &usage[n->outputs[0]->index];
    if (!node_is(next->consumer, "Add") || !node_is_arithmetic(next->consumer))
        return NULL;
    const edge *added = usage[next->consumer->inputs[1 - next->input]->index].origin;
    return added->parameter && long_axes(&added->shape) <= 1 ? added : NULL;
}

/* The parameter whose elements `e` has, if they go nowhere else. */
static parameter *own_parameter(const edge *e, const edge_usage *usage) {
    parameter *p = operand_parameter(e);
    for (; p && e; e = e->producer ? e->producer->inputs[0] : NULL)
        if (usage[e->index].readers != 1)
            return NULL;
    return p;
}

bool layer_of(weight_layer *out, const node *n, const edge_usage *usage, const tn_tensor *tensors) {
    if (!node_is_product(n) || !read_node(out, n, product_weight_input(n), tensors))
        return false;
    if (!usage)
        return true;
    if (!out->addend)
        find_sum(out, usage, tensors);
    out->weights = out->outputs ? own_parameter(out->weight, usage) : NULL;
    parameter *bias = own_parameter(out->addend, usage);
    /* A convolution's own bias is a plain list. Any other is broadcast. */
    int after = layer_is_convolution(out) && out->result == out->product ? 0 : out->result_trailing;
    if (bias && !bias->positions && is_per_channel(out, out->addend, after, tensors))
        out->bias = bias;
    return true;
}

/* Rows */

matrix_place layer_place(const weight_layer *l, size_t survivor) {
    const weight_view *v = &l->view;
    int64_t position = l->weights->positions ? l->weights->positions[survivor] : (int64_t)survivor;
    matrix_place at = {0};
    for (int axis = 0; axis < v->shape.rank; axis++) {
        int64_t index = position / v->strides[axis] % v->shape.dims[axis];
        if (axis == l->output_axis)
            at.output = index;
        else if (axis == l->input_axis)
            at.input = index;
        else
            at.tap = at.tap * v->shape.dims[axis] + index;
    }
    int64_t group_inputs = l->inputs / l->groups, group_outputs = l->outputs / l->groups;
    at.column = at.tap * group_inputs + at.input % group_inputs;
    if (l->kind == PRODUCT_TRANSPOSED_CONVOLUTION)
        at.output += at.input / group_inputs * group_outputs;
    else
        at.input += at.output / group_outputs * group_inputs;
    return at;
}

static void resize_axis(window *w, const weight_layer *l, int axis, int64_t size) {
    int64_t stride = w->stride[axis], span = window_span(w, axis);
    if (l->kind == PRODUCT_TRANSPOSED_CONVOLUTION) {
        w->in[axis] = MAX(w->in[axis] + (size - w->out[axis]) * stride, 0);
        w->out[axis] = size;
        return;
    }
    const char *mode = node_text(l->node, "auto_pad", "");
    if (strstr(mode, "SAME"))
        window_split_padding(w, axis, (divide_up(size, stride) - 1) * stride + span - size,
                             strstr(mode, "UPPER") ? AUTO_PAD_SAME_UPPER : AUTO_PAD_SAME_LOWER);
    int64_t room = size + w->pad_begin[axis] + w->pad_end[axis] - span;
    w->in[axis] = size;
    w->out[axis] = room < 0 ? 0 : room / stride + 1;
}

weight_layer layer_for_input(const weight_layer *l, const tn_shape *input, window *room) {
    weight_layer sized = *l;
    if (!l->window)
        return sized;
    *room = *l->window;
    for (int i = 1; i <= room->rank; i++)
        resize_axis(room, l, WINDOW_AXES - i, input->dims[input->rank - i]);
    sized.window = room;
    sized.pixels_in = channel_run(input, l->input_trailing);
    sized.pixels_out = volume(l->kind == PRODUCT_TRANSPOSED_CONVOLUTION ? room->in : room->out);
    return sized;
}

bool layer_keeps_row_order(const weight_layer *l) {
    const char *from = l->labels.input, *to = l->labels.product;
    for (; !layer_is_convolution(l) && (*from || *to); from++, to++) {
        from += *from == l->labels.weight[l->input_axis];
        to += *to == l->labels.weight[l->output_axis];
        if (*from != *to || !*from)
            return *from == *to;
    }
    return true;
}

int64_t layer_product_run(const weight_layer *l, const tn_shape *input) {
    if (layer_is_convolution(l))
        return l->pixels_out;
    bool passes_channels = l->product_trailing > l->input_trailing;
    return channel_run(input, l->product_trailing + passes_channels) /
           (passes_channels ? l->inputs : 1);
}

int64_t layer_source(const weight_layer *l, int64_t pixel, int64_t tap) {
    const window *w = l->window;
    if (l->kind != PRODUCT_TRANSPOSED_CONVOLUTION)
        return l->kind == PRODUCT_DENSE ? pixel : window_source(w, pixel, tap);
    int64_t source = 0, step = 1;
    for (int axis = WIDTH; axis >= DEPTH; axis--) {
        int64_t at =
            pixel % w->in[axis] + w->pad_begin[axis] - tap % w->kernel[axis] * w->dilation[axis];
        if (at < 0 || at % w->stride[axis] || at / w->stride[axis] >= w->out[axis])
            return -1;
        source += at / w->stride[axis] * step;
        step *= w->out[axis];
        pixel /= w->in[axis];
        tap /= w->kernel[axis];
    }
    return source;
}

void layer_copy_row(const weight_layer *l, const tn_tensor *x, int64_t row, float *to) {
    if (l->groups > 1 && layer_is_recurrent(l)) {
        recurrent_copy_states(l, x, row, to);
        return;
    }
    int64_t run = channel_run(&x->shape, l->input_trailing);
    int64_t rows = layer_is_convolution(l) ? l->pixels_out : run; /* Of one image. */
    const float *image = (const float *)x->data + row / rows * l->inputs * run;
    for (int64_t tap = 0; tap < l->taps; tap++) {
        int64_t source = layer_source(l, row % rows, tap);
        for (int64_t c = 0; c < l->inputs; c++)
            *to++ = source < 0 ? 0 : image[c * run + source];
    }
}
