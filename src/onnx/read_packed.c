/* Rebuilds a packed file's tensors, by folding the nodes that the writer put in their place. */
#include "base/memory.h"
#include "onnx/metadata.h"
#include "onnx/reader.h"
#include "query/constant_folding.h"
#include "query/editor.h"

enum {
    /* A weight of which one in a thousand is left is rebuilt in a few passes over all of it. */
    WORK_PER_PACKED_ELEMENT = 8192
};

tn_status read_packed(graph *g) {
    const char *version = graph_metadata(g, PACKED_KEY);
    if (!version)
        return TN_OK;
    if (strcmp(version, PACKED_VERSION) != 0)
        return FAIL(
            TN_ERROR_UNSUPPORTED,
            "metadata \"%s\" has version %.20s, and thinnet %s reads %s: use a newer thinnet",
            PACKED_KEY, version, tn_version(), PACKED_VERSION);
    bool *wanted = mem_alloc(g->edges.count, sizeof *wanted);
    if (!wanted)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, g)
        if (node_input(n, 0) && node_first_output(n))
            wanted[n->outputs[0]->index] = n->inputs[0]->name[0] == PACKED_MARK;
    tn_status status = graph_fold(g, wanted, WORK_PER_PACKED_ELEMENT);
    mem_free(wanted);
    TRY(status);
    return graph_set_metadata(g, PACKED_KEY, NULL);
}
