/* What kind of network a model is, and which command suits it. */
#include <thinnet/preprocess.h>

#include "data/sample_arrays.h"
#include "data/shape_match.h"
#include "graph/dtype.h"
#include "jobs/inspect/inspection.h"
#include "model/text_inputs.h"
#include "query/layers.h"

typedef enum input_kind {
    INPUT_TEXT,
    INPUT_IMAGES,
    INPUT_ROWS,
    INPUT_ARRAYS
} input_kind;

static bool is_colours(int64_t size) {
    return size == 1 || size == 3 || size == MOST_COLOURS;
}

/* One channel may as well be a spectrogram's, which is rarely square. */
static bool takes_images(const tn_shape *shape) {
    const int64_t *d = shape->dims;
    return shape->rank == 4 && ((is_colours(d[1]) && (d[1] > 1 || d[2] == d[3])) ||
                                (is_colours(d[3]) && (d[3] > 1 || d[1] == d[2])));
}

static input_kind input_kind_of(const inspection *in) {
    const graph *g = in->model->graph;
    const tn_port *input = sole_data_input(in->model);
    const tn_shape *shape = input ? &input->shape : NULL;
    bool is_text = token_input(g) && (in->kinds[KIND_EMBEDDING].layers || in->unsupported.count);
    for (size_t i = 0; i < g->inputs.count; i++)
        is_text = is_text && text_role_of(g, g->inputs.items[i]) != TEXT_OTHER;
    if (is_text)
        return INPUT_TEXT;
    if (shape && takes_images(shape))
        return INPUT_IMAGES;
    return shape && shape->rank == 2 && shape->dims[1] > 0 ? INPUT_ROWS : INPUT_ARRAYS;
}

static bool is_language_model(const inspection *in) {
    const edge *output = model_main_edge(in->model);
    for (size_t i = 0; output && output->shape.rank == 3 && i < in->model->store.count; i++) {
        const tn_parameter_info *p = &in->model->store.items[i]->info;
        if (is_vocabulary_width(shape_last(&output->shape), &p->shape) &&
            p->kind == TN_PARAMETER_EMBEDDING)
            return true;
    }
    return false;
}

static bool has_softmax_of_product(const inspection *in) {
    bool has_product = false;
    for (size_t i = 0; i < in->layers.count; i++) {
        const listed_layer *layer = layer_at(in, i);
        has_product |= layer->kind == KIND_ATTENTION;
        if (has_product && node_is_any(layer->node, "Softmax Attention"))
            return true;
    }
    return false;
}

static const char *family_of(const inspection *in) {
    const kind_total *k = in->kinds;
    uint64_t convolutions = k[KIND_CONVOLUTION].bytes + k[KIND_DEPTHWISE].bytes;
    bool convolves = k[KIND_CONVOLUTION].layers || k[KIND_DEPTHWISE].layers;
    if (k[KIND_RECURRENT].layers)
        return convolves ? "recurrent network with convolutions" : "recurrent network";
    if (has_softmax_of_product(in))
        return convolutions > k[KIND_DENSE].bytes ? "convolutional network with attention"
                                                  : "transformer";
    if (convolves)
        return "convolutional network";
    return k[KIND_DENSE].layers ? "network of dense layers" : "graph";
}

/* The width that most of the weights have. */
static int usual_bits(const inspection *in) {
    uint64_t counts[33] = {0};
    int usual = 0;
    for (size_t i = 0; i < in->layers.count; i++) {
        const listed_layer *layer = layer_at(in, i);
        int bits = MIN(layer->stored_bits, 32);
        counts[bits] += bits ? layer->own_parameters : 0;
        usual = counts[bits] > counts[usual] ? bits : usual;
    }
    return usual;
}

static const char *purpose_of(const inspection *in, input_kind kind) {
    if (kind != INPUT_TEXT)
        return kind == INPUT_IMAGES ? " for images" : "";
    if (input_with_role(in->model->graph, TEXT_CACHE))
        return " that decodes text with a cache";
    return is_language_model(in) ? " that predicts tokens" : " for text";
}

/* As a shell would take it. */
static const char *quoted_path(inspection *in) {
    static const char PLAIN[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-./";
    const char *path = in->model->label;
    if (strchr(path, '\'') || *path == '-' || strcmp(path, "the model") == 0)
        return "MODEL";
    return path[strspn(path, PLAIN)] ? region_format(&in->memory, "'%s'", path) : path;
}

static tn_status suggest(inspection *in, input_kind kind, int bits) {
    static const char *const DATA[] = {[INPUT_TEXT] = "texts.txt",
                                       [INPUT_IMAGES] = "photos/",
                                       [INPUT_ROWS] = "table.csv",
                                       [INPUT_ARRAYS] = "samples.npz"};
    if (!bits)
        return TN_OK;
    const char *path = quoted_path(in), *verb = bits > 8 ? "quantize" : "compress";
    const char *budget = bits > 8 ? "" : " --max-drop 1";
    if (path)
        in->result.suggestion = region_format(
            &in->memory, "thinnet %s %s --data %s%s -o small.onnx", verb, path, DATA[kind], budget);
    return in->result.suggestion ? TN_OK : TN_ERROR_MEMORY;
}

tn_status describe_model(inspection *in) {
    input_kind kind = input_kind_of(in);
    int bits = usual_bits(in);
    phrase weights = !bits ? (phrase){"no weights that thinnet can compress"}
                           : phrase_format("%d-bit weights", bits);
    in->result.description = region_format(&in->memory, "A %s%s, with %s", family_of(in),
                                           purpose_of(in, kind), weights.text);
    return in->result.description ? suggest(in, kind, bits) : TN_ERROR_MEMORY;
}
