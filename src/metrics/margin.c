#include "metrics/margin.h"

#include <math.h>

void spread_add(spread *s, double term) {
    s->sum += term;
    s->squares += term * term;
    s->losses += fmax(term, 0);
    s->worst = fmax(s->worst, term);
}

/* How many deviations above its mean a gamma variable reaches where a normal one reaches `z`, by
 * Wilson and Hilferty's cube. A shape below 1 would stand for less than one sample. */
static double gamma_reach(double mean, double variance, double z) {
    double c = fmin(variance / (mean * mean), 1) / 9;
    return (pow(1 - c + z * sqrt(c), 3) - 1) / (3 * sqrt(c));
}

double spread_margin(const spread *s, size_t samples, double unseen, double z) {
    double n = fmax((double)samples, 2), extra = fmax(unseen, s->worst);
    if (extra == 0)
        return 0;
    double variance = fmax(s->squares - s->sum * s->sum / n, 0) * n / (n - 1) + extra * extra;
    double student = z * (1 + (z * z + 1) / (4 * (n - 1)));
    return extra + sqrt(variance) * gamma_reach(s->losses + extra, variance, student);
}

/* The mean of any half is at most a standard deviation above the whole's (by Cantelli's
 * inequality), and at most twice it. */
double spread_drift(const spread *s, size_t samples) {
    return fmin(sqrt(fmax((double)samples * s->squares - s->sum * s->sum, 0)), s->losses);
}
