/* The operators of ai.onnx.ml that prepare a table's columns, as scikit-learn's transformers do. */
#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include "graph/dtype.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/operands.h"

/* An attribute that lists floats or integers, as a vector of `dtype`. NULL if there is none. */
static value *listed(builder *b, const node *n, const char *name, tn_dtype dtype) {
    const attribute *a = node_attribute(n, name, ATTRIBUTE_FLOATS);
    a = a ? a : node_attribute(n, name, ATTRIBUTE_INTS);
    if (!a || !a->count)
        return NULL;
    tn_shape shape = SHAPE((int64_t)a->count);
    return build_cast(b,
                      a->kind == ATTRIBUTE_INTS ? build_constant(b, TN_INT64, &shape, a->ints)
                                                : build_constant(b, TN_FLOAT32, &shape, a->floats),
                      dtype);
}

/* The same, with a number for each column of `x` or one for all. */
static value *per_column(builder *b, const node *n, const char *name, const value *x) {
    value *v = listed(b, n, name, x->dtype);
    size_t count = v ? value_count(v) : 0;
    REQUIRE(b, count == 1 || (v && count == (size_t)shape_last(&x->shape)),
            "has %zu values of \"%s\" for %" PRId64 " columns", count, name, shape_last(&x->shape));
    return v;
}

static void lower_scaler(builder *b, lowering *op) {
    value *x = op->in[0]->dtype == TN_FLOAT64 ? op->in[0] : build_cast(b, op->in[0], TN_FLOAT32);
    x = build_binary(b, BINARY_SUB, x, per_column(b, op->node, "offset", x));
    x = build_binary(b, BINARY_MUL, x, per_column(b, op->node, "scale", x));
    op->out[0] = build_cast(b, x, TN_FLOAT32);
}

/* A row whose norm is 0 stays as it is. As in ONNX Runtime, MAX takes no magnitudes. */
static void lower_normalizer(builder *b, lowering *op) {
    static const char *const norms[] = {"MAX", "L1", "L2", NULL};
    int power = lower_choice(b, op->node, "norm", norms);
    value *x = build_cast(b, op->in[0], TN_FLOAT32);
    unsigned row = 1u << lower_axis(b, -1, x->shape.rank);
    value *terms = power == 0   ? x
                   : power == 1 ? build_magnitude(b, x)
                                : build_binary(b, BINARY_MUL, x, x);
    value *norm = build_reduce(b, power ? REDUCE_SUM : REDUCE_MAX, terms, row);
    norm = power == 2 ? build_unary(b, UNARY_SQRT, norm) : norm;
    op->out[0] = build_binary(b, BINARY_DIV, x, build_fill_where(b, build_is(b, norm, 0), 1, norm));
}

static void lower_binarizer(builder *b, lowering *op) {
    value *x = build_real(b, op->in[0]);
    value *threshold = build_scalar(b, x->dtype, node_float(op->node, "threshold", 0));
    op->out[0] = build_cast(b, build_compare(b, COMPARE_LESS, threshold, x), op->in[0]->dtype);
}

static void lower_imputer(builder *b, lowering *op) {
    const node *n = op->node;
    value *x = op->in[0];
    bool real = dtype_is_float(x->dtype);
    double mark = real ? node_float(n, "replaced_value_float", 0)
                       : (double)node_int(n, "replaced_value_int64", 0);
    value *missing = isnan(mark) ? build_compare(b, COMPARE_NOT_EQUAL, x, x) : build_is(b, x, mark);
    value *fill = per_column(b, n, real ? "imputed_value_floats" : "imputed_value_int64s", x);
    op->out[0] = build_where(b, missing, fill, x);
}

/* A vector counts as one row. */
static void lower_array_feature_extractor(builder *b, lowering *op) {
    value *x = build_raise_rank(b, op->in[0], 2);
    op->out[0] = build_gather(b, x, build_flatten(b, op->in[1]), x->shape.rank - 1);
}

/* Each input gives as many columns as is listed for it, cut off or filled with zeros. */
static void lower_feature_vectorizer(builder *b, lowering *op) {
    const attribute *widths = node_attribute(op->node, "inputdimensions", ATTRIBUTE_INTS);
    REQUIRE(b, widths && widths->count == (size_t)op->input_count,
            "does not list a width for each of its %d inputs", op->input_count);
    value **parts = build_alloc(b, widths->count, sizeof *parts);
    for (int i = 0; i < op->input_count; i++) {
        value *x = build_raise_rank(b, build_cast(b, op->in[i], TN_FLOAT32), 2);
        int64_t rows = x->shape.dims[0], columns = shape_product(&x->shape, 1, x->shape.rank);
        x = build_narrow(b, build_reshape(b, x, &SHAPE(rows, columns)), 1, 0,
                         MIN(columns, widths->ints[i]));
        slice_params whole = slice_of_all(&SHAPE(rows, widths->ints[i]));
        parts[i] = columns < widths->ints[i] ? EMIT(b, &prim_unslice, &whole, x) : x;
    }
    op->out[0] = build_concat(b, 1, parts, op->input_count);
}

static void lower_one_hot_encoder(builder *b, lowering *op) {
    value *categories = listed(b, op->node, "cats_int64s", TN_INT64);
    SUPPORT(b, categories, "has categories that are not integers");
    tn_shape shape = op->in[0]->shape;
    SUPPORT(b, shape.rank < TN_MAX_RANK, "gives a tensor of more than %d axes", TN_MAX_RANK);
    shape.dims[shape.rank++] = 1;
    value *x = build_reshape(b, build_cast(b, op->in[0], TN_INT64), &shape);
    op->out[0] = build_cast(b, build_compare(b, COMPARE_EQUAL, x, categories), TN_FLOAT32);
}

/* The maps' keys are the same in every row, so the matrix of values stands for them. */
static void lower_zip_map(builder *b, lowering *op) {
    op->out[0] = build_raise_rank(b, op->in[0], 2);
}

const op_def op_ml_scaler = {"ai.onnx.ml.Scaler", 1, 1, lower_scaler};
const op_def op_ml_normalizer = {"ai.onnx.ml.Normalizer", 1, 1, lower_normalizer};
const op_def op_ml_binarizer = {"ai.onnx.ml.Binarizer", 1, 1, lower_binarizer};
const op_def op_ml_imputer = {"ai.onnx.ml.Imputer", 1, 1, lower_imputer};
const op_def op_ml_array_feature_extractor = {"ai.onnx.ml.ArrayFeatureExtractor", 2, 2,
                                              lower_array_feature_extractor,
                                              .roles = {ROLE_SETTING}};
const op_def op_ml_feature_vectorizer = {"ai.onnx.ml.FeatureVectorizer", 1, INT_MAX,
                                         lower_feature_vectorizer};
const op_def op_ml_one_hot_encoder = {"ai.onnx.ml.OneHotEncoder", 1, 1, lower_one_hot_encoder,
                                      .limits = "integer categories; an unknown one gives zeros"};
const op_def op_ml_zip_map = {"ai.onnx.ml.ZipMap",
                              1,
                              1,
                              lower_zip_map,
                              .flags = OPERATOR_REARRANGES | OPERATOR_KEEPS_ORDER,
                              .limits = "gives the matrix of the maps' values"};
