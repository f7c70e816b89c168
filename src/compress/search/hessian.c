#include "compress/search/hessian.h"

#include "base/checked.h"
#include "base/memory.h"

static tn_status list_weights(hessian *h, const distiller *d) {
    const store *all = &d->student->store;
    h->items = region_alloc(&h->memory, all->count, sizeof *h->items);
    if (!h->items)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < all->count; i++) {
        parameter *p = all->items[i];
        if (!parameter_is_prunable(p) || !p->info.survivors || p->info.shape.rank < 1 ||
            !tn_trainer_has_gradient(d->trainer, p->info.name))
            continue;
        size_t rows = (size_t)p->info.shape.dims[0], columns = p->info.count / rows;
        double *sums = region_alloc(&h->memory, rows + columns, sizeof *sums);
        if (!sums)
            return TN_ERROR_MEMORY;
        h->items[h->count++] = (weight_hessian){p, rows, columns, sums, sums + rows};
    }
    return TN_OK;
}

/* With NULL it counts the survivors. */
static void add_squares(const weight_hessian *w, const float *gradient) {
    const parameter *p = w->weight;
    size_t row = 0;
    for (size_t i = 0; i < p->info.survivors; i++) {
        size_t position = survivor_position(p, i);
        while (position >= (row + 1) * w->columns)
            row++;
        double square = gradient ? (double)gradient[i] * gradient[i] : 1;
        w->of_row[row] += square;
        w->of_column[position - row * w->columns] += square;
    }
}

/* Turns the sums into factors. Few samples leave many rows untouched, as those of most classes, so
 * the factors are then drawn towards the tensor's mean. */
static tn_status settle(weight_hessian *w, double batches, double samples) {
    double *counts = mem_alloc(w->rows + w->columns, sizeof *counts);
    if (!counts)
        return TN_ERROR_MEMORY;
    add_squares(&(weight_hessian){w->weight, w->rows, w->columns, counts, counts + w->rows}, NULL);
    double mean = 0, lines = (double)MIN(w->rows, w->columns), trust = samples / (samples + lines);
    for (size_t i = 0; i < w->rows; i++)
        mean += w->of_row[i] / (double)w->weight->info.survivors;
    for (size_t i = 0; i < w->rows + w->columns; i++) {
        double relative = mean > 0 && counts[i] > 0 ? w->of_row[i] / counts[i] / mean : 1;
        w->of_row[i] = (1 - trust + trust * relative) * (i < w->rows ? mean / batches : 1);
    }
    mem_free(counts);
    return TN_OK;
}

tn_status hessian_measure(hessian *out, distiller *d, int64_t batches) {
    *out = (hessian){0};
    for (int64_t batch = 0; batch < batches; batch++) {
        TRY(distiller_probe(d));
        if (batch == 0)
            TRY(list_weights(out, d));
        for (size_t i = 0; i < out->count; i++)
            add_squares(&out->items[i], out->items[i].weight->gradient);
    }
    for (size_t i = 0; i < out->count; i++)
        TRY(settle(&out->items[i], (double)batches, (double)batches * (double)d->search->batch));
    return tn_trainer_clear_gradients(d->trainer);
}

void hessian_release(hessian *h) {
    region_release(&h->memory);
}
