#include "metrics/tokens.h"

#include <string.h>

#include "collect/padding.h"
#include "graph/dtype.h"
#include "model/text_inputs.h"
#include "query/facts.h"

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

static bool looks_up_vocabulary(const graph *g, const edge *tokens, int64_t size) {
    FOR_EACH_NODE (n, g) {
        if (!node_is(n, "Gather") || !node_input(n, 0) || !node_input(n, 1) ||
            edge_behind_views(n->inputs[1]) != tokens)
            continue;
        if (is_vocabulary_width(size, &table_behind(n->inputs[0])->shape))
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

padding tokens_find_padding(const tn_model *model, const tn_batch *batch) {
    bool pad = false;
    const edge *mask = padded_mask(model->graph, batch, &pad);
    return (padding){mask ? mask->name : NULL, pad};
}

void tokens_mask_scoring(scoring *job, padding marks, const tn_batch *batch,
                         const tn_shape *scores) {
    const tn_tensor *mask = tn_batch_get(batch, marks.input);
    if (!mask || mask->shape.rank != 2 || scores->rank < 3 ||
        mask->shape.dims[0] != scores->dims[0] || mask->shape.dims[1] != scores->dims[1] ||
        job->targets.classes * job->targets.stride > (size_t)shape_product(scores, 2, scores->rank))
        return;
    job->mask = mask;
    job->pad = marks.pad;
}
