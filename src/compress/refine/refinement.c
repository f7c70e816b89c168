#include "compress/refine/refinement.h"

#include "base/callback.h"
#include "base/options.h"
#include "model/quantizers.h"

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

sample_pass refinement_pass(const refinement *r, const tn_model *model) {
    return (sample_pass){model, r->loader, r->options.samples, .most_elements = MOST_INPUT_ELEMENTS,
                         .splits_padded = true};
}

tn_status float_twin_new(tn_model **out, const tn_model *model) {
    TRY(tn_model_clone(out, model));
    model_remove_quantizers(*out);
    return TN_OK;
}
