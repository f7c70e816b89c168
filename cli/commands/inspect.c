/* `thinnet inspect`: prints a model's ports, layers, costs and findings. */
#include "session/model_inputs.h"
#include "session/session.h"
#include "session/training_options.h"
#include "terminal/console.h"
#include "terminal/print.h"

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
    }
}

static void put_tensors(json_t *array, const tn_model *model) {
    for (size_t i = 0; i < tn_model_parameter_count(model); i++) {
        const tn_parameter_info *info = tn_model_parameter(model, i);
        json_t *tensor = append_object(array);
        put_text(tensor, "name", info->name);
        put_text(tensor, "layer", info->layer);
        put_shape(tensor, "shape", &info->shape);
        put_count(tensor, "pruned", info->count - info->survivors);
        put_bool(tensor, "frozen", info->frozen);
    }
}

static void print_json(const session *s, const tn_classes *classes, uint64_t batch) {
    const tn_inspection *found = s->inspection;
    json_t *result = result_new();
    put_count(result, "parameters", found->parameters);
    put_number(result, "sparsity", found->sparsity);
    put_count(result, "macs", found->macs);
    put_count(result, "effective_macs", found->effective_macs);
    put_count(result, "bytes", tn_model_file_bytes(s->model));
    put_count(result, "batch", batch);
    put_count(result, "inference_bytes", found->inference_bytes);
    put_count(result, "training_bytes", found->training_bytes);
    put_text(result, "shapes_unknown", found->shapes_unknown);
    put_ports(put_array(result, "inputs"), s->model, tn_model_input);
    put_ports(put_array(result, "outputs"), s->model, tn_model_output);
    json_t *names = put_array(result, "classes");
    for (size_t i = 0; i < classes->count; i++)
        json_array_append_new(names, json_of_text(classes->names[i]));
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
    table_print(&rows);
    print_gap();
}

static void add_ports(text_table *rows, const char *heading, const tn_model *model,
                      port_getter *get) {
    for (size_t i = 0; get(model, i); i++) {
        const tn_port *port = get(model, i);
        phrase about = phrase_format("%.100s: %s %s", port->name, tn_dtype_name(port->dtype),
                                     as_shape(&port->shape).text);
        TABLE_ROW(rows, heading, about.text);
    }
}

static void print_totals(const session *s, const tn_classes *classes, uint64_t batch) {
    const tn_inspection *found = s->inspection;
    text_table rows = {"ll"};
    add_ports(&rows, "Input", s->model, tn_model_input);
    add_ports(&rows, "Output", s->model, tn_model_output);
    if (classes->count) {
        phrase span = phrase_format("%zu, from %.60s to %.60s", classes->count, classes->names[0],
                                    classes->names[classes->count - 1]);
        TABLE_ROW(&rows, "Classes", span.text);
    }
    TABLE_ROW(&rows, "Parameters", as_count(found->parameters).text);
    TABLE_ROW(&rows, "Sparsity", as_percent(found->sparsity).text);
    TABLE_ROW(&rows, "File", as_bytes(tn_model_file_bytes(s->model)).text);
    if (!found->shapes_unknown) {
        phrase macs = phrase_format("%s a sample, %s without the zeros", as_count(found->macs).text,
                                    as_count(found->effective_macs).text);
        phrase memory = phrase_format("%s to run and %s to train, at batch %s",
                                      as_bytes(found->inference_bytes).text,
                                      as_bytes(found->training_bytes).text, as_count(batch).text);
        TABLE_ROW(&rows, "Mult-adds", macs.text);
        TABLE_ROW(&rows, "Memory", memory.text);
    }
    table_print(&rows);
    if (found->shapes_unknown)
        print_line("Multiply-adds and memory are not known: %s%s", found->shapes_unknown,
                   found->unsupported_count ? "" : "; --input-shape gives them");
}

static void print_findings(const char *heading, const tn_finding *const *findings, size_t count) {
    if (!count)
        return;
    print_gap();
    print_line("%s:", heading);
    for (size_t i = 0; i < count; i++)
        print_line("  %s: %s", findings[i]->name, findings[i]->reason);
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
        print_layers(found);
        print_totals(s, classes, batch);
        print_findings("Unsupported", found->unsupported, found->unsupported_count);
        print_findings("Gets no gradient", found->no_gradient, found->no_gradient_count);
    }
    tn_classes_free(classes);
    return DONE;
}

const command command_inspect = {
    .name = "inspect",
    .bit = INSPECT,
    .usage = "MODEL [--batch N]",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "List layers, sparsity, cost, memory, and what is unsupported or cannot train",
    .example = "net.onnx --batch 64",
    .run = run,
};
