#include "solve/weight_matrix.h"

#include "base/memory.h"

enum {
    SQUARE = 64 /* Walking in squares suits a weight that is stored transposed. */
};

static int64_t tap_position(const weight_layer *l, int64_t tap) {
    const weight_view *v = &l->view;
    int64_t position = 0;
    for (int axis = v->shape.rank - 1; axis >= 0; axis--)
        if (axis != l->output_axis && axis != l->input_axis) {
            position += tap % v->shape.dims[axis] * v->strides[axis];
            tap /= v->shape.dims[axis];
        }
    return position;
}

tn_status weight_places_init(weight_places *p, const weight_layer *l) {
    *p = (weight_places){mem_alloc((size_t)(l->outputs + l->columns), sizeof(size_t))};
    if (!p->of_row)
        return TN_ERROR_MEMORY;
    p->of_column = p->of_row + l->outputs;
    int64_t inputs = l->inputs / l->groups, outputs = l->outputs / l->groups;
    int64_t input_stride = l->view.strides[l->input_axis];
    int64_t output_stride = l->view.strides[l->output_axis];
    int64_t group_stride =
        l->kind == PRODUCT_TRANSPOSED_CONVOLUTION ? inputs * input_stride : outputs * output_stride;
    for (int64_t i = 0; i < l->outputs; i++)
        p->of_row[i] = (size_t)(i / outputs * group_stride + i % outputs * output_stride);
    for (int64_t j = 0; j < l->columns; j++)
        p->of_column[j] = (size_t)(tap_position(l, j / inputs) + j % inputs * input_stride);
    return TN_OK;
}

void weight_places_release(weight_places *p) {
    mem_free(p->of_row);
    *p = (weight_places){0};
}

/* Between the matrix and the file's layout. */
static void move(const weight_matrix *w, float *values, bool *kept, bool reading) {
    size_t rows = w->weights.rows, columns = w->weights.columns;
    for (size_t left = 0; left < columns; left += SQUARE)
        for (size_t i = 0; i < rows; i++)
            for (size_t j = left; j < MIN(left + SQUARE, columns); j++) {
                size_t own = i * columns + j, stored = w->places.of_row[i] + w->places.of_column[j];
                if (reading) {
                    w->weights.values[own] = values[stored];
                    w->kept[own] = kept[stored];
                } else {
                    values[stored] = w->weights.values[own];
                    kept[stored] = w->kept[own];
                }
            }
}

/* The flags follow the values. */
static float *room_for_stored(const parameter *p) {
    return mem_alloc(p->info.count, sizeof(float) + sizeof(bool));
}

tn_status weight_matrix_read(weight_matrix *w, const weight_layer *l) {
    const parameter *p = l->weights;
    size_t count = p->info.count;
    *w = (weight_matrix){l, .kept = mem_alloc_aligned(count, sizeof(bool))};
    w->weights =
        matrix_of(mem_alloc_aligned(count, sizeof(float)), (size_t)l->outputs, (size_t)l->columns);
    TRY(weight_places_init(&w->places, l));
    float *values = w->kept && w->weights.values ? room_for_stored(p) : NULL;
    if (!values)
        return TN_ERROR_MEMORY;
    bool *kept = (bool *)(values + count);
    parameter_spread(p, p->values, values);
    for (size_t i = 0; i < p->info.survivors; i++)
        kept[survivor_position(p, i)] = true;
    move(w, values, kept, true);
    mem_free(values);
    return TN_OK;
}

static tn_status set_mask(store *s, parameter *p, const bool *kept) {
    size_t count = 0, staying = 0;
    for (size_t i = 0; i < p->info.count; i++)
        count += kept[i];
    for (size_t i = 0; i < p->info.survivors; i++)
        staying += kept[survivor_position(p, i)];
    if (count == staying && count == p->info.survivors)
        return TN_OK;
    uint32_t *positions = mem_alloc_aligned(count + 1, sizeof *positions);
    if (!positions)
        return TN_ERROR_MEMORY;
    for (size_t i = 0, found = 0; i < p->info.count; i++) {
        positions[found] = (uint32_t)i;
        found += kept[i];
    }
    tn_status status = store_set_mask(s, p, positions, count);
    mem_free(positions);
    return status;
}

tn_status weight_matrix_write(const weight_matrix *w, store *s) {
    parameter *p = w->layer->weights;
    float *values = room_for_stored(p);
    if (!values)
        return TN_ERROR_MEMORY;
    bool *kept = (bool *)(values + p->info.count);
    move(w, values, kept, false);
    tn_status status = set_mask(s, p, kept);
    if (status == TN_OK)
        parameter_assign(p, values);
    mem_free(values);
    return status;
}

void weight_matrix_release(weight_matrix *w) {
    weight_places_release(&w->places);
    mem_free(w->weights.values);
    mem_free(w->kept);
    *w = (weight_matrix){0};
}
