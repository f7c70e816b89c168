/* Runs a model on the inference core, which needs nothing but libc and libm.
 *
 *   run_model MODEL.onnx SAMPLES > RESULTS
 *
 * SAMPLES has the raw elements of one or more samples for the model's only input, and RESULTS gets
 * those of each output in turn. With - for MODEL.onnx, the model comes from standard input. */
#include <string.h>

#include "../example.h"

/* Gives all that is left of a stream, and its length. */
static void *read_all(FILE *stream, const char *name, size_t *length) {
    char *bytes = NULL;
    *length = 0;
    for (size_t room = 1 << 16; stream && !feof(stream) && !ferror(stream); room *= 2) {
        char *longer = realloc(bytes, room);
        if (!longer)
            break;
        bytes = longer;
        *length += fread(bytes + *length, 1, room - *length, stream);
    }
    if (!stream || !feof(stream)) {
        perror(name);
        exit(1);
    }
    fclose(stream);
    return bytes;
}

static tn_model *load(tn_context *context, const char *path) {
    tn_model *model;
    if (strcmp(path, "-") != 0) {
        check(tn_model_load(&model, context, path));
        return model;
    }
    size_t length;
    void *bytes = read_all(stdin, "standard input", &length);
    check(tn_model_load_memory(&model, context, bytes, length));
    free(bytes); /* The model has its own copy. */
    return model;
}

/* The port gives the type and one sample's shape, and the file's length the number of samples. */
static tn_tensor read_samples(const tn_port *port, const char *path) {
    tn_tensor samples = {.dtype = port->dtype, .shape = port->shape};
    size_t length, sample_bytes = tn_dtype_size(port->dtype);
    for (int axis = 1; axis < port->shape.rank; axis++)
        sample_bytes *= port->shape.dims[axis] > 0 ? (size_t)port->shape.dims[axis] : 0;
    if (port->shape.rank < 1 || !sample_bytes) {
        fprintf(stderr, "the input \"%s\" must fix every size but the first\n", port->name);
        exit(1);
    }
    samples.data = read_all(fopen(path, "rb"), path, &length);
    if (!length || length % sample_bytes) {
        fprintf(stderr, "%s has %zu bytes, but a sample has %zu\n", path, length, sample_bytes);
        exit(1);
    }
    samples.shape.dims[0] = (int64_t)(length / sample_bytes);
    return samples;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL.onnx SAMPLES > RESULTS\n", argv[0]);
        return 2;
    }
    tn_context *context = new_context(0);
    tn_model *model = load(context, argv[1]);
    if (tn_model_input_count(model) != 1) {
        fprintf(stderr, "the model has %zu inputs, not one\n", tn_model_input_count(model));
        exit(1);
    }
    const tn_port *port = tn_model_input(model, 0);
    tn_tensor samples = read_samples(port, argv[2]);

    tn_batch *inputs;
    const tn_batch *outputs;
    check(tn_batch_new(&inputs));
    check(tn_batch_set(inputs, port->name, &samples));
    check(tn_model_run(model, inputs, &outputs));
    for (size_t i = 0; i < tn_batch_tensor_count(outputs); i++) {
        const tn_tensor *result = tn_batch_tensor(outputs, i);
        fwrite(result->data, tn_dtype_size(result->dtype), tn_shape_count(&result->shape), stdout);
    }

    tn_batch_free(inputs);
    free(samples.data);
    tn_model_free(model);
    tn_context_free(context);
    return fflush(stdout) != 0 || ferror(stdout);
}
