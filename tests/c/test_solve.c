/* The solvers' algebra and statistics, against plain loops in doubles. */
#include <math.h>

#include <thinnet/thinnet.h>

#include "base/random.h"
#include "solve/cholesky.h"
#include "solve/layer_solver.h"
#include "solve/sensitivity.h"
#include "support/testing.h"

static matrix random_matrix(size_t rows, size_t columns, bool is_transposed, uint64_t key) {
    float *values = malloc((rows * columns + 1) * sizeof *values);
    CHECK(values, "out of memory");
    for (size_t i = 0; i < rows * columns; i++)
        values[i] = random_normal(key, i);
    return is_transposed ? matrix_transposed(matrix_of(values, columns, rows))
                         : matrix_of(values, rows, columns);
}

static matrix cut_to(matrix m, triangle part) {
    for (size_t i = 0; i < m.rows; i++)
        for (size_t j = 0; j < m.columns; j++)
            if (part == LOWER ? j > i : part == UPPER && j < i)
                *matrix_at(m, i, j) = 0;
    m.part = part;
    return m;
}

static double product_at(matrix a, matrix b, size_t i, size_t j) {
    double sum = 0;
    for (size_t k = 0; k < a.columns; k++)
        sum += (double)*matrix_at(a, i, k) * *matrix_at(b, k, j);
    return sum;
}

static void check_product(const blas *kernels, uint64_t key) {
    static const size_t sizes[] = {0, 1, 7, 16, 50, 200, 270, 400};
    size_t size[3];
    for (uint64_t i = 0; i < 3; i++)
        size[i] = sizes[random_below(key, i, COUNT_OF(sizes))];
    bool is_square = random_below(key, 3, 3) == 0, adds = random_bits(key, 4) & 1;
    if (is_square)
        size[1] = size[2] = size[0];
    matrix a = random_matrix(size[0], size[1], random_bits(key, 5) & 1, key + 1);
    matrix b = random_matrix(size[1], size[2], random_bits(key, 6) & 1, key + 2);
    matrix c = random_matrix(size[0], size[2], false, key + 3);
    matrix alone = random_matrix(size[0], size[2], false, key + 3);
    if (is_square) {
        a = cut_to(a, (triangle)random_below(key, 7, 3));
        b = cut_to(b, (triangle)random_below(key, 8, 3));
        alone.part = c.part = (triangle)random_below(key, 9, 2);
    }
    blas one = blas_part(kernels, 0);
    (adds ? matrix_multiply_add : matrix_multiply)(kernels, c, -2, a, b);
    (adds ? matrix_multiply_add : matrix_multiply)(&one, alone, -2, a, b);
    for (size_t i = 0; i < c.rows; i += 1 + random_below(key, i, 5))
        for (size_t j = 0; j < (c.part == LOWER ? i + 1 : c.columns); j++) {
            double wanted =
                (adds ? random_normal(key + 3, i * c.columns + j) : 0) - 2 * product_at(a, b, i, j);
            CHECK(fabs(*matrix_at(c, i, j) - wanted) < 1e-3, "key %d", (int)key);
            assert_true(*matrix_at(c, i, j) == *matrix_at(alone, i, j));
        }
    free(a.values);
    free(b.values);
    free(c.values);
    free(alone.values);
}

TEST(products_match_plain_loops_on_any_number_of_threads) {
    blas kernels;
    ASSERT_OK(blas_init(&kernels, 3));
    for (uint64_t key = 0; key < 60; key++) {
        kernels.isa = (cpu_isa)(key % ISA_COUNT);
        kernels.isa = cpu_isa_available(kernels.isa) ? kernels.isa : cpu_isa_detect();
        check_product(&kernels, 10 * key);
    }
    blas_release(&kernels);
}

static void check_inverse(const blas *kernels, size_t size, size_t samples) {
    matrix x = random_matrix(samples, size, false, size), h = random_matrix(size, size, false, 0);
    matrix inverse = random_matrix(size, size, false, 0),
           room = random_matrix(size, size, false, 0);
    matrix_multiply(kernels, h, 1, matrix_transposed(x), x);
    damp(h);
    matrix_copy(inverse, h);
    invert(kernels, inverse, room);
    for (size_t i = 0; i < size; i += 1 + size / 16)
        for (size_t j = 0; j < size; j++)
            CHECK(fabs(product_at(h, inverse, i, j) - (i == j)) < 5e-3, "size %zu", size);
    free(x.values);
    free(h.values);
    free(inverse.values);
    free(room.values);
}

TEST(damped_covariances_have_inverses_however_few_the_samples) {
    static const size_t sizes[] = {1, 9, 32, 33, 100, 300};
    blas kernels;
    ASSERT_OK(blas_init(&kernels, 2));
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_inverse(&kernels, sizes[i], 0);
        check_inverse(&kernels, sizes[i], 1);
        check_inverse(&kernels, sizes[i], 2 * sizes[i]);
    }
    float indefinite[] = {1, 3, 3, 1}, room[4];
    invert(&kernels, matrix_of(indefinite, 2, 2), matrix_of(room, 2, 2));
    assert_true(indefinite[0] > 0 && isfinite(indefinite[1]));
    blas_release(&kernels);
}

enum {
    SAMPLES = 600,
    INPUTS = 5
};

typedef struct fixture {
    tn_context *context;
    tn_model *model;
    tn_batch *samples;
    tn_dataset *data;
    sampling from;
    matrix x;
} fixture;

/* The last input repeats the first, and all lie `offset` from zero. */
static fixture fixture_new(const char *layers, float offset) {
    fixture f = {.x = random_matrix(SAMPLES, INPUTS, false, 1)};
    for (size_t i = 0; i < SAMPLES; i++)
        for (size_t j = 0; j < INPUTS; j++)
            *matrix_at(f.x, i, j) =
                j + 1 < INPUTS ? *matrix_at(f.x, i, j) + offset : *matrix_at(f.x, i, 0);
    ASSERT_OK(tn_context_new(&f.context, NULL));
    ASSERT_OK(tn_model_new(&f.model, f.context, &SHAPE(INPUTS), layers, NULL));
    ASSERT_OK(tn_batch_new(&f.samples));
    ASSERT_OK(tn_batch_set(f.samples, "x",
                           &(tn_tensor){TN_FLOAT32, .shape = SHAPE(SAMPLES, INPUTS), f.x.values}));
    ASSERT_OK(tn_dataset_new(&f.data, f.context, f.samples, NULL, NULL));
    ASSERT_OK(tn_loader_new(&f.from.loader, f.data, f.model, NULL));
    return f;
}

static void fixture_free(fixture *f) {
    tn_loader_free(f->from.loader);
    tn_dataset_free(f->data);
    tn_batch_free(f->samples);
    tn_model_free(f->model);
    tn_context_free(f->context);
    free(f->x.values);
}

TEST(covariances_are_exact_far_from_zero) {
    fixture f = fixture_new("dense:3", 1000);
    statistics *measured;
    const moments *m;
    ASSERT_OK(statistics_new(&measured, f.model, &f.from, VARIANCES, NULL, NULL));
    ASSERT_OK(statistics_covariance(&m, measured, statistics_map(measured)->layers));
    double mean[INPUTS] = {0};
    for (size_t i = 0; i < (size_t)SAMPLES * INPUTS; i++)
        mean[i % INPUTS] += (double)f.x.values[i] / SAMPLES;
    for (size_t i = 0; i < INPUTS; i++) {
        assert_float_equal(m->mean[i], mean[i], 1e-3);
        assert_float_equal(m->variance[i], m->covariance[i * INPUTS + i], 1e-5);
        for (size_t j = 0; j < INPUTS; j++) {
            double moment = product_at(matrix_transposed(f.x), f.x, i, j) / SAMPLES;
            assert_true(fabs(m->covariance[i * INPUTS + j] - (moment - mean[i] * mean[j])) < 1e-5);
        }
    }
    statistics_free(measured);
    fixture_free(&f);
}

static double squared_distance(const fixture *f, tn_model *other) {
    tn_batch *inputs;
    const tn_batch *a, *b;
    ASSERT_OK(tn_batch_new(&inputs));
    ASSERT_OK(tn_batch_set(inputs, tn_model_input(other, 0)->name, tn_batch_tensor(f->samples, 0)));
    ASSERT_OK(tn_model_run(f->model, inputs, &a));
    ASSERT_OK(tn_model_run(other, inputs, &b));
    const float *x = tn_batch_tensor(a, 0)->data, *y = tn_batch_tensor(b, 0)->data;
    double sum = 0;
    for (size_t i = 0; i < tn_shape_count(&tn_batch_tensor(a, 0)->shape); i++)
        sum += (double)(x[i] - y[i]) * (x[i] - y[i]) / SAMPLES;
    tn_batch_free(inputs);
    return sum;
}

static bool is_second(const weight_layer *l, void *map) {
    return l == ((const graph_map *)map)->layers + 1;
}

TEST(a_layer_in_sequence_makes_up_for_the_one_before_it) {
    fixture f = fixture_new("dense:3,dense:2", 1);
    tn_model *damaged;
    graph_map map;
    ASSERT_OK(tn_model_clone(&damaged, f.model));
    ASSERT_OK(map_open(&map, damaged, NULL));
    float *first = parameter_edit(map.layers[0].weights);
    for (size_t i = 0; i < map.layers[0].weights->info.count; i++)
        first[i] /= 2;
    parameter_edit(map.layers[0].bias)[0] += 1;
    double before = squared_distance(&f, damaged);
    ASSERT_OK(solve_layers_in_sequence(&map, f.model, &f.from,
                                       &(layer_solver){is_second, NULL, &map}, false));
    assert_true(squared_distance(&f, damaged) < before / 1000);
    map_close(&map);
    tn_model_free(damaged);
    fixture_free(&f);
}

TEST(sensitivity_follows_the_weights_that_read_an_output) {
    fixture f = fixture_new("dense:2,dense:1", 3);
    graph_map map;
    ASSERT_OK(map_open(&map, f.model, NULL));
    parameter_assign(map.layers[1].weights, (float[]){1, 2});
    statistics *measured;
    sensitivity found;
    ASSERT_OK(statistics_new(&measured, f.model, &f.from, VARIANCES, NULL, NULL));
    ASSERT_OK(sensitivity_measure(&found, measured, NULL));
    const float *g = sensitivity_of_layer(&found, &map.layers[0]);
    assert_true(g[1] > 3 * g[0] && g[1] <= 4 * g[0]);
    assert_null(map.layers[0].weights->gradient);
    sensitivity_release(&found);
    statistics_free(measured);
    map_close(&map);
    fixture_free(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match_plain_loops_on_any_number_of_threads),
        cmocka_unit_test(damped_covariances_have_inverses_however_few_the_samples),
        cmocka_unit_test(covariances_are_exact_far_from_zero),
        cmocka_unit_test(a_layer_in_sequence_makes_up_for_the_one_before_it),
        cmocka_unit_test(sensitivity_follows_the_weights_that_read_an_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
