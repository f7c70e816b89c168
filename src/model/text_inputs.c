#include "model/text_inputs.h"

#include <thinnet/data.h>

#include "base/memory.h"
#include "graph/batch.h"
#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "model/model.h"
#include "query/facts.h"
#include "query/inputs.h"
#include "query/output_roles.h"

enum {
    SMALLEST_VOCABULARY = 20,
    /* A vocabulary is often padded to a multiple of this in the output alone. */
    VOCABULARY_STEP = 128
};

#define NAME_HAS(e, ...) name_has(e, (const char *const[]){__VA_ARGS__, NULL})

static bool name_has(const edge *e, const char *const *words) {
    while (*words && !strcasestr(e->name, *words))
        words++;
    return *words != NULL;
}

static bool is_named_as_cache(const edge *e) {
    return dtype_is_float(e->dtype) && (e->shape.rank < 0 || e->shape.rank > 2) &&
           NAME_HAS(e, "past", "present", "cache", "key_values", "kv");
}

/* With two open sizes beside the batch, nothing tells which of them counts the tokens. */
static bool can_be_empty(const edge *e) {
    int open = 0;
    for (int axis = 1; axis < e->shape.rank; axis++)
        open += e->shape.dims[axis] < 0;
    return e->shape.rank > 0 && open <= 1;
}

/* A mask with another name, such as "padding_mask", may hold 1 for either side. The keys and values
 * of cross-attention are an encoder's results, which only the data can give. */
static text_role role_by_name(const edge *e) {
    if (input_is_cache_position(e) || input_is_cache_switch(e))
        return input_is_cache_switch(e) ? TEXT_CACHE_SWITCH : TEXT_CACHE_POSITION;
    if (is_named_as_cache(e))
        return can_be_empty(e) && !NAME_HAS(e, "encoder", "cross") ? TEXT_CACHE : TEXT_OTHER;
    if (e->shape.rank >= 0 && e->shape.rank != 2)
        return TEXT_OTHER;
    if (NAME_HAS(e, "attention_mask", "input_mask") || strcasecmp(e->name, "mask") == 0)
        return NAME_HAS(e, "decoder_", "encoder_", "global_") ? TEXT_OTHER : TEXT_MASK;
    if ((e->dtype != TN_INT64 && e->dtype != TN_INT32) || NAME_HAS(e, "mask"))
        return TEXT_OTHER;
    return NAME_HAS(e, "type_id", "token_type", "segment") ? TEXT_TOKEN_TYPES
           : NAME_HAS(e, "position")                       ? TEXT_POSITIONS
                                                           : TEXT_TOKENS;
}

const edge *token_input(const graph *g) {
    const edge *found = NULL;
    size_t candidates = 0;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        if (role_by_name(e) != TEXT_TOKENS)
            continue;
        if (strcmp(e->name, "input_ids") == 0)
            return e;
        found = e;
        candidates++;
    }
    return candidates == 1 ? found : NULL;
}

bool model_takes_tokens(const tn_model *model) {
    return token_input(model->graph) != NULL;
}

text_role text_role_of(const graph *g, const edge *input) {
    const edge *tokens = token_input(g);
    text_role role = role_by_name(input);
    return !tokens || (role == TEXT_TOKENS && input != tokens) ? TEXT_OTHER : role;
}

const edge *input_with_role(const graph *g, text_role role) {
    for (size_t i = 0; i < g->inputs.count; i++)
        if (text_role_of(g, g->inputs.items[i]) == role)
            return g->inputs.items[i];
    return NULL;
}

tn_shape empty_cache_shape(const edge *input, int64_t batch) {
    tn_shape shape = input->shape;
    for (int axis = 1; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] < 0 ? 0 : shape.dims[axis];
    shape.dims[0] = batch;
    return shape;
}

bool output_is_cache(const tn_model *model, size_t index) {
    const graph *g = model->graph;
    output_role role = graph_output_role(g, index);
    if (role != OUTPUT_OWN)
        return !role_is_judged(role);
    return index != model->main_output && is_named_as_cache(g->outputs.items[index]) &&
           token_input(g);
}

/* The outer tensor that a subgraph's `e` stands for, or NULL. */
static const edge *captured_by(const edge *e) {
    const node *entry = e->producer && e->producer->subgraph ? e->producer : NULL;
    for (int i = entry ? entry_first_capture(entry) : 0; entry && i < entry->output_count; i++)
        if (entry->outputs[i] == e)
            return entry->inputs[entry_captured_input(entry, i)];
    return NULL;
}

const edge *edge_behind_views(const edge *e) {
    for (;;) {
        const edge *before = node_is_any(e->producer, "Cast Identity Reshape Squeeze Unsqueeze")
                                 ? node_input(e->producer, 0)
                                 : captured_by(e);
        if (!before)
            return e;
        e = before;
    }
}

const edge *table_behind(const edge *e) {
    while (node_is_any(e->producer, "Cast DequantizeLinear Identity") && node_input(e->producer, 0))
        e = e->producer->inputs[0];
    return e;
}

bool find_pad_token(const graph *g, const edge *tokens, double *pad) {
    FOR_EACH_NODE (n, g) {
        tn_tensor constant;
        if (node_is_any(n, "Equal Greater") && node_input(n, 0) && node_input(n, 1) &&
            edge_behind_views(n->inputs[0]) == tokens && edge_constant(n->inputs[1], &constant) &&
            tn_shape_count(&constant.shape) == 1) {
            *pad = element_get_real(constant.dtype, constant.data, 0);
            return true;
        }
    }
    return false;
}

/* Features as wide as the table are hidden states, whatever the vocabulary. */
bool is_vocabulary_width(int64_t width, const tn_shape *table) {
    int64_t spare = width - table->dims[0];
    return table->rank == 2 && width >= SMALLEST_VOCABULARY && width != table->dims[1] &&
           (spare == 0 || (spare > 0 && spare < VOCABULARY_STEP && width % 8 == 0));
}

/* Positions count the real tokens, so that padding at the left shifts none. */
static void write_positions(const tn_tensor *positions, const tn_tensor *mask) {
    size_t length = (size_t)positions->shape.dims[1];
    int64_t seen = 0;
    for (size_t i = 0; i < tn_shape_count(&positions->shape); i++) {
        seen = i % length ? seen : 0;
        element_set_integer(positions->dtype, positions->data, i, seen);
        seen += !mask || element_get_real(mask->dtype, mask->data, i) != 0;
    }
}

static tn_status supply(tn_batch *batch, const edge *e, text_role role, const tn_shape *tokens,
                        const tn_tensor *mask) {
    tn_tensor t = {e->dtype, TN_DEVICE_CPU,
                   role == TEXT_CACHE            ? empty_cache_shape(e, tokens->dims[0])
                   : role == TEXT_CACHE_POSITION ? SHAPE(tokens->dims[1])
                   : role == TEXT_CACHE_SWITCH   ? e->shape
                                                 : *tokens};
    size_t count = tn_shape_count(&t.shape), size = tn_dtype_size(t.dtype);
    if (!(t.data = mem_alloc(count, size)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; role == TEXT_MASK && i < count; i++)
        element_set_integer(t.dtype, t.data, i, 1);
    for (size_t i = 0; role == TEXT_CACHE_POSITION && i < count; i++)
        element_set_integer(t.dtype, t.data, i, (int64_t)i);
    if (role == TEXT_POSITIONS)
        write_positions(&t, mask && shape_equal(&mask->shape, tokens) ? mask : NULL);
    tn_status status = batch_set_copy(batch, e->name, &t);
    mem_free(t.data);
    return status;
}

tn_status tn_model_supply_inputs(const tn_model *model, tn_batch *batch) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(batch);
    const graph *g = model->graph;
    const edge *tokens = token_input(g), *mask = input_with_role(g, TEXT_MASK);
    const tn_tensor *given = tokens ? tn_batch_get(batch, tokens->name) : NULL;
    if (!given || given->shape.rank != 2)
        return TN_OK;
    tn_shape shape = given->shape;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        text_role role = text_role_of(g, e);
        if (role != TEXT_OTHER && !tn_batch_get(batch, e->name))
            TRY(supply(batch, e, role, &shape, mask ? tn_batch_get(batch, mask->name) : NULL));
    }
    return TN_OK;
}

bool tn_model_supplies_input(const tn_model *model, size_t input) {
    return input < tn_model_input_count(model) &&
           text_role_of(model->graph, model->graph->inputs.items[input]) > TEXT_TOKENS;
}
