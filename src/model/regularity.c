#include "model/regularity.h"

#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "base/random.h"
#include "query/facts.h"

/* Relative errors: of a formula worked out in float32, and of one that went through float16. */
static const double SINGLE_ERROR = 1e-5, HALF_ERROR = 1e-3;

bool is_uniform(const float_tensor *t) {
    for (size_t i = 1; i < t->count; i++)
        if (t->values[i] != t->values[0])
            return false;
    return true;
}

bool is_nonnegative(const float_tensor *t) {
    for (size_t i = 0; i < t->count; i++)
        if (!(t->values[i] >= 0))
            return false;
    return true;
}

/* A tensor, cut into all the lines that run over some neighbouring axes. */
typedef struct lines {
    const float *values;
    size_t count, length, stride;
} lines;

static lines lines_over(const float_tensor *t, int first, int end) {
    size_t length = (size_t)shape_product(t->shape, first, end);
    return (lines){t->values, t->count / length, length,
                   (size_t)shape_product(t->shape, end, t->shape->rank)};
}

static double element(const lines *all, size_t line, size_t i) {
    size_t start = line / all->stride * all->length * all->stride + line % all->stride;
    return all->values[start + i * all->stride];
}

static double largest_magnitude(const lines *all, size_t line) {
    double largest = 0;
    for (size_t i = 0; i < all->length; i++)
        largest = fmax(largest, fabs(element(all, line, i)));
    return largest;
}

typedef bool lines_test(const lines *all);

static bool holds_along_an_axis(const float_tensor *t, lines_test *test) {
    for (int axis = 0; axis < t->shape->rank; axis++) {
        lines along = lines_over(t, axis, axis + 1);
        if (test(&along))
            return true;
    }
    return false;
}

/* The first long axis counts the rows. */
static bool holds_for_rows_or_columns(const float_tensor *t, lines_test *test) {
    int cut = 0;
    while (cut < t->shape->rank && t->shape->dims[cut++] == 1)
        continue;
    lines rows = lines_over(t, cut, t->shape->rank), columns = lines_over(t, 0, cut);
    return test(&rows) || test(&columns);
}

/* Sinusoids */

enum {
    RUN = 4,
    MOST_RUNS = 4096,
    RUNS_BEFORE_GIVING_UP = 64
};

/* Flat and straight runs fit any test, and so do many in a tensor of only a few values. */
static bool is_telling(const double x[RUN], double size) {
    int repeats = 0;
    for (int i = 1; i < RUN; i++)
        for (int k = 0; k < i; k++)
            repeats += fabs(x[i]) == fabs(x[k]);
    return repeats < 2 && fmin(fabs(x[1]), fabs(x[2])) > 0.05 * size &&
           fabs(x[0] - 2 * x[1] + x[2]) > 0.02 * size;
}

/* In a sinusoid, (x[i - 1] + x[i + 1]) / x[i] is the same for all i. This looks at runs that are
 * spread over the tensor, and allows for those that cross a seam, as from cosines to sines. */
static bool runs_are_sinusoids(const lines *all, size_t step) {
    if (all->length <= (RUN - 1) * step)
        return false;
    size_t starts = all->length - (RUN - 1) * step, runs = all->count * starts;
    size_t stratum = round_up(runs, MOST_RUNS) / MOST_RUNS, telling = 0, fitting = 0;
    for (size_t k = 0, strata = runs / stratum; k < strata; k++) {
        /* The factor is a prime, so that the strata come in a scattered order. */
        size_t run = k * 1000003 % strata * stratum + random_below(0, k, stratum);
        double x[RUN], size = 0;
        for (size_t i = 0; i < RUN; i++) {
            x[i] = element(all, run / starts, run % starts + i * step);
            size = fmax(size, fabs(x[i]));
        }
        if (!is_telling(x, size))
            continue;
        telling++;
        fitting += fabs(x[1] * (x[1] + x[3]) - x[2] * (x[0] + x[2])) < 3 * HALF_ERROR * size * size;
        if (telling >= RUNS_BEFORE_GIVING_UP && fitting < telling / 8)
            return false;
    }
    /* Weights of a few bits fit up to a fifth of the time. This is over six deviations beyond. */
    return (double)fitting > (double)telling / 5 + 2.5 * sqrt((double)telling);
}

/* Cosines and sines may take turns. */
static bool are_sinusoids(const lines *all) {
    return runs_are_sinusoids(all, 1) || runs_are_sinusoids(all, 2);
}

bool has_sinusoids(const float_tensor *t) {
    return holds_along_an_axis(t, are_sinusoids);
}

/* Grids */

static bool are_evenly_spaced(const lines *all) {
    if (all->length < 3 || all->count * all->length < 4)
        return false;
    double tolerance =
        all->length < 8 ? HALF_ERROR : 5 * HALF_ERROR; /* Even 8-bit values meet it. */
    bool slopes = false;
    for (size_t line = 0; line < all->count; line++) {
        double first = element(all, line, 0), span = element(all, line, all->length - 1) - first;
        for (size_t i = 1; i < all->length; i++) {
            double expected = first + span * (double)i / (double)(all->length - 1);
            if (!(fabs(element(all, line, i) - expected) <= tolerance * fabs(span)))
                return false;
        }
        slopes |= span != 0;
    }
    return slopes;
}

bool is_grid(const float_tensor *t) {
    return holds_along_an_axis(t, are_evenly_spaced);
}

/* Matrices */

static bool are_means(const lines *all) {
    for (size_t line = 0; line < all->count; line++) {
        double share = largest_magnitude(all, line), sum = 0;
        for (size_t i = 0; i < all->length; i++) {
            double x = element(all, line, i);
            if (x != 0 && x != share)
                return false;
            sum += x;
        }
        if (!(fabs(sum - 1) <= (share == sum ? 0 : HALF_ERROR)))
            return false;
    }
    return all->length > 1;
}

bool picks_or_averages(const float_tensor *t) {
    return is_nonnegative(t) && holds_for_rows_or_columns(t, are_means);
}

/* Where a line stops rising, if it never rises again; else its length. */
static size_t only_peak(const lines *all, size_t line) {
    size_t peak = 0;
    bool fell = false;
    for (size_t i = 1; i < all->length; i++) {
        double rise = element(all, line, i) - element(all, line, i - 1);
        if (rise > 0 && fell)
            return all->length;
        peak = rise > 0 ? i : peak;
        fell |= rise < 0;
    }
    return peak;
}

static bool are_bands(const lines *all) {
    enum {
        FEWEST_STEPS = 3,
        FEWEST_TAPS = 16
    };
    size_t used = 0, taps = 0, up = 0, down = 0;
    for (size_t line = 0, previous = 0; line < all->count; line++) {
        if (largest_magnitude(all, line) == 0) /* A narrow band may fall between two bins. */
            continue;
        size_t peak = only_peak(all, line);
        up += used && peak > previous;
        down += used && peak < previous;
        if (peak == all->length || (up && down))
            return false;
        previous = peak;
        used++;
        for (size_t i = 0; i < all->length; i++)
            taps += element(all, line, i) > 0;
    }
    return all->length >= 8 && up + down >= FEWEST_STEPS && taps >= FEWEST_TAPS &&
           2 * used >= all->count;
}

bool is_filter_bank(const float_tensor *t) {
    return is_nonnegative(t) && holds_for_rows_or_columns(t, are_bands);
}

static bool is_near(double x, double wanted) {
    return fabs(x - wanted) <= HALF_ERROR;
}

/* At any scale, in either order of the colours. */
static bool is_luma(double x, double y, double z) {
    static const double RED_AND_BLUE[][2] = {{0.299, 0.114}, {0.2126, 0.0722}, {0.2627, 0.0593}};
    double sum = x + y + z, red = fmax(x, z) / sum, blue = fmin(x, z) / sum;
    for (size_t i = 0; sum > 0 && i < COUNT_OF(RED_AND_BLUE); i++)
        if (is_near(red, RED_AND_BLUE[i][0]) && is_near(blue, RED_AND_BLUE[i][1]))
            return true;
    return false;
}

/* A line of the matrix is luma, or one of its inverse is: the cross product of the two others. */
static bool have_luma(const lines *all) {
    for (size_t line = 0; all->length == 3 && all->count <= 3 && line < all->count; line++) {
        double own[3], cross[3];
        size_t a = (line + 1) % all->count, b = (line + 2) % all->count;
        for (size_t i = 0; i < 3; i++) {
            own[i] = element(all, line, i);
            cross[i] = fabs(element(all, a, (i + 1) % 3) * element(all, b, (i + 2) % 3) -
                            element(all, a, (i + 2) % 3) * element(all, b, (i + 1) % 3));
        }
        bool is_grey = is_near(own[0] / own[1], 1) && is_near(own[2] / own[1], 1);
        if (is_luma(own[0], own[1], own[2]) || (is_grey && is_luma(cross[0], cross[1], cross[2])))
            return true;
    }
    return false;
}

bool converts_colours(const float_tensor *t) {
    return holds_for_rows_or_columns(t, have_luma);
}

/* Symmetry */

/* The pairs of taps that match and are not negligible, or -1 if any do not match. */
static int64_t mirrored_pairs(const lines *all, size_t line, double size, size_t first,
                              double sign) {
    int64_t pairs = 0;
    for (size_t i = first, k = all->length - 1; i <= k && k > 0; i++, k--) {
        double x = element(all, line, i);
        if (!(fabs(x - sign * element(all, line, k)) <= SINGLE_ERROR * size))
            return -1;
        pairs += i < k && fabs(x) > HALF_ERROR * size;
    }
    return pairs;
}

/* A kernel with nothing but its centre is symmetric too, so the filters need a pair on average.
 * Most may be zero, as where only the diagonal joins inputs to outputs. */
bool has_symmetric_filters(const float_tensor *t, int first, int end) {
    enum {
        SHORTEST_PERIODIC = 8 /* A periodic window is symmetric but for its first tap. */
    };
    lines all = lines_over(t, first, end);
    int64_t pairs = 0, used = 0;
    for (size_t line = 0; all.length > 1 && line < all.count; line++) {
        double size = largest_magnitude(&all, line);
        int64_t found = mirrored_pairs(&all, line, size, 0, 1);
        if (found < 0)
            found = mirrored_pairs(&all, line, size, 0, -1);
        if (found < 0 && all.length >= SHORTEST_PERIODIC)
            found = mirrored_pairs(&all, line, size, 1, 1);
        if (found < 0)
            return false;
        pairs += found;
        used += size > 0;
    }
    return (double)used >= sqrt((double)all.count) && pairs >= used;
}

/* Numbers */

bool has_round_numbers(const float_tensor *t) {
    for (size_t i = 0; i < t->count; i++) {
        double sixteenths = 16.0 * t->values[i];
        /* Large floats have no room for a finer fraction. */
        if (sixteenths != rint(sixteenths) || !(fabs(sixteenths) < 1 << 17))
            return false;
    }
    return true;
}

/* The chance that a float of this size has so few decimals; 1 if it has more than six. */
static double chance_of_decimals(float x) {
    double scale = 1;
    for (int decimals = 0; decimals <= 6; decimals++) {
        if ((float)(rint(x * scale) / scale) == x)
            return fmin(fabsf(x) * FLT_EPSILON * scale, 1);
        scale *= 10;
    }
    return 1;
}

bool has_short_decimals(const float_tensor *t) {
    double chance = 1;
    bool any = false;
    for (size_t i = 0; i < t->count; i++) {
        if (t->values[i] == 0)
            continue;
        double own = chance_of_decimals(t->values[i]);
        if (own == 1)
            return false;
        chance *= own;
        any = true;
    }
    return any && chance < 1e-6;
}

bool has_period(const float_tensor *t) {
    enum {
        LONGEST_PERIOD = 64,
        FEWEST_PAIRS = 16,
        MOST_PAIRS = 1024
    };
    for (size_t period = 1; period <= LONGEST_PERIOD && period + FEWEST_PAIRS <= t->count;
         period++) {
        size_t pairs = MIN(t->count - period, (size_t)MOST_PAIRS), equal = 0;
        for (const float *x = t->values; x < t->values + pairs; x++)
            equal += x[0] == x[period] && *x != 0 && *x != 1;
        if (5 * equal >= 2 * pairs)
            return true;
    }
    return false;
}
