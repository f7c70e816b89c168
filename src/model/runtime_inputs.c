#include "model/runtime_inputs.h"

#include "base/error.h"
#include "query/facts.h"

static bool has_open_length(const edge *input) {
    bool open = input->shape.rank < 0;
    for (int axis = 1; axis < input->shape.rank; axis++)
        open |= input->shape.dims[axis] < 0;
    return open;
}

static bool is_mask(const edge *input) {
    return strstr(input->name, "mask");
}

/* A decoder joins it with the keys or values of the new tokens. */
static bool is_cache(const graph *g, const edge *input) {
    if (input->dtype != TN_FLOAT32 || input->shape.rank < 3 || !has_open_length(input))
        return false;
    FOR_EACH_NODE (n, g)
        for (int i = 0; i < n->input_count; i++)
            if (n->inputs[i] == input && node_is(n, "Concat"))
                return true;
    return false;
}

static bool holds_tokens(const edge *input) {
    return (input->dtype == TN_INT64 || input->dtype == TN_INT32) && input->shape.rank == 2 &&
           has_open_length(input) && !is_mask(input);
}

/* Whether every open length is that of the tokens, or of a cache of them. */
static bool reads_text(const graph *g, bool *has_cache) {
    bool has_tokens = false;
    *has_cache = false;
    for (size_t i = 0; i < g->inputs.count; i++)
        has_tokens |= holds_tokens(g->inputs.items[i]);
    for (size_t i = 0; has_tokens && i < g->inputs.count; i++) {
        const edge *input = g->inputs.items[i];
        if (is_cache(g, input))
            *has_cache = true;
        else if (has_open_length(input) && !holds_tokens(input) &&
                 !(is_mask(input) && input->shape.rank == 2))
            return false;
    }
    return has_tokens;
}

static int64_t length_of(const runtime_call *call, const edge *input, int64_t tokens) {
    if (!call->decodes || input->shape.rank > 2)
        return tokens;
    return is_mask(input) ? tokens + 1 : 1;
}

/* `tokens` is 0 unless it gives the open lengths. */
static tn_status sketch(runtime_call *call, const edge *input, const tn_batch *example,
                        int64_t tokens) {
    const tn_tensor *given = example ? tn_batch_get(example, input->name) : NULL;
    tn_shape shape = input->shape;
    if (has_open_length(input) && !tokens && !given)
        return FAIL(TN_END, "the input \"%s\" leaves sizes open: %s", input->name,
                    shape_text(&shape).text);
    if (has_open_length(input) && !tokens)
        shape = given->shape;
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            shape.dims[axis] = length_of(call, input, tokens);
    if (shape.rank > 0 && (input->shape.rank < 0 || input->shape.dims[0] < 0))
        shape.dims[0] = 1;
    if (shape.rank > 0 && !call->batch)
        call->batch = shape.dims[0];
    static const char nothing = 0;
    return tn_batch_set(call->inputs, input->name,
                        &(tn_tensor){input->dtype, .shape = shape, (void *)&nothing});
}

tn_status runtime_sketch_call(runtime_call *out, const graph *g, const tn_batch *example,
                              int64_t tokens) {
    *out = (runtime_call){0};
    bool has_cache = false;
    if (!tokens || !reads_text(g, &has_cache))
        tokens = 0;
    out->decodes = tokens && has_cache;
    out->tokens = out->decodes ? 1 : tokens;
    TRY(tn_batch_new(&out->inputs));
    for (size_t i = 0; i < g->inputs.count; i++)
        TRY(sketch(out, g->inputs.items[i], example, tokens));
    return TN_OK;
}
