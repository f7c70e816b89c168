/* Reading tensors that are kept in files beside the model. */
#ifndef ONNX_EXTERNAL_H
#define ONNX_EXTERNAL_H

#include <schema.pb-c.h>

#include "base/name_map.h"
#include "graph/graph.h"

/* Start with only `model_path` set, which is NULL for a model in memory. */
typedef struct external_data {
    const char *model_path;
    uint64_t file_bytes; /* Of the files that were used. */
    struct data_file *last_file;
    size_t file_count;
    name_map by_location;
    region memory;
} external_data;

/* Gives the tensor's `bytes`, from mem_alloc_aligned(). The caller frees them, even on failure. */
tn_status external_read(void **out, external_data *files, const Onnx__TensorProto *tensor,
                        size_t bytes);
/* Tells the graph which files were used. */
tn_status external_list_paths(const external_data *files, graph *g);
void external_release(external_data *files);

#endif
