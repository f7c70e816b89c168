#include "jobs/needs.h"

#include "jobs/summary.h"

static phrase as_version(int minor) {
    return phrase_format("1.%d", minor);
}

void summary_add_needs(tn_job *job) {
    const runtime_needs *needs = &job->history.needs;
    if (!needs->opset)
        return;
    phrase faster = {""};
    if (needs->fast_from > needs->loads_from)
        faster = phrase_format(", and %s or later for its fast kernels",
                               as_version(needs->fast_from).text);
    SUMMARY_LINE(job, "The model needs opset %d: ONNX Runtime %s or later%s.", needs->opset,
                 as_version(needs->loads_from).text, faster.text);
}

void put_needs(json_t *object, const tn_job *job) {
    const runtime_needs *needs = &job->history.needs;
    if (!needs->opset)
        return;
    json_t *entry = put_object(object, "needs");
    put_count(entry, "opset", (uint64_t)needs->opset);
    put_text(entry, "onnxruntime", as_version(needs->loads_from).text);
    put_text(entry, "onnxruntime_for_speed", as_version(needs->fast_from).text);
}
