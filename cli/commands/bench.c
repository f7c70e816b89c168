/* `thinnet bench`: times inference or a training step on random inputs. */
#include "results/elements.h"
#include "results/profile.h"
#include "session/model_inputs.h"
#include "session/training_options.h"
#include "system/clock.h"
#include "system/memory.h"
#include "terminal/console.h"
#include "terminal/print.h"
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* A phase lasts for at least so many steps, and at least so long. */
typedef struct phase {
    size_t steps;
    double seconds;
} phase;

static const phase WARM_UP = {2, 0.3}, TIMED = {5, 2};

typedef struct timings {
    double *seconds; /* Sorted. */
    size_t count;
} timings;

static bool is_real(tn_dtype dtype) {
    return dtype == TN_FLOAT32 || dtype == TN_FLOAT16 || dtype == TN_FLOAT64;
}

/* Integers stay below the rows of every embedding, and a mask lets everything through. */
static uint64_t integer_limit(const tn_model *model, const tn_port *input) {
    if (strcasestr(input->name, "mask"))
        return 0;
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < tn_model_parameter_count(model); i++) {
        const tn_parameter_info *info = tn_model_parameter(model, i);
        if (info->kind == TN_PARAMETER_EMBEDDING)
            limit = MIN(limit, (uint64_t)info->shape.dims[0]);
    }
    return limit == UINT64_MAX && tn_dtype_size(input->dtype) > 1 ? 2 : limit;
}

/* The session frees its tensors' elements, so it gets copies of those that the library supplies. */
static outcome keep_supplied(session *s, tn_batch *all) {
    size_t drawn = tn_batch_tensor_count(s->tensors);
    for (size_t i = 0; i < drawn; i++)
        CHECK(tn_batch_set(all, tn_batch_name(s->tensors, i), tn_batch_tensor(s->tensors, i)));
    CHECK(tn_model_supply_inputs(s->model, all));
    for (size_t i = drawn; i < tn_batch_tensor_count(all); i++) {
        tn_tensor copy = *tn_batch_tensor(all, i);
        size_t bytes = tn_shape_count(&copy.shape) * tn_dtype_size(copy.dtype);
        copy.data = memcpy(allocate(bytes + 1, 1), copy.data, bytes);
        TRY(session_keep_tensor(s, tn_batch_name(all, i), &copy));
    }
    return DONE;
}

static outcome supply_inputs(session *s) {
    tn_batch *all;
    CHECK(tn_batch_new(&all));
    outcome result = keep_supplied(s, all);
    tn_batch_free(all);
    return result;
}

static outcome draw_inputs(session *s, int64_t batch, uint64_t *seed) {
    tn_shape sample, shape;
    bool has_sample = inputs_open_shape(s->arguments, s->model, &sample);
    for (size_t i = 0; i < tn_model_input_count(s->model); i++) {
        const tn_port *input = tn_model_input(s->model, i);
        if (tn_model_supplies_input(s->model, i))
            continue;
        if (!port_shape(input, batch, has_sample ? &sample : NULL, &shape))
            return FAIL("the input \"%s\" is %s, and --input-shape does not settle that",
                        input->name, as_shape(&input->shape).text);
        tn_tensor drawn = elements_draw(input->dtype, &shape, integer_limit(s->model, input), seed);
        TRY(session_keep_tensor(s, input->name, &drawn));
    }
    return supply_inputs(s);
}

static bool output_shape(const session *s, const tn_port *output, int64_t batch, tn_shape *shape) {
    for (size_t i = 0; i < s->inspection->layer_count; i++) {
        *shape = s->inspection->layers[i]->shape;
        if (shape->rank >= 0 && strcmp(s->inspection->layers[i]->output, output->name) == 0)
            return true;
    }
    return port_shape(output, batch, NULL, shape);
}

/* A label for a row of scores, and otherwise a number for each element. */
static outcome draw_target(session *s, const char *name, tn_shape shape, uint64_t *seed,
                           tn_loss_kind *kind) {
    bool has_scores = shape.rank == 2 && shape.dims[1] > 1;
    *kind = has_scores ? TN_LOSS_CROSS_ENTROPY : TN_LOSS_MEAN_SQUARED_ERROR;
    shape.rank -= has_scores;
    tn_tensor drawn =
        elements_draw(has_scores ? TN_INT64 : TN_FLOAT32, &shape, (uint64_t)shape.dims[1], seed);
    return session_keep_tensor(s, name, &drawn);
}

static outcome prepare_training(session *s, int64_t batch, uint64_t *seed) {
    size_t count = tn_model_output_count(s->model), first = tn_model_main_output(s->model);
    for (size_t i = 0; i < count; i++) {
        const tn_port *output = tn_model_output(s->model, (first + i) % count);
        if (i > 0 && !is_real(output->dtype))
            continue;
        tn_shape shape;
        if (!output_shape(s, output, batch, &shape))
            return FAIL("the shape of the output \"%s\" is not known", output->name);
        tn_loss_options loss;
        tn_loss_options_init(&loss, sizeof loss);
        loss.tensor = output->name;
        TRY(draw_target(s, output->name, shape, seed, &loss.kind));
        TRY(i ? outcome_of(tn_trainer_add_loss(s->trainer, &loss))
              : training_new_trainer(s, loss.kind));
    }
    return DONE;
}

static int by_size(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static outcome repeat(session *s, phase length, timings *times) {
    times->count = 0;
    size_t capacity = 0;
    for (double start = seconds_now();
         times->count < length.steps || seconds_now() - start < length.seconds;) {
        if (times->count == capacity) {
            capacity = 2 * capacity + 1024;
            times->seconds = reallocate(times->seconds, capacity, sizeof *times->seconds);
        }
        const tn_batch *outputs;
        double before = seconds_now();
        CHECK(s->trainer ? tn_trainer_step(s->trainer, s->tensors, NULL)
                         : tn_model_run(s->model, s->tensors, &outputs));
        times->seconds[times->count++] = seconds_now() - before;
    }
    if (times->count)
        qsort(times->seconds, times->count, sizeof *times->seconds, by_size);
    return DONE;
}

/* getrusage() also counts what the parent process held when it forked, so it comes second. */
static uint64_t peak_resident_bytes(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    uint64_t kibibytes = (uint64_t)usage.ru_maxrss;
    FILE *status = fopen("/proc/self/status", "r");
    if (status) {
        char line[256];
        while (fgets(line, sizeof line, status))
            if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
                kibibytes = strtoull(line + strlen("VmHWM:"), NULL, 10);
        fclose(status);
    }
    return kibibytes * 1024;
}

static void print_result(const session *s, uint64_t batch, const timings *times,
                         const tn_profile *profile) {
    const tn_inspection *found = s->inspection;
    bool trains = s->trainer != NULL;
    const tn_kernel_use *const *kernels =
        trains ? found->training_kernels : found->inference_kernels;
    size_t kernel_count = trains ? found->training_kernel_count : found->inference_kernel_count;
    const double *sorted = times->seconds;
    double median_ms = 500 * (sorted[(times->count - 1) / 2] + sorted[times->count / 2]);
    double rate = 1000 * (double)batch / median_ms;
    uint64_t threads = (uint64_t)tn_context_threads(s->context), peak = peak_resident_bytes();

    if (given(s->arguments, FLAG_JSON)) {
        json_t *result = result_new();
        put_text(result, "mode", trains ? "train" : "inference");
        put_count(result, "batch", batch);
        put_count(result, "threads", threads);
        put_count(result, "steps", times->count);
        put_number(result, "median_ms", median_ms);
        put_number(result, "min_ms", 1000 * sorted[0]);
        put_number(result, "samples_per_second", rate);
        put_number(result, "sparsity", found->sparsity);
        put_count(result, "peak_bytes", peak);
        json_t *uses = put_object(result, "kernels");
        for (size_t i = 0; i < kernel_count; i++)
            put_count(uses, kernels[i]->name, kernels[i]->nodes);
        if (profile)
            profile_put(result, profile, times->count);
        result_print(result);
        return;
    }
    if (profile)
        profile_print(profile, times->count);
    text_table rows = {"ll"};
    TABLE_ROW(&rows, trains ? "Training step" : "Inference",
              phrase_format("%.3f ms, the median of %zu", median_ms, times->count).text);
    TABLE_ROW(&rows, "Samples a second", phrase_format("%.1f", rate).text);
    TABLE_ROW(&rows, "Batch", as_count(batch).text);
    TABLE_ROW(&rows, "Threads", as_count(threads).text);
    TABLE_ROW(&rows, "Sparsity", as_percent(found->sparsity).text);
    TABLE_ROW(&rows, "Peak memory", as_bytes(peak).text);
    for (size_t i = 0; i < kernel_count; i++)
        TABLE_ROW(&rows, i ? "" : "Kernels",
                  phrase_format("%zu x %s", kernels[i]->nodes, kernels[i]->name).text);
    table_print(&rows);
}

static outcome time_steps(session *s, uint64_t batch, timings *times) {
    const command_line *c = s->arguments;
    TRY(repeat(s, WARM_UP, times));
    if (given(c, FLAG_PROFILE))
        CHECK(tn_model_begin_profile(s->model));
    TRY(repeat(s, given(c, FLAG_STEPS) ? (phase){integer_or(c, FLAG_STEPS, 1), 0} : TIMED, times));
    tn_profile *profile = NULL;
    if (given(c, FLAG_PROFILE))
        CHECK(tn_model_end_profile(&profile, s->model));
    print_result(s, batch, times, profile);
    tn_profile_free(profile);
    return DONE;
}

static outcome run(session *s) {
    const command_line *c = s->arguments;
    if (!given(c, FLAG_TIME_TRAINING))
        TRY(refuse_idle_traits(c, TRAINS, "without --train"));
    TRY(training_check_flags(c));
    TRY(session_load_runnable_model(s, c->operands[0]));
    TRY(training_apply_freezing(c, s->model));

    int64_t batch = signed_or(c, FLAG_BATCH, 1);
    uint64_t seed = integer_or(c, FLAG_SEED, 0);
    TRY(session_inspect(s, batch));
    if (s->inspection->shapes_unknown)
        return FAIL("%s\n  Where the model leaves sizes open, --input-shape gives them.",
                    s->inspection->shapes_unknown);
    TRY(draw_inputs(s, batch, &seed));
    if (given(c, FLAG_TIME_TRAINING))
        TRY(prepare_training(s, batch, &seed));

    timings times = {0};
    outcome result = time_steps(s, (uint64_t)batch, &times);
    free(times.seconds);
    return result;
}

const command command_bench = {
    .name = "bench",
    .bit = BENCH,
    .usage = "MODEL [--train] [--batch N] [--profile]",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Time inference or a whole training step, on random input",
    .example = "thin.onnx --train --batch 64",
    .run = run,
};
