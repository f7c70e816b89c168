#include "jobs/history.h"

#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "data/sample_shape.h"

void history_release(history *past) {
    tn_inspection_free(past->before.structure);
    tn_inspection_free(past->after.structure);
    tn_batch_free(past->example);
    mem_free(past->attempts);
    mem_free(past->path);
}

void history_mark(milestone *end, tn_model *model, const tn_shape *input_shape,
                  const figures *found) {
    tn_inspection_free(end->structure);
    *end = (milestone){*found};
    tn_inspect_options options;
    tn_inspect_options_init(&options, sizeof options);
    options.layers_only = true;
    tn_shape sample;
    if (model_open_shape(model, input_shape, &sample))
        options.input_shape = &sample;
    (void)tn_inspection_new(&end->structure, model, &options);
}

static moment blend(moment a, moment b, double share_of_b) {
    return (moment){a.step + share_of_b * (b.step - a.step),
                    a.loss + share_of_b * (b.loss - a.loss),
                    a.accuracy + share_of_b * (b.accuracy - a.accuracy),
                    a.sparsity + share_of_b * (b.sparsity - a.sparsity)};
}

static void curve_add(curve *line, moment now) {
    if (line->gathered < line->stride) {
        moment *last = &line->points[line->count - 1];
        *last = blend(*last, now, 1 / (double)++line->gathered);
        return;
    }
    line->stride = MAX(line->stride, 1);
    if (line->count == CURVE_POINTS) {
        line->count /= 2;
        line->stride *= 2;
        for (size_t i = 0; i < line->count; i++)
            line->points[i] = blend(line->points[2 * i], line->points[2 * i + 1], 0.5);
    }
    line->points[line->count++] = now;
    line->gathered = 1;
}

void history_add_step(history *past, double loss, double accuracy, double sparsity) {
    curve_add(&past->training, (moment){(double)++past->steps, loss, accuracy, sparsity});
}

void history_add_progress(history *past, const tn_fit_progress *now) {
    const tn_trainer_state *state = now->trainer;
    if (!past->steps)
        past->steps = past->resumed_steps = (uint64_t)(now->step - (now->event == TN_FIT_STEP));
    if (now->event == TN_FIT_STEP)
        history_add_step(past, state->batch.loss, state->batch.accuracy, state->sparsity);
    if (now->validation)
        curve_add(&past->validation, (moment){(double)past->steps, now->validation->loss,
                                              now->validation->accuracy, NAN});
}

tn_status history_add_attempt(history *past, const attempt *tried) {
    TRY(mem_reserve(&past->attempts, &past->attempt_capacity, past->attempt_count + 1,
                    sizeof *past->attempts));
    past->attempts[past->attempt_count++] = *tried;
    return TN_OK;
}

tn_status history_set_path(history *past, const tn_path_point *path, size_t count) {
    TRY(mem_reserve(&past->path, &past->path_capacity, count, sizeof *path));
    for (past->path_count = 0; past->path_count < count; past->path_count++)
        past->path[past->path_count] = path[past->path_count];
    return TN_OK;
}
