#include "support/kernel_check.h"

#include <malloc.h>

#include "base/memory.h"
#include "base/random.h"
#include "graph/dtype.h"
#include "support/testing.h"

enum {
    NOT_IN_PLACE = -1,
    LAST_OUTPUT = MOST_OUTPUTS - 1
};

/* The inputs whose memory the first output and the last have. */
typedef struct sharing {
    int first, last;
} sharing;

static const sharing APART = {NOT_IN_PLACE, NOT_IN_PLACE};

typedef struct operands {
    tn_tensor *in, out[MOST_OUTPUTS];
} operands;

void with_builder(void (*body)(builder *b, void *payload), void *payload) {
    held_weights weights = {0};
    program p = {.weights = &weights};
    builder b = {.program = &p};
    tn_status status = builder_run(&b, body, payload);
    region_release(&p.memory);
    weights_release(&weights);
    ASSERT_OK(status);
}

static void fill_random(float *numbers, size_t count, uint64_t key) {
    for (size_t i = 0; i < count; i++)
        numbers[i] = random_normal(key, i);
}

float *random_floats(builder *b, size_t count, uint64_t key) {
    float *numbers = build_alloc(b, count, sizeof *numbers);
    fill_random(numbers, count, key);
    return numbers;
}

/* Not rounded up to a cache line, so that the address sanitizer sees any overrun. */
static void *poisoned(size_t bytes) {
    void *memory = memalign(CACHE_LINE, MAX(bytes, 1));
    CHECK(memory, "out of memory");
    return memset(memory, 0xff, bytes);
}

static tn_tensor tensor_for(const value *v) {
    return (tn_tensor){.dtype = v->dtype, .shape = v->shape, .data = poisoned(value_bytes(v))};
}

static tn_tensor input_for(const value *v, int position, const kernel_trial *trial) {
    tn_tensor tensor = tensor_for(v);
    const void *given = position < PADDED_OPERANDS ? trial->inputs[position] : NULL;
    if (v->data || given)
        memcpy(tensor.data, v->data ? v->data : given, value_bytes(v));
    else if (v->dtype == TN_FLOAT32)
        fill_random(tensor.data, value_count(v), random_bits(trial->seed, v->id));
    else
        for (size_t i = 0; i < value_count(v); i++)
            element_set_integer(
                v->dtype, tensor.data, i,
                (int64_t)random_below(trial->seed + v->id, i, v->dtype == TN_BOOL ? 2 : 100));
    return tensor;
}

static void share_memory(operands *o, int output, int input) {
    if (input == NOT_IN_PLACE)
        return;
    free(o->out[output].data);
    o->out[output].data = o->in[input].data;
}

static operands execute(const instruction *what, const kernel *k, const kernel_trial *trial,
                        sharing in_place) {
    operands o = {.in = calloc((size_t)MAX(what->input_count, PADDED_OPERANDS), sizeof *o.in)};
    CHECK(o.in, "out of memory");
    for (int i = 0; i < what->input_count; i++)
        if (what->inputs[i])
            o.in[i] = input_for(what->inputs[i], i, trial);
    for (int i = 0; i < what->output_count; i++)
        o.out[i] = tensor_for(what->outputs[i]);
    share_memory(&o, 0, in_place.first);
    share_memory(&o, LAST_OUTPUT, in_place.last);
    kernel_call call = {.params = what->params,
                        .in = o.in,
                        .out = o.out,
                        .input_count = what->input_count,
                        .output_count = what->output_count,
                        .state = k->state,
                        .scratch = poisoned(k->scratch_bytes),
                        .scratch_room = k->scratch_bytes,
                        .random_key = trial->seed};
    ASSERT_OK(k->run(&call));
    free(call.scratch);
    for (int i = 0; i < what->input_count; i++)
        if (i != in_place.first && i != in_place.last)
            free(o.in[i].data);
    free(o.in);
    o.in = NULL;
    return o;
}

static void release(operands *o) {
    for (int i = 0; i < MOST_OUTPUTS; i++)
        free(o->out[i].data);
}

static void compare(const tn_tensor *got, const tn_tensor *expected, const char *name, int output,
                    const kernel_trial *trial) {
    size_t count = tn_shape_count(&expected->shape);
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        double magnitude = fabs(element_get_real(expected->dtype, expected->data, i));
        largest = isfinite(magnitude) ? fmax(largest, magnitude) : largest;
    }
    double allowed = dtype_is_float(expected->dtype) ? trial->tolerance * fmax(largest, 1) : 0;
    for (size_t i = 0; i < count; i++) {
        double a = element_get_real(got->dtype, got->data, i);
        double b = element_get_real(expected->dtype, expected->data, i);
        CHECK(a == b || fabs(a - b) <= allowed || (isnan(a) && isnan(b)),
              "%s, seed %llu, %d threads: element %zu of output %d %s is %g, not %g", name,
              (unsigned long long)trial->seed, trial->threads, i, output,
              shape_text(&expected->shape).text, a, b);
    }
}

static void compare_and_release(const instruction *what, operands got, const operands *expected,
                                const char *name, const kernel_trial *trial) {
    for (int i = 0; i < what->output_count; i++)
        compare(&got.out[i], &expected->out[i], name, i, trial);
    release(&got);
}

static bool may_share(const instruction *what, int output, int input) {
    return input == NOT_IN_PLACE ||
           (instruction_may_overwrite(what, output, input) && !what->inputs[input]->data);
}

void kernel_check(const instruction *what, const kernel *tuned, const kernel_trial *trial) {
    CHECK(tuned->run, "no kernel took %s, seed %llu", what->primitive->name,
          (unsigned long long)trial->seed);
    operands expected = execute(what, &(kernel){.run = what->primitive->reference}, trial, APART);
    operands first = execute(what, tuned, trial, APART);
    kernel_trial exact = *trial;
    exact.tolerance = 0;
    compare_and_release(what, execute(what, tuned, trial, APART), &first, tuned->name, &exact);
    compare_and_release(what, first, &expected, tuned->name, trial);
    int inputs = MIN(what->input_count, PADDED_OPERANDS);
    for (int i = NOT_IN_PLACE; i < inputs; i++)
        for (int k = NOT_IN_PLACE; k < inputs; k++)
            if (i != k && may_share(what, 0, i) && may_share(what, LAST_OUTPUT, k))
                compare_and_release(what, execute(what, tuned, trial, (sharing){i, k}), &expected,
                                    tuned->name, trial);
    release(&expected);
}
