#include "model/graph_map.h"

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/subgraph.h"
#include "model/survey.h"
#include "model/text_inputs.h"
#include "ops/layers/conv.h"
#include "ops/recurrent/recurrence.h"
#include "plan/compilation.h"
#include "query/inputs.h"
#include "query/recurrent_layers.h"

/* With no data to go by, open sizes are tried at these. */
static const int64_t trial_sizes[] = {224, 32, 16, 1};
/* An open batch axis gets more than one row, which a Squeeze would remove. */
static const int64_t TRIAL_BATCH = 2;

static tn_status sketch_input(graph_map *map, const edge *e, const tn_tensor *seen, int64_t size) {
    tn_tensor zeros = {.dtype = e->dtype, .shape = seen ? seen->shape : e->shape};
    if (input_is_cache_position(e))
        zeros.shape.dims[0] = zeros.shape.dims[0] < 0 ? size : zeros.shape.dims[0];
    else if (zeros.shape.rank > 0)
        zeros.shape.dims[0] =
            e->shape.rank > 0 && e->shape.dims[0] > 0 ? e->shape.dims[0] : TRIAL_BATCH;
    if (input_is_state(map->model->graph, e) && e->shape.dims[1] < 0)
        zeros.shape.dims[1] = TRIAL_BATCH;
    for (int axis = 1; axis < zeros.shape.rank; axis++)
        if (zeros.shape.dims[axis] < 0)
            zeros.shape.dims[axis] = size;
    if (!shape_is_valid(&zeros.shape))
        return FAIL(TN_ERROR_UNSUPPORTED, "the shape of input \"%s\" is not known", e->name);
    zeros.data = region_alloc(&map->memory, tensor_bytes(&zeros), 1);
    return zeros.data ? tn_batch_set(map->inputs, e->name, &zeros) : TN_ERROR_MEMORY;
}

static bool has_fixed_weight(const node *n, const edge_usage *usage) {
    const parameter *weight = node_weight(n, usage);
    return weight && weight->info.fixed_reason && weight->info.frozen;
}

static bool is_learned_layer(const node *n, const edge_usage *usage) {
    return (node_is_product(n) || node_is_recurrent(n)) && !has_fixed_weight(n, usage);
}

bool map_layer(weight_layer *out, const graph_map *map, const node *n) {
    return layer_of(out, n, map->usage, map->tensors) && map_is_float(map, out->weight) &&
           !map_from_data(map, out->weight) && map_from_data(map, out->input) && out->outputs;
}

static parameter *running_mean_after(const graph_map *map, const weight_layer *l) {
    const node *n = map_sole_reader(map, l->product);
    const edge *mean = node_is(n, "BatchNormalization") ? node_input(n, 3) : NULL;
    bool is_own = mean && mean->parameter && map->usage[mean->index].readers == 1;
    return is_own && l->alpha == 1 && l->product_trailing == map_shape(map, l->product)->rank - 2
               ? mean->parameter
               : NULL;
}

static int64_t rows_of_sample(const graph_map *map, int64_t rows) {
    const tn_shape *first = &tn_batch_tensor(map->inputs, 0)->shape;
    return MAX(rows / (first->rank > 0 ? first->dims[0] : 1), 1);
}

/* `product` is the instruction that applies its weight. */
static void add_layer(graph_map *map, const instruction *product) {
    weight_layer *l = &map->layers[map->layer_count];
    if (!map_layer(l, map, product->origin) || !layer_has_matrix(l) ||
        !tn_shape_count(map_shape(map, l->input)) || !tn_shape_count(map_shape(map, l->product)))
        return;
    l->rows = rows_of_sample(map, (int64_t)tn_shape_count(map_shape(map, l->product)) / l->outputs);
    l->pixels_in = l->pixels_out = 1;
    if (layer_is_convolution(l)) {
        l->window = &((const conv_params *)product->params)->window;
        l->pixels_in = channel_run(map_shape(map, l->input), l->input_trailing);
        l->pixels_out = channel_run(map_shape(map, l->product), l->product_trailing);
    }
    l->bias = l->alpha == 1 && l->beta == 1 ? l->bias : NULL;
    l->running_mean = l->bias ? NULL : running_mean_after(map, l);
    map->layer_count++;
}

static void add_recurrent_layers(graph_map *map, const instruction *recurrence) {
    const int64_t *dims = recurrence->outputs[RECURRENCE_Y]->shape.dims, rows = dims[0] * dims[1];
    for (int input = RECURRENT_W; rows && input <= RECURRENT_R; input++) {
        weight_layer *l = &map->layers[map->layer_count];
        if (!recurrent_layer_of(l, recurrence->origin, input, map->usage) ||
            !map_from_data(map, l->input))
            continue;
        l->rows = rows_of_sample(map, rows);
        l->pixels_in = l->pixels_out = 1;
        map->layer_count++;
    }
}

/* The outputs, and the results of subgraphs: the layers of both branches count. */
static size_t list_results(const graph *g, tap *taps) {
    size_t count = 0;
    for (; count < g->outputs.count; count++)
        if (taps)
            taps[count] = (tap){.edge = g->outputs.items[count], .any_order = true};
    FOR_EACH_NODE (n, g)
        for (int i = node_own_inputs(n); i < n->input_count; i++) {
            if (taps && !handle_entry(n->inputs[i]))
                taps[count] = (tap){.edge = n->inputs[i], .any_order = true};
            count += !handle_entry(n->inputs[i]);
        }
    return count;
}

static bool applies_weights(const instruction *self) {
    return self->primitive == &prim_conv || self->primitive == &prim_conv_grad_input ||
           self->primitive == &prim_recurrence;
}

/* A layer in a loop is listed once, with the shapes of its last trip. */
static void list_layers(builder *b, graph_map *map) {
    const instruction **last = build_alloc(b, map->edge_count, sizeof *last);
    FOR_EACH_INSTRUCTION (self, &map->program)
        if (applies_weights(self) && node_first_output(self->origin))
            last[self->origin->outputs[0]->index] = self;
    FOR_EACH_INSTRUCTION (self, &map->program)
        if (applies_weights(self) && node_first_output(self->origin) &&
            last[self->origin->outputs[0]->index] == self)
            (self->primitive == &prim_recurrence ? add_recurrent_layers : add_layer)(map, self);
}

/* The program has one branch of an If and some trips of a loop, so no edit may follow a value into
 * a subgraph or out of one. */
static void fence_subgraphs(graph_map *map) {
    FOR_EACH_NODE (n, map->model->graph)
        for (int i = 0; (n->subgraph || node_is_any(n, FLOW_OP_TYPES)) && i < n->input_count; i++)
            if (n->inputs[i] && map->values[n->inputs[i]->index])
                map->readers[map->values[n->inputs[i]->index]->id] = NULL;
}

static void lower(builder *b, void *payload) {
    graph_map *map = payload;
    const graph *g = map->model->graph;
    tap *taps = build_alloc(b, list_results(g, NULL), sizeof *taps);
    plan_spec spec = {.graph = g, .taps = taps, .tap_count = list_results(g, taps)};
    compilation c = {.spec = &spec, .given = map->inputs, .whole_graph = true};
    pass_lower(b, &c);
    pass_remove_unused(b, &c);
    map->values = c.edge_values;
    map->tensors = build_alloc(b, g->edges.count, sizeof *map->tensors);
    for (size_t i = 0; i < g->edges.count; i++) {
        const value *v = map->values[i];
        const edge *e = g->edges.items[i];
        map->tensors[i] = (tn_tensor){v ? v->dtype : e->dtype, .shape = v ? v->shape : e->shape};
    }
    for (size_t i = 0; i < g->edges.count; i++) {
        const node *reader = sole_reader(map->usage, g->edges.items[i]);
        if (reader && !map->values[reader->outputs[0]->index]) /* No edit may follow it there. */
            map->usage[i].reader = NULL;
    }
    use_counts uses = count_uses(b, &c);
    map->readers = build_alloc(b, uses.size, sizeof *map->readers);
    map->layers = build_alloc(b, c.parameter_count + 1, sizeof *map->layers);
    FOR_EACH_INSTRUCTION (self, &map->program)
        for (int i = 0; i < self->input_count; i++)
            if (self->inputs[i] && used_once(&uses, self->inputs[i]))
                map->readers[self->inputs[i]->id] = self;
    fence_subgraphs(map);
    list_layers(b, map);
}

static void forget(graph_map *map) {
    mem_free(map->usage);
    region_release(&map->program.memory);
    map->program = (program){0};
    map->layer_count = 0;
}

static tn_status survey(graph_map *map) {
    const graph *g = map->model->graph;
    forget(map);
    map->edge_count = g->edges.count;
    map->usage = graph_usage(g);
    if (!map->usage)
        return TN_ERROR_MEMORY;
    graph_mark_places(g, map->usage, is_learned_layer);
    return builder_run(&(builder){.program = &map->program}, lower, map);
}

static tn_status survey_at(graph_map *map, int64_t size) {
    const edge_list *inputs = &map->model->graph->inputs;
    for (size_t i = 0; i < inputs->count; i++)
        TRY(sketch_input(map, inputs->items[i], NULL, size));
    return survey(map);
}

static bool leaves_sizes_open(const graph *g) {
    for (size_t i = 0; i < g->inputs.count; i++) {
        const tn_shape *shape = &g->inputs.items[i]->shape;
        bool open = shape->rank < 0;
        for (int axis = 1; axis < shape->rank; axis++)
            open = open || shape->dims[axis] < 0;
        if (open)
            return true;
    }
    return false;
}

/* Sequences come in batches of unlike lengths, so the first stands in at the mean length. */
static tn_status survey_typical(graph_map *map, const tn_batch *seen, size_t tokens) {
    const graph *g = map->model->graph;
    const edge *ids = tokens ? token_input(g) : NULL;
    const tn_tensor *first = ids ? tn_batch_get(seen, ids->name) : NULL;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        const tn_tensor *given = tn_batch_get(seen, e->name);
        tn_tensor typical = given ? *given : (tn_tensor){0};
        if (first && first->shape.rank == 2 && typical.shape.rank == 2 && e->shape.dims[1] < 0 &&
            typical.shape.dims[1] == first->shape.dims[1])
            typical.shape.dims[1] = (int64_t)tokens;
        if (first && input_is_cache_position(e) && e->shape.dims[0] < 0 && ids->shape.dims[1] < 0)
            typical.shape.dims[0] = (int64_t)tokens;
        TRY(sketch_input(map, e, given ? &typical : NULL, trial_sizes[0]));
    }
    return survey(map);
}

static tn_status survey_with_loader(graph_map *map, tn_loader *loader) {
    uint64_t epoch;
    size_t place;
    tn_loader_position(loader, &epoch, &place);
    TRY(tn_loader_seek(loader, epoch, 0));
    const tn_batch *seen;
    tn_status status = tn_loader_next_whole(loader, &seen);
    if (status == TN_OK || status == TN_END)
        status = status == TN_OK ? survey_typical(map, seen, tn_loader_mean_length(loader))
                                 : survey_at(map, trial_sizes[0]);
    TRY(tn_loader_seek(loader, epoch, place));
    return status;
}

static tn_status survey_by_trial(graph_map *map) {
    tn_status status = survey_at(map, trial_sizes[0]);
    for (size_t i = 1; i < COUNT_OF(trial_sizes) && status != TN_OK && status != TN_ERROR_MEMORY;
         i++)
        status = survey_at(map, trial_sizes[i]);
    return status;
}

tn_status map_open(graph_map *map, tn_model *model, tn_loader *loader) {
    *map = (graph_map){.model = model};
    TRY(model_check_operators(model));
    TRY(tn_batch_new(&map->inputs));
    tn_status status = loader && leaves_sizes_open(model->graph) ? survey_with_loader(map, loader)
                                                                 : survey_by_trial(map);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}

tn_status map_renew(graph_map *map) {
    TRY(model_graph_changed(map->model));
    return survey(map);
}

void map_close(graph_map *map) {
    forget(map);
    tn_batch_free(map->inputs);
    region_release(&map->memory);
}

bool map_is_fixed_layer(const graph_map *map, const node *n) {
    if (!node_first_output(n) || !has_fixed_weight(n, map->usage))
        return false;
    const edge_usage *result = &map->usage[n->outputs[0]->index];
    return !result->before_layer || !result->after_layer;
}

bool map_is_copy(const graph_map *map, const node *n) {
    return node_has_flag(n, OPERATOR_COPIES | OPERATOR_REARRANGES) &&
           map_is_float(map, n->inputs[0]) && map_is_float(map, n->outputs[0]);
}
