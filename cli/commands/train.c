#include "request.h"

static outcome run(job *work) {
    TRY(tuning_load(work));
    request r;
    TRY(request_prepare(&r, work));
    return request_finish(&r, work, tn_job_train(&work->done, work->model, &r.options));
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
