/* `thinnet eval`: loads a model and its data for tn_job_evaluate(). */
#include "session/data_options.h"
#include "session/job_request.h"

static outcome run(session *s) {
    const command_line *c = s->arguments;
    if (!data_is_given(c))
        return REFUSE("eval needs --data PATH");
    TRY(training_check_flags(c));
    TRY(session_load_runnable_model(s, c->operands[0]));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_evaluate(&s->job, s->model, &r.options));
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
