#include "metrics/tokens.h"

#include <string.h>

#include "collect/padding.h"
#include "graph/dtype.h"
#include "query/facts.h"

enum {
    SMALLEST_VOCABULARY = 20,
    /* A vocabulary is often padded to a multiple of this in the output alone. */
    VOCABULARY_STEP = 128
};

/* A row of classes that is as long as the text by chance must not be taken for positions. */
static bool runs_along(const tn_model *model, const output *o, const tn_tensor *input) {
    const tn_shape *shape = &o->shape;
    if (!input || input->shape.rank != 2 || shape->rank < 2 ||
        shape->dims[0] != input->shape.dims[0] || shape->dims[1] != input->shape.dims[1])
        return false;
    const tn_shape *declared = &model->outputs[o->index].shape;
    return shape->rank > 2 || declared->rank != 2 || declared->dims[1] < 0 ||
           strcasestr(o->name, "start") || strcasestr(o->name, "end");
}

static const edge *source_of(const edge *e) {
    while (node_is_any(e->producer, "Cast Identity Reshape Squeeze Unsqueeze") &&
           node_input(e->producer, 0))
        e = e->producer->inputs[0];
    return e;
}

/* A model without a mask finds its padding by comparing the tokens with one number. */
static bool find_pad_token(const graph *g, const edge *tokens, double *pad) {
    FOR_EACH_NODE (n, g) {
        tn_tensor constant;
        if (node_is_any(n, "Equal Greater") && node_input(n, 0) && node_input(n, 1) &&
            source_of(n->inputs[0]) == tokens && edge_constant(n->inputs[1], &constant) &&
            tn_shape_count(&constant.shape) == 1) {
            *pad = element_get_real(constant.dtype, constant.data, 0);
            return true;
        }
    }
    return false;
}

static bool looks_up_vocabulary(const graph *g, const edge *tokens, int64_t size) {
    FOR_EACH_NODE (n, g) {
        if (!node_is(n, "Gather") || !node_input(n, 0) || !node_input(n, 1) ||
            source_of(n->inputs[1]) != tokens)
            continue;
        const tn_shape *table = &source_of(n->inputs[0])->shape;
        int64_t spare = size - table->dims[0];
        /* Features as wide as the table are hidden states, whatever the vocabulary. */
        if (table->rank == 2 && size >= SMALLEST_VOCABULARY && size != table->dims[1] &&
            (spare == 0 || (spare > 0 && spare < VOCABULARY_STEP && size % 8 == 0)))
            return true;
    }
    return false;
}

void tokens_describe(output *o, const tn_model *model, const tn_batch *batch) {
    const graph *g = model->graph;
    padding by_token = {0};
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *input = g->inputs.items[i];
        if (!runs_along(model, o, tn_batch_get(batch, input->name)))
            continue;
        if (input_is_mask(input)) {
            bool pad; /* 0 where the samples do not tell. */
            (void)mask_find_padding(&pad, g, input, batch);
            o->padding = (padding){input->name, pad};
        } else if (!dtype_is_float(input->dtype)) {
            if (find_pad_token(g, input, &by_token.pad))
                by_token.input = input->name;
            if (o->shape.rank == 3 && looks_up_vocabulary(g, input, o->shape.dims[2]))
                o->tokens = input->name;
        }
    }
    if (!o->padding.input)
        o->padding = by_token;
}
