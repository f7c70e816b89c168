#include "channels/sketch.h"

#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "graph/attribute.h"
#include "graph/dtype.h"
#include "plan/shapes.h"
#include "query/inputs.h"

/* Not 1, so that a Reshape shows where the batch goes. */
enum {
    SKETCHED_BATCH = 3,
    OTHER_BATCH = 2
};
enum {
    MOST_GUESSES = 32,
    LARGEST_GUESS = 1 << 16
};
static const int64_t USUAL_SIZES[] = {224, 64, 32, 28, 299, 16, 8, 1024, 16000};

/* What to put in the inputs' open sizes. */
typedef struct sizes {
    int64_t batch;
    tn_shape sample;      /* For the inputs that it fits, unless its rank is -1. */
    int64_t rest;         /* For the others. If it is 0, none may be left open. */
    bool mask_spans_past; /* As in a decoder, whose mask is as long as its cache and its tokens. */
} sizes;

static tn_status sketch_input(tn_batch *batch, const edge *input, const sizes *z) {
    static const char nothing = 0;
    tn_tensor empty = {.dtype = input->dtype, .shape = input->shape, .data = (void *)&nothing};
    tn_shape *shape = &empty.shape;
    if (shape->rank < 0) {
        if (z->sample.rank < 0 || z->sample.rank == TN_MAX_RANK)
            return TN_END;
        shape->rank = z->sample.rank + 1;
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = -1;
    }
    bool fits = shape->rank == z->sample.rank + 1;
    bool spans_past = z->mask_spans_past && strstr(input->name, "mask");
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0)
            continue;
        if (axis && !fits && !z->rest)
            return TN_END;
        shape->dims[axis] = !axis ? z->batch : fits ? z->sample.dims[axis - 1] : z->rest;
        if (spans_past && axis && axis == shape->rank - 1)
            shape->dims[axis] += z->rest;
    }
    if (input_is_cache_position(input) && input->shape.dims[0] < 0)
        shape->dims[0] = z->sample.rank == 1 ? z->sample.dims[0] : z->rest;
    return tn_batch_set(batch, input->name, &empty);
}

/* With `memory`, also the computed sizes. TN_END if the sizes leave some open. */
static tn_status infer(tn_tensor *tensors, region *memory, const graph *g, const sizes *z) {
    tn_batch *inputs;
    TRY(tn_batch_new(&inputs));
    tn_status status = TN_OK;
    for (size_t i = 0; i < g->inputs.count && status == TN_OK; i++)
        status = sketch_input(inputs, g->inputs.items[i], z);
    if (status == TN_OK && memory) {
        region_release(memory);
        status = plan_infer_constants(g, inputs, tensors, memory);
    } else if (status == TN_OK) {
        status = plan_infer_shapes(g, inputs, tensors);
    }
    tn_batch_free(inputs);
    return status;
}

static bool is_settled(tn_status status) {
    return status == TN_OK || status == TN_ERROR_MEMORY;
}

/* Some files leave the batch open, and yet run only single samples. */
static tn_status infer_any_batch(sketch *s, const graph *g, sizes *z) {
    z->batch = SKETCHED_BATCH;
    tn_status status = infer(s->tensors, &s->memory, g, z);
    if (is_settled(status))
        return status;
    z->batch = 1;
    return infer(s->tensors, &s->memory, g, z);
}

static tn_status infer_with_rest(sketch *s, const graph *g, sizes *z) {
    z->mask_spans_past = false;
    tn_status status = infer_any_batch(s, g, z);
    if (is_settled(status))
        return status;
    z->mask_spans_past = true;
    return infer_any_batch(s, g, z);
}

static bool has_unknown_rank(const graph *g) {
    for (size_t i = 0; i < g->inputs.count; i++)
        if (g->inputs.items[i]->shape.rank < 0)
            return true;
    return false;
}

typedef struct guesses {
    int64_t items[MOST_GUESSES];
    size_t count;
} guesses;

static void add_guess(guesses *list, int64_t size) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == size)
            return;
    if (size > 1 && size <= LARGEST_GUESS && list->count < MOST_GUESSES)
        list->items[list->count++] = size;
}

/* A file may leave a length open, and yet have it in a constant: exporters that trace do that. */
static guesses guess_sizes(const graph *g) {
    guesses list = {0};
    for (size_t i = 0; i < COUNT_OF(USUAL_SIZES); i++)
        add_guess(&list, USUAL_SIZES[i]);
    for (size_t i = 0; i < g->edges.count; i++) {
        tn_tensor c;
        if (!edge_constant(g->edges.items[i], &c) || c.dtype != TN_INT64)
            continue;
        for (size_t k = 0; k < MIN(tn_shape_count(&c.shape), (size_t)TN_MAX_RANK); k++)
            add_guess(&list, element_get_integer(c.dtype, c.data, k));
    }
    return list;
}

static tn_status find_sizes(sketch *s, const graph *g, sizes *z) {
    tn_status status = infer_any_batch(s, g, z);
    if (status != TN_END)
        return status;
    int most_axes = z->sample.rank < 0 && has_unknown_rank(g) ? TN_MAX_RANK - 1 : 0;
    guesses tried = guess_sizes(g);
    for (size_t i = 0; i < tried.count; i++) {
        z->rest = tried.items[i];
        if (!most_axes && is_settled(status = infer_with_rest(s, g, z)))
            return status;
        for (int axes = 1; axes <= most_axes; axes++) {
            z->sample.rank = axes;
            z->sample.dims[axes - 1] = z->rest;
            if (is_settled(status = infer_with_rest(s, g, z)))
                return status;
        }
    }
    return FAIL(TN_ERROR_MISMATCH,
                "an input leaves sizes open, and following channels needs its shape");
}

static int64_t scaled(int64_t size, int halves) {
    return size ? MAX(MIN(size, MOST_ELEMENTS) * halves / 2, 1) : 0;
}

/* Twice the sizes, or else half, or else only another batch. */
static tn_status resize(sketch *s, const graph *g, const sizes *found) {
    static const int HALVES[] = {4, 1, 2};
    for (size_t i = 0; i < COUNT_OF(HALVES); i++) {
        sizes z = *found;
        z.batch = z.batch == SKETCHED_BATCH ? OTHER_BATCH : z.batch;
        z.rest = scaled(z.rest, HALVES[i]);
        for (int axis = 0; axis < z.sample.rank; axis++)
            z.sample.dims[axis] = scaled(z.sample.dims[axis], HALVES[i]);
        tn_status status = infer(s->resized, NULL, g, &z);
        if (is_settled(status))
            return status;
    }
    memcpy(s->resized, s->tensors, g->edges.count * sizeof *s->resized);
    return TN_OK;
}

tn_status sketch_init(sketch *s, const tn_model *model, const tn_shape *sample_shape, bool twice) {
    const graph *g = model->graph;
    *s = (sketch){.tensors = mem_alloc(g->edges.count, sizeof *s->tensors),
                  .resized = twice ? mem_alloc(g->edges.count, sizeof *s->resized) : NULL};
    if (!s->tensors || (twice && !s->resized))
        return TN_ERROR_MEMORY;
    sizes z = {.sample = sample_shape ? *sample_shape : (tn_shape){.rank = -1}};
    TRY(find_sizes(s, g, &z));
    return twice ? resize(s, g, &z) : TN_OK;
}

void sketch_release(sketch *s) {
    region_release(&s->memory);
    mem_free(s->tensors);
    mem_free(s->resized);
    *s = (sketch){0};
}
