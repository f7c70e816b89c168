#include "model/modules.h"

#include <stdlib.h>

#include "base/memory.h"
#include "query/layers.h"
#include "text/buffer.h"

/* Part of a name. It is empty if the name does not tell. */
typedef struct span {
    const char *text;
    size_t length;
} span;

enum {
    MOST_LAYER_OPERANDS = 8 /* An LSTM's. A Concat may have any number, of unrelated layers. */
};

static const char DIGITS[] = "0123456789";

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool starts_with_any(const char *text, const char *const *starts) {
    while (*starts && !starts_with(text, *starts))
        starts++;
    return *starts != NULL;
}

/* "encoder.fc" of "encoder.fc.weight". A parameter that is no layer's, as "encoder.cls_token", goes
 * by its whole name. "input.4" is the exporter's. */
static span module_of_torch_parameter(const char *name) {
    static const char *const FIELDS[] = {"weight", "bias", "running_", "in_proj_", NULL};
    const char *dot = strrchr(name, '.');
    if (!dot || dot == name || strpbrk(name, "/:") || !dot[1 + strspn(dot + 1, DIGITS)])
        return (span){0};
    return (span){name, starts_with_any(dot + 1, FIELDS) ? (size_t)(dot - name) : strlen(name)};
}

/* Whether a part of a path is an operation, and so no longer part of the layer's name. */
static bool is_tensorflow_operation(const char *part) {
    static const char *const OPERATIONS[] = {"BiasAdd",   "Conv1D",           "Conv2D",
                                             "Conv3D",    "Einsum",           "MatMul",
                                             "Tensordot", "embedding_lookup", NULL};
    static const char *const WHOLE_WORDS[] = {"convolution", "depthwise", NULL};
    return starts_with_any(part, OPERATIONS) ||
           (starts_with_any(part, WHOLE_WORDS) && strcspn(part, "/;:") == strcspn(part, "_/;:"));
}

/* "model/conv2d" of "model/conv2d/Conv2D". TensorFlow Lite joins the paths of all that it fused
 * with semicolons. */
static span module_of_tensorflow_path(const char *name) {
    static const char CALL[] = "StatefulPartitionedCall/";
    while (starts_with(name, CALL))
        name += sizeof CALL - 1;
    for (const char *at = name; *at; at++)
        if (*at == ';')
            name = at + 1;
        else if (*at == '/' && is_tensorflow_operation(at + 1))
            return (span){name, (size_t)(at - name)};
    return (span){0};
}

/* "layer1.0.conv1" of "/layer1/layer1.0/conv1/Conv", whose numbered parts repeat their parent. */
static char *module_of_torch_path(region *memory, const char *path) {
    char *joined = region_alloc(memory, strlen(path) + 1, 1), *end = joined;
    span parent = {0};
    for (const char *part = path + 1, *slash; joined && (slash = strchr(part, '/'));
         part = slash + 1) {
        span own = {part, (size_t)(slash - part)};
        bool repeats = parent.length && parent.length < own.length && part[parent.length] == '.' &&
                       strncmp(part, parent.text, parent.length) == 0;
        size_t skipped = repeats ? parent.length + 1 : 0;
        if (end > joined)
            *end++ = '.';
        end = mempcpy(end, part + skipped, own.length - skipped);
        parent = own;
    }
    return joined;
}

static bool is_torch_path(const char *name) {
    return name[0] == '/' && name[1] && name[1] != '/' && strchr(name + 1, '/');
}

/* From the node's name, or from those of its other operands, such as a bias. */
static span module_around(const node *n, const edge_usage *usage) {
    span found = module_of_tensorflow_path(n->name);
    int operands = n->input_count <= MOST_LAYER_OPERANDS ? n->input_count : 0;
    for (int i = 0; !found.length && i <= operands; i++) {
        const edge *e = i == operands  ? layer_likely_bias(n, usage)
                        : n->inputs[i] ? usage[n->inputs[i]->index].origin
                                       : NULL;
        if (e && e->parameter && !(found = module_of_torch_parameter(e->name)).length)
            found = module_of_tensorflow_path(e->name);
    }
    return found;
}

/* Nodes lose their metadata in a written file, so what only that told goes into the model's: a line
 * for each parameter, with its name, a tab and its module. */
#define MODULES_KEY "thinnet.modules"

typedef struct finder {
    graph *graph;
    edge_usage *usage;
    region scratch;
    name_map stored;
    text_buffer to_store;
} finder;

static tn_status read_stored(finder *f) {
    const char *entry = graph_metadata(f->graph, MODULES_KEY);
    char *rest = region_copy_text(&f->scratch, entry ? entry : "");
    TRY(rest ? TN_OK : TN_ERROR_MEMORY);
    for (char *module; (module = strsep(&rest, "\n"));) {
        const char *name = strsep(&module, "\t");
        if (module)
            TRY(name_map_put(&f->stored, name, module));
    }
    return TN_OK;
}

static span module_from_metadata(finder *f, const edge *e, const node *n) {
    const char *module = n && n->module ? n->module : name_map_get(&f->stored, e->name);
    if (module && !strpbrk(e->name, "\t\n") && !strchr(module, '\n'))
        buffer_add(&f->to_store, "%s\t%s\n", e->name, module);
    return (span){module, module ? strlen(module) : 0};
}

static tn_status find_module(finder *f, const edge *e) {
    const node *n = f->usage[e->index].consumer;
    const char **module = &e->parameter->info.module;
    span found = module_of_torch_parameter(e->name);
    *module = NULL;
    if (!found.length)
        found = module_from_metadata(f, e, n);
    if (!found.length && n && is_torch_path(n->name)) {
        *module = module_of_torch_path(&f->graph->memory, n->name);
        return *module ? TN_OK : TN_ERROR_MEMORY;
    }
    if (!found.length && n)
        found = module_around(n, f->usage);
    if (!found.length)
        return TN_OK;
    *module = region_format(&f->graph->memory, "%.*s", (int)found.length, found.text);
    return *module ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status find_modules(finder *f) {
    const edge_list *edges = &f->graph->edges;
    TRY(f->usage ? read_stored(f) : TN_ERROR_MEMORY);
    for (size_t i = 0; i < edges->count; i++)
        if (edges->items[i]->parameter)
            TRY(find_module(f, edges->items[i]));
    if (f->to_store.failed)
        return FAIL(TN_ERROR_MEMORY, "out of memory for the names of the layers");
    return graph_set_metadata(f->graph, MODULES_KEY, f->to_store.text);
}

tn_status model_find_modules(tn_model *model) {
    finder f = {model->graph, graph_usage(model->graph)};
    tn_status status = find_modules(&f);
    free(f.to_store.text);
    name_map_release(&f.stored);
    region_release(&f.scratch);
    mem_free(f.usage);
    return status;
}

const char *node_module(const node *n, const edge_usage *usage) {
    if (node_has_flag(n, OPERATOR_REARRANGES))
        return NULL;
    const parameter *weight = node_weight(n, usage);
    for (int i = 0; !weight && i < n->input_count; i++) {
        const parameter *p = n->inputs[i] ? usage[n->inputs[i]->index].origin->parameter : NULL;
        if (p && p->info.module)
            return p->info.module;
    }
    return weight ? weight->info.module : NULL;
}

const char *readable_name(const tn_model *model, const char *name) {
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *p = model->store.items[i];
        if (p->info.module && (strcmp(p->info.name, name) == 0 || strcmp(p->info.layer, name) == 0))
            return starts_with(name, p->info.module) && !strchr(name, '/') ? name : p->info.module;
    }
    return name;
}
