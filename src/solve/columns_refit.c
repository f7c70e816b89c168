/* The refit after columns go. With g those that go and s those that stay, each row's change D
 * solves D H_ss = W_g H_gs. Under a mask every row has a system of its own, and conjugate gradients
 * solve them all at once, with the inverse of the whole H_ss as the preconditioner. */
#include "solve/cholesky.h"
#include "solve/columns.h"

enum {
    MASKED_STEPS = 12
};

typedef struct refit {
    layer_problem *problem;
    uint32_t *columns; /* Those that stay, and then the others. */
    size_t staying;
    const bool *kept; /* Of the group's rows. */
    matrix factor, lost, across;
    matrix residual, change, room; /* This line and the next are [row][column that stays]. */
    matrix direction, image;
    double *fits; /* For each row: its residual times the preconditioned one. */
} refit;

static void gather_row(matrix to, size_t row, const float *from, const uint32_t *columns) {
    for (size_t j = 0; j < to.columns; j++)
        *matrix_at(to, row, j) = from[columns[j]];
}

/* With ascending indices `to` may lie over `from`. */
static void gather(matrix to, matrix from, const uint32_t *rows, const uint32_t *columns) {
    for (size_t i = 0; i < to.rows; i++)
        gather_row(to, i, matrix_at(from, rows[i], 0), columns);
}

static void apply_mask(const refit *r, matrix m) {
    for (size_t i = 0; i < m.rows; i++) {
        const bool *kept = r->kept + i * r->problem->w.weights.columns;
        for (size_t j = 0; j < m.columns; j++)
            if (!kept[r->columns[j]])
                *matrix_at(m, i, j) = 0;
    }
}

static double dot_of_rows(matrix a, matrix b, size_t row) {
    double sum = 0;
    for (size_t j = 0; j < a.columns; j++)
        sum += (double)*matrix_at(a, row, j) * *matrix_at(b, row, j);
    return sum;
}

/* to = own * to + other * from */
static void blend_row(matrix to, double own, matrix from, double other, size_t row) {
    for (size_t j = 0; j < to.columns; j++)
        *matrix_at(to, row, j) =
            (float)(own * *matrix_at(to, row, j) + other * *matrix_at(from, row, j));
}

static void solve_masked(refit *r, matrix h, matrix factor) {
    const blas *kernels = r->problem->kernels;
    matrix_clear(r->change);
    for (int step = 0; step < MASKED_STEPS; step++) {
        apply_mask(r, r->residual);
        matrix_copy(r->image, r->residual);
        divide_by(kernels, r->image, factor, r->room);
        apply_mask(r, r->image);
        for (size_t i = 0; i < r->change.rows; i++) {
            double fit = dot_of_rows(r->residual, r->image, i);
            blend_row(r->direction, step && r->fits[i] > 0 ? fit / r->fits[i] : 0, r->image, 1, i);
            r->fits[i] = fit;
        }
        matrix_multiply(kernels, r->image, 1, r->direction, h);
        for (size_t i = 0; i < r->change.rows; i++) {
            double curvature = dot_of_rows(r->direction, r->image, i);
            double length = curvature > 0 ? r->fits[i] / curvature : 0;
            blend_row(r->change, 1, r->direction, length, i);
            blend_row(r->residual, 1, r->image, -length, i);
        }
    }
}

static void refit_group(refit *r, size_t group) {
    layer_problem *p = r->problem;
    matrix w = group_rows(p->layer, p->w.weights, group), all = hessian_of(p, group);
    const uint32_t *going = r->columns + r->staying;
    r->kept = p->w.kept + group * w.rows * w.columns;
    for (size_t i = 0; i < w.rows; i++)
        gather_row(r->lost, i, matrix_at(w, i, 0), going);
    gather(r->across, all, going, r->columns);
    matrix_multiply(p->kernels, r->residual, 1, r->lost, r->across);
    matrix h = matrix_of(all.values, r->staying, r->staying);
    gather(h, all, r->columns, r->columns);
    matrix factor = inverse_factor(p->kernels, r->factor, h);
    if (r->fits) {
        solve_masked(r, h, factor);
    } else {
        matrix_copy(r->change, r->residual);
        divide_by(p->kernels, r->change, factor, r->room);
    }
    for (size_t i = 0; i < w.rows; i++)
        for (size_t j = 0; j < w.columns; j++) {
            float *weight = matrix_at(w, i, r->columns[j]);
            *weight = j < r->staying ? *weight + *matrix_at(r->change, i, j) : 0;
        }
    double staying = (double)r->staying, products = r->fits ? 2 * MASKED_STEPS : 1;
    p->work += staying * staying * (staying / 3 + products * (double)w.rows);
}

static bool allocate(matrix *m, region *memory, size_t rows, size_t columns) {
    *m = matrix_of(region_alloc(memory, rows * columns, sizeof(float)), rows, columns);
    return m->values != NULL;
}

static bool refit_init(refit *r, region *memory, const bool *stays) {
    const weight_layer *l = r->problem->layer;
    size_t columns = (size_t)l->columns, rows = (size_t)(l->outputs / l->groups);
    if (!(r->columns = region_alloc(memory, columns, sizeof *r->columns)))
        return false;
    for (size_t j = 0; j < columns; j++)
        r->staying += stays[j];
    for (size_t j = 0, next[] = {r->staying, 0}; j < columns; j++)
        r->columns[next[stays[j]]++] = (uint32_t)j;
    size_t staying = r->staying, going = columns - staying;
    const tn_parameter_info *info = &l->weights->info;
    if (info->survivors < info->count && !(allocate(&r->direction, memory, rows, staying) &&
                                           allocate(&r->image, memory, rows, staying) &&
                                           (r->fits = region_alloc(memory, rows, sizeof *r->fits))))
        return false;
    return allocate(&r->factor, memory, staying, staying) &&
           allocate(&r->lost, memory, rows, going) &&
           allocate(&r->across, memory, going, staying) &&
           allocate(&r->residual, memory, rows, staying) &&
           allocate(&r->change, memory, rows, staying) && allocate(&r->room, memory, rows, staying);
}

tn_status refit_columns(layer_problem *p, const bool *stays) {
    region memory = {0};
    refit r = {p};
    bool is_ready = refit_init(&r, &memory, stays);
    for (size_t group = 0; is_ready && group < (size_t)p->layer->groups; group++)
        refit_group(&r, group);
    region_release(&memory);
    return is_ready ? TN_OK : TN_ERROR_MEMORY;
}
