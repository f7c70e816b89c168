/* Checks that thinnet has a model's operators, and that their shapes fit. */
#include <stdio.h>

#include "model/survey.h"
#include "model/text_inputs.h"
#include "ops/operator.h"
#include "plan/shapes.h"
#include "query/inputs.h"

const char *node_unsupported_reason(const node *n) {
    if (n->unsupported_reason)
        return n->unsupported_reason;
    if (operator_find(n))
        return NULL;
    return *n->domain ? "it is not a standard ONNX operator"
                      : "thinnet does not have this operator";
}

tn_status model_check_operators(const tn_model *model) {
    char list[ERROR_CAPACITY] = "";
    size_t length = 0;
    name_map listed = {0};
    tn_status status = TN_OK;
    FOR_EACH_NODE (n, model->graph) {
        if (!node_unsupported_reason(n) || name_map_get(&listed, n->op_type) ||
            length >= sizeof list)
            continue;
        status = name_map_put(&listed, n->op_type, n);
        if (status != TN_OK)
            break;
        const char *detail = n->unsupported_reason;
        length += (size_t)snprintf(list + length, sizeof list - length, "%s%s%s%s (\"%.60s\"%s%s)",
                                   length ? ", " : "", n->domain, *n->domain ? "." : "", n->op_type,
                                   n->name, detail ? ": " : "", detail ? detail : "");
    }
    size_t count = listed.count;
    name_map_release(&listed);
    if (status == TN_OK && count)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "%s: %zu unsupported operator%s: %s\n  So it cannot be run or trained; "
                    "quantize, prune, cluster and compress pass such nodes through.",
                    model->label, count, count == 1 ? "" : "s", list);
    return status;
}

static tn_status sketch_input(tn_batch *batch, const graph *g, const edge *input,
                              int64_t batch_size, const tn_shape *sample, int64_t open_size) {
    static const char nothing = 0;
    tn_tensor sketch = {.dtype = input->dtype, .shape = input->shape, .data = (void *)&nothing};
    tn_shape *shape = &sketch.shape;
    if (text_role_of(g, input) == TEXT_CACHE)
        *shape = empty_cache_shape(input, shape->dims[0]);
    if (input_is_state(g, input) && shape->dims[1] < 0) {
        shape->dims[1] = MAX(batch_size, 1);
        return tn_batch_set(batch, input->name, &sketch);
    }
    bool sample_fits = sample && sample->rank < TN_MAX_RANK &&
                       (shape->rank < 0 || shape->rank == sample->rank + 1);
    if (shape->rank < 0 && sample_fits)
        shape->rank = sample->rank + 1;
    bool open = shape->rank < 0;
    for (int axis = 1; axis < shape->rank; axis++) {
        if (sample_fits && (input->shape.rank < 0 || shape->dims[axis] < 0))
            shape->dims[axis] = sample->dims[axis - 1];
        shape->dims[axis] = shape->dims[axis] < 0 ? open_size : shape->dims[axis];
        open |= shape->dims[axis] < 0;
    }
    if (input_is_cache_position(input) && shape->dims[0] < 0) {
        shape->dims[0] = sample && sample->rank == 1 ? sample->dims[0] : open_size;
        open = shape->dims[0] < 0;
    }
    if (open)
        return FAIL(TN_END, "the input \"%s\" leaves sizes open: %s", input->name,
                    shape_text(&input->shape).text);
    if (shape->rank > 0 && (batch_size || shape->dims[0] < 0) && !input_is_setting(g, input))
        shape->dims[0] = MAX(batch_size, 1);
    return tn_batch_set(batch, input->name, &sketch);
}

/* `open_size` is for the sizes that the sample leaves open too, or -1. */
static tn_status sketch_inputs(tn_batch **out, const tn_model *model, int64_t batch_size,
                               const tn_shape *sample_shape, int64_t open_size) {
    const edge_list *inputs = &model->graph->inputs;
    tn_status status = tn_batch_new(out);
    for (size_t i = 0; i < inputs->count && status == TN_OK; i++)
        status =
            sketch_input(*out, model->graph, inputs->items[i], batch_size, sample_shape, open_size);
    if (status != TN_OK) {
        tn_batch_free(*out);
        *out = NULL;
    }
    return status;
}

tn_status model_sketch_inputs(tn_batch **out, const tn_model *model, int64_t batch_size,
                              const tn_shape *sample_shape) {
    return sketch_inputs(out, model, batch_size, sample_shape, -1);
}

tn_status model_find_failing_node(const node **out, const tn_model *model) {
    static const int64_t open_sizes[] = {-1, 32, 224, 1};
    char cause[ERROR_CAPACITY] = "";
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(open_sizes); i++) {
        tn_batch *inputs;
        lowering_fault fault = {0};
        tn_status status = sketch_inputs(&inputs, model, 0, NULL, open_sizes[i]);
        if (status == TN_OK)
            status = plan_try_lowering(model->graph, inputs, &fault);
        tn_batch_free(inputs);
        if (status == TN_OK || status == TN_ERROR_MEMORY) {
            *out = NULL;
            return status;
        }
        if (status == TN_ERROR_UNSUPPORTED && !*out && (*out = fault.node))
            snprintf(cause, sizeof cause, "%s", tn_last_error());
        if (i == 0 && status != TN_END)
            break;
    }
    return *out ? FAIL(TN_OK, "%s", cause) : TN_OK;
}

/* Where the shapes are open, a fault of this kind shows only when data arrives. */
static tn_status check_shapes(const tn_model *model) {
    tn_batch *inputs;
    tn_status status = model_sketch_inputs(&inputs, model, 0, NULL);
    if (status != TN_OK)
        return status == TN_END ? TN_OK : status;
    lowering_fault fault;
    status = plan_try_lowering(model->graph, inputs, &fault);
    tn_batch_free(inputs);
    return fault.follows_guess ? TN_OK : status;
}

tn_status tn_model_check(const tn_model *model) {
    REQUIRE_ARGUMENT(model);
    TRY(model_check_operators(model));
    tn_status status = check_shapes(model);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}
