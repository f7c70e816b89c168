#include "jobs/nearest_mean.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"

enum {
    MOST_FEATURES = 2048
};

/* Turns cosines into logits. */
static const double SHARPNESS = 10;

tn_status feature_rows_add(feature_rows *rows, const tn_tensor *features, size_t samples) {
    size_t each = tn_shape_count(&features->shape) / samples;
    rows->width = MIN(each, MOST_FEATURES);
    TRY(mem_reserve(&rows->values, &rows->capacity, (rows->count + samples) * rows->width,
                    sizeof *rows->values));
    for (size_t i = 0; i < samples; i++, rows->count++)
        for (size_t c = 0; c < rows->width; c++)
            rows->values[rows->count * rows->width + c] = (float)element_get_real(
                features->dtype, features->data, i * each + c * each / rows->width);
    return TN_OK;
}

void feature_rows_release(feature_rows *rows) {
    mem_free(rows->values);
    *rows = (feature_rows){0};
}

static double dot(const float *a, const float *b, size_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Centred, and of length 1. */
static void find_directions(float *directions, const feature_rows *rows) {
    size_t width = rows->width;
    for (size_t c = 0; c < width; c++) {
        double mean = 0;
        for (size_t i = 0; i < rows->count; i++)
            mean += rows->values[i * width + c] / (double)rows->count;
        for (size_t i = 0; i < rows->count; i++)
            directions[i * width + c] = (float)(rows->values[i * width + c] - mean);
    }
    for (float *row = directions; row < directions + rows->count * width; row += width) {
        double length = sqrt(dot(row, row, width));
        for (size_t c = 0; c < width; c++)
            row[c] = isnormal(length) ? (float)(row[c] / length) : 0;
    }
}

/* The classes that the samples have, in the order in which they came. */
typedef struct class_means {
    size_t count, width;
    size_t *place_of_label; /* From 1. */
    size_t *members;
    float *sums, *squares;
} class_means;

static void add_member(class_means *m, const float *direction, int64_t label) {
    size_t *place = &m->place_of_label[label];
    *place = *place ? *place : ++m->count;
    m->members[*place - 1]++;
    for (size_t c = 0; c < m->width; c++)
        m->sums[(*place - 1) * m->width + c] += direction[c];
}

static tn_status grade_sample(grades *out, const class_means *m, const float *direction,
                              int64_t label, float *logits) {
    int64_t own = label < 0 ? -1 : (int64_t)m->place_of_label[label] - 1;
    for (size_t k = 0; k < m->count; k++) {
        double product = dot(direction, m->sums + k * m->width, m->width), squares = m->squares[k];
        if ((int64_t)k == own) {
            double self = dot(direction, direction, m->width);
            squares += self - 2 * product;
            product -= self;
        }
        logits[k] = squares > 1e-6 ? (float)(SHARPNESS * product / sqrt(squares)) : 0;
    }
    return grades_add_class(out, logits, m->count, own >= 0 && m->members[own] > 1 ? own : -1);
}

static tn_status grade_all(grades *out, const feature_rows *rows, const int64_t *labels,
                           region *memory) {
    size_t width = rows->width, classes = 1;
    for (size_t i = 0; i < rows->count; i++)
        classes = MAX(classes, (size_t)MAX(labels[i] + 1, 0));
    size_t most = MIN(classes, rows->count);
    float *directions = region_alloc(memory, rows->count * width, sizeof *directions);
    float *logits = region_alloc(memory, most, sizeof *logits);
    class_means m = {0,
                     width,
                     region_alloc(memory, classes, sizeof *m.place_of_label),
                     region_alloc(memory, most, sizeof *m.members),
                     region_alloc(memory, most * width, sizeof *m.sums),
                     region_alloc(memory, most, sizeof *m.squares)};
    if (!directions || !logits || !m.place_of_label || !m.members || !m.sums || !m.squares)
        return TN_ERROR_MEMORY;
    find_directions(directions, rows);
    for (size_t i = 0; i < rows->count; i++)
        if (labels[i] >= 0)
            add_member(&m, directions + i * width, labels[i]);
    for (size_t k = 0; k < m.count; k++)
        m.squares[k] = (float)dot(m.sums + k * width, m.sums + k * width, width);
    for (size_t i = 0; i < rows->count; i++)
        TRY(grade_sample(out, &m, directions + i * width, labels[i], logits));
    return TN_OK;
}

tn_status grade_by_nearest_mean(grades *out, const feature_rows *rows, const int64_t *labels) {
    region memory = {0};
    grades_release(out);
    tn_status status = grade_all(out, rows, labels, &memory);
    region_release(&memory);
    return status;
}
