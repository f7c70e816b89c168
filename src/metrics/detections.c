/* The share of detections that are kept, after non-maximum suppression. Each one that is lost
 * counts against it, and so does each new one. A box that only slips below the threshold is still
 * there, so the other side need have it at just half that score. */
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "metrics/boxes.h"
#include "metrics/margin.h"
#include "metrics/metric.h"

static const float SAME_OBJECT = 0.5F; /* The least overlap. */
enum {
    MOST_CANDIDATES = 1000
};

/* By falling score. */
typedef struct candidates {
    detection *items;
    size_t count, capacity;
} candidates;

typedef struct detections {
    candidates truth, original, other;
    size_t samples;
    double objects[2], errors[2]; /* Of the original and of the other model. */
    spread growth;                /* Of the errors. */
} detections;

static float area(const detection *d) {
    return (d->x2 - d->x1) * (d->y2 - d->y1);
}

static bool are_same_object(const detection *a, const detection *b) {
    float across = fminf(a->x2, b->x2) - fmaxf(a->x1, b->x1);
    float down = fminf(a->y2, b->y2) - fmaxf(a->y1, b->y1), shared = across * down;
    return a->class == b->class && across > 0 && down > 0 &&
           shared >= SAME_OBJECT * (area(a) + area(b) - shared);
}

static bool is_among(const detection *d, const detection *items, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (are_same_object(d, &items[i]))
            return true;
    return false;
}

static int by_falling_score(const void *a, const void *b) {
    float first = ((const detection *)a)->score, second = ((const detection *)b)->score;
    return (first < second) - (first > second);
}

static tn_status keep(candidates *list, detection d) {
    if (!(d.score >= FOUND / 2 && d.x2 > d.x1 && d.y2 > d.y1))
        return TN_OK;
    TRY(mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof d));
    list->items[list->count++] = d;
    return TN_OK;
}

static tn_status read_candidates(candidates *list, const output *o, const float *rows, size_t count,
                                 size_t width) {
    list->count = 0;
    for (size_t i = 0; i < count; i++)
        TRY(keep(list, detection_of(&o->format, rows + i * width, width, i)));
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, by_falling_score);
    list->count = MIN(list->count, MOST_CANDIDATES);
    return TN_OK;
}

static tn_status read_labels(candidates *list, const sample *s) {
    list->count = 0;
    for (const double *row = s->targets; row < s->targets + s->target_rows * LABELLED_BOX;
         row += LABELLED_BOX)
        if (row[BOX] >= 0 && row[BOX] < 1e9)
            TRY(keep(list, (detection){(float)row[0], (float)row[1], (float)row[2], (float)row[3],
                                       1, (size_t)row[BOX]}));
    return TN_OK;
}

/* Counts what `own` finds and `other` lacks, and adds all that `own` finds to `found`. A box is
 * suppressed by any better one of the same object, as in Fast NMS. */
static double count_unmatched(const candidates *own, const candidates *other, double *found) {
    double unmatched = 0;
    for (size_t i = 0; i < own->count && own->items[i].score >= FOUND; i++) {
        if (is_among(&own->items[i], own->items, i))
            continue;
        ++*found;
        unmatched += !is_among(&own->items[i], other->items, other->count);
    }
    return unmatched;
}

static tn_status add(void *state, const output *o, const sample *s) {
    detections *all = state;
    TRY(read_candidates(&all->original, o, s->original, s->rows, s->width));
    TRY(read_candidates(&all->other, o, s->other, s->other_rows, s->width));
    if (s->targets)
        TRY(read_labels(&all->truth, s));
    const candidates *truth = s->targets ? &all->truth : &all->original;
    const candidates *models[] = {&all->original, &all->other};
    double errors[2], unread = 0;
    for (int k = 0; k < 2; k++) {
        double spurious = count_unmatched(models[k], truth, &unread);
        errors[k] = spurious + count_unmatched(truth, models[k], &all->objects[k]);
        all->objects[k] += spurious;
        all->errors[k] += errors[k];
    }
    spread_add(&all->growth, errors[1] - errors[0]);
    all->samples++;
    return TN_OK;
}

static tn_status conclude(void *state, const output *o, confidence sure, finding *out,
                          region *memory) {
    const detections *all = state;
    (void)o, (void)memory;
    tn_fidelity *f = &out->shown;
    f->before = 1 - all->errors[0] / fmax(all->objects[0], 1);
    f->after = 1 - all->errors[1] / fmax(all->objects[1], 1);
    f->drop = 100 * (f->before - f->after);
    double more = spread_margin(&all->growth, all->samples, 1, sure.z) / fmax(all->objects[1], 1);
    f->margin = 100 * fmin(more, f->after);
    return TN_OK;
}

static void release(void *state) {
    detections *all = state;
    mem_free(all->truth.items);
    mem_free(all->original.items);
    mem_free(all->other.items);
}

const metric metric_detections = {sizeof(detections), add, conclude, release};
