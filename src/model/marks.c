/* Marks a tensor as fixed, locked or learned. An ONNX file does not say whether its framework would
 * train a tensor, so an exporter tells it here. */
#include <thinnet/parameter.h>

#include "model/classify.h"
#include "model/fixed.h"

static tn_status find(parameter **out, tn_model *model, const char *name) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(name);
    const tn_parameter_info *info = tn_model_find_parameter(model, name);
    return model_find_parameter(out, model, name, info ? info->count : 0);
}

tn_status tn_model_fix(tn_model *model, const char *name) {
    parameter *p;
    TRY(find(&p, model, name));
    parameter_fix(p, p->info.fixed_reason ? p->info.fixed_reason : "a tensor marked as fixed");
    return TN_OK;
}

tn_status tn_model_lock(tn_model *model, const char *name) {
    parameter *p;
    TRY(find(&p, model, name));
    parameter_lock(p);
    return TN_OK;
}

tn_status tn_model_mark_learned(tn_model *model, const char *name) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(name);
    edge *e = graph_find_edge(model->graph, name);
    bool was_constant = e && !e->parameter;
    if (e)
        TRY(model_mark_learned(model, e));
    if (!e || !e->parameter)
        return FAIL(TN_ERROR_ARGUMENT, "%s has no float initializer \"%s\" that could train",
                    model->label, name);
    return was_constant ? model_graph_changed(model) : TN_OK;
}
