/* Writes a model's quantizers as an AIMET .encodings file. */
#include "base/atomic_file.h"
#include "base/checked.h"
#include "base/group.h"
#include "base/memory.h"
#include "compress/quantize/encodings.h"
#include "constrain/quantizer.h"

enum {
    USUAL_BITS = 8,
    FLOAT_DIGITS = 9
};

typedef struct writer {
    edge_usage *usage;
    json_t *activations, *weights, *narrowed;
    int activation_bits, weight_bits;
    bool symmetric, per_channel;
} writer;

static json_t *describe(const tn_quantizer *q, const grid *whole) {
    json_t *entry = json_pack("{ss ss ss si sb s[] s[]}", "name", q->tensor, "enc_type",
                              q->channels > 1 ? "PER_CHANNEL" : "PER_TENSOR", "dtype", "INT", "bw",
                              q->bits, "is_sym", whole->symmetric, "scale", "offset");
    json_t *scales = json_object_get(entry, "scale"), *offsets = json_object_get(entry, "offset");
    for (size_t c = 0; entry && c < q->channels; c++)
        if (json_array_append_new(scales, json_real(q->scale[c])) != 0 ||
            json_array_append_new(offsets, json_integer(whole->lowest - q->zero_point[c])) != 0) {
            json_decref(entry);
            return NULL;
        }
    return entry;
}

static tn_status add_edge(writer *w, const edge *e) {
    const tn_quantizer *q = quantizer_of(e);
    if (q->block_size || q->range == TN_RANGE_DYNAMIC)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "\"%s\" has %s, which thinnet cannot write as .encodings: the ONNX file has it",
                    e->name, q->block_size ? "a scale for each block" : "a dynamic range");
    grid whole = quantizer_grid(&(tn_quantizer){.bits = q->bits, .symmetry = q->symmetry});
    const node *consumer = w->usage[e->index].consumer;
    bool is_weight = !w->usage[e->index].from_data && consumer && !node_is_arithmetic(consumer);
    if (is_weight) {
        w->weight_bits = MAX(w->weight_bits, q->bits);
        w->symmetric = w->symmetric || whole.symmetric;
        w->per_channel = w->per_channel || q->channels > 1;
    } else {
        w->activation_bits = MAX(w->activation_bits, q->bits);
    }
    bool narrowed = q->lowest != whole.lowest || q->highest != whole.highest;
    if (json_array_append_new(is_weight ? w->weights : w->activations, describe(q, &whole)) != 0 ||
        (narrowed &&
         json_object_set_new(w->narrowed, e->name, json_pack("[ii]", q->lowest, q->highest)) != 0))
        return FAIL(TN_ERROR_FORMAT, "cannot write the encoding of \"%s\" as JSON", e->name);
    return TN_OK;
}

static tn_status write_json(const json_t *file, const char *path) {
    size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(FLOAT_DIGITS);
    size_t length = file ? json_dumpb(file, NULL, 0, flags) : 0;
    char *text = mem_alloc(length + 1, 1);
    tn_status status = FAIL(TN_ERROR_MEMORY, "out of memory while writing %s", path);
    if (text && length && json_dumpb(file, text, length, flags) == length) {
        text[length] = '\n';
        status = atomic_file_put(path, text, length + 1);
    }
    mem_free(text);
    return status;
}

static const char *scheme_name(const graph *g) {
    const char *name = graph_metadata(g, SCHEME_KEY);
    return name ? name : "min_max";
}

static tn_status write_all(writer *w, const graph *g, const char *path) {
    for (size_t i = 0; i < g->edges.count; i++)
        if (edge_is_quantized(g->edges.items[i]))
            TRY(add_edge(w, g->edges.items[i]));
    json_t *file = json_pack(
        "{ss sO sO s{si si ss sb sb ss} s{ss ss sO}}", "version", "1.0.0", "activation_encodings",
        w->activations, "param_encodings", w->weights, "quantizer_args", "activation_bitwidth",
        w->activation_bits ? w->activation_bits : USUAL_BITS, "param_bitwidth",
        w->weight_bits ? w->weight_bits : USUAL_BITS, "dtype", "int", "is_symmetric", w->symmetric,
        "per_channel_quantization", w->per_channel, "quant_scheme", scheme_name(g), "producer",
        "package", "thinnet", "version", tn_version(), NARROWED_KEY, w->narrowed);
    tn_status status = write_json(file, path);
    json_decref(file);
    return status;
}

tn_status tn_model_save_encodings(const tn_model *model, const char *path) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(path);
    if (!group_leads(model->context))
        return TN_OK;
    writer w = {graph_usage(model->graph), json_array(), json_array(), json_object()};
    tn_status status = w.usage && w.activations && w.weights && w.narrowed
                           ? write_all(&w, model->graph, path)
                           : FAIL(TN_ERROR_MEMORY, "out of memory while writing %s", path);
    mem_free(w.usage);
    json_decref(w.activations);
    json_decref(w.weights);
    json_decref(w.narrowed);
    return status;
}
