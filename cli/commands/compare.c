/* `thinnet compare`: loads two models for tn_job_compare(). */
#include "session/data_options.h"
#include "session/job_request.h"
#include "session/output_files.h"

static outcome run(session *s) {
    const command_line *c = s->arguments;
    if (!data_is_given(c))
        return REFUSE("compare needs --data PATH; labels are optional");
    TRY(training_check_flags(c));
    TRY(session_load_runnable_model(s, c->operands[0]));
    CHECK(tn_model_load(&s->other, s->context, c->operands[1]));
    TRY(output_check_model(c, s->other));
    request r;
    TRY(request_prepare(&r, s));
    return request_finish(&r, s, tn_job_compare(&s->job, s->model, s->other, &r.options));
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
