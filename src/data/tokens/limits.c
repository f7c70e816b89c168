#include "data/tokens/limits.h"

#include <thinnet/data.h>

#include "base/checked.h"
#include "graph/dtype.h"
#include "model/model.h"
#include "plan/shapes.h"
#include "query/facts.h"

enum {
    TRIED_LENGTH = 13 /* Few models have an axis of that size for another reason. */
};

typedef struct trial {
    const tn_model *model;
    token_limits *limits;
    size_t length;
    tn_batch *inputs;
    plan_cache *plans;
    tn_shape token_table;
    region memory;
} trial;

/* Patterns by which the tokens and their types are known where they reach a table. */
static int64_t tried_value(text_role role, size_t place) {
    return role == TEXT_TOKENS ? 9 - (int64_t)(place % 3) : role == TEXT_TOKEN_TYPES && place % 2;
}

static tn_status add_input(trial *t, const edge *e, text_role role) {
    tn_tensor x = {e->dtype, TN_DEVICE_CPU, role ? SHAPE(1, (int64_t)t->length) : e->shape};
    for (int axis = 0; axis < x.shape.rank; axis++)
        x.shape.dims[axis] = !axis                    ? 1
                             : x.shape.dims[axis] < 0 ? (int64_t)t->length
                                                      : x.shape.dims[axis];
    size_t count = tn_shape_count(&x.shape), size = tn_dtype_size(x.dtype);
    if (!(x.data = region_alloc(&t->memory, count, size)))
        return TN_ERROR_MEMORY;
    for (size_t i = 0; role && i < count; i++)
        element_set_integer(x.dtype, x.data, i, tried_value(role, i));
    return tn_batch_set(t->inputs, e->name, &x);
}

static tn_status make_inputs(trial *t) {
    const graph *g = t->model->graph;
    TRY(tn_batch_new(&t->inputs));
    for (size_t i = 0; i < g->inputs.count; i++) {
        text_role role = text_role_of(g, g->inputs.items[i]);
        if (role == TEXT_OTHER || role == TEXT_TOKENS || role == TEXT_TOKEN_TYPES)
            TRY(add_input(t, g->inputs.items[i], role));
    }
    return tn_model_supply_inputs(t->model, t->inputs);
}

/* The stored table whose rows the node looks up, or NULL. */
static const edge *table_of(const node *n) {
    if (!node_is(n, "Gather") || !node_input(n, 0) || !node_input(n, 1) ||
        node_int(n, "axis", 0) != 0)
        return NULL;
    const edge *table = table_behind(n->inputs[0]);
    return edge_is_initializer(table) && table->shape.rank == 2 ? table : NULL;
}

static void keep_least(size_t *limit, int64_t rows) {
    if (rows > 0 && (!*limit || (size_t)rows < *limit))
        *limit = (size_t)rows;
}

/* Positions are consecutive, but need not start at 0: RoBERTa's start at 2. */
static void identify_table(trial *t, const tn_shape *table, const tn_tensor *indices) {
    if (tn_shape_count(&indices->shape) != t->length)
        return;
    int64_t first = element_get_integer(indices->dtype, indices->data, 0);
    bool tokens = true, types = t->length > 1, positions = t->length > 1;
    for (size_t i = 0; i < t->length; i++) {
        int64_t index = element_get_integer(indices->dtype, indices->data, i);
        tokens &= index == tried_value(TEXT_TOKENS, i);
        types &= index == tried_value(TEXT_TOKEN_TYPES, i);
        positions &= index == first + (int64_t)i;
    }
    if (tokens)
        t->token_table = *table;
    if (tokens || types)
        keep_least(tokens ? &t->limits->vocabulary : &t->limits->types, table->dims[0]);
    else if (positions && !t->limits->is_fixed)
        keep_least(&t->limits->longest, table->dims[0] - first);
}

/* Only what leads to the tables' indices runs, which is a few steps on integers. */
static tn_status find_tables(trial *t) {
    const graph *g = t->model->graph;
    size_t count = 0;
    FOR_EACH_NODE (n, g)
        count += table_of(n) != NULL;
    tap *taps = region_alloc(&t->memory, count, sizeof *taps);
    if (!taps || !count)
        return taps ? TN_OK : TN_ERROR_MEMORY;
    count = 0;
    FOR_EACH_NODE (n, g)
        if (table_of(n))
            taps[count++] = (tap){n->inputs[1]};
    plan *p;
    TRY(plan_cache_new(&t->plans, t->model->backend, &(plan_spec){g, taps, count}));
    TRY(plan_cache_get(&p, t->plans, t->inputs));
    TRY(plan_forward(p, t->inputs, 0));
    count = 0;
    FOR_EACH_NODE (n, g)
        if (table_of(n))
            identify_table(t, &table_of(n)->shape, plan_tap(p, count++));
    return TN_OK;
}

static tn_status find_outputs(trial *t) {
    const graph *g = t->model->graph;
    token_limits *limits = t->limits;
    tn_tensor *edges = region_alloc(&t->memory, g->edges.count, sizeof *edges);
    uint64_t *macs = region_alloc(&t->memory, g->edges.count, sizeof *macs);
    TRY(edges && macs ? plan_count_work(g, t->inputs, edges, macs) : TN_ERROR_MEMORY);
    for (size_t i = 0; i < g->edges.count; i++)
        limits->macs_per_token += (double)macs[i] / (double)t->length;
    for (size_t i = 0; i < g->outputs.count; i++) {
        const edge *e = g->outputs.items[i];
        const tn_shape *shape = &edges[e->index].shape;
        limits->outputs_per_token += tn_shape_count(shape) / t->length;
        if (i != t->model->main_output || shape->rank != 3 || (size_t)shape->dims[1] != t->length)
            continue;
        limits->answers_by_token = true;
        limits->is_language_model = is_vocabulary_width(shape->dims[2], &t->token_table);
    }
    return TN_OK;
}

static tn_status try_model(trial *t) {
    TRY(make_inputs(t));
    TRY(find_tables(t));
    return find_outputs(t);
}

tn_status token_limits_find(token_limits *limits, const tn_model *model) {
    const edge *tokens = token_input(model->graph);
    bool is_fixed = tokens->shape.rank == 2 && tokens->shape.dims[1] > 0;
    *limits = (token_limits){.longest = is_fixed ? (size_t)tokens->shape.dims[1] : 0,
                             .is_fixed = is_fixed,
                             .has_mask = input_with_role(model->graph, TEXT_MASK) != NULL};
    limits->has_pad_token = find_pad_token(model->graph, tokens, &limits->pad_token);
    trial t = {model, limits, is_fixed ? limits->longest : TRIED_LENGTH};
    tn_status status = try_model(&t);
    plan_cache_free(t.plans);
    tn_batch_free(t.inputs);
    region_release(&t.memory);
    /* Whatever else keeps the model from running is reported by those who run it in earnest. */
    return status == TN_ERROR_MEMORY ? status : TN_OK;
}
