/* `thinnet compress`: the flags as options of tn_job_compress(). */
#include "session/job_request.h"
#include "system/clock.h"

static outcome run(session *s) {
    const command_line *c = s->arguments;
    double started = seconds_now();
    if (!given(c, FLAG_DATA) && !given(c, FLAG_TRAIN))
        return REFUSE("compress needs --data PATH or --train PATH");
    TRY(training_check_flags(c));
    TRY(session_load_runnable_model(s, c->operands[0]));
    request r;
    TRY(request_prepare(&r, s));

    tn_compress_method method;
    tn_compress_method_init(&method, sizeof method);
    method.goal = (tn_goal)integer_or(c, FLAG_GOAL, method.goal);
    method.max_drop = number_or(c, FLAG_MAX_DROP, method.max_drop);
    method.time_limit = number_or(c, FLAG_TIME_LIMIT, method.time_limit);
    method.effort = number_or(c, FLAG_EFFORT, method.effort);
    method.seconds_spent = seconds_now() - started;
    return request_finish(&r, s, tn_job_compress(&s->job, s->model, &method, &r.options));
}

const command command_compress = {
    .name = "compress",
    .bit = COMPRESS,
    .usage = "MODEL --data D --max-drop POINTS -o OUT",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Find the smallest or the fastest model within a budget of accuracy",
    .example = "net.onnx --data mnist/ --max-drop 1 -o small.onnx --report small.html",
    .run = run,
};
