#include "jobs/scaling.h"

#include <math.h>

#include "base/group.h"
#include "base/memory.h"
#include "collect/pass.h"
#include "data/loader.h"
#include "jobs/columns.h"
#include "jobs/splits.h"
#include "model/standardize.h"
#include "query/facts.h"
#include "train/description.h"
#include "train/last_layer.h"
#include "train/trainer.h"

enum {
    FEWEST_SAMPLES = 8,
    MOST_SAMPLES = 1 << 16,
    MOST_ELEMENTS_READ = 1 << 22,
    /* Only answers cost a run of the model. */
    MOST_ANSWERS = 256,
    STEPS_IN_DEVIATION = 16
};

/* An input's column is crowded out if all of them together span so many times its range. */
static const double CROWDED = 16;
/* For a fresh network: how far a deviation may be from 1, and a mean from 0 in deviations. */
static const double FAR_DEVIATION = 8, FAR_MEAN = 4;
/* For a trained one: from this mean on, a step that suits the bias swamps the target. */
static const double FAR_TARGET_MEAN = 20;

/* So many times smaller than those that keep the variance. PyTorch's are 1.7 times. */
static const double TINY_WEIGHTS = 3;

typedef struct scaler {
    tn_job *job;
    tn_loader *loader; /* Made when it is first needed. */
    region memory;
    bool is_fresh; /* Its outputs need not stay the same. */
    bool did_inputs, did_targets;
} scaler;

static tn_status open_loader(scaler *s) {
    if (s->loader)
        return TN_OK;
    tn_shape shape;
    tn_loader_options options = loading_for(s->job, fitted_split(s->job), &shape);
    options.float64_targets = true;
    TRY(tn_loader_new(&s->loader, &s->job->data, s->job->model, &options));
    loader_keep_quiet(s->loader);
    return TN_OK;
}

typedef struct measurement {
    columns *found;
    const char *name;
    tn_model *model; /* Whose output that is, or NULL for a tensor of the batch. */
    size_t most_samples;
} measurement;

static tn_status add_rows(sample_pass *pass, void *payload) {
    const measurement *m = payload;
    const tn_batch *batch = pass->batch;
    if (m->model)
        TRY(tn_model_run(m->model, pass->batch, &batch));
    const tn_tensor *rows = tn_batch_get(batch, m->name);
    bool fits = rows && tn_shape_count(&rows->shape) == pass->count * m->found->count;
    if (fits)
        columns_add(m->found, rows);
    pass->stop = !fits || m->found->items->count >= (double)m->most_samples ||
                 m->found->all.count >= MOST_ELEMENTS_READ;
    return TN_OK;
}

/* Of a batch's tensor, or with `is_answer` of the model's output. */
static tn_status measure(columns *found, scaler *s, const char *name, size_t width,
                         bool is_answer) {
    *found = (columns){region_alloc(&s->memory, width, sizeof *found->items), width};
    if (!found->items)
        return TN_ERROR_MEMORY;
    bool is_costly = is_answer || loader_stored_form(s->loader, 0) == STORED_PHOTOS;
    measurement m = {found, name, is_answer ? s->job->model : NULL,
                     is_costly ? MOST_ANSWERS : MOST_SAMPLES};
    return pass_run(&(sample_pass){s->job->model, s->loader}, add_rows, &m);
}

static bool is_far_from_standard(const column *c) {
    return column_deviation(c) > FAR_DEVIATION || column_range(c) * FAR_DEVIATION < 1 ||
           fabs(c->mean) > FAR_MEAN * column_deviation(c);
}

/* Inputs */

static bool input_needs_it(const columns *found, bool is_fresh) {
    for (const column *c = found->items; c < found->items + found->count; c++)
        if (column_range(c) > 0 && (column_range(&found->all) > CROWDED * column_range(c) ||
                                    (is_fresh && is_far_from_standard(c))))
            return found->items->count >= FEWEST_SAMPLES;
    return false;
}

static tn_status standardize_input(scaler *s, size_t input) {
    standardizing possible;
    TRY(model_can_standardize(&possible, s->job->model, input));
    if (possible == STANDARDIZE_NOT)
        return TN_OK;
    TRY(open_loader(s));
    if (loader_stored_form(s->loader, input) != STORED_PHOTOS &&
        loader_holds_pixels(s->loader, input)) /* The preprocessing is for those. */
        return TN_OK;
    const tn_port *port = tn_model_input(s->job->model, input);
    columns found;
    TRY(measure(&found, s, port->name, (size_t)port->shape.dims[1], false));
    columns_pool_if_alike(&found);
    if (!input_needs_it(&found, s->is_fresh))
        return TN_OK;

    bool shifts = possible == STANDARDIZE_BOTH;
    float *means = region_alloc(&s->memory, found.count, sizeof *means);
    float *gains = region_alloc(&s->memory, found.count, sizeof *gains);
    if (!means || !gains)
        return TN_ERROR_MEMORY;
    for (size_t c = 0; c < found.count; c++) {
        means[c] = (float)found.items[c].mean;
        gains[c] = (float)(1 / hypot(column_deviation(&found.items[c]), shifts ? 0 : means[c]));
        gains[c] = isnormal(gains[c]) ? gains[c] : 1;
    }
    s->did_inputs = true;
    TRY(job_spare_callers_model(s->job));
    return model_standardize(s->job->model, input, shifts ? means : NULL, gains, !s->is_fresh);
}

/* Targets */

typedef struct target_scale {
    bool is_needed;
    float means[MOST_TARGETS], sizes[MOST_TARGETS];
} target_scale;

/* Round numbers make up exactly, and do not hang on the last bits of a model's answers. */
static target_scale scale_for(const columns *found, bool is_fresh) {
    target_scale scale = {false};
    double least = INFINITY, most = 0;
    bool is_sound = found->items->count >= FEWEST_SAMPLES;
    for (size_t i = 0; i < found->count; i++) {
        const column *c = &found->items[i];
        double deviation = column_deviation(c), size = exp2(round(log2(deviation)));
        scale.sizes[i] = (float)size;
        scale.means[i] =
            (float)(round(c->mean / size * STEPS_IN_DEVIATION) * size / STEPS_IN_DEVIATION);
        is_sound &= isnormal(scale.sizes[i]) && isfinite(scale.means[i]);
        if (!(column_range(c) > 0))
            continue;
        least = fmin(least, deviation);
        most = fmax(most, deviation);
        scale.is_needed |=
            is_fresh ? is_far_from_standard(c) : fabs(c->mean) > FAR_TARGET_MEAN * deviation;
    }
    scale.is_needed = is_sound && (scale.is_needed || most > UNLIKE_TARGETS * least);
    return scale;
}

/* W x + b = ((W / sizes) x + (b - means) / sizes) * sizes + means */
static void make_up(const last_layer *layer, const target_scale *scale) {
    float *weights = parameter_edit(layer->weight), *bias = parameter_edit(layer->bias);
    for (size_t i = 0; i < layer->weight->info.survivors; i++)
        weights[i] /= scale->sizes[channel_of(&layer->map, i)];
    for (size_t c = 0; c < layer->columns; c++)
        bias[c] = (float)(((double)bias[c] - scale->means[c]) / scale->sizes[c]);
}

/* Automatic rates go by the size of the weights, so tiny ones would never reach targets of size 1.
 * These are brought up to where they keep the variance, with squares that sum to 1 in a column. */
static void enlarge_if_tiny(const last_layer *layer) {
    parameter *weight = layer->weight;
    double squares = 0;
    for (size_t i = 0; i < weight->info.survivors; i++)
        squares += (double)weight->values[i] * weight->values[i] / (double)layer->columns;
    double gain = 1 / sqrt(squares);
    float *values = parameter_edit(weight);
    for (size_t i = 0; gain > TINY_WEIGHTS && isfinite(gain) && i < weight->info.survivors; i++)
        values[i] = (float)(values[i] * gain);
}

static tn_status can_rescale(bool *can, last_layer *layer, const tn_model *model) {
    *can = false;
    if (!last_layer_find(layer, model_main_edge(model)) || layer->is_convolution ||
        layer->columns > MOST_TARGETS)
        return TN_OK;
    const graph *g = model->graph;
    const edge *weight = graph_find_edge(g, layer->weight->info.name);
    size_t *uses = graph_count_uses(g);
    if (!uses)
        return TN_ERROR_MEMORY;
    *can = uses[weight->index] == 1 && !weight->stored_dtype && uses[layer->product->index] == 1 &&
           uses[graph_find_edge(g, layer->bias->info.name)->index] == 1;
    mem_free(uses);
    return TN_OK;
}

/* A rate of the caller's is meant for the weights as they are. Quantizing has a scale for each
 * column, and a lottery's trainers even the targets out by themselves: see unlike_targets.h. */
static const output *regression_of(const tn_job *job) {
    const output *o = job->scored.outputs.items;
    bool is_regression = o && o->index == job->model->main_output && o->kind == OUTPUT_NUMBERS &&
                         o->loss == TN_LOSS_MEAN_SQUARED_ERROR && !o->reconstructs;
    return is_regression && !job->has_own_rate && job->kind != JOB_QUANTIZE &&
                   job->kind != JOB_LOTTERY
               ? o
               : NULL;
}

static tn_status standardize_targets(scaler *s) {
    tn_job *job = s->job;
    const output *o = regression_of(job);
    last_layer layer;
    bool can = false;
    if (o)
        TRY(can_rescale(&can, &layer, job->model));
    if (!can)
        return TN_OK;
    columns found;
    TRY(open_loader(s));
    TRY(measure(&found, s, o->target ? o->target : o->name, layer.columns, !o->target));
    bool is_fresh =
        job->trains && job->is_untrained && job->drawn.last && job->kind != JOB_COMPRESS;
    target_scale scale = scale_for(&found, is_fresh);
    TRY(group_agree(job->context, TOPIC_MODEL, TN_OK));
    TRY(group_broadcast(job->context, &scale, sizeof scale));
    if (!scale.is_needed)
        return TN_OK;

    s->did_targets = true;
    TRY(job_spare_callers_model(job));
    last_layer_find(&layer, model_main_edge(job->model));
    if (is_fresh)
        enlarge_if_tiny(&layer);
    else
        make_up(&layer, &scale);
    return model_scale_output(job->model, layer.result, scale.means, scale.sizes, layer.columns,
                              !is_fresh);
}

static tn_status standardize_all(scaler *s) {
    for (size_t input = 0; input < tn_model_input_count(s->job->model); input++)
        TRY(standardize_input(s, input));
    return standardize_targets(s);
}

/* An optimizer's state and a map of channels would no longer fit, and a trainer that is not the
 * job's would lose its model. */
static bool has_busy_trainer(const tn_job *job) {
    const tn_trainer *trainer = job->trainer;
    if (!trainer)
        return job->model->trainer && !job->trains;
    return trainer->state.step || trainer->gradients_wait ||
           trainer->pruner.channels.map.group_count;
}

static tn_status add_to_line(tn_job *job, const char **line, const char *more) {
    *line = region_format(&job->memory, "%s, %s", *line ? *line : "", more);
    return *line ? TN_OK : TN_ERROR_MEMORY;
}

tn_status standardize_columns(tn_job *job) {
    if (!job->options.data || job->is_prescribed || job->keeps_graph || has_busy_trainer(job) ||
        tn_model_quantizer_count(job->model))
        return TN_OK;
    scaler s = {job, .is_fresh = job->trains && job->is_untrained && job->drawn.all &&
                                 job->kind != JOB_COMPRESS};
    tn_status status = standardize_all(&s);
    tn_loader_free(s.loader);
    region_release(&s.memory);
    if ((s.did_inputs || s.did_targets) && job->trainer) {
        job->trainer->network_digest = digest_network(job->model);
        trainer_follow_pruner(job->trainer);
    }
    TRY(status);
    if (s.did_inputs)
        TRY(add_to_line(job, &job->preprocessing, "and then standardized inside the model"));
    return s.did_targets && job->scored.outputs.items->target
               ? add_to_line(job, &job->labels, "standardized inside the model")
               : TN_OK;
}
