/* Which weights tn_model_cluster() takes. */
#ifndef MODEL_CLUSTER_H
#define MODEL_CLUSTER_H

#include <thinnet/cluster.h>
#include <thinnet/prune.h>

#include "backend/store.h"

tn_prune_options cluster_patterns(const tn_cluster_options *options);
bool cluster_selects(const parameter *p, const tn_prune_options *patterns);

#endif
