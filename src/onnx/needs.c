#include "onnx/needs.h"

#include "base/memory.h"
#include "graph/integer_types.h"
#include "onnx/export.h"
#include "onnx/opset.h"
#include "query/grids.h"

/* Versions of ONNX Runtime. Of the last it is only known that 1.32 is too old. */
static const int FIRST_WITH_OPSET[] = {6,  8,  9,  11, 12, 14, 15, 17, 19,
                                       22, 23, 24, 24, 25, 32, 32, 33};
_Static_assert(COUNT_OF(FIRST_WITH_OPSET) > GRAPH_OPSET - OLDEST_WRITTEN_OPSET,
               "one for each opset that is written");
enum {
    FIRST_TO_CONVERT_SUB_BYTES = 23, /* With Cast and Transpose. */
    FIRST_TO_FUSE_NARROW_LAYERS = 25 /* Earlier ones take only 4-bit blocks, and no bias. */
};

static tn_status needs_of_file(runtime_needs *out, const graph *file, int least_opset) {
    TRY(opset_needed(&out->opset, file));
    out->opset = MAX(out->opset, least_opset);
    out->loads_from = FIRST_WITH_OPSET[out->opset - OLDEST_WRITTEN_OPSET];
    FOR_EACH_NODE (n, file)
        if (node_is_any(n, "Cast Transpose") && node_input(n, 0) &&
            is_sub_byte_type(n->inputs[0]->stored_dtype))
            out->loads_from = MAX(out->loads_from, FIRST_TO_CONVERT_SUB_BYTES);
    return TN_OK;
}

tn_status onnx_runtime_needs(runtime_needs *out, const graph *g, const tn_save_options *options) {
    graph *file;
    tn_status status = onnx_export_unpacked(&file, g, options);
    if (status == TN_OK)
        status = needs_of_file(out, file ? file : g, opset_of_unknown_nodes(g));
    graph_free(file);
    TRY(status);
    out->fast_from = out->loads_from;
    FOR_EACH_NODE (n, g)
        if (node_is_narrow_layer(n) && !options->simulation)
            out->fast_from = MAX(out->fast_from, FIRST_TO_FUSE_NARROW_LAYERS);
    return TN_OK;
}
