#include "collect/pass.h"

#include "base/checked.h"
#include "base/error.h"
#include "collect/padding.h"
#include "data/loader.h"
#include "graph/dtype.h"
#include "query/inputs.h"

static size_t samples_at_once(const sample_pass *pass, const tn_batch *batch, size_t samples) {
    size_t elements = 0, most = pass->most_at_once ? MIN(pass->most_at_once, samples) : samples;
    for (size_t i = 0; pass->most_elements && i < tn_batch_tensor_count(batch); i++)
        elements += tn_shape_count(&tn_batch_tensor(batch, i)->shape);
    while (most > 1 && elements / samples * most > pass->most_elements)
        most = (most + 1) / 2;
    return most;
}

/* A tensor without a row for each of the batch's `samples` is passed on whole. */
static tn_status slice(tn_batch *part, const graph *g, const tn_batch *batch, size_t samples,
                       size_t first, size_t count) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        tn_tensor t = *tn_batch_tensor(batch, i);
        const edge *input = graph_find_edge(g, tn_batch_name(batch, i));
        if (t.shape.rank > 0 && (size_t)t.shape.dims[0] == samples &&
            !(input && input_is_setting(g, input))) {
            t.data = (char *)t.data + tensor_bytes(&t) / samples * first;
            t.shape.dims[0] = (int64_t)count;
        }
        TRY(tn_batch_set(part, tn_batch_name(batch, i), &t));
    }
    return TN_OK;
}

static tn_status visit_epoch(sample_pass *pass, tn_batch *part, pass_visitor *visit,
                             void *payload) {
    size_t wanted = pass->most_samples ? pass->most_samples : SIZE_MAX;
    while (!pass->stop) {
        const tn_batch *batch;
        tn_status status = pass->own_part ? tn_loader_next(pass->loader, &batch)
                                          : tn_loader_next_whole(pass->loader, &batch);
        if (status == TN_END)
            break;
        TRY(status);
        size_t samples = batch_samples(pass->model, batch);
        size_t most = samples_at_once(pass, batch, samples);
        bool is_padded = pass->splits_padded && padded_mask(pass->model->graph, batch, &(bool){0});
        for (size_t first = 0, count; first < samples && !pass->stop;
             first += count, pass->index++) {
            size_t even = is_padded ? loader_even_rows(pass->loader, first) : 0;
            count = MIN(is_padded ? MIN(most, MAX(even, 1)) : most, samples - first);
            pass->count = count = MIN(count, wanted - pass->seen);
            if (count < samples)
                TRY(slice(part, pass->model->graph, batch, samples, first, count));
            TRY(even ? loader_trim_rows(pass->loader, first, part) : TN_OK);
            pass->batch = pass->count < samples ? part : batch;
            pass->seen += pass->count;
            pass->stop = pass->seen == wanted;
            TRY(visit(pass, payload));
        }
    }
    return pass->seen ? TN_OK : FAIL(TN_ERROR_MISMATCH, "the data has no samples that can be read");
}

tn_status pass_run(sample_pass *pass, pass_visitor *visit, void *payload) {
    uint64_t epoch;
    size_t place;
    tn_batch *part;
    pass->seen = pass->index = 0;
    pass->stop = false;
    tn_loader_position(pass->loader, &epoch, &place);
    TRY(tn_loader_seek(pass->loader, pass->first_epoch ? 0 : epoch, 0));
    tn_status status = tn_batch_new(&part);
    if (status == TN_OK) {
        status = visit_epoch(pass, part, visit, payload);
        tn_batch_free(part);
    }
    TRY(tn_loader_seek(pass->loader, epoch, place));
    return status;
}

tn_status batch_for_model(tn_batch **inputs, const tn_model *model, const tn_model *original,
                          const tn_batch *batch) {
    TRY(*inputs ? TN_OK : tn_batch_new(inputs));
    for (size_t i = 0; i < tn_model_input_count(model); i++) {
        const char *name = tn_model_input(model, i)->name;
        const tn_tensor *t = tn_batch_get(batch, name);
        if (!t && i < tn_model_input_count(original))
            t = tn_batch_get(batch, tn_model_input(original, i)->name);
        if (!t)
            return FAIL(TN_ERROR_MISMATCH, "%s has the input \"%s\", which %s lacks", model->label,
                        name, original->label);
        TRY(tn_batch_set(*inputs, name, t));
    }
    return TN_OK;
}
