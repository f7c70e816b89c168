/* The table of layers: what a node that multiplies by a weight does, however it is spelled.
 *
 * Each such operator declares its product as an Einsum equation (see product_def), and all that is
 * here follows from that. Whatever prunes, quantizes or refines a layer asks for its entry, and
 * never for the name of its operator. */
#ifndef QUERY_LAYERS_H
#define QUERY_LAYERS_H

#include "ops/layers/window.h"
#include "query/usage.h"
#include "query/views.h"

/* The equation with "..." written out: a character for each axis. */
typedef struct axis_labels {
    char input[TN_MAX_RANK + 1], weight[TN_MAX_RANK + 1], product[TN_MAX_RANK + 1];
} axis_labels;

/* result = alpha * (input times weight) + beta * addend.
 *
 * As a matrix, the weight has a row for each output channel. A row has `columns` elements: the taps
 * of the window in raster order, and in each tap the input channels of the row's group. */
typedef struct weight_layer {
    node *node;
    product_kind kind;
    int weight_input;     /* The weight's place among the node's inputs. */
    edge *input, *weight; /* The second need not be constant: attention multiplies data by data. */
    edge *product;        /* The node's output. */
    edge *addend; /* The node's own, else that of the Add after it; NULL if there is none. */
    edge *result; /* With the addend in it. */
    float alpha, beta;

    axis_labels labels;
    weight_view view; /* Of the weight. */
    /* The weight's axes that count output channels, and those that are summed over, with a bit for
     * each. The rest are the window's, or count a stack of matrices. */
    unsigned output_axes, input_axes;
    int output_axis, input_axis; /* -1 unless there is just one. */
    bool is_matrix;              /* One weight serves all rows, and all else is kept as it is. */
    /* How many axes follow the channels in `input`, `product` and `result`; -1 if not known. */
    int input_trailing, product_trailing, result_trailing;

    /* 0 if the weight's shape is not known. Channels count across all groups. */
    int64_t inputs, outputs, taps, columns;
    int64_t groups;

    /* The parameters that only this layer reads, or NULL. The bias has a value for each output. */
    struct parameter *weights, *bias;

    /* Only in a graph_map's table, for its input sizes. A dense layer has no window and one pixel.
     * That of a transposed convolution leads from its output to its input. */
    const window *window;
    int64_t pixels_in, pixels_out;
    int64_t rows; /* Of the product, for each sample. */
    /* Without a `bias`: that of a batch norm which alone reads the product. Else NULL. */
    struct parameter *running_mean;
} weight_layer;

static inline bool node_is_product(const node *n) {
    const op_def *op = n ? operator_find(n) : NULL;
    return op && op->product && node_input(n, 0) && node_input(n, 1) && node_first_output(n);
}

static inline bool node_is_kind(const node *n, product_kind kind) {
    return node_is_product(n) && operator_find(n)->product->kind == kind;
}

/* Transposed or not. */
static inline bool node_is_convolution(const node *n) {
    return node_is_product(n) && !node_is_kind(n, PRODUCT_DENSE);
}

/* Whether it is a product that has an input for a bias. */
static inline bool node_takes_bias(const node *n) {
    return node_is_product(n) && node_input_role(n, 2) == ROLE_BIAS;
}

/* False unless node_is_product() and its equation fits. Two arrays by edge index, each of which may
 * be NULL, add to what the node alone tells: `usage` the Add after it and its own parameters, and
 * `tensors` the shapes. */
bool layer_of(weight_layer *out, const node *n, const edge_usage *usage, const tn_tensor *tensors);
/* What the node alone tells, if its input 0 or 1 is taken for the weight. */
bool layer_with_weight(weight_layer *out, const node *n, int input);
/* The layer that `e` is the result of: its producer, or the one whose bias that adds. It has no
 * `weights` or `bias`. */
bool layer_with_result(weight_layer *out, const edge *e, const tn_tensor *tensors);

/* A looser search, for where no shapes are known: the node's own bias, or any vector of parameters
 * that is added next. Gives its origin, or NULL. */
const edge *layer_likely_bias(const node *n, const edge_usage *usage);

static inline bool layer_is_convolution(const weight_layer *l) {
    return l->kind != PRODUCT_DENSE;
}

static inline bool layer_is_depthwise(const weight_layer *l) {
    return l->groups > 1 && l->view.shape.dims[1] == 1;
}

/* The axis of the weight that has all output channels, or -1. */
static inline int layer_channel_axis(const weight_layer *l) {
    return l->kind == PRODUCT_TRANSPOSED_CONVOLUTION && l->groups != 1 ? -1 : l->output_axis;
}

/* Whether it has `weights`, and layer_place() can tell where each of them lies. */
static inline bool layer_has_matrix(const weight_layer *l) {
    return l->weights && l->is_matrix && l->view.has_strides && l->output_axis >= 0 &&
           l->input_axis >= 0;
}

/* Whether a parameter can take up a change in the mean of each output. */
static inline bool layer_has_offset(const weight_layer *l) {
    return l->bias || l->running_mean;
}

typedef struct matrix_place {
    int64_t output, input; /* Channels, counted across all groups. */
    int64_t tap, column;
} matrix_place;

/* Of l->weights->values[survivor]. */
matrix_place layer_place(const weight_layer *l, size_t survivor);

/* The entry for an input of another size than the table's, such as a longer sequence. Its window is
 * written to `room`. */
weight_layer layer_for_input(const weight_layer *l, const tn_shape *input, window *room);

/* Of the product, for an input that the entry fits. */
static inline size_t layer_row_count(const weight_layer *l, const tn_shape *input) {
    size_t image = (size_t)(l->inputs * l->pixels_in);
    return image ? tn_shape_count(input) / image * (size_t)l->pixels_out : 0;
}

/* Whether the product has its rows in the input's order. An Einsum can change that. */
bool layer_keeps_row_order(const weight_layer *l);
/* If it does: how many rows lie side by side in one channel of the product. */
int64_t layer_product_run(const weight_layer *l, const tn_shape *input);

/* The input pixel that a tap of an output pixel reads, or -1 if it reads padding. */
int64_t layer_source(const weight_layer *l, int64_t pixel, int64_t tap);

/* How many elements lie side by side in one channel of a tensor with `trailing` axes after them. */
static inline int64_t channel_run(const tn_shape *shape, int trailing) {
    return shape_product(shape, shape->rank - trailing, shape->rank);
}

/* Copies what one row of the product reads from the input `x`: for each tap, all input channels.
 * That is a row of im2col, and for a dense layer one sample or token. The entry must fit `x`. */
void layer_copy_row(const weight_layer *l, const tn_tensor *x, int64_t row, float *to);

#endif
