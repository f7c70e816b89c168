#include "metrics/preview.h"

#include "base/error.h"
#include "collect/pass.h"

static const size_t MOST_BYTES = (size_t)64 << 20;

static tn_status add_batch(sample_pass *pass, void *payload) {
    preview *p = payload;
    const tn_batch *results;
    TRY(tn_model_run_as_runtime(p->model, pass->batch, &results));
    pass->stop = !batch_copy_fits(&p->batch, pass->batch) || !batch_copy_fits(&p->results, results);
    if (pass->stop)
        return TN_OK;
    TRY(batch_copy_append(&p->batch, pass->batch));
    TRY(batch_copy_append(&p->results, results));
    p->answers = (answers){p->batch.tensors, p->results.tensors, p->results.tensors, pass->seen};
    pass->stop = pass->seen >= p->most_samples || p->batch.bytes + p->results.bytes >= MOST_BYTES;
    return TN_OK;
}

tn_status preview_outputs(preview *p, outputs *all, tn_model *model, tn_loader *loader,
                          size_t samples, const output_request *request) {
    *p = (preview){model, samples};
    *all = (outputs){0};
    tn_status status = pass_run(&(sample_pass){model, loader}, add_batch, p);
    model_rest(model);
    TRY(status);
    return outputs_describe(all, model, p->answers.batch, p->answers.original, request);
}

void preview_release(preview *p) {
    batch_copy_release(&p->batch);
    batch_copy_release(&p->results);
}
