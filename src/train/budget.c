#include "train/budget.h"

#include "base/checked.h"
#include "query/inputs.h"
#include "train/available_memory.h"

static const double MEGABYTE = 1e6;
/* Of the room, for a suggestion: the loader's batches and other programs need some too. */
static const double USABLE_SHARE = 0.85;

static tn_status resize_inputs(tn_batch *resized, const budget_request *request, size_t samples) {
    const edge_list *inputs = &request->model->graph->inputs;
    int64_t before = (int64_t)batch_samples(request->model, request->batch);
    for (size_t i = 0; i < inputs->count; i++) {
        const tn_tensor *given = tn_batch_get(request->batch, inputs->items[i]->name);
        if (!given)
            continue;
        tn_tensor input = *given;
        if (input.shape.rank > 0 && input.shape.dims[0] == before &&
            !input_is_setting(request->model->graph, inputs->items[i]))
            input.shape.dims[0] = (int64_t)samples;
        TRY(tn_batch_set(resized, inputs->items[i]->name, &input));
    }
    return TN_OK;
}

/* A batch size whose plan takes at most `room`, or 0. Memory grows about linearly with it. */
static size_t fitting_samples(const budget_request *request, double room) {
    size_t samples = batch_samples(request->model, request->batch), bytes = request->plan_bytes;
    tn_batch *resized = NULL;
    if (room <= 0 || tn_batch_new(&resized) != TN_OK)
        return 0;
    while (samples > 1 && (double)bytes > room) {
        size_t guess = (size_t)((double)samples * room / (double)bytes);
        samples = MAX(MIN(guess, samples - 1 - samples / 16), (size_t)1);
        plan *p;
        if (resize_inputs(resized, request, samples) != TN_OK ||
            plan_cache_get(&p, request->plans, resized) != TN_OK)
            break;
        bytes = plan_bytes(p);
    }
    tn_batch_free(resized);
    return (double)bytes <= room ? samples : 0;
}

tn_status budget_check(const budget_request *request) {
    available_memory free_now = measure_available_memory("");
    double room = (double)free_now.bytes + (double)request->held_bytes;
    double needed = (double)request->plan_bytes + (double)request->state_bytes;
    if (needed <= room)
        return TN_OK;
    size_t fits = fitting_samples(request, USABLE_SHARE * room - (double)request->state_bytes);
    if (fits)
        error_write("a batch of %zu would fit, and accumulating the gradients of several acts as "
                    "a larger one",
                    fits);
    else
        error_write("no batch size would fit; freeze layers, or use smaller inputs or SGD");
    return FAIL_WITHIN(TN_ERROR_MEMORY,
                       "%s: training on a batch of %zu needs %.0f MB of memory, and %s leaves "
                       "%.0f MB",
                       request->model->label, batch_samples(request->model, request->batch),
                       needed / MEGABYTE, free_now.limit, room / MEGABYTE);
}
