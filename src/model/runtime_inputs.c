#include "model/runtime_inputs.h"

#include "base/error.h"
#include "model/text_inputs.h"
#include "query/inputs.h"

static bool has_open_length(const edge *input) {
    bool open = input->shape.rank < 0;
    for (int axis = 1; axis < input->shape.rank; axis++)
        open |= input->shape.dims[axis] < 0;
    return open;
}

/* Whether every open length is that of the tokens, or of a cache of them. A mask of another name
 * is taken to be the tokens' if it has their rank. */
static bool reads_text(const graph *g) {
    const edge *tokens = token_input(g);
    for (size_t i = 0; tokens && i < g->inputs.count; i++) {
        const edge *input = g->inputs.items[i];
        if (input->shape.rank < 0 || (has_open_length(input) && input->shape.rank != 2 &&
                                      text_role_of(g, input) == TEXT_OTHER))
            return false;
    }
    return tokens && has_open_length(tokens);
}

static int64_t length_of(const runtime_call *call, text_role role, int64_t tokens) {
    if (!call->decodes || role == TEXT_CACHE)
        return tokens;
    return role == TEXT_TOKENS || role == TEXT_POSITIONS || role == TEXT_TOKEN_TYPES ? 1
                                                                                     : tokens + 1;
}

/* `tokens` is 0 unless it gives the open lengths. */
static tn_status sketch(runtime_call *call, const graph *g, const edge *input,
                        const tn_batch *example, int64_t tokens) {
    const tn_tensor *given = example ? tn_batch_get(example, input->name) : NULL;
    tn_shape shape = input->shape;
    bool follows_example = has_open_length(input) && !tokens;
    if (follows_example && !given)
        return FAIL(TN_END, "the input \"%s\" leaves sizes open: %s", input->name,
                    shape_text(&shape).text);
    if (follows_example)
        shape = given->shape;
    for (int axis = 1; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            shape.dims[axis] = length_of(call, text_role_of(g, input), tokens);
    if (shape.rank > 0 && (input->shape.rank < 0 || input->shape.dims[0] < 0))
        shape.dims[0] = 1;
    if (input_is_cache_position(input) && input->shape.dims[0] < 0)
        shape.dims[0] = tokens ? call->tokens : given ? given->shape.dims[0] : 1;
    if (shape.rank > 0 && !call->batch)
        call->batch = shape.dims[0];
    static const char nothing = 0;
    return tn_batch_set(call->inputs, input->name,
                        &(tn_tensor){input->dtype, .shape = shape, (void *)&nothing});
}

tn_status runtime_sketch_call(runtime_call *out, const graph *g, const tn_batch *example,
                              int64_t tokens) {
    *out = (runtime_call){0};
    if (!tokens || !reads_text(g))
        tokens = 0;
    out->decodes = tokens && input_with_role(g, TEXT_CACHE);
    out->tokens = out->decodes ? 1 : tokens;
    TRY(tn_batch_new(&out->inputs));
    for (size_t i = 0; i < g->inputs.count; i++)
        TRY(sketch(out, g, g->inputs.items[i], example, tokens));
    return TN_OK;
}
