#include "solve/sensitivity.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/group.h"
#include "base/memory.h"
#include "base/random.h"
#include "metrics/preview.h"
#include "solve/cotangent.h"
#include "solve/weight_matrix.h"

enum {
    SAMPLES_FOR_ONE = 8,
    FEWEST_SAMPLES = 32,
    PREVIEWED_SAMPLES = 32,
    /* A batch gives one draw of each gradient, so there must be enough of them. */
    FEWEST_DRAWS = 32
};

/* An output that the samples hardly use may just be rare, so it keeps this share of the mean. */
static const double LEAST_SHARE = 0.1;

typedef struct probed {
    const weight_layer *layer; /* NULL for a table. */
    const moments *input;
    parameter *weights, *bias; /* The probe's. */
    weight_places places;
    float *squares; /* For each output; one for a table. */
} probed;

typedef struct probe {
    sensitivity *result;
    statistics *measured;
    const graph_map *map;
    tn_model *model; /* The measured one, or a clone if a trainer has its gradients. */
    bool *was_frozen;
    probed *items;
    size_t count;
    outputs described;
    directions directions;
    collector *collector;
    float *dense; /* Room for a pruned weight's gradient. */
    region memory;
} probe;

static tn_status train(probe *p, parameter **own, const parameter *like) {
    *own = store_find(&p->model->store, like->info.name);
    (*own)->info.frozen = false;
    return store_begin_training(&p->model->store, *own, 0);
}

static tn_status add_item(probe *p, const weight_layer *l, const parameter *weights) {
    sensitivity *result = p->result;
    probed *item = &p->items[p->count++];
    *item = (probed){l, l ? statistics_find(p->measured, l) : NULL};
    item->squares = region_alloc(&result->memory, l ? (size_t)l->outputs : 1, sizeof(float));
    const char *name = region_copy_text(&result->memory, weights->info.name);
    if (!item->squares || !name)
        return TN_ERROR_MEMORY;
    TRY(name_map_put(l ? &result->of_layers : &result->of_tables, name, item->squares));
    TRY(train(p, &item->weights, weights));
    TRY(l && l->bias ? train(p, &item->bias, l->bias) : TN_OK);
    return l ? weight_places_init(&item->places, l) : TN_OK;
}

static tn_status list_items(probe *p) {
    const store *all = &p->model->store;
    p->items = region_alloc(&p->memory, all->count, sizeof *p->items);
    p->was_frozen = p->items ? region_alloc(&p->memory, all->count, sizeof(bool)) : NULL;
    if (!p->was_frozen)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < all->count; i++) {
        p->was_frozen[i] = all->items[i]->info.frozen;
        all->items[i]->info.frozen = true;
    }
    size_t largest = 0;
    for (const weight_layer *l = p->map->layers; l < p->map->layers + p->map->layer_count; l++)
        if (statistics_find(p->measured, l)) {
            TRY(add_item(p, l, l->weights));
            largest = MAX(largest, l->weights->positions ? l->weights->info.count : 0);
        }
    for (size_t i = 0; i < all->count; i++)
        if (parameter_is_prunable(all->items[i]) && all->items[i]->info.frozen)
            TRY(add_item(p, NULL, all->items[i]));
    p->dense = region_alloc(&p->memory, largest, sizeof *p->dense);
    return p->dense ? TN_OK : TN_ERROR_MEMORY;
}

static void add_table(probed *item) {
    const float *gradient = item->weights->gradient;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < item->weights->info.survivors; i++)
        sum += gradient[i] * gradient[i];
    item->squares[0] += isfinite(sum) ? (float)sum : 0;
}

/* A bias takes up what the input's mean adds to an error, so that part is left out. */
static void add_layer(probed *item, const plan *pass, float *dense) {
    const parameter *w = item->weights;
    const moments *input = item->input;
    const size_t *of_row = item->places.of_row, *of_column = item->places.of_column;
    size_t rows = (size_t)item->layer->outputs;
    bool centres = item->bias && !plan_missing_gradient(pass, item->bias);
    if (w->positions)
        parameter_spread(w, w->gradient, dense);
    for (size_t i = 0; i < rows; i++) {
        const float *row = (w->positions ? dense : w->gradient) + of_row[i];
        const float *mean = input->mean + i / (rows / input->groups) * input->columns;
        float of_bias = centres ? item->bias->gradient[i] : 0, sum = 0;
        for (size_t j = 0; j < input->columns; j++) {
            float gradient = row[of_column[j]];
            gradient -= gradient != 0 || !w->positions ? of_bias * mean[j] : 0;
            sum += gradient * gradient;
        }
        item->squares[i] += isfinite(sum) ? sum : 0;
    }
}

static tn_status add_batch(sample_pass *samples, void *payload) {
    probe *p = payload;
    const tn_context *context = p->model->context;
    const sampling *from = statistics_sampling(p->measured);
    if (is_own_turn(context, samples->index)) {
        const tn_tensor *unpadded;
        TRY(collector_run(&unpadded, p->collector, samples->batch));
        plan *pass = collector_plan(p->collector);
        TRY(directions_draw(&p->directions, pass, samples->batch, samples->count,
                            random_bits(from->seed, samples->index)));
        TRY(plan_backward(pass));
        for (probed *item = p->items; item < p->items + p->count; item++)
            if (plan_missing_gradient(pass, item->weights))
                continue;
            else if (item->layer)
                add_layer(item, pass, p->dense);
            else
                add_table(item);
    }
    return sampling_report(from, context, samples->index,
                           (double)samples->seen / (double)samples->most_samples,
                           3 * multiply_adds_of(p->map) * (double)samples->count);
}

static tn_status run_probe(probe *p, const outputs *judged, size_t *samples) {
    tn_model *model = p->map->model;
    const sampling *from = statistics_sampling(p->measured);
    if (!judged)
        TRY(preview_outputs(&p->described, model, from->loader, PREVIEWED_SAMPLES,
                            &(output_request){.without_labels = true}));
    model_rest(model);
    TRY(model->trainer ? tn_model_clone(&p->model, model) : TN_OK);
    p->model = p->model ? p->model : model;
    TRY(list_items(p));
    TRY(directions_init(&p->directions, p->map, p->model, judged ? judged : &p->described));
    TRY(collector_new(&p->collector, p->model, p->directions.taps, p->directions.count));
    sample_pass pass = sampling_pass(from, p->map);
    *samples = pass.most_samples =
        MIN(pass.most_samples, MAX(pass.most_samples / SAMPLES_FOR_ONE, FEWEST_SAMPLES));
    pass.most_at_once = MAX(*samples / FEWEST_DRAWS, 1);
    tn_status status = p->directions.count ? pass_run(&pass, add_batch, p) : TN_OK;
    /* A model that only runs forward has layers that all matter alike. */
    return status == TN_ERROR_UNSUPPORTED ? TN_OK : status;
}

/* The diagonal of a layer's H. */
static double power_of(const probed *item, size_t group, size_t column) {
    size_t at = group * item->input->columns + column;
    double mean = item->bias ? 0 : item->input->mean[at];
    return item->input->variance[at] + mean * mean;
}

/* Turns the squares into G, and gives each output's power: that of its product if its inputs were
 * independent. Returns the distortion of losing all of it. */
static double normalize(probed *item, double *powers, float *dense, double samples) {
    const parameter *w = item->weights;
    size_t rows = (size_t)item->layer->outputs;
    double density = (double)MAX(w->info.survivors, 1) / (double)w->info.count, worth = 0;
    if (w->positions)
        parameter_spread(w, w->values, dense);
    for (size_t i = 0; i < rows; i++) {
        const float *row = (w->positions ? dense : w->values) + item->places.of_row[i];
        size_t group = i / (rows / item->input->groups);
        double trace = 0;
        powers[i] = 0;
        for (size_t j = 0; j < item->input->columns; j++) {
            double weight = row[item->places.of_column[j]], power = power_of(item, group, j);
            trace += power;
            powers[i] += weight * weight * power;
        }
        double g = trace > 0 ? item->squares[i] / (trace * density * samples) : 0;
        item->squares[i] = (float)fmin(g, FLT_MAX);
        worth += g * powers[i];
    }
    return isfinite(worth) ? worth : 0;
}

/* The samples show only a few of a last layer's classes, so there all outputs count alike. */
static void even_out(const probe *p, const probed *item, const double *powers, double worth,
                     bool is_known) {
    size_t rows = (size_t)item->layer->outputs;
    double total = 0;
    for (size_t i = 0; i < rows; i++)
        total += powers[i];
    double even = total > 0 ? worth / total : 1;
    bool is_even = !is_known || !p->map->usage[item->layer->product->index].before_layer;
    for (size_t i = 0; i < rows; i++) {
        double least = LEAST_SHARE * fmin(even, worth / (double)rows / fmax(powers[i], DBL_MIN));
        double g = is_even ? even : item->squares[i] + least;
        item->squares[i] = (float)fmin(fmax(g, sqrtf(FLT_MIN)), sqrtf(FLT_MAX));
    }
}

static tn_status conclude(probe *p, double samples) {
    double **powers = region_alloc(&p->memory, p->count, sizeof *powers);
    double *worths = region_alloc(&p->memory, p->count, sizeof *worths), sum = 0, known = 0;
    TRY(group_agree(p->model->context, TOPIC_STATISTICS,
                    powers && worths ? TN_OK : TN_ERROR_MEMORY));
    for (size_t i = 0; powers && worths && i < p->count; i++) {
        probed *item = &p->items[i];
        size_t rows = item->layer ? (size_t)item->layer->outputs : 1;
        TRY(sum_over_ranks(p->model->context, item->squares, rows));
        if (!item->layer) {
            item->squares[0] = item->squares[0] > 0 ? (float)(item->squares[0] / samples) : NAN;
            continue;
        }
        if (!(powers[i] = region_alloc(&p->memory, rows, sizeof **powers)))
            return TN_ERROR_MEMORY;
        sum += worths[i] = normalize(item, powers[i], p->dense, samples);
        known += worths[i] > 0;
    }
    for (size_t i = 0; powers && worths && i < p->count; i++)
        if (p->items[i].layer)
            even_out(p, &p->items[i], powers[i],
                     worths[i] > 0 ? worths[i]
                     : known > 0   ? sum / known
                                   : 1,
                     worths[i] > 0);
    return TN_OK;
}

static void probe_release(probe *p) {
    collector_free(p->collector);
    directions_release(&p->directions);
    for (size_t i = 0; i < p->count; i++)
        weight_places_release(&p->items[i].places);
    if (p->model != p->map->model)
        tn_model_free(p->model);
    else
        for (size_t i = 0; p->was_frozen && i < p->model->store.count; i++) {
            p->model->store.items[i]->info.frozen = p->was_frozen[i];
            store_end_training(&p->model->store, p->model->store.items[i]);
        }
    outputs_release(&p->described);
    region_release(&p->memory);
}

tn_status sensitivity_measure(sensitivity *out, statistics *measured, const outputs *judged) {
    *out = (sensitivity){0};
    probe p = {out, measured, statistics_map(measured)};
    size_t samples = 0;
    tn_status status =
        group_agree(p.map->model->context, TOPIC_STATISTICS, run_probe(&p, judged, &samples));
    if (status == TN_OK)
        status = conclude(&p, (double)samples);
    probe_release(&p);
    return status;
}

void sensitivity_release(sensitivity *s) {
    name_map_release(&s->of_layers);
    name_map_release(&s->of_tables);
    region_release(&s->memory);
}

const float *sensitivity_of_layer(const sensitivity *s, const weight_layer *l) {
    return name_map_get(&s->of_layers, l->weights->info.name);
}

double sensitivity_of_table(const sensitivity *s, const parameter *p) {
    const float *found = name_map_get(&s->of_tables, p->info.name);
    return found ? *found : NAN;
}
