/* Weight clustering: a tensor keeps to a few distinct values, its centroids. Any trainer then
 * trains the centroids and moves weights between them, and files, clones and snapshots keep the
 * constraint. `clusters` in tn_parameter_info shows it. */
#ifndef THINNET_CLUSTER_H
#define THINNET_CLUSTER_H

#include <thinnet/parameter.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TN_MAX_CLUSTERS 256

/* How the centroids are first chosen. All but the first are TFMOT's. */
typedef enum tn_centroids {
    TN_CENTROIDS_KMEANS = 0,           /* The next one, refined by Lloyd's algorithm. */
    TN_CENTROIDS_KMEANS_PLUS_PLUS = 1, /* Weights, drawn so that they lie apart. */
    TN_CENTROIDS_LINEAR = 2,           /* Evenly spaced over the weights' range. */
    TN_CENTROIDS_DENSITY = 3,          /* Evenly spaced over their distribution. */
    TN_CENTROIDS_RANDOM = 4            /* Uniform over their range. */
} tn_centroids;

typedef struct tn_cluster_options {
    size_t size;
    /* Distinct values in each tensor, from 2; default 16. A pruned tensor keeps its zeros, which
     * count as one value, and needs at least 3. 0 lifts the constraint and leaves the values. */
    size_t clusters;
    tn_centroids centroids;
    uint64_t seed;

    /* All weights and embeddings are selected, except fixed ones and depthwise kernels. These
     * patterns add and remove others, as those of tn_prune_options do. */
    const char *const *include;
    size_t include_count;
    const char *const *exclude;
    size_t exclude_count;
} tn_cluster_options;

TN_API void tn_cluster_options_init(tn_cluster_options *options, size_t size);

/* Moves each selected weight to its nearest centroid, at once. A tensor that has few enough values
 * already keeps them. */
TN_API tn_status tn_model_cluster(tn_model *model, const tn_cluster_options *options);

#ifdef __cplusplus
}
#endif
#endif
