#include "request.h"

static tn_cluster_options cluster_options(const call *c) {
    tn_cluster_options options;
    tn_cluster_options_init(&options, sizeof options);
    options.clusters = integer_or(c, FLAG_CLUSTERS, options.clusters);
    options.centroids = (tn_centroids)integer_or(c, FLAG_CENTROIDS, options.centroids);
    options.seed = integer_or(c, FLAG_SEED, options.seed);
    options.include = c->values[FLAG_INCLUDE].texts;
    options.include_count = c->values[FLAG_INCLUDE].text_count;
    options.exclude = c->values[FLAG_EXCLUDE].texts;
    options.exclude_count = c->values[FLAG_EXCLUDE].text_count;
    return options;
}

static outcome run(job *work) {
    tn_cluster_options method = cluster_options(work->call);
    TRY(tuning_load(work));
    request r;
    TRY(request_prepare(&r, work));
    return request_finish(&r, work, tn_job_cluster(&work->done, work->model, &method, &r.options));
}

const command command_cluster = {
    .name = "cluster",
    .bit = CLUSTER,
    .usage = "MODEL --data D --clusters K -o OUT",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Keep each tensor to a few distinct values while fine-tuning",
    .example = "net.onnx --data mnist/ --clusters 16 --packed -o small.onnx",
    .run = run,
};
