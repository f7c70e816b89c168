#include "compress/refine/refinement.h"

#include "base/callback.h"
#include "base/options.h"
#include "model/quantizers.h"
#include "train/objective.h"

enum {
    MOST_INPUT_ELEMENTS = 1 << 20 /* In one batch, unless it is a single sample. */
};

static const tn_refine_options DEFAULTS = {
    .size = sizeof DEFAULTS, .samples = 512, .iterations = 1000, .memory_bytes = (size_t)512 << 20};

void tn_refine_options_init(tn_refine_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

tn_status refinement_begin(refinement *r, const tn_model *model, tn_loader *loader,
                           const tn_refine_options *options) {
    *r = (refinement){.model = model, .loader = loader, .options = DEFAULTS};
    TRY(options_read(&r->options, sizeof r->options, options, "tn_refine_options"));
    if (r->options.samples < 1 || r->options.iterations < 1)
        return FAIL(TN_ERROR_ARGUMENT, "`samples` and `iterations` must be at least 1");
    r->options.samples = loader ? MIN(r->options.samples, tn_loader_sample_count(loader)) : 0;
    return tn_model_check(model);
}

void refinement_stage(refinement *r, double share, const char *layer) {
    r->done += r->share;
    r->share = share;
    r->layer = layer;
}

tn_status refinement_report(const refinement *r, double fraction) {
    if (!r->options.callback)
        return TN_OK;
    double done = MIN(r->done + r->share * fraction, 1);
    return callback_result(r->options.callback(done, r->layer, r->options.payload),
                           "the progress callback");
}

typedef struct reading {
    const refinement *r;
    batch_visitor *visit;
    void *payload;
    tn_batch *piece;
    size_t samples;
} reading;

static size_t samples_at_once(const tn_batch *batch, size_t samples) {
    size_t elements = 0, most = samples;
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++)
        elements += tn_shape_count(&tn_batch_tensor(batch, i)->shape);
    while (most > 1 && elements / samples * most > MOST_INPUT_ELEMENTS)
        most = (most + 1) / 2;
    return most;
}

static tn_status cut_piece(tn_batch *piece, const tn_batch *batch, size_t first, size_t count) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        tn_tensor part = *tn_batch_tensor(batch, i);
        size_t elements = (size_t)shape_product(&part.shape, 1, part.shape.rank);
        part.data = (char *)part.data + first * elements * tn_dtype_size(part.dtype);
        part.shape.dims[0] = (int64_t)count;
        TRY(tn_batch_set(piece, tn_batch_name(batch, i), &part));
    }
    return TN_OK;
}

static tn_status read_batch(const tn_batch *batch, void *payload) {
    reading *self = payload;
    size_t wanted = self->r->options.samples, samples = batch_samples(self->r->model, batch);
    size_t most = self->r->one_by_one ? 1 : samples_at_once(batch, samples);
    for (size_t first = 0; first < samples && self->samples < wanted; first += most) {
        size_t count = MIN(MIN(most, samples - first), wanted - self->samples);
        TRY(cut_piece(self->piece, batch, first, count));
        TRY(self->visit(self->piece, self->payload));
        self->samples += count;
        TRY(refinement_report(self->r, (double)self->samples / (double)wanted));
    }
    return self->samples < wanted ? TN_OK : TN_END;
}

tn_status refinement_read(const refinement *r, batch_visitor *visit, void *payload) {
    reading self = {r, visit, payload};
    TRY(tn_batch_new(&self.piece));
    tn_status status = visit_epoch(r->loader, read_batch, &self);
    tn_batch_free(self.piece);
    return status == TN_END && self.samples == r->options.samples ? TN_OK : status;
}

tn_status refinement_watch(plan_cache **out, const tn_model *model, const tap *taps, size_t count) {
    plan_spec spec = {.graph = model->graph, .taps = taps, .tap_count = count};
    return plan_cache_new(out, model->backend, &spec);
}

tn_status refinement_run(plan **out, plan_cache *plans, const tn_batch *batch) {
    TRY(plan_cache_get(out, plans, batch));
    return plan_forward(*out, batch, 0);
}

tn_status float_twin_new(tn_model **out, const tn_model *model) {
    TRY(tn_model_clone(out, model));
    const edge_list *edges = &(*out)->graph->edges;
    for (size_t i = 0; i < edges->count; i++)
        TRY(model_set_quantizer(*out, edges->items[i], NULL));
    return TN_OK;
}
