#include "train/snapshot.h"

#include "backend/codebook.h"
#include "base/memory.h"

tn_status snapshot_view(tn_snapshot **out, const tn_model *model) {
    tn_snapshot *snapshot = mem_alloc(1, sizeof *snapshot);
    *out = NULL;
    if (!snapshot)
        return TN_ERROR_MEMORY;
    snapshot->unmet_sparsity = model->unmet_sparsity;
    snapshot->model = (uintptr_t)model;
    snapshot->revision = model->revision;
    snapshot->count = model->store.count;
    snapshot->saved = region_alloc(&snapshot->memory, snapshot->count, sizeof *snapshot->saved);
    if (!snapshot->saved) {
        tn_snapshot_free(snapshot);
        return TN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < snapshot->count; i++) {
        const parameter *p = model->store.items[i];
        snapshot->saved[i] =
            (parameter){.info = p->info, .positions = p->positions, .values = p->values};
    }
    *out = snapshot;
    return TN_OK;
}

tn_status snapshot_own(tn_snapshot *snapshot) {
    region *memory = &snapshot->memory;
    for (parameter *p = snapshot->saved; p < snapshot->saved + snapshot->count; p++) {
        size_t survivors = p->info.survivors;
        bool masked = p->positions != NULL;
        p->info.name = region_copy_text(memory, p->info.name);
        p->values = region_copy(memory, p->values, survivors, sizeof *p->values);
        if (masked)
            p->positions = region_copy(memory, p->positions, survivors, sizeof *p->positions);
        if (!p->info.name || !p->values || (masked && !p->positions))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

tn_status tn_snapshot_new(tn_snapshot **out, const tn_model *model) {
    REQUIRE_ARGUMENT(out);
    REQUIRE_ARGUMENT(model);
    TRY(snapshot_view(out, model));
    tn_status status = snapshot_own(*out);
    if (status != TN_OK) {
        tn_snapshot_free(*out);
        *out = NULL;
    }
    return status;
}

void tn_snapshot_free(tn_snapshot *snapshot) {
    if (!snapshot)
        return;
    region_release(&snapshot->memory);
    mem_free(snapshot);
}

static tn_status check_fit(const tn_model *model, const tn_snapshot *snapshot) {
    REQUIRE_ARGUMENT(model);
    REQUIRE_ARGUMENT(snapshot);
    if (snapshot->model == (uintptr_t)model && snapshot->revision < model->rescaled_at)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s has had its input standardized since the snapshot, whose first layer no "
                    "longer fits; keep a clone in place of a snapshot",
                    model->label);
    for (size_t i = 0; i < snapshot->count; i++) {
        const tn_parameter_info *saved = &snapshot->saved[i].info;
        const parameter *p = store_find(&model->store, saved->name);
        if (!p || !shape_equal(&p->info.shape, &saved->shape))
            return FAIL(TN_ERROR_MISMATCH, "%s has no parameter \"%s\" of the snapshot's shape %s",
                        model->label, saved->name, shape_text(&saved->shape).text);
    }
    if (model->store.count != snapshot->count)
        return FAIL(TN_ERROR_MISMATCH, "%s has %zu parameters, and the snapshot %zu", model->label,
                    model->store.count, snapshot->count);
    return TN_OK;
}

tn_status tn_model_restore(tn_model *model, const tn_snapshot *snapshot) {
    TRY(check_fit(model, snapshot));
    for (size_t i = 0; i < snapshot->count; i++) {
        const parameter *saved = &snapshot->saved[i];
        parameter *p = store_find(&model->store, saved->info.name);
        store_set_clusters(p, 0);
        TRY(store_set_mask(&model->store, p, saved->positions, saved->info.survivors));
        model->backend->upload(model->backend, parameter_edit(p), saved->values,
                               saved->info.survivors * sizeof *p->values);
        store_set_clusters(p, saved->info.clusters);
    }
    model->unmet_sparsity = snapshot->unmet_sparsity;
    return TN_OK;
}

/* The mask may be newer than the clusters, and its zero then takes the place of one. */
static tn_status rewind_clusters(parameter *p, size_t clusters) {
    store_set_clusters(p, clusters);
    codebook *book = NULL;
    if (clusters)
        TRY(codebook_find(&book, p, clusters));
    if (book)
        codebook_attach(p, book);
    return TN_OK;
}

tn_status tn_model_rewind(tn_model *model, const tn_snapshot *snapshot) {
    TRY(check_fit(model, snapshot));
    for (size_t i = 0; i < snapshot->count; i++) {
        const parameter *saved = &snapshot->saved[i];
        parameter *p = store_find(&model->store, saved->info.name);
        float *dense = mem_alloc_aligned(p->info.count, sizeof *dense);
        if (!dense)
            return TN_ERROR_MEMORY;
        parameter_spread(saved, saved->values, dense);
        parameter_assign(p, dense);
        mem_free(dense);
        TRY(rewind_clusters(p, saved->info.clusters));
    }
    return TN_OK;
}
