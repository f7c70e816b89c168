/* Weight clustering, or weight sharing (Han et al., 2016): gives each selected tensor a codebook.
 */
#include "model/cluster.h"

#include <string.h>

#include "backend/codebook.h"
#include "base/options.h"
#include "base/random.h"
#include "constrain/centroids.h"
#include "constrain/selection.h"
#include "model/constraints.h"

static const tn_cluster_options DEFAULTS = {.size = sizeof DEFAULTS, .clusters = 16};

void tn_cluster_options_init(tn_cluster_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

tn_status model_renew_codebook(const tn_model *model, parameter *p) {
    if (!p->info.clusters || codebook_is_current(p))
        return TN_OK;
    codebook *book;
    TRY(codebook_find(&book, p, codebook_room(p, p->info.clusters)));
    if (book) {
        codebook_attach(p, book);
        return TN_OK;
    }
    context_log(model->context, TN_LOG_WARNING,
                "%s: \"%s\" was changed and has more than %zu values now, so it is no longer "
                "clustered",
                model->label, p->info.name, p->info.clusters);
    store_set_clusters(p, 0);
    return TN_OK;
}

tn_prune_options cluster_patterns(const tn_cluster_options *options) {
    return (tn_prune_options){.include = options->include,
                              .include_count = options->include_count,
                              .exclude = options->exclude,
                              .exclude_count = options->exclude_count,
                              .embeddings = true};
}

/* Of pruning's reasons to pass over a weight, only these two hold for clusters. */
bool cluster_selects(const parameter *p, const tn_prune_options *patterns) {
    if (!parameter_is_prunable(p) || !p->info.survivors)
        return false;
    const char *reason = selection_dense_reason(p, patterns);
    return !reason || (reason == p->info.dense_reason && !p->info.fixed_reason && !p->info.locked &&
                       !strstr(reason, "depthwise"));
}

static tn_status check_tensor(const tn_model *model, const parameter *p, size_t clusters) {
    if (codebook_room(p, clusters) < 2)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s: \"%s\" is pruned and zero counts as one of its values, so it needs at "
                    "least 3 clusters",
                    model->label, p->info.name);
    return parameter_require_finite(model, p);
}

static tn_status check_selection(const tn_model *model, const tn_prune_options *patterns,
                                 size_t clusters) {
    TRY(selection_check(&model->store, patterns));
    bool any = false;
    for (size_t i = 0; clusters && i < model->store.count; i++)
        if (cluster_selects(model->store.items[i], patterns)) {
            TRY(check_tensor(model, model->store.items[i], clusters));
            any = true;
        }
    if (clusters && !any)
        return FAIL(TN_ERROR_MISMATCH,
                    "%s: nothing to cluster: it has no float weights but those that are excluded, "
                    "fixed, locked or depthwise",
                    model->label);
    return TN_OK;
}

static tn_status choose_book(codebook **out, const parameter *p, const tn_cluster_options *o) {
    size_t room = codebook_room(p, o->clusters);
    TRY(codebook_read(out, p, WHOLE_TENSOR, room));
    if (*out)
        return TN_OK;
    TRY(codebook_new(out, p, WHOLE_TENSOR, room));
    centroid_request request = {.values = p->values,
                                .count = p->info.survivors,
                                .method = o->centroids,
                                .key = random_bits(o->seed, name_hash(p->info.name)),
                                .by_sign = p->positions != NULL};
    tn_status status = centroids_choose(&request, (*out)->centroids, room);
    if (status != TN_OK)
        codebook_free(*out);
    return status;
}

tn_status tn_model_cluster(tn_model *model, const tn_cluster_options *options) {
    REQUIRE_ARGUMENT(model);
    tn_cluster_options o = DEFAULTS;
    TRY(options_read(&o, sizeof o, options, "tn_cluster_options"));
    if (o.clusters == 1 || o.clusters > TN_MAX_CLUSTERS)
        return FAIL(TN_ERROR_ARGUMENT, "a tensor takes from 2 to %d clusters, not %zu",
                    TN_MAX_CLUSTERS, o.clusters);
    if ((unsigned)o.centroids > TN_CENTROIDS_RANDOM)
        return FAIL(TN_ERROR_ARGUMENT, "unknown way to choose centroids: %d", o.centroids);
    tn_prune_options patterns = cluster_patterns(&o);
    TRY(check_selection(model, &patterns, o.clusters));
    for (size_t i = 0; i < model->store.count; i++) {
        parameter *p = model->store.items[i];
        if (!cluster_selects(p, &patterns))
            continue;
        codebook *book = NULL;
        if (o.clusters)
            TRY(choose_book(&book, p, &o));
        store_set_clusters(p, o.clusters);
        if (book)
            codebook_attach(p, book);
    }
    return TN_OK;
}
