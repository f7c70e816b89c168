#include "support/fixtures.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/random.h"

enum {
    SAMPLES = 6,
    BATCH = 2,
    MOST_FEATURES = 1024,
    MOST_BATCHES = 3
};

tn_model *small_network(void) {
    tn_model *model;
    must(tn_model_new(&model, context, &SHAPE(2, 4, 4),
                      "conv:4:3,bn,relu,conv:3:1,maxpool:2,flatten,dense:3,softmax", NULL));
    return model;
}

static bool has_plain_input(const tn_model *model) {
    const tn_port *input = tn_model_input(model, 0);
    if (tn_model_input_count(model) != 1 || input->dtype != TN_FLOAT32 || input->shape.rank < 2)
        return false;
    for (int axis = 1; axis < input->shape.rank; axis++)
        if (input->shape.dims[axis] < 1)
            return false;
    return shape_product(&input->shape, 1, input->shape.rank) <= MOST_FEATURES;
}

static tn_loader *loader_for(const tn_dataset *dataset, const tn_model *model, bool augment) {
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = tn_dataset_eval_split(dataset);
    options.batch = BATCH;
    options.shuffle = options.flip = options.random_crop = augment;
    tn_loader *loader;
    return succeeds(tn_loader_new(&loader, dataset, model, &options)) ? loader : NULL;
}

made_data made_data_for(const tn_model *model) {
    static int64_t labels[SAMPLES] = {0, 1, 2, 2, 1, 0};
    made_data data = {0};
    if (!has_plain_input(model))
        return data;
    tn_shape shape = tn_model_input(model, 0)->shape;
    shape.dims[0] = SAMPLES;
    data.inputs = mem_alloc(tn_shape_count(&shape), sizeof *data.inputs);
    for (size_t i = 0; i < tn_shape_count(&shape); i++)
        data.inputs[i] = 2 * random_uniform(1, i) - 1;
    must(tn_batch_new(&data.arrays));
    must(tn_batch_set(data.arrays, "x", &(tn_tensor){TN_FLOAT32, .shape = shape, data.inputs}));
    must(tn_batch_set(data.arrays, "y", &(tn_tensor){TN_INT64, .shape = SHAPE(SAMPLES), labels}));
    must(tn_dataset_new(&data.dataset, context, data.arrays, NULL, NULL));
    data.loader = loader_for(data.dataset, model, false);
    return data;
}

void made_data_release(made_data *data) {
    tn_loader_free(data->loader);
    tn_dataset_free(data->dataset);
    tn_batch_free(data->arrays);
    mem_free(data->inputs);
}

static void draw_batches(const tn_dataset *dataset, const tn_model *model, bool augment) {
    tn_loader *loader = loader_for(dataset, model, augment);
    const tn_batch *batch;
    for (int i = 0; loader && i < MOST_BATCHES && succeeds(tn_loader_next(loader, &batch)); i++)
        tn_loader_source(loader, 0, NULL);
    tn_loader_free(loader);
}

static void use_dataset(tn_dataset *dataset) {
    static tn_model *table, *regression, *images, *masks;
    if (!table) {
        must(tn_model_new(&table, context, &SHAPE(2), "dense:3", NULL));
        must(tn_model_new(&regression, context, &SHAPE(3), "dense:1", NULL));
        must(tn_model_new(&masks, context, &SHAPE(2, 4, 4), "conv:3:1", NULL));
        images = small_network();
    }
    draw_batches(dataset, table, false);
    draw_batches(dataset, regression, false);
    draw_batches(dataset, masks, true);
    succeeds(tn_dataset_cut_validation(dataset, 0.5, 0));
    draw_batches(dataset, images, true);
    tn_dataset_free(dataset);
}

void load_as_data(const char *path, const char *label_column) {
    tn_dataset_options options;
    tn_dataset_options_init(&options, sizeof options);
    options.label_column = label_column;
    tn_dataset *dataset;
    if (succeeds(tn_dataset_open(&dataset, context, path, &options)))
        use_dataset(dataset);
}

void load_as_inputs(const char *path) {
    tn_dataset *dataset;
    if (succeeds(tn_dataset_open_unlabelled(&dataset, context, &path, 1, NULL)))
        use_dataset(dataset);
}

void load_as_pair(byte_span input, const char *samples_name, const char *labels_name) {
    static const char mark[] = "<labels>";
    const uint8_t *middle = memmem(input.data, input.size, mark, strlen(mark));
    size_t size = middle ? (size_t)(middle - input.data) : input.size;
    if (middle)
        write_scratch(labels_name,
                      (byte_span){middle + strlen(mark), input.size - size - strlen(mark)});
    else
        (void)remove(scratch_path(labels_name).text);
    load_as_data(write_scratch(samples_name, (byte_span){input.data, size}).text, NULL);
}

void quantize_with(const tn_quantize_options *options) {
    static tn_model *original;
    static made_data data;
    if (!original) {
        original = small_network();
        data = made_data_for(original);
    }
    tn_model *model;
    must(tn_model_clone(&model, original));
    if (succeeds(tn_model_quantize(model, data.loader, options))) {
        succeeds(tn_model_save(model, scratch_path("saved.onnx").text, NULL));
        succeeds(tn_model_save_encodings(model, scratch_path("saved.encodings").text));
    }
    tn_model_free(model);
}
