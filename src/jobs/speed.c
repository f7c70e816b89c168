#include "jobs/speed.h"

#include "data/sample_shape.h"
#include "jobs/passing.h"
#include "model/runtime_cost.h"
#include "model/survey.h"

/* The cost model cannot tell less apart. */
static const double LEAST_FACTOR = 1.1;

tn_status speed_note_example(tn_job *job, const tn_batch *batch) {
    tn_batch **example = &job->history.example;
    if (*example)
        return TN_OK;
    TRY(tn_batch_new(example));
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        tn_tensor sketch = *tn_batch_tensor(batch, i);
        sketch.data = job; /* Never read, but a batch takes no NULL. */
        TRY(tn_batch_set(*example, tn_batch_name(batch, i), &sketch));
    }
    return TN_OK;
}

static tn_status estimate(priced_call *out, const tn_model *model, const tn_batch *example) {
    runtime_cost c;
    tn_status status = runtime_cost_open(&c, model, example);
    if (status == TN_OK)
        *out = (priced_call){
            runtime_model_time(&c), runtime_model_work(&c), c.batch, c.tokens, c.decodes,
            c.machine.has_vnni};
    runtime_cost_release(&c);
    return status;
}

tn_status speed_estimate(milestone *end, const tn_job *job, const tn_model *model) {
    if (job_front_is_idle(job))
        return TN_OK;
    tn_batch *sketch = NULL;
    tn_shape shape;
    tn_status status = TN_OK;
    if (!job->history.example && model_open_shape(model, job->options.input_shape, &shape))
        status = model_sketch_inputs(&sketch, model, 0, &shape);
    if (status == TN_OK)
        status = estimate(&end->call, model, sketch ? sketch : job->history.example);
    tn_batch_free(sketch);
    /* A model can be pruned without data, though its sizes are open or it cannot be run. */
    return status == TN_ERROR_MEMORY ? status : TN_OK;
}

/* For each sample, as two files may fix different batches. 0 if it is not known. */
static double speedup_of(const tn_job *job) {
    const priced_call *before = &job->history.before.call, *after = &job->history.after.call;
    if (!before->seconds || !after->seconds)
        return 0;
    return before->seconds / (double)before->batch / after->seconds * (double)after->batch;
}

static phrase as_call(const priced_call *call) {
    if (call->decodes)
        return phrase_format("when decoding");
    if (call->tokens)
        return phrase_format("on %s", as_count_of((uint64_t)call->tokens, "token").text);
    return phrase_format("at batch %s", as_count((uint64_t)call->batch).text);
}

static const char *processor_of(const priced_call *call) {
    return call->has_vnni ? "with VNNI" : "without VNNI";
}

phrase speed_describe(const tn_job *job) {
    const priced_call *call = &job->history.after.call;
    double speedup = speedup_of(job);
    if (!speedup && job_front_is_idle(job))
        return phrase_format("not known");
    if (!speedup)
        return phrase_format("not known without --data or --input-shape");
    phrase change = speedup >= LEAST_FACTOR ? phrase_format("%s as fast", as_factor(speedup).text)
                    : 1 / speedup >= LEAST_FACTOR
                        ? phrase_format("%s as slow", as_factor(1 / speedup).text)
                        : phrase_format("as fast as before");
    bool is_partial = job->passing && job->passing->parts.has_back_layers;
    return phrase_format("%sabout %s %s, as estimated for a CPU %s",
                         is_partial ? "the part that runs here is " : "", change.text,
                         as_call(call).text, processor_of(call));
}

static void put_work(json_t *object, const runtime_work *work) {
    for (runtime_unit unit = 0; unit < UNIT_COUNT; unit++)
        if (work->of[unit] > 0)
            put_number(object, runtime_unit_name(unit), work->of[unit]);
}

void put_speed(json_t *object, const tn_job *job) {
    const priced_call *before = &job->history.before.call, *after = &job->history.after.call;
    if (!speedup_of(job)) {
        json_object_set_new(object, "speed", json_null());
        return;
    }
    json_t *speed = put_object(object, "speed");
    put_number(speed, "speedup", speedup_of(job));
    put_number(speed, "before_seconds", before->seconds);
    put_number(speed, "after_seconds", after->seconds);
    put_count(speed, "batch", (uint64_t)after->batch);
    put_count(speed, "tokens", (uint64_t)after->tokens);
    put_bool(speed, "decodes", after->decodes);
    put_text(speed, "processor", processor_of(after));
    if (job->kind == JOB_COMPARE)
        put_work(put_object(speed, "work"), &after->work);
}
