#include "metrics/preview.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "collect/pass.h"
#include "graph/batch.h"
#include "graph/shape.h"
#include "model/text_inputs.h"

static const size_t MOST_BYTES = (size_t)64 << 20;

/* The samples so far, with the model's results for them. */
typedef struct preview {
    tn_model *model;
    size_t most_samples;
    tn_batch *batch, *results, *last;
} preview;

/* With `lengthens`, the second axis may differ. */
static bool can_append(const tn_batch *copy, const tn_batch *more, bool lengthens) {
    for (size_t i = 0; copy && i < tn_batch_tensor_count(more); i++) {
        const tn_tensor *kept = tn_batch_get(copy, tn_batch_name(more, i));
        tn_tensor added = *tn_batch_tensor(more, i);
        if (!kept || kept->dtype != added.dtype || !kept->shape.rank)
            return false;
        for (int axis = 0; axis <= lengthens && axis < added.shape.rank; axis++)
            added.shape.dims[axis] = kept->shape.dims[axis];
        if (!shape_equal(&kept->shape, &added.shape))
            return false;
    }
    return true;
}

/* Pads the second axis of each tensor in `batch` to that of its namesake in `other`. */
static tn_status pad_like(tn_batch *batch, const tn_batch *other) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        const char *name = tn_batch_name(batch, i);
        const tn_tensor *own = tn_batch_tensor(batch, i), *like = tn_batch_get(other, name);
        if (!like || own->shape.rank < 2 || own->shape.dims[1] >= like->shape.dims[1])
            continue;
        tn_tensor padded = *own;
        padded.shape.dims[1] = like->shape.dims[1];
        size_t count = tn_shape_count(&padded.shape), rows = (size_t)own->shape.dims[0];
        if (!(padded.data = mem_alloc(count, tn_dtype_size(own->dtype))))
            return TN_ERROR_MEMORY;
        bool is_label = strcmp(name, TN_TARGET) == 0;
        for (size_t at = 0; is_label && at < count; at++)
            element_set_real(own->dtype, padded.data, at, IGNORED_LABEL);
        for (size_t row = 0; row < rows; row++)
            memcpy((char *)padded.data + row * (tensor_bytes(&padded) / rows),
                   (char *)own->data + row * (tensor_bytes(own) / rows), tensor_bytes(own) / rows);
        tn_status status = batch_set_copy(batch, name, &padded);
        mem_free(padded.data);
        TRY(status);
    }
    return TN_OK;
}

static tn_status append_padded(tn_batch **copy, const tn_batch *more) {
    if (can_append(*copy, more, false))
        return batch_append(copy, more);
    tn_batch *added = NULL;
    tn_status status = batch_append(&added, more);
    if (status == TN_OK)
        status = pad_like(added, *copy);
    if (status == TN_OK)
        status = pad_like(*copy, added);
    if (status == TN_OK)
        status = batch_append(copy, added);
    tn_batch_free(added);
    return status;
}

/* Batches of sequences are padded to one length, so that there are enough samples to tell an
 * output by. Results may be only where a mask tells that padding. */
static tn_status add_batch(sample_pass *pass, void *payload) {
    preview *p = payload;
    TRY(model_run_as_runtime_into(p->model, pass->batch, &p->last));
    bool has_sequences = tn_loader_has_sequences(pass->loader);
    pass->stop = !can_append(p->batch, pass->batch, has_sequences) ||
                 !can_append(p->results, p->last,
                             has_sequences && input_with_role(p->model->graph, TEXT_MASK));
    if (pass->stop)
        return TN_OK;
    TRY(append_padded(&p->batch, pass->batch));
    TRY(append_padded(&p->results, p->last));
    pass->stop = pass->seen >= p->most_samples ||
                 batch_bytes(p->batch) + batch_bytes(p->results) >= MOST_BYTES;
    return TN_OK;
}

tn_status preview_outputs(outputs *all, tn_model *model, tn_loader *loader, size_t samples,
                          const output_request *request) {
    preview p = {model, samples};
    *all = (outputs){0};
    tn_status status = pass_run(&(sample_pass){model, loader}, add_batch, &p);
    model_rest(model);
    if (status == TN_OK)
        status = outputs_describe(all, model, p.batch, p.results, request);
    tn_batch_free(p.batch);
    tn_batch_free(p.results);
    tn_batch_free(p.last);
    return status;
}
