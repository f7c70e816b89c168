#include "solve/cotangent.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"
#include "metrics/boxes.h"
#include "metrics/sound.h"

/* A box may move by this many times as much, for its size, as its score may change. */
static const double BOX_TOLERANCE = 2;
/* The steepest that a sigmoid gets. */
static const double SIGMOID_SLOPE = 0.25;

typedef struct draw {
    const output *output;
    const float *values;
    float *gradient, *box_gradient;
    row_layout layout, box_layout;
    uint64_t key;
} draw;

static double random_sign(const draw *d, const sample *s, size_t counter) {
    return random_bits(d->key + s->index, counter) & 1 ? 1 : -1;
}

/* A sample's rows end with the output's own columns. Ahead of those stand the boxes of another
 * output, or the zero that is set against a single logit. */
static void add(const draw *d, const sample *s, size_t row, size_t column, double amount) {
    size_t ahead = s->width - d->layout.width, place = s->places[row];
    if (column < ahead) {
        if (d->box_gradient)
            d->box_gradient[layout_start(&d->box_layout, s->index, place) +
                            column * d->box_layout.stride] += (float)amount;
        return;
    }
    size_t at = layout_start(&d->layout, s->index, place) + (column - ahead) * d->layout.stride;
    if (output_has_scores(d->output))
        amount *= logit_slope(d->output->activation, d->values[at]);
    d->gradient[at] += (float)amount;
}

/* An answer changes when the best score loses its lead over the second. */
static tn_status draw_leads(const sample *s, void *payload) {
    const draw *d = payload;
    for (size_t row = 0; s->width > 1 && row < s->rows; row++) {
        const float *scores = s->original + row * s->width;
        size_t best = best_of(scores, s->width);
        double amount = random_sign(d, s, row) / sqrt(LOGIT_VARIANCE * (double)s->rows);
        add(d, s, row, best, amount);
        add(d, s, row, second_best_of(scores, s->width, best), -amount);
    }
    return TN_OK;
}

/* The cosine is of the rows' sum, so all rows get the same direction. */
static tn_status draw_pooled(const sample *s, void *payload) {
    const draw *d = payload;
    double squares = 0;
    for (size_t c = 0; c < s->width; c++) {
        double pooled = 0;
        for (size_t row = 0; row < s->rows; row++)
            pooled += s->original[row * s->width + c];
        squares += pooled * pooled;
    }
    for (size_t row = 0; squares > 0 && row < s->rows; row++)
        for (size_t c = 0; c < s->width; c++)
            add(d, s, row, c, random_sign(d, s, c) / sqrt(2 * squares));
    return TN_OK;
}

/* Rows count by their scores, as nearly all are of nothing. */
static tn_status draw_detections(const sample *s, void *payload) {
    const draw *d = payload;
    const box_format *format = &d->output->format;
    double slope = format->softmax || format->sigmoid ? SIGMOID_SLOPE : 1;
    for (size_t row = 0; row < s->rows; row++) {
        size_t first = row * s->width;
        detection found = detection_of(format, s->original + first, s->width, row);
        double size = format->height ? 1 : fmaxf(found.x2 - found.x1, found.y2 - found.y1);
        for (size_t c = 0; size > 0 && c < BOX; c++)
            add(d, s, row, c, random_sign(d, s, first + c) * found.score / size / BOX_TOLERANCE);
        size_t best = BOX + (format->class_index ? 0 : format->objectness + found.class);
        add(d, s, row, best, random_sign(d, s, first + best) * found.score * slope);
        if (format->objectness)
            add(d, s, row, BOX, random_sign(d, s, first + BOX) * found.score);
    }
    return TN_OK;
}

static tn_status draw_numbers(const sample *s, void *payload) {
    const draw *d = payload;
    const output *o = d->output;
    double variance = o->kind == OUTPUT_TAGS ? LOGIT_VARIANCE : o->variance;
    for (size_t c = 0; c < s->width; c++) {
        double weight = c < o->weight_count ? o->weights[c] : 1;
        double size = sqrt(weight / variance / (double)(s->rows * s->width));
        for (size_t row = 0; row < s->rows; row++)
            add(d, s, row, c, random_sign(d, s, row * s->width + c) * size);
    }
    return TN_OK;
}

static tn_status draw_sound(const sample *s, void *payload) {
    const draw *d = payload;
    return sound_draw_direction(d->gradient + layout_start(&d->layout, s->index, 0), s->original,
                                s->rows, d->key + s->index);
}

static sample_visitor *visitor_for(output_kind kind) {
    switch (kind) {
    case OUTPUT_CLASSES:
    case OUTPUT_TOKENS: return draw_leads;
    case OUTPUT_EMBEDDING: return draw_pooled;
    case OUTPUT_BOXES: return draw_detections;
    case OUTPUT_SOUND: return draw_sound;
    default: return draw_numbers;
    }
}

/* Adds to `gradient`, which is shaped like the output in `a->original`. `box_gradient` is for the
 * output's `boxes`, if it has such. */
static tn_status cotangent_draw(float *gradient, float *box_gradient, const output *o,
                                const answers *a, uint64_t key) {
    output unlabelled = *o;
    unlabelled.target = NULL;
    const tn_tensor *own = tn_batch_get(a->original, o->name);
    draw d = {
        o,         own->data, gradient, box_gradient, layout_of(&own->shape, o->axis, a->samples),
        .key = key};
    if (o->boxes)
        d.box_layout = layout_of(&tn_batch_get(a->original, o->boxes->name)->shape, o->boxes->axis,
                                 a->samples);
    return visit_samples(&unlabelled, a, visitor_for(o->kind), &d);
}

tn_status directions_init(directions *d, const graph_map *map, const tn_model *model,
                          const outputs *judged) {
    *d = (directions){mem_alloc(judged->count, sizeof *d->taps),
                      mem_alloc(judged->count, sizeof *d->outputs)};
    if (!d->taps || !d->outputs)
        return TN_ERROR_MEMORY;
    for (const output *o = judged->items; o < judged->items + judged->count; o++) {
        const edge *own = model->graph->outputs.items[o->index], *e = own;
        while (e && !map_is_float(map, e))
            e = e->producer ? node_input(e->producer, 0) : NULL;
        if (!e || o->reconstructs)
            continue;
        d->taps[d->count] = (tap){e, .differentiated = true};
        d->outputs[d->count++] =
            e == own ? *o : (output){.name = e->name, .variance = LOGIT_VARIANCE};
    }
    return tn_batch_new(&d->results);
}

void directions_release(directions *d) {
    mem_free(d->taps);
    mem_free(d->outputs);
    tn_batch_free(d->results);
}

static float *box_gradient_of(const directions *d, const plan *pass, const output *o) {
    for (size_t i = 0; o->boxes && i < d->count; i++)
        if (d->outputs[i].name == o->boxes->name)
            return plan_tap_gradient(pass, i);
    return NULL;
}

tn_status directions_draw(directions *d, const plan *pass, const tn_batch *batch, size_t samples,
                          uint64_t key) {
    for (size_t i = 0; i < d->count; i++) {
        const tn_tensor *result = plan_tap(pass, i);
        TRY(tn_batch_set(d->results, d->outputs[i].name, result));
        memset(plan_tap_gradient(pass, i), 0, tn_shape_count(&result->shape) * sizeof(float));
    }
    answers a = {batch, d->results, d->results, samples};
    for (size_t i = 0; i < d->count; i++)
        if (!d->outputs[i].is_joined)
            TRY(cotangent_draw(plan_tap_gradient(pass, i), box_gradient_of(d, pass, &d->outputs[i]),
                               &d->outputs[i], &a, random_bits(key, i)));
    return TN_OK;
}
