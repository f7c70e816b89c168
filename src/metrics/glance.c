#include "metrics/glance.h"

#include "base/error.h"

static const size_t GLANCE_BYTES = (size_t)64 << 20;

static tn_status fill_glance(glance *g, tn_model *model, tn_loader *loader, size_t samples) {
    while (g->answers.samples < samples && g->batch.bytes + g->results.bytes < GLANCE_BYTES) {
        const tn_batch *batch, *results;
        tn_status status = tn_loader_next_whole(loader, &batch);
        if (status == TN_END)
            break;
        TRY(status);
        TRY(tn_model_run_as_runtime(model, batch, &results));
        if (!stash_fits(&g->batch, batch) || !stash_fits(&g->results, results))
            break;
        TRY(stash_append(&g->batch, batch));
        TRY(stash_append(&g->results, results));
        g->answers = (answers){g->batch.tensors, g->results.tensors, g->results.tensors,
                               g->answers.samples + batch_samples(model, batch)};
    }
    return g->answers.samples ? TN_OK
                              : FAIL(TN_ERROR_MISMATCH, "the data has no samples that can be read");
}

tn_status glance_take(glance *g, tn_model *model, tn_loader *loader, size_t samples) {
    *g = (glance){0};
    uint64_t epoch;
    size_t place;
    tn_loader_position(loader, &epoch, &place);
    TRY(tn_loader_seek(loader, epoch, 0));
    tn_status status = fill_glance(g, model, loader, samples);
    model_rest(model);
    TRY(tn_loader_seek(loader, epoch, place));
    return status;
}

void glance_release(glance *g) {
    stash_release(&g->batch);
    stash_release(&g->results);
}
