#include "jobs/padding_check.h"

#include <math.h>

#include "collect/pass.h"
#include "graph/dtype.h"
#include "model/text_inputs.h"

enum {
    SEARCHED_SAMPLES = 64
};

/* Of an output's largest element. Sums in another order differ by less. */
static const double ROUNDING = 1e-4;

typedef struct trial {
    tn_model *model;
    const char *mask;
    tn_batch *inputs, *results[2]; /* With the padding, and without. */
    bool is_alike;
} trial;

static int64_t real_length(const tn_tensor *mask) {
    int64_t length = mask->shape.dims[1];
    while (length && tensor_element(mask, (size_t)length - 1) == 0)
        length--;
    return length;
}

/* A loss would read a label that stands at a padded place. */
static bool labels_padding(const trial *t, const tn_batch *batch, int64_t length, int64_t padded) {
    for (size_t i = 0; i < tn_batch_tensor_count(batch); i++) {
        const char *name = tn_batch_name(batch, i);
        const tn_tensor *x = tn_batch_tensor(batch, i);
        if (tn_batch_get(t->inputs, name) || x->shape.rank < 2 || x->shape.dims[1] != padded)
            continue;
        if (x->shape.rank > 2 || strcmp(name, TN_TARGET) != 0)
            return true;
        for (int64_t place = length; place < padded; place++)
            if (tensor_element(x, (size_t)place) != IGNORED_LABEL)
                return true;
    }
    return false;
}

/* For one sample, the rows of the real tokens come first. */
static bool starts_with(const tn_tensor *whole, const tn_tensor *part) {
    tn_shape cut = whole->shape;
    cut.dims[1] = cut.rank > 1 ? MIN(cut.dims[1], part->shape.dims[1]) : 0;
    if (!shape_equal(&cut, &part->shape))
        return false;
    double largest = 0, error = 0;
    for (size_t i = 0; i < tn_shape_count(&part->shape); i++) {
        double change = fabs(tensor_element(whole, i) - tensor_element(part, i));
        largest = fmax(largest, fabs(tensor_element(whole, i)));
        error = isnan(change) ? INFINITY : fmax(error, change);
    }
    return error <= ROUNDING * largest;
}

static tn_status run_cut(trial *t, const tn_batch *batch, int64_t length, tn_batch **results) {
    const graph *g = t->model->graph;
    for (size_t i = 0; i < g->inputs.count; i++) {
        const edge *e = g->inputs.items[i];
        tn_tensor x = *tn_batch_get(batch, e->name);
        if (text_role_of(g, e) == TEXT_CACHE_POSITION)
            x.shape.dims[0] = length;
        else if (text_role_of(g, e) < TEXT_CACHE)
            x.shape.dims[1] = length;
        TRY(tn_batch_set(t->inputs, e->name, &x));
    }
    return model_run_as_runtime_into(t->model, t->inputs, results);
}

static tn_status try_sample(sample_pass *pass, void *payload) {
    trial *t = payload;
    const tn_tensor *mask = tn_batch_get(pass->batch, t->mask);
    int64_t padded = mask->shape.rank == 2 ? mask->shape.dims[1] : 0;
    int64_t length = padded ? real_length(mask) : 0;
    if (!length || length == padded)
        return TN_OK;
    pass->stop = true;
    TRY(run_cut(t, pass->batch, padded, &t->results[0]));
    TRY(run_cut(t, pass->batch, length, &t->results[1]));
    t->is_alike = !labels_padding(t, pass->batch, length, padded);
    for (size_t i = 0; i < tn_batch_tensor_count(t->results[0]); i++)
        t->is_alike &=
            starts_with(tn_batch_tensor(t->results[0], i), tn_batch_tensor(t->results[1], i));
    return TN_OK;
}

/* A second model, or the caller's own code, may count on the arrays' shape. */
static bool only_model_reads_batches(const tn_job *job) {
    bool predicts = job->kind == JOB_EVALUATE && job->options.without_labels;
    return !predicts && job->kind != JOB_COMPARE && !job->is_prescribed && !job->loss.teacher &&
           !job->loss.function && !job->loss.tensor && !job->options.metric_function;
}

tn_status check_padding(const data_survey *survey) {
    tn_job *job = survey->job;
    const graph *g = job->model->graph;
    const edge *mask = input_with_role(g, TEXT_MASK);
    if (!mask || mask->shape.dims[1] > 0 || input_with_role(g, TEXT_OTHER) ||
        !only_model_reads_batches(job))
        return TN_OK;
    trial t = {job->model, mask->name};
    sample_pass pass = {job->model, survey->loader, SEARCHED_SAMPLES, 1, .first_epoch = true};
    tn_status status = tn_batch_new(&t.inputs);
    if (status == TN_OK)
        status = pass_run(&pass, try_sample, &t);
    tn_batch_free(t.inputs);
    tn_batch_free(t.results[0]);
    tn_batch_free(t.results[1]);
    job->trims_padding = status == TN_OK && t.is_alike;
    /* A model that cannot run the shorter sample keeps its padding. */
    return status == TN_ERROR_MEMORY || status == TN_CANCELLED ? status : TN_OK;
}
