/* A network: an ONNX graph, its parameters and the constraints on them. */
#ifndef THINNET_MODEL_H
#define THINNET_MODEL_H

#include <thinnet/batch.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_model tn_model;

/* A model with unsupported operators loads, so that it can be inspected, but does not run. */
TN_API tn_status tn_model_load(tn_model **out, tn_context *context, const char *path);
/* The same from the bytes of an ONNX file, which need no alignment and may be freed after the call.
 * A model with external data is refused. Among several ranks, each reads its own bytes. */
TN_API tn_status tn_model_load_memory(tn_model **out, tn_context *context, const void *bytes,
                                      size_t length);
/* An independent copy: same values, masks, quantizers, frozen parameters and metadata. */
TN_API tn_status tn_model_clone(tn_model **out, const tn_model *model);
TN_API void tn_model_free(tn_model *model);

typedef struct tn_save_options {
    size_t size;
    /* Put the weights in PATH.data. Models too large for one ONNX file always do. */
    bool external_data;
    /* Keep quantized weights as floats behind Q/DQ pairs, so that training can go on with nothing
     * lost. By default they are written as integers. */
    bool simulation;
    /* Store sparse, clustered and narrow tensors compactly, with standard operators that rebuild
     * them, which runtimes fold as they load the file. Inner tensors get short names. */
    bool packed;
} tn_save_options;

TN_API void tn_save_options_init(tn_save_options *options, size_t size);
/* Writes ONNX. A file already at `path` is replaced whole or not at all, and keeps its permissions.
 * A symbolic link is followed. A device or a pipe is written to directly. */
TN_API tn_status tn_model_save(const tn_model *model, const char *path,
                               const tn_save_options *options);
/* The size of the files, external data included, that the model was loaded from; else 0. */
TN_API uint64_t tn_model_file_bytes(const tn_model *model);
/* The paths of the external data among them; NULL past the end. */
TN_API const char *tn_model_external_path(const tn_model *model, size_t index);

/* An input or output as the file declares it. The first axis of an input is the batch, and takes
 * any size even where the file fixes one. */
typedef struct tn_port {
    const char *name;
    tn_dtype dtype;
    tn_shape shape;
} tn_port;

/* The getters give NULL past the end. Their results last until the model's graph is edited. */
TN_API size_t tn_model_input_count(const tn_model *model);
TN_API const tn_port *tn_model_input(const tn_model *model, size_t index);
TN_API size_t tn_model_output_count(const tn_model *model);
TN_API const tn_port *tn_model_output(const tn_model *model, size_t index);
/* Whether any size but the batch's is left open. */
TN_API bool tn_port_is_open(const tn_port *port);
/* Whether a batch of samples of this shape fits the port. */
TN_API bool tn_port_accepts(const tn_port *port, const tn_shape *sample);
/* The input that a sample's shape is for: the first that leaves sizes open, or else the first. */
TN_API const tn_port *tn_model_shaped_input(const tn_model *model);
/* One sample's shape, in the layout of that input: `asked`, where an image's channels may stand at
 * either end, or with NULL the size of photos that the model stores. False if that does not fit, or
 * is not known. */
TN_API bool tn_model_sample_shape(const tn_model *model, const tn_shape *asked, tn_shape *sample);
/* The index of the output that labels are for unless they name one: the first of floats from which
 * no layer computes another. So of (features, logits) or (class, probabilities) it is the second.
 */
TN_API size_t tn_model_main_output(const tn_model *model);
/* Whether an output comes from a Sigmoid or Softmax, whatever reshapes it afterwards. */
TN_API bool tn_model_gives_probabilities(const tn_model *model, size_t output);

/* Fails, listing every unsupported operator at once, unless the model can run. */
TN_API tn_status tn_model_check(const tn_model *model);

/* Inference. `inputs` needs a tensor for each input, by name; others are ignored. The outputs
 * belong to the model and last until the same thread next runs it or ends, or the model is edited.
 * Many threads may run one model at once, as long as none changes it.
 *
 * A model that was exported for one batch size takes any other, and gives what running the file
 * again and again would, joined along the first axis. With a batch of 1 in the file and a larger
 * one here, an output whose first size is not 1 gets a new first axis for the samples. */
TN_API tn_status tn_model_run(tn_model *model, const tn_batch *inputs, const tn_batch **outputs);

/* The same into a batch of the caller's, for work that moves between threads. */
TN_API tn_status tn_model_run_into(tn_model *model, const tn_batch *inputs, tn_batch *outputs);

/* As tn_model_run(), but as ONNX Runtime computes the saved file by default, which rounds some
 * tensors that the file leaves in float. One sample's outputs get their new first axis too. */
TN_API tn_status tn_model_run_as_runtime(tn_model *model, const tn_batch *inputs,
                                         const tn_batch **outputs);

/* The file's metadata_props. A missing key reads as NULL, and setting NULL removes one. Keys that
 * start with "thinnet." belong to the library. */
TN_API const char *tn_model_metadata(const tn_model *model, const char *key);
TN_API tn_status tn_model_set_metadata(tn_model *model, const char *key, const char *text);

#ifdef __cplusplus
}
#endif
#endif
