/* The cosine between embeddings. Those of a sample's tokens or pixels are averaged first. */
#include <math.h>

#include "metrics/margin.h"
#include "metrics/metric.h"

typedef struct cosines {
    size_t samples;
    double original; /* The sum of its cosines. */
    spread lost;
} cosines;

static double cosine(double product, double squares_a, double squares_b) {
    return squares_a > 0 && squares_b > 0 ? product / sqrt(squares_a * squares_b)
                                          : squares_a == squares_b;
}

static tn_status add(void *state, const output *o, const sample *s) {
    cosines *all = state;
    (void)o;
    double products[2] = {0}, squares[2] = {0}, wanted_squares = 0;
    for (size_t c = 0; c < s->width; c++) {
        double pooled[2] = {0}, wanted = 0;
        for (size_t at = c; at < s->rows * s->width; at += s->width) {
            pooled[0] += s->original[at];
            pooled[1] += s->other[at];
            wanted += s->targets ? s->targets[at] : s->original[at];
        }
        wanted_squares += wanted * wanted;
        for (int k = 0; k < 2; k++) {
            products[k] += pooled[k] * wanted;
            squares[k] += pooled[k] * pooled[k];
        }
    }
    double was = cosine(products[0], squares[0], wanted_squares);
    all->samples++;
    all->original += was;
    spread_add(&all->lost, was - cosine(products[1], squares[1], wanted_squares));
    return TN_OK;
}

static tn_status conclude(void *state, const output *o, confidence sure, finding *out,
                          region *memory) {
    const cosines *all = state;
    (void)memory;
    double n = (double)all->samples;
    tn_fidelity *f = &out->shown;
    f->before = all->original / n;
    f->after = (all->original - all->lost.sum) / n;
    f->drop = 100 * all->lost.sum / n;
    double drift = sure.allows_for_drift && !o->target ? spread_drift(&all->lost, all->samples) : 0;
    f->margin = 100 * fmax(spread_margin(&all->lost, all->samples, 0, sure.z), drift) / n;
    return TN_OK;
}

const metric metric_cosine = {sizeof(cosines), add, conclude};
