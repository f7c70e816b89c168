#include "data.h"
#include "request.h"

static outcome run(job *work) {
    const call *c = work->call;
    if (!data_is_given(c))
        return REFUSE("eval needs --data PATH");
    TRY(training_check_flags(c));
    TRY(job_load_runnable_model(work, c->operands[0]));
    request r;
    TRY(request_prepare(&r, work));
    return request_finish(&r, work, tn_job_evaluate(&work->done, work->model, &r.options));
}

const command command_eval = {
    .name = "eval",
    .bit = EVAL,
    .usage = "MODEL --data D",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Measure loss and accuracy, or the error of a regression",
    .example = "net.onnx --data mnist/ --mean 0.1307 --std 0.3081",
    .run = run,
};
