/* `thinnet train`: loads a model and its data for tn_job_train(). */
#include "session/job_request.h"

static outcome run(session *s) {
    TRY(tuning_load(s));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_train(&s->job, s->model, &r.options));
}

const command command_train = {
    .name = "train",
    .bit = TRAIN,
    .usage = "MODEL --data D -o OUT",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Train or fine-tune a model; what is pruned stays so",
    .example = "net.onnx --data photos/ --epochs 5 --augment flip -o tuned.onnx",
    .run = run,
};
