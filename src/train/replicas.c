#include "train/replicas.h"

#include "base/checked.h"
#include "base/digest.h"
#include "base/group.h"
#include "base/memory.h"
#include "model/quantizers.h"

typedef struct likeness {
    uint32_t form, values;
} likeness;

static const tn_quantizer *fixed_range(const edge *e) {
    bool is_fixed = edge_is_quantized(e) && e->quantizer->settings.range == TN_RANGE_FIXED;
    return is_fixed ? &e->quantizer->settings : NULL;
}

static likeness likeness_of(const tn_model *model) {
    likeness own = {0};
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *p = model->store.items[i];
        own.form = DIGEST_NUMBERS(own.form, (double)p->info.count, (double)p->info.survivors,
                                  (double)p->info.clusters, parameter_trains(p));
        if (p->positions)
            own.form = digest_bytes(own.form, p->positions, p->info.survivors * sizeof(uint32_t));
        own.values = digest_bytes(own.values, p->values, p->info.survivors * sizeof(float));
    }
    for (size_t i = 0; i < model->graph->edges.count; i++) {
        const tn_quantizer *q = fixed_range(model->graph->edges.items[i]);
        if (!q)
            continue;
        own.form = DIGEST_NUMBERS(own.form, (double)i, (double)q->channels, q->lowest, q->highest);
        own.values = digest_bytes(own.values, q->scale, q->channels * sizeof *q->scale);
        own.values = digest_bytes(own.values, q->zero_point, q->channels * sizeof *q->zero_point);
    }
    return own;
}

static size_t most_channels(const graph *g) {
    size_t most = 0;
    for (size_t i = 0; i < g->edges.count; i++)
        if (fixed_range(g->edges.items[i]))
            most = MAX(most, fixed_range(g->edges.items[i])->channels);
    return most;
}

static tn_status take_range(tn_model *model, edge *e, float *scale, int32_t *zero_point) {
    tn_quantizer q = *fixed_range(e);
    q.scale = memcpy(scale, q.scale, q.channels * sizeof *scale);
    q.zero_point = memcpy(zero_point, q.zero_point, q.channels * sizeof *zero_point);
    TRY(group_broadcast(model->context, scale, q.channels * sizeof *scale));
    TRY(group_broadcast(model->context, zero_point, q.channels * sizeof *zero_point));
    return model_set_quantizer(model, e, &q);
}

static tn_status take_values(tn_model *model) {
    for (size_t i = 0; i < model->store.count; i++) {
        parameter *p = model->store.items[i];
        TRY(group_broadcast(model->context, parameter_edit(p),
                            p->info.survivors * sizeof *p->values));
    }
    size_t channels = most_channels(model->graph);
    float *scale = mem_alloc(channels, sizeof *scale);
    int32_t *zero_point = mem_alloc(channels, sizeof *zero_point);
    tn_status status = scale && zero_point ? TN_OK : TN_ERROR_MEMORY;
    status = group_agree(model->context, TOPIC_MODEL, status);
    for (size_t i = 0; i < model->graph->edges.count && status == TN_OK && scale && zero_point; i++)
        if (fixed_range(model->graph->edges.items[i]))
            status =
                group_agree(model->context, TOPIC_MODEL,
                            take_range(model, model->graph->edges.items[i], scale, zero_point));
    mem_free(scale);
    mem_free(zero_point);
    return status;
}

tn_status replicas_align(tn_model *model) {
    const tn_context *context = model->context;
    likeness own = likeness_of(model);
    TRY(group_meet(context, TOPIC_MODEL, TN_OK, &own, sizeof own));
    const likeness *leader = group_note(context, 0);
    int differing = 0;
    for (int rank = 1; rank < context->ranks.count; rank++) {
        const likeness *other = group_note(context, rank);
        if (other->form != leader->form)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: rank %d has other parameters, masks or quantizers than rank 0; all "
                        "need the same model, data, options and kind of processor",
                        model->label, rank);
        differing = other->values != leader->values ? rank : differing;
    }
    if (!differing)
        return TN_OK;
    context_log(context, TN_LOG_NOTE,
                "%s: rank %d has other weights or ranges than rank 0, so all take those of rank 0",
                model->label, differing);
    return take_values(model);
}
