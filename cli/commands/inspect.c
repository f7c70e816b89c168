/* `thinnet inspect`: prints the library's overview of a model, or all that it found. */
#include "session/model_inputs.h"
#include "session/session.h"
#include "session/training_options.h"
#include "terminal/console.h"
#include "terminal/print.h"
#include <math.h>
#include <stdio.h>

typedef const tn_port *port_getter(const tn_model *model, size_t index);

static double layer_sparsity(const tn_layer_info *layer) {
    return layer->weights ? (double)layer->zeros / (double)layer->weights : 0;
}

static void put_ports(json_t *array, const tn_model *model, port_getter *get) {
    for (size_t i = 0; get(model, i); i++) {
        json_t *port = append_object(array);
        put_text(port, "name", get(model, i)->name);
        put_text(port, "dtype", tn_dtype_name(get(model, i)->dtype));
        put_shape(port, "shape", &get(model, i)->shape);
    }
}

static void put_layers(json_t *array, const tn_inspection *found) {
    for (size_t i = 0; i < found->layer_count; i++) {
        const tn_layer_info *info = found->layers[i];
        json_t *layer = append_object(array);
        put_text(layer, "name", info->name);
        put_text(layer, "op_type", info->op_type);
        put_text(layer, "output", info->output);
        put_shape(layer, "shape", &info->shape);
        put_count(layer, "parameters", info->parameters);
        put_number(layer, "sparsity", layer_sparsity(info));
        put_count(layer, "macs", info->macs);
        put_count(layer, "weight_bits", (uint64_t)info->weight_bits);
        put_count(layer, "output_bits", (uint64_t)info->output_bits);
        put_count(layer, "block_size", info->block_size);
        put_bool(layer, "has_dynamic_input", info->has_dynamic_input);
        put_text(layer, "module", info->module);
        put_count(layer, "bytes", info->bytes);
        put_number(layer, "seconds", info->seconds);
    }
}

static void put_blocks(json_t *array, const tn_inspection *found) {
    for (size_t i = 0; i < found->block_count; i++) {
        const tn_block *info = found->blocks[i];
        json_t *block = append_object(array);
        put_text(block, "name", info->name);
        put_text(block, "op_type", info->op_type);
        put_count(block, "layers", info->layers);
        put_count(block, "parameters", info->parameters);
        put_number(block, "sparsity",
                   info->weights ? (double)info->zeros / (double)info->weights : 0);
        put_count(block, "bytes", info->bytes);
        put_number(block, "seconds", info->seconds);
        put_count(block, "fewest_bits", (uint64_t)info->fewest_bits);
        put_count(block, "most_bits", (uint64_t)info->most_bits);
    }
}

static void put_tensors(json_t *array, const tn_model *model) {
    for (size_t i = 0; i < tn_model_parameter_count(model); i++) {
        const tn_parameter_info *info = tn_model_parameter(model, i);
        json_t *tensor = append_object(array);
        put_text(tensor, "name", info->name);
        put_text(tensor, "layer", info->layer);
        put_text(tensor, "module", info->module);
        put_shape(tensor, "shape", &info->shape);
        put_count(tensor, "pruned", info->count - info->survivors);
        put_bool(tensor, "frozen", info->frozen);
    }
}

static void print_json(const session *s, const tn_classes *classes, uint64_t batch) {
    const tn_inspection *found = s->inspection;
    json_t *result = result_new();
    put_text(result, "description", found->description);
    put_count(result, "parameters", found->parameters);
    put_number(result, "sparsity", found->sparsity);
    put_count(result, "macs", found->macs);
    put_count(result, "effective_macs", found->effective_macs);
    put_count(result, "bytes", tn_model_file_bytes(s->model));
    put_count(result, "batch", batch);
    put_count(result, "inference_bytes", found->inference_bytes);
    put_count(result, "training_bytes", found->training_bytes);
    put_text(result, "shapes_unknown", found->shapes_unknown);
    put_number(result, "seconds", found->call ? found->seconds : NAN);
    put_text(result, "call", found->call);
    put_text(result, "suggestion", found->suggestion);
    put_ports(put_array(result, "inputs"), s->model, tn_model_input);
    put_ports(put_array(result, "outputs"), s->model, tn_model_output);
    json_t *names = put_array(result, "classes");
    for (size_t i = 0; i < classes->count; i++)
        json_array_append_new(names, json_of_text(classes->names[i]));
    put_blocks(put_array(result, "blocks"), found);
    put_layers(put_array(result, "layers"), found);
    put_tensors(put_array(result, "tensors"), s->model);
    put_findings(result, "unsupported", found->unsupported, found->unsupported_count);
    put_findings(result, "no_gradient", found->no_gradient, found->no_gradient_count);
    result_print(result);
}

static phrase count_or_blank(uint64_t count) {
    return count ? as_count(count) : (phrase){""};
}

static phrase as_weight_bits(const tn_layer_info *layer) {
    if (layer->block_size)
        return phrase_format("%d, blocks of %zu", layer->weight_bits, layer->block_size);
    return layer->has_dynamic_input ? phrase_format("%d, dynamic input", layer->weight_bits)
                                    : count_or_blank((uint64_t)layer->weight_bits);
}

static void print_layers(const tn_inspection *found) {
    bool quantized = false;
    for (size_t i = 0; i < found->layer_count; i++)
        quantized |= found->layers[i]->weight_bits || found->layers[i]->output_bits;
    text_table rows = {"llllrrrrr"};
    TABLE_ROW(&rows, "Layer", "Operator", "Output", "Shape", "Parameters", "Sparsity", "Mult-adds",
              quantized ? "Weight bits" : "", quantized ? "Output bits" : "");
    for (size_t i = 0; i < found->layer_count; i++) {
        const tn_layer_info *layer = found->layers[i];
        phrase sparsity = layer->weights ? as_percent(layer_sparsity(layer)) : (phrase){""};
        TABLE_ROW(&rows, layer->name, layer->op_type, layer->output, as_shape(&layer->shape).text,
                  count_or_blank(layer->parameters).text, sparsity.text,
                  count_or_blank(layer->macs).text, as_weight_bits(layer).text,
                  count_or_blank((uint64_t)layer->output_bits).text);
    }
    print_gap();
    table_print(&rows);
}

static outcome run(session *s) {
    const command_line *c = s->arguments;
    uint64_t batch = integer_or(c, FLAG_BATCH, 1);
    TRY(training_check_flags(c));
    TRY(session_load_model(s, c->operands[0]));
    TRY(inputs_apply_flags(c, s->model));
    TRY(training_apply_freezing(c, s->model));
    TRY(session_inspect(s, (int64_t)batch));
    tn_classes *classes;
    CHECK(tn_classes_new(&classes, s->model));
    const tn_inspection *found = s->inspection;
    if (given(c, FLAG_JSON)) {
        print_json(s, classes, batch);
    } else {
        (void)fputs(found->summary, stdout);
        if (given(c, FLAG_ALL))
            print_layers(found);
    }
    tn_classes_free(classes);
    return DONE;
}

const command command_inspect = {
    .name = "inspect",
    .bit = INSPECT,
    .usage = "MODEL [--all]",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show what a model is, where its bytes and time go, and what to try",
    .example = "net.onnx",
    .run = run,
};
