#include "cpu/dnnl/operation.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

/* What oneDNN calls the first input, the second, the output and the scratch. 0 is none. */
typedef int roles[MOST_ARGUMENTS];

static const roles ROLES[] = {
    [OPERATION_CONV] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD},
    [OPERATION_CONV_GRAD_INPUT] = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC,
                                   DNNL_ARG_SCRATCHPAD},
    [OPERATION_CONV_GRAD_WEIGHTS] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS,
                                     DNNL_ARG_SCRATCHPAD},
    [OPERATION_MATMUL] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}};
static const roles REORDER_ROLES = {DNNL_ARG_FROM, 0, DNNL_ARG_TO, DNNL_ARG_SCRATCHPAD};

tn_status operation_status(dnnl_status_t status) {
    if (status == dnnl_success)
        return TN_OK;
    return FAIL(status == dnnl_out_of_memory ? TN_ERROR_MEMORY : TN_ERROR_DEVICE,
                "oneDNN failed: %s", dnnl_status2str(status));
}

static layout layout_of(const operation *self, int role) {
    return dnnl_primitive_desc_query_md(self->description, dnnl_query_exec_arg_md, role);
}

static layout weights_layout(const operation *self) {
    return layout_of(self, self->arguments[2].arg == DNNL_ARG_DIFF_WEIGHTS ? DNNL_ARG_DIFF_WEIGHTS
                                                                           : DNNL_ARG_WEIGHTS);
}

/* oneDNN's own scratchpad would tie the primitive to this thread and escape the memory plan. */
static dnnl_status_t begin(operation *self, dnnl_primitive_attr_t *attributes) {
    dnnl_status_t status = dnnl_engine_create(&self->engine, dnnl_cpu, 0);
    if (!status)
        status = dnnl_stream_create(&self->stream, self->engine, dnnl_stream_default_flags);
    if (!status)
        status = dnnl_primitive_attr_create(attributes);
    if (!status)
        status = dnnl_primitive_attr_set_scratchpad_mode(*attributes, dnnl_scratchpad_mode_user);
    return status;
}

static tn_status instantiate(operation *self, const roles names) {
    for (int i = 0; i < MOST_ARGUMENTS; i++) {
        self->arguments[i].arg = names[i];
        if (names[i])
            TRY(operation_status(dnnl_memory_create(&self->arguments[i].memory,
                                                    layout_of(self, names[i]), self->engine,
                                                    DNNL_MEMORY_NONE)));
    }
    self->scratch_bytes =
        round_up(dnnl_memory_desc_get_size(layout_of(self, DNNL_ARG_SCRATCHPAD)), CACHE_LINE);
    return operation_status(dnnl_primitive_create(&self->primitive, self->description));
}

/* Its last resorts are plain loops and, before that, one unfolded product for each group. */
static bool is_slow_conv(const operation *self, const problem *what) {
    const char *name = "";
    dnnl_primitive_desc_query(self->description, dnnl_query_impl_info_str, 0, (void *)&name);
    bool grouped = what->weights.rank > what->source.rank;
    return strncmp(name, "ref", 3) == 0 || (grouped && strstr(name, "gemm:"));
}

static tn_status init(operation *self, const problem *what) {
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_status_t status = begin(self, &attributes);
    if (!status)
        status = problem_describe(&self->description, what, attributes, self->engine);
    dnnl_primitive_attr_destroy(attributes);
    if (status == dnnl_unimplemented || status == dnnl_invalid_arguments)
        return TN_OK;
    TRY(operation_status(status));
    if (what->kind != OPERATION_MATMUL && is_slow_conv(self, what))
        return TN_OK;
    return instantiate(self, ROLES[what->kind]);
}

static dnnl_status_t describe_reorder(operation *self, layout from, layout to) {
    dnnl_primitive_attr_t attributes = NULL;
    dnnl_status_t status = begin(self, &attributes);
    if (!status)
        status = dnnl_reorder_primitive_desc_create(&self->description, from, self->engine, to,
                                                    self->engine, attributes);
    dnnl_primitive_attr_destroy(attributes);
    return status;
}

static tn_status init_reorder(operation *self, const operation *user, const problem *what) {
    strided weights = what->weights;
    weights.any_order = false;
    layout plain = NULL, chosen = weights_layout(user);
    dnnl_status_t status = layout_new(&plain, &weights);
    if (!status && !dnnl_memory_desc_equal(plain, chosen))
        status = what->kind == OPERATION_CONV_GRAD_WEIGHTS ? describe_reorder(self, chosen, plain)
                                                           : describe_reorder(self, plain, chosen);
    layout_free(plain);
    TRY(operation_status(status));
    return self->description ? instantiate(self, REORDER_ROLES) : TN_OK;
}

/* oneDNN asks OpenMP for the thread count. That is the calling thread's own setting, and may be the
 * application's too, so it is put back. */
static int use_one_thread(void) {
    int before = omp_get_max_threads();
    omp_set_num_threads(1);
    return before;
}

tn_status operation_init(operation *self, const problem *what) {
    int threads = use_one_thread();
    tn_status status = init(self, what);
    omp_set_num_threads(threads);
    return status;
}

tn_status operation_init_reorder(operation *self, const operation *user, const problem *what) {
    int threads = use_one_thread();
    tn_status status = init_reorder(self, user, what);
    omp_set_num_threads(threads);
    return status;
}

void operation_release(operation *self) {
    for (int i = 0; i < MOST_ARGUMENTS; i++)
        dnnl_memory_destroy(self->arguments[i].memory);
    dnnl_primitive_destroy(self->primitive);
    dnnl_primitive_desc_destroy(self->description);
    dnnl_stream_destroy(self->stream);
    dnnl_engine_destroy(self->engine);
    *self = (operation){0};
}

size_t operation_weight_bytes(const operation *self) {
    return round_up(dnnl_memory_desc_get_size(weights_layout(self)), CACHE_LINE);
}

dnnl_status_t operation_run(const operation *self, const void *first, const void *second,
                            void *output, void *scratch) {
    void *data[MOST_ARGUMENTS] = {(void *)first, (void *)second, output, scratch};
    dnnl_status_t status = dnnl_success;
    int threads = use_one_thread();
    for (int i = 0; i < MOST_ARGUMENTS && !status; i++)
        if (self->arguments[i].memory)
            status = dnnl_memory_set_data_handle(self->arguments[i].memory, data[i]);
    if (!status)
        status =
            dnnl_primitive_execute(self->primitive, self->stream, MOST_ARGUMENTS, self->arguments);
    omp_set_num_threads(threads);
    return status ? status : dnnl_stream_wait(self->stream);
}
