#include "metrics/preview.h"

#include "base/error.h"
#include "collect/pass.h"
#include "graph/batch.h"
#include "graph/shape.h"

static const size_t MOST_BYTES = (size_t)64 << 20;

/* The samples so far, with the model's results for them. */
typedef struct preview {
    tn_model *model;
    size_t most_samples;
    tn_batch *batch, *results;
} preview;

static bool can_append(const tn_batch *copy, const tn_batch *more) {
    for (size_t i = 0; copy && i < tn_batch_tensor_count(more); i++) {
        const tn_tensor *kept = tn_batch_get(copy, tn_batch_name(more, i));
        tn_tensor added = *tn_batch_tensor(more, i);
        if (!kept || kept->dtype != added.dtype || !kept->shape.rank)
            return false;
        added.shape.dims[0] = kept->shape.dims[0];
        if (!shape_equal(&kept->shape, &added.shape))
            return false;
    }
    return true;
}

static tn_status add_batch(sample_pass *pass, void *payload) {
    preview *p = payload;
    const tn_batch *results;
    TRY(tn_model_run_as_runtime(p->model, pass->batch, &results));
    pass->stop = !can_append(p->batch, pass->batch) || !can_append(p->results, results);
    if (pass->stop)
        return TN_OK;
    TRY(batch_append(&p->batch, pass->batch));
    TRY(batch_append(&p->results, results));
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
    return status;
}
