#include "metrics/boxes.h"

#include <math.h>

#include "base/checked.h"
#include "base/error.h"

/* Of YOLOX's grids, whose cells follow each other row by row. */
static const int64_t STRIDES[] = {8, 16, 32, 64};
/* Nearly all of a picture's boxes are of nothing. */
static const double MOST_FOUND = 0.3;

static void leave_grid(const box_format *format, size_t place, float box[BOX]) {
    int64_t cell = (int64_t)place;
    for (size_t level = 0; level < COUNT_OF(STRIDES); level++) {
        int64_t stride = STRIDES[level], across = format->width / stride;
        int64_t cells = across * (format->height / stride);
        if (cell < cells) {
            int64_t column = cell % across, row = cell / across;
            box[0] = (box[0] + (float)column) * (float)stride;
            box[1] = (box[1] + (float)row) * (float)stride;
            box[2] = expf(box[2]) * (float)stride;
            box[3] = expf(box[3]) * (float)stride;
            return;
        }
        cell -= cells;
    }
}

static bool fills_grids(size_t rows, int64_t height, int64_t width) {
    int64_t cells = 0;
    for (size_t level = 0; level < COUNT_OF(STRIDES) && cells < (int64_t)rows; level++)
        cells += (height / STRIDES[level]) * (width / STRIDES[level]);
    return cells == (int64_t)rows;
}

static void read_scores(const box_format *format, const float *scores, size_t count, detection *d) {
    if (format->class_index) {
        d->score = scores[0];
        d->class = scores[1] >= 0 && scores[1] < 1e9F ? (size_t)scores[1] : 0;
        return;
    }
    const float *classes = scores + format->objectness;
    d->class = best_of(classes, count - format->objectness - format->softmax);
    d->score = classes[d->class] * (format->objectness ? scores[0] : 1);
    if (format->sigmoid)
        d->score = 1 / (1 + expf(-d->score));
    if (!format->softmax)
        return;
    float total = 0;
    for (size_t i = 0; i < count; i++)
        total += expf(scores[i] - d->score);
    d->score = 1 / total;
}

detection detection_of(const box_format *format, const float *row, size_t width, size_t place) {
    float box[BOX] = {row[0], row[1], row[2], row[3]};
    if (format->height)
        leave_grid(format, place, box);
    detection d = format->corners ? (detection){box[0], box[1], box[2], box[3]}
                                  : (detection){box[0] - box[2] / 2, box[1] - box[3] / 2,
                                                box[0] + box[2] / 2, box[1] + box[3] / 2};
    read_scores(format, row + BOX, width - BOX, &d);
    return d;
}

/* Counts of rows. */
typedef struct census {
    const box_format *format;
    size_t rows, rows_of_sample, width;
    size_t improper;    /* With a score that is no probability. */
    size_t numbered;    /* With two scores, the second a whole number. */
    size_t backgrounds; /* Whose last score is their best. */
    size_t first_high, both_high;
    float largest_coordinate;
    size_t found, ordered, sized; /* The last two are of those that are found. */
} census;

static tn_status count_scores(const sample *s, void *payload) {
    census *c = payload;
    size_t count = s->width - BOX;
    c->rows_of_sample = s->rows;
    c->width = s->width;
    for (size_t i = 0; i < s->rows; i++, c->rows++) {
        const float *row = s->original + i * s->width, *scores = row + BOX;
        bool numbered = count == 2 && scores[1] == floorf(scores[1]), improper = false;
        for (size_t k = 0; k < count - numbered; k++)
            improper |= !(scores[k] >= 0 && scores[k] <= 1);
        c->numbered += numbered;
        c->improper += improper;
        c->backgrounds += count > 1 && best_of(scores, count) == count - 1;
        c->first_high += scores[0] > FOUND;
        c->both_high +=
            scores[0] > FOUND && count > 1 && scores[1 + best_of(scores + 1, count - 1)] > FOUND;
        c->largest_coordinate = fmaxf(c->largest_coordinate, fmaxf(row[0], row[1]));
    }
    return TN_OK;
}

static tn_status count_found(const sample *s, void *payload) {
    census *c = payload;
    for (size_t i = 0; i < s->rows; i++) {
        const float *row = s->original + i * s->width;
        detection d = detection_of(c->format, row, s->width, i);
        if (!(d.score >= FOUND))
            continue;
        c->found++;
        c->ordered += row[2] > row[0] && row[3] > row[1];
        c->sized += d.x2 > d.x1 && d.y2 > d.y1;
    }
    return TN_OK;
}

static box_format format_of(const census *c, const tn_shape *picture) {
    box_format format = {.class_index = c->numbered == c->rows};
    format.softmax = c->improper && 2 * c->backgrounds > c->rows;
    format.sigmoid = c->improper && !format.softmax;
    format.objectness = !c->improper && !format.class_index && 2 * c->both_high > c->first_high;
    if (picture->rank != 4)
        return format;
    int first = picture->dims[1] <= picture->dims[3] ? 2 : 1;
    int64_t height = picture->dims[first], width = picture->dims[first + 1];
    /* Centres that are in pixels reach the far side, and those that are shares stay below 1. */
    if (fills_grids(c->rows_of_sample, height, width) && c->largest_coordinate > 1.1F &&
        c->largest_coordinate < (float)MIN(height, width) / 2) {
        format.height = height;
        format.width = width;
    }
    return format;
}

tn_status boxes_recognize(output *o, const answers *a, const tn_shape *picture, bool *found) {
    output trial = *o;
    trial.kind = OUTPUT_BOXES;
    trial.target = NULL;
    census c = {&trial.format};
    TRY(visit_samples(&trial, a, count_scores, &c));
    trial.format = format_of(&c, picture);
    TRY(visit_samples(&trial, a, count_found, &c));
    trial.format.corners = !trial.format.height && c.ordered == c.found;
    /* Logits beside a box in one tensor are too like any other numbers. */
    *found = c.found && c.sized == c.found && (o->boxes || !c.improper) &&
             (double)c.found <= MOST_FOUND * (double)c.rows;
    o->format = trial.format;
    return TN_OK;
}
