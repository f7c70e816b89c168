/* Loads a model from an ONNX file or its bytes, and saves one, with its constraints. */
#include "base/memory.h"
#include "base/options.h"
#include "base/shared_file.h"
#include "model/constraints.h"
#include "model/quantizers.h"
#include "onnx/metadata.h"
#include "onnx/onnx.h"

static tn_status read_constraints(tn_model *model) {
    graph *g = model->graph;
    TRY(model_adopt_ranges(model));
    /* A quantized file of ours lists its masks, so no list means that there are none. */
    if (graph_metadata(g, QUANTIZERS_KEY) && !graph_metadata(g, CONSTRAINTS_KEY))
        TRY(graph_set_metadata(g, CONSTRAINTS_KEY, "{\"version\":1}"));
    TRY(graph_set_metadata(g, QUANTIZERS_KEY, NULL));
    return model_read_constraints(model);
}

static tn_status read_copy(graph **g, const tn_context *context, const char *path) {
    shared_file file;
    tn_status status = shared_file_open(&file, context, path);
    if (status == TN_OK && !group_leads(context))
        status = onnx_read(g, file.path);
    shared_file_close(&file);
    return status;
}

/* The other ranks get rank 0's file, unless its weights lie in further files. */
static tn_status read_graph(graph **g, const tn_context *context, const char *path) {
    *g = NULL;
    tn_status status = group_leads(context) ? onnx_read(g, path) : TN_OK;
    if (!context->group)
        return status;
    bool stands_alone = *g && !(*g)->external_path_count;
    status = group_follow(context, TOPIC_FILE, status, &stands_alone, sizeof stands_alone);
    if (status == TN_OK && stands_alone)
        status = read_copy(g, context, path);
    else if (status == TN_OK && !group_leads(context))
        status = onnx_read(g, path);
    status = group_agree(context, TOPIC_FILE, status);
    if (status != TN_OK)
        graph_free(*g);
    return status;
}

/* Takes the graph. */
static tn_status model_from_file(tn_model **out, tn_context *context, graph *g, const char *label) {
    tn_model *model;
    TRY(model_from_graph(&model, context, g, label));
    tn_status status = read_constraints(model);
    if (status == TN_OK)
        *out = model;
    else
        tn_model_free(model);
    return status;
}

tn_status tn_model_load(tn_model **out, tn_context *context, const char *path) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    REQUIRE_ARGUMENT(path);
    graph *g;
    TRY(read_graph(&g, context, path));
    return model_from_file(out, context, g, path);
}

tn_status tn_model_load_memory(tn_model **out, tn_context *context, const void *bytes,
                               size_t length) {
    static const char label[] = "the model in memory";
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(context);
    REQUIRE_ARGUMENT(bytes);
    graph *g;
    TRY(onnx_read_memory(&g, bytes, length, label));
    return model_from_file(out, context, g, label);
}

uint64_t tn_model_file_bytes(const tn_model *model) {
    return model ? model->graph->file_bytes : 0;
}

const char *tn_model_external_path(const tn_model *model, size_t index) {
    bool exists = model && index < model->graph->external_path_count;
    return exists ? model->graph->external_paths[index] : NULL;
}

static const tn_save_options default_options = {.size = sizeof default_options};

void tn_save_options_init(tn_save_options *options, size_t size) {
    options_write_defaults(options, size, &default_options, sizeof default_options);
}

static tn_status write_model(const tn_model *model, const char *path,
                             const tn_save_options *options, uint64_t *bytes) {
    metadata_entry constraints = {.key = CONSTRAINTS_KEY};
    TRY(model_write_constraints(&constraints.text, model));
    tn_status status = onnx_write(model->graph, path, constraints, options, bytes);
    mem_free(constraints.text);
    return status;
}

tn_status model_saved_bytes(const tn_model *model, const tn_save_options *options,
                            uint64_t *bytes) {
    return write_model(model, NULL, options ? options : &default_options, bytes);
}

tn_status model_save_to_memory(uint8_t **bytes, size_t *length, const tn_model *model) {
    metadata_entry constraints = {.key = CONSTRAINTS_KEY};
    TRY(model_write_constraints(&constraints.text, model));
    tn_status status =
        onnx_write_memory(bytes, length, model->graph, constraints, &default_options);
    mem_free(constraints.text);
    return status;
}

tn_status tn_model_save(const tn_model *model, const char *path, const tn_save_options *options) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(path);
    tn_save_options chosen = default_options;
    TRY(options_read(&chosen, sizeof chosen, options, "tn_save_options"));
    if (!group_leads(model->context))
        return TN_OK;
    tn_status status = write_model(model, path, &chosen, NULL);
    if (status == TN_OK && model->unmet_sparsity > 0)
        context_log(model->context, TN_LOG_WARNING,
                    "%s was saved before pruning had reached its target sparsity of %g", path,
                    model->unmet_sparsity);
    return status;
}
