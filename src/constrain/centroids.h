/* Chooses the first centroids of a clustered tensor: by k-means (Lloyd's algorithm from k-means++
 * seeds), by k-means++ alone, evenly spaced, by density or at random. */
#ifndef CONSTRAIN_CENTROIDS_H
#define CONSTRAIN_CENTROIDS_H

#include <thinnet/cluster.h>

typedef struct centroid_request {
    const float *values; /* Finite, and more than there are centroids. */
    size_t count;
    tn_centroids method;
    uint64_t key;
    /* For a pruned tensor: negative and positive values get centroids of their own, by their
     * shares, so that none is lost in the gap between them. */
    bool by_sign;
} centroid_request;

/* Writes `count` of them, at least 2, in any order. */
tn_status centroids_choose(const centroid_request *request, float *centroids, size_t count);

#endif
