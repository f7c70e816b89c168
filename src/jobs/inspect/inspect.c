/* Inspects a model: each layer's shape, parameters and work, and the kernels and memory of its
 * plans. */
#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/options.h"
#include "cpu/isa.h"
#include "data/sample_shape.h"
#include "graph/dtype.h"
#include "jobs/inspect/inspection.h"
#include "model/modules.h"
#include "model/survey.h"
#include "ops/operator.h"
#include "plan/shapes.h"
#include "query/grids.h"

/* What a process holds whatever the model: its libraries, stacks and generated code. */
static const uint64_t PROGRAM_BYTES = 14500000;
/* For AVX-512, oneDNN generates and touches so much more code. */
static const uint64_t WIDE_ONEDNN_BYTES = 5500000;

static const tn_inspect_options defaults = {.batch = 1, .optimizer_slots = 2};

void tn_inspect_options_init(tn_inspect_options *options, size_t size) {
    options_write_defaults(options, size, &defaults, sizeof defaults);
}

tn_status inspection_append(inspection *in, list *to, const void *item, size_t size) {
    TRY(mem_reserve(&to->items, &to->capacity, to->count + 1, sizeof *to->items));
    to->items[to->count] = region_copy(&in->memory, item, 1, size);
    return to->items[to->count++] ? TN_OK : TN_ERROR_MEMORY;
}

tn_status inspection_keep_text(inspection *in, const char **text) {
    *text = region_copy_text(&in->memory, *text);
    return *text ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status add_finding(inspection *in, list *to, tn_finding finding) {
    TRY(inspection_keep_text(in, &finding.name));
    TRY(inspection_keep_text(in, &finding.reason));
    return inspection_append(in, to, &finding, sizeof finding);
}

static tn_status find_unsupported(inspection *in, const graph *g) {
    name_map listed = {0};
    tn_status status = TN_OK;
    FOR_EACH_NODE (n, g) {
        const char *reason = node_unsupported_reason(n);
        if (!reason || n->subgraph || name_map_get(&listed, n->op_type))
            continue;
        status = name_map_put(&listed, n->op_type, n);
        if (status == TN_OK)
            status = add_finding(in, &in->unsupported, (tn_finding){n->op_type, reason});
        if (status != TN_OK)
            break;
    }
    name_map_release(&listed);
    return status;
}

static int bits_of(const edge *e) {
    return e && edge_is_quantized(e) && !edge_is_dynamic(e) ? e->quantizer->settings.bits : 0;
}

/* The parameter that an edge holds, perhaps rearranged. */
typedef struct holding {
    const parameter *parameter;
    uint64_t zeros;
    int bits;
    size_t block_size;
} holding;

static holding holding_of(const edge *e) {
    const parameter *p = e->parameter;
    return (holding){p, p ? parameter_zeros(p) : 0, bits_of(e),
                     bits_of(e) ? e->quantizer->settings.block_size : 0};
}

/* By edge, in one pass: many layers may read the end of one long chain. */
static const holding *find_holdings(inspection *in, const graph *g) {
    holding *held = region_alloc(&in->memory, g->edges.count, sizeof *held);
    if (!held)
        return NULL;
    for (size_t i = 0; i < g->edges.count; i++)
        held[i] = holding_of(g->edges.items[i]);
    FOR_EACH_NODE (n, g) {
        if (!node_has_flag(n, OPERATOR_REARRANGES))
            continue;
        holding from = held[n->inputs[0]->index], *to = &held[n->outputs[0]->index];
        from.bits = to->bits || !node_keeps_grid(n) ? to->bits : from.bits;
        *to = from;
    }
    return held;
}

/* A parameter counts with the layer that uses it, not with a Transpose on its way there. */
static void count_parameters(tn_layer_info *layer, const node *n, const holding *holdings) {
    for (int i = 0; i < n->input_count && !node_has_flag(n, OPERATOR_REARRANGES); i++) {
        const holding *held = n->inputs[i] ? &holdings[n->inputs[i]->index] : NULL;
        const parameter *p = held ? held->parameter : NULL;
        if (!p || p->info.kind == TN_PARAMETER_STATISTIC)
            continue;
        layer->parameters += p->info.count;
        if (parameter_is_prunable(p)) {
            layer->weight_bits = held->bits;
            layer->block_size = held->block_size;
        }
        if (p->info.kind != TN_PARAMETER_WEIGHT)
            continue;
        layer->weights += p->info.count;
        layer->zeros += held->zeros;
    }
}

/* `edges` and `macs` are NULL if the shapes are unknown. */
static tn_status list_layers(inspection *in, const graph *g, const tn_tensor *edges,
                             const uint64_t *macs, int64_t batch) {
    const holding *holdings = find_holdings(in, g);
    if (!holdings)
        return TN_ERROR_MEMORY;
    FOR_EACH_NODE (n, g) {
        if (n->subgraph) /* The entry of one is no node of the file. */
            continue;
        const edge *output = node_first_output(n);
        tn_layer_info layer = {.name = n->name,
                               .op_type = n->op_type,
                               .output = output ? output->name : "",
                               .shape.rank = -1,
                               .output_bits = bits_of(output),
                               .has_dynamic_input = node_is_dynamic_layer(n),
                               .module = node_module(n, in->usage)};
        if (edges && output) {
            layer.shape = edges[output->index].shape;
            layer.macs = macs[output->index] / (uint64_t)batch;
        }
        count_parameters(&layer, n, holdings);
        double density = layer.weights ? 1 - (double)layer.zeros / (double)layer.weights : 1;
        in->result.macs += layer.macs;
        in->result.effective_macs += (uint64_t)((double)layer.macs * density);
        TRY(inspection_keep_text(in, &layer.name));
        TRY(inspection_keep_text(in, &layer.op_type));
        TRY(inspection_keep_text(in, &layer.output));
        TRY(layer.module ? inspection_keep_text(in, &layer.module) : TN_OK);
        TRY(inspection_append(in, &in->layers, &(listed_layer){layer, n}, sizeof(listed_layer)));
    }
    return TN_OK;
}

static tn_status count_kernels(inspection *in, list *uses, const plan *p) {
    const char *name;
    for (size_t step = 0; (name = plan_kernel_name(p, step)); step++) {
        size_t i = 0;
        while (i < uses->count && strcmp(((const tn_kernel_use *)uses->items[i])->name, name) != 0)
            i++;
        if (i == uses->count)
            TRY(inspection_append(in, uses, &(tn_kernel_use){.name = name}, sizeof(tn_kernel_use)));
        ((tn_kernel_use *)uses->items[i])->nodes++;
    }
    return TN_OK;
}

/* Pruned weights arrive dense. For a very sparse model that can be more than a step takes. */
static uint64_t loading_bytes(const tn_model *model) {
    uint64_t dense = 0;
    for (size_t i = 0; i < model->store.count; i++)
        dense += model->store.items[i]->info.count * sizeof(float);
    return dense;
}

static uint64_t program_bytes(const plan *p) {
    bool is_wide = cpu_isa_detect() == ISA_AVX512 || cpu_isa_detect() == ISA_AVX512_VNNI;
    for (size_t i = 0; is_wide && plan_kernel_name(p, i); i++)
        if (strstr(plan_kernel_name(p, i), "onednn"))
            return PROGRAM_BYTES + WIDE_ONEDNN_BYTES;
    return PROGRAM_BYTES;
}

/* `copies` is how many arrays beside its values a parameter that trains has. */
static uint64_t resident_bytes(const tn_model *model, const tn_batch *inputs, const plan *p,
                               int copies) {
    uint64_t bytes = plan_bytes(p);
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *q = model->store.items[i];
        uint64_t arrays = 1 + (q->positions != NULL) + (uint64_t)(parameter_trains(q) ? copies : 0);
        bytes += arrays * q->info.survivors * sizeof(float);
    }
    for (size_t i = 0; i < tn_batch_tensor_count(inputs); i++)
        bytes += tensor_bytes(tn_batch_tensor(inputs, i));
    return program_bytes(p) + MAX(bytes, loading_bytes(model));
}

static tn_status read_plan(inspection *in, const tn_model *model, const tn_batch *inputs,
                           const plan *p, const tn_inspect_options *options, bool training) {
    if (!training) {
        in->result.inference_bytes = resident_bytes(model, inputs, p, 0);
        return count_kernels(in, &in->inference_kernels, p);
    }
    in->result.training_bytes = resident_bytes(model, inputs, p, 1 + options->optimizer_slots);
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *q = model->store.items[i];
        const char *reason = parameter_trains(q) ? plan_missing_gradient(p, q) : NULL;
        if (reason)
            TRY(add_finding(in, &in->no_gradient, (tn_finding){q->info.name, reason}));
    }
    return count_kernels(in, &in->training_kernels, p);
}

static tn_status try_plan(inspection *in, tn_model *model, const tn_batch *inputs,
                          const tn_inspect_options *options, bool training) {
    plan_cache *cache;
    TRY(model_new_plan_cache(&cache, model, training));
    plan *p;
    tn_status status = plan_cache_get(&p, cache, inputs);
    if (status == TN_OK)
        status = read_plan(in, model, inputs, p, options, training);
    plan_cache_free(cache);
    return status;
}

static tn_status measure(inspection *in, tn_model *model, const tn_batch *inputs,
                         const tn_inspect_options *options) {
    const graph *g = model->graph;
    tn_tensor *edges = region_alloc(&in->memory, g->edges.count, sizeof *edges);
    uint64_t *macs = region_alloc(&in->memory, g->edges.count, sizeof *macs);
    if (!edges || !macs)
        return TN_ERROR_MEMORY;
    TRY(plan_count_work(g, inputs, edges, macs));
    if (!options->layers_only) {
        TRY(try_plan(in, model, inputs, options, false));
        TRY(try_plan(in, model, inputs, options, true));
    }
    return list_layers(in, g, edges, macs, (int64_t)options->batch);
}

/* What is only beyond thinnet is a finding. What is wrong with the model is a failure. */
static tn_status survey(inspection *in, tn_model *model, const tn_inspect_options *options) {
    TRY(find_unsupported(in, model->graph));
    tn_batch *inputs = NULL;
    tn_status status =
        in->unsupported.count
            ? FAIL(TN_END, "the model has unsupported operators")
            : model_sketch_inputs(&inputs, model, (int64_t)options->batch, options->input_shape);
    if (status == TN_OK)
        status = measure(in, model, inputs, options);
    lowering_fault fault = {0};
    if (status == TN_ERROR_UNSUPPORTED &&
        plan_try_lowering(model->graph, inputs, &fault) == TN_ERROR_MEMORY)
        status = TN_ERROR_MEMORY;
    status = fault.follows_guess ? TN_END : status; /* It may well run on real data. */
    tn_batch_free(inputs);
    if (status != TN_END && status != TN_ERROR_UNSUPPORTED)
        return status;
    in->result.shapes_unknown = tn_last_error();
    TRY(inspection_keep_text(in, &in->result.shapes_unknown));
    if (status == TN_ERROR_UNSUPPORTED)
        TRY(add_finding(in, &in->unsupported,
                        (tn_finding){"a use of an operator", in->result.shapes_unknown}));
    return list_layers(in, model->graph, NULL, NULL, (int64_t)options->batch);
}

static void publish(inspection *in, const tn_model *model) {
    tn_inspection *r = &in->result;
    for (size_t i = 0; i < model->store.count; i++)
        if (model->store.items[i]->info.kind != TN_PARAMETER_STATISTIC)
            r->parameters += model->store.items[i]->info.count;
    r->sparsity = tn_model_sparsity(model);
    r->layer_count = in->layers.count;
    r->layers = (const tn_layer_info *const *)in->layers.items;
    r->unsupported_count = in->unsupported.count;
    r->unsupported = (const tn_finding *const *)in->unsupported.items;
    r->no_gradient_count = in->no_gradient.count;
    r->no_gradient = (const tn_finding *const *)in->no_gradient.items;
    r->inference_kernel_count = in->inference_kernels.count;
    r->inference_kernels = (const tn_kernel_use *const *)in->inference_kernels.items;
    r->training_kernel_count = in->training_kernels.count;
    r->training_kernels = (const tn_kernel_use *const *)in->training_kernels.items;
}

static tn_status inspect(inspection *in) {
    TRY(survey(in, in->model, &in->options));
    publish(in, in->model);
    if (in->options.layers_only)
        return TN_OK;
    TRY(find_costs(in));
    TRY(fold_blocks(in));
    in->result.block_count = in->blocks.count;
    in->result.blocks = (const tn_block *const *)in->blocks.items;
    TRY(describe_model(in));
    return write_overview(in);
}

tn_status tn_inspection_new(tn_inspection **out, tn_model *model,
                            const tn_inspect_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    tn_inspect_options chosen = defaults;
    TRY(options_read(&chosen, sizeof chosen, options, "tn_inspect_options"));
    if (chosen.batch < 1 || chosen.batch > INT64_MAX || chosen.optimizer_slots < 0)
        return FAIL(TN_ERROR_ARGUMENT, "cannot inspect for a batch of %zu and %d optimizer slots",
                    chosen.batch, chosen.optimizer_slots);
    inspection *in = mem_alloc(1, sizeof *in);
    if (!in)
        return TN_ERROR_MEMORY;
    tn_shape stored;
    if (!chosen.input_shape && model_open_shape(model, NULL, &stored))
        chosen.input_shape = &stored;
    *in = (inspection){.model = model, .options = chosen, .usage = graph_usage(model->graph)};
    tn_status status = in->usage ? inspect(in) : TN_ERROR_MEMORY;
    mem_free(in->usage);
    if (status != TN_OK) {
        tn_inspection_free(&in->result);
        return FAIL_WITHIN(status, "%s", model->label);
    }
    *out = &in->result;
    return TN_OK;
}

void tn_inspection_free(tn_inspection *result) {
    inspection *in = (inspection *)result;
    if (!in)
        return;
    mem_free(in->layers.items);
    mem_free(in->blocks.items);
    mem_free(in->unsupported.items);
    mem_free(in->no_gradient.items);
    mem_free(in->inference_kernels.items);
    mem_free(in->training_kernels.items);
    region_release(&in->memory);
    mem_free(in);
}
