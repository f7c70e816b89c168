/* `thinnet cluster`: the flags as options of tn_job_cluster(). */
#include "session/job_request.h"

static tn_cluster_options cluster_options(const command_line *c) {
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

static outcome run(session *s) {
    tn_cluster_options method = cluster_options(s->arguments);
    TRY(tuning_load(s));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_cluster(&s->job, s->model, &method, &r.options));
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
