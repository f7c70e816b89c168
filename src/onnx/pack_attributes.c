/* Drops from a packed file the attributes that repeat their defaults. Exporters spell them all out,
 * which is most of a convolution's node. */
#include <string.h>

#include "base/checked.h"
#include "onnx/export.h"

#define WINDOWED "Conv ConvTranspose MaxPool AveragePool"

/* Of a list, the value of every element. */
static const struct {
    const char *op_types, *name;
    float number;
} DEFAULTS[] = {
    {WINDOWED, "strides", 1},
    {WINDOWED, "dilations", 1},
    {WINDOWED, "pads", 0},
    {"Conv ConvTranspose", "group", 1},
    {"MaxPool AveragePool", "ceil_mode", 0},
    {"MaxPool", "storage_order", 0},
    {"AveragePool", "count_include_pad", 0},
    {"Gemm", "alpha", 1},
    {"Gemm", "beta", 1},
    {"Gemm", "transA", 0},
    {"Gemm", "transB", 0},
    {"Flatten QuantizeLinear DequantizeLinear", "axis", 1},
    {"Reshape", "allowzero", 0},
    {"BatchNormalization", "training_mode", 0},
};

static bool is_all(const attribute *a, float number) {
    if (a->kind == ATTRIBUTE_FLOAT)
        return a->floats[0] == number;
    bool equal = a->kind == ATTRIBUTE_INT || a->kind == ATTRIBUTE_INTS;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = a->ints[i] == (int64_t)number;
    return equal;
}

static bool is_default(const node *n, const attribute *a) {
    if (a->kind == ATTRIBUTE_STRING)
        return node_is_any(n, WINDOWED) && !strcmp(a->name, "auto_pad") &&
               !strcmp(a->text, "NOTSET");
    for (size_t i = 0; i < COUNT_OF(DEFAULTS); i++)
        if (!strcmp(a->name, DEFAULTS[i].name) && node_is_any(n, DEFAULTS[i].op_types))
            return is_all(a, DEFAULTS[i].number);
    return false;
}

void export_drop_defaults(graph *g) {
    FOR_EACH_NODE (n, g)
        for (attribute **link = &n->attributes; *link;)
            if (is_default(n, *link))
                *link = (*link)->next;
            else
                link = &(*link)->next;
}
