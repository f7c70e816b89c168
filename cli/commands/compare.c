#include "data.h"
#include "output.h"
#include "request.h"

static outcome run(job *work) {
    const call *c = work->call;
    if (!data_is_given(c))
        return REFUSE("compare needs --data PATH; labels are optional");
    TRY(training_check_flags(c));
    TRY(job_load_runnable_model(work, c->operands[0]));
    CHECK(tn_model_load(&work->other, work->context, c->operands[1]));
    TRY(output_check_model(c, work->other));
    request r;
    TRY(request_prepare(&r, work));
    return request_finish(&r, work,
                          tn_job_compare(&work->done, work->model, work->other, &r.options));
}

const command command_compare = {
    .name = "compare",
    .bit = COMPARE,
    .usage = "ORIGINAL OTHER --data D",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Measure how far any model is from an original; labels are optional",
    .example = "net.onnx int8.onnx --data photos/",
    .run = run,
};
