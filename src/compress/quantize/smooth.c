/* The factor of channel j is max|x_j|^a / max|W_j|^(1 - a). Of several strengths a, and of no
 * smoothing at all, each tensor gets the one with the least estimated distortion. Rounding errors
 * are taken to be uniform over their step, which for the tensor is that of each sample's range, or
 * of the one range of all if its quantizer is static. */
#include "compress/quantize/smooth.h"

#include <float.h>
#include <stdlib.h>

#include "base/group.h"
#include "compress/quantize/histogram.h"
#include "compress/quantize/rescale.h"
#include "model/quantizers.h"
#include "model/runtime_cost.h"
#include "query/editor.h"
#include "query/grids.h"
#include "query/recurrent_layers.h"
#include "solve/weight_matrix.h"

enum {
    STRENGTHS = 8,       /* 0 stands for none, and k for a = (k + 1) / (STRENGTHS + 1). */
    UNIFORM_NOISE = 12,  /* A step's square over the variance of its error. */
    LARGEST_FACTOR = 256 /* Keeps weights and norms within the range of float16. */
};

/* A quantized tensor, and the layers that read it. */
typedef struct fan {
    edge *input;
    size_t channels;
    const weight_layer **layers;
    size_t layer_count;
    size_t ranges;   /* One for each sample, or one in all. */
    float *extremes; /* For each range: the least of each channel, and then the most. */
} fan;

typedef struct smoother {
    smoothing *task;
    graph_map *map;
    runtime_cost cost;
    fan *fans;
    tap *taps;
    size_t count, samples;
    editor edit;
    region memory;
} smoother;

static bool reads_dynamically(const weight_layer *l) {
    const quantizer *input = l->input->quantizer;
    return input && input->settings.range == TN_RANGE_DYNAMIC && !layer_is_convolution(l) &&
           !layer_is_recurrent(l) && !l->input_trailing && l->view.stored->quantizer;
}

/* Between integer convolutions there is no room for a Mul. */
static bool reads_statically(const graph_map *map, const weight_layer *l) {
    const edge *source = l->input;
    while (source && !source->quantizer)
        source = kept_from(source);
    return l->kind == PRODUCT_CONVOLUTION && source &&
           source->quantizer->settings.range != TN_RANGE_DYNAMIC && layer_has_matrix(l) &&
           l->view.stored->quantizer && find_convolution_maker(&(channel_makers){0}, map, l->input);
}

bool layer_can_be_smoothed(const graph_map *map, const weight_layer *l, bool if_static) {
    return reads_dynamically(l) || (if_static && reads_statically(map, l));
}

static tn_status list_fans(smoother *s) {
    const graph_map *map = s->map;
    fan **by_edge = region_alloc(&s->memory, map->edge_count, sizeof *by_edge);
    s->fans = region_alloc(&s->memory, map->layer_count, sizeof *s->fans);
    s->taps = region_alloc(&s->memory, map->layer_count, sizeof *s->taps);
    if (!by_edge || !s->fans || !s->taps)
        return TN_ERROR_MEMORY;
    for (const weight_layer *l = map->layers; l < map->layers + map->layer_count; l++) {
        if (!layer_can_be_smoothed(map, l, s->task->rescaled))
            continue;
        fan *f = by_edge[l->input->index];
        if (!f) {
            s->taps[s->count].edge = l->input;
            f = by_edge[l->input->index] = &s->fans[s->count++];
            *f = (fan){l->input, (size_t)l->inputs,
                       .ranges = layer_is_convolution(l) ? 1 : s->samples};
            f->layers =
                region_alloc(&s->memory, map->usage[l->input->index].readers, sizeof *f->layers);
            f->extremes = region_alloc(&s->memory, 2 * f->ranges * f->channels, sizeof(float));
            if (!f->layers || !f->extremes)
                return TN_ERROR_MEMORY;
        }
        f->layers[f->layer_count++] = l;
    }
    return TN_OK;
}

static void add_rows(const fan *f, size_t range, const tn_tensor *rows) {
    size_t n = f->channels;
    float *least = f->extremes + 2 * range * n, *most = least + n;
    const float *x = rows->data, *end = x + tn_shape_count(&rows->shape);
    for (; x + n <= end; x += n)
#pragma omp simd
        for (size_t j = 0; j < n; j++) {
            least[j] = x[j] < least[j] ? x[j] : least[j];
            most[j] = x[j] > most[j] ? x[j] : most[j];
        }
}

static void add_images(const fan *f, const tn_tensor *images) {
    size_t planes = (size_t)shape_product(&images->shape, 0, 2);
    size_t pixels = (size_t)shape_product(&images->shape, 2, images->shape.rank);
    for (size_t i = 0; i < planes; i++) {
        float *least = f->extremes + i % f->channels, *most = least + f->channels;
        extremes span = {*least, *most};
        extremes_add(&span, (const float *)images->data + i * pixels, pixels);
        *least = span.least;
        *most = span.most;
    }
}

static bool is_of_images(const fan *f) {
    return layer_is_convolution(f->layers[0]);
}

static tn_status add_sample(sample_pass *pass, const tn_tensor *inputs, void *payload) {
    const smoother *s = payload;
    for (size_t i = 0; i < s->count; i++)
        if (is_of_images(&s->fans[i]))
            add_images(&s->fans[i], &inputs[i]);
        else
            add_rows(&s->fans[i], pass->seen - 1, &inputs[i]);
    return sampling_report(statistics_sampling(s->task->measured), pass->model->context,
                           pass->index, (double)pass->seen / (double)s->samples, 0);
}

/* What one fan's choice rests on. Arrays have an element for each channel. */
typedef struct survey {
    const fan *fan;
    weight_matrix *weights; /* For each layer. */
    float *largest_input, *largest_weight;
    float *importance; /* The distortion from an error of variance 1 in the channel. */
    float *factors;    /* For each strength. */
    double of_input[STRENGTHS], of_weights[STRENGTHS]; /* Distortions. */
} survey;

static const float *sensitivity_of(const smoother *s, const weight_layer *l) {
    return s->task->sensitivities[l - s->map->layers];
}

/* The input channels of a row's group. A row has them once for each tap. */
static size_t group_width(const weight_layer *l) {
    return (size_t)(l->inputs / l->groups);
}

static size_t first_channel(const weight_layer *l, size_t row) {
    return row / (size_t)(l->outputs / l->groups) * group_width(l);
}

static void survey_row(const survey *v, const weight_matrix *w, size_t row, float g) {
    size_t n = group_width(w->layer), first = first_channel(w->layer, row);
    float *largest = v->largest_weight + first, *importance = v->importance + first;
    for (size_t column = 0; column < w->weights.columns; column += n) {
        const float *x = matrix_at(w->weights, row, column);
#pragma omp simd
        for (size_t j = 0; j < n; j++) {
            largest[j] = MAX(largest[j], fabsf(x[j]));
            importance[j] += g * x[j] * x[j];
        }
    }
}

static void survey_channels(survey *v, const smoother *s) {
    size_t n = v->fan->channels;
    for (size_t row = 0; row < 2 * v->fan->ranges; row++)
        for (size_t j = 0; j < n; j++)
            v->largest_input[j] = fmaxf(v->largest_input[j], fabsf(v->fan->extremes[row * n + j]));
    for (const weight_matrix *w = v->weights; w < v->weights + v->fan->layer_count; w++)
        for (size_t i = 0; i < w->weights.rows; i++)
            survey_row(v, w, i, sensitivity_of(s, w->layer)[i]);
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static float median_of(const float *values, size_t count, float *room) {
    memcpy(room, values, count * sizeof *room);
    qsort(room, count, sizeof *room, ascending);
    return fmaxf(room[count / 2], room[count - 1] / LARGEST_FACTOR / LARGEST_FACTOR);
}

/* A channel that was quiet in the samples may be loud in others, so it counts as a usual one. */
static void list_factors(survey *v) {
    size_t n = v->fan->channels;
    float usual_input = median_of(v->largest_input, n, v->factors);
    float usual_weight = median_of(v->largest_weight, n, v->factors);
    for (size_t k = 0; k < STRENGTHS; k++)
        for (size_t j = 0; j < n; j++) {
            float a = (float)(k + 1) / (STRENGTHS + 1);
            float factor = powf(fmaxf(v->largest_input[j] / usual_input, 1), a) *
                           powf(usual_weight / v->largest_weight[j], 1 - a);
            v->factors[k * n + j] =
                k && isfinite(factor) ? fminf(fmaxf(factor, 1.0f / LARGEST_FACTOR), LARGEST_FACTOR)
                                      : 1;
        }
}

static double input_distortion(const survey *v, const float *factors) {
    size_t n = v->fan->channels, ranges = v->fan->ranges;
    double steps = 0, importance = 0;
    for (const float *least = v->fan->extremes; least < v->fan->extremes + 2 * ranges * n;
         least += 2 * n) {
        float low = 0, high = 0;
        for (size_t j = 0; j < n; j++) {
            low = MIN(low, least[j] / factors[j]);
            high = MAX(high, least[n + j] / factors[j]);
        }
        steps += pow(((double)high - low) / UINT8_MAX, 2) / (double)ranges;
    }
    for (size_t j = 0; j < n; j++)
        importance += (double)v->importance[j] * factors[j] * factors[j];
    return steps / UNIFORM_NOISE * importance;
}

static float largest_in_row(const weight_matrix *w, size_t row, const float *factors) {
    size_t n = group_width(w->layer);
    float largest = 0;
    for (size_t column = 0; column < w->weights.columns; column += n) {
        const float *x = matrix_at(w->weights, row, column);
#pragma omp simd reduction(max : largest)
        for (size_t j = 0; j < n; j++)
            largest = MAX(largest, fabsf(x[j]) * factors[j]);
    }
    return largest;
}

static double weight_distortion(const smoother *s, const weight_matrix *w, const float *factors) {
    const weight_layer *l = w->layer;
    const moments *input = statistics_find(s->task->measured, l);
    size_t n = group_width(l), rows = (size_t)(l->outputs / l->groups),
           columns = w->weights.columns;
    double sum = 0, highest = quantizer_grid(quantizer_of(l->view.stored)).highest;
    for (size_t group = 0; group < (size_t)l->groups; group++, factors += n) {
        double steps = 0, power = 0;
        for (size_t i = group * rows; i < (group + 1) * rows; i++)
            steps += sensitivity_of(s, l)[i] * pow(largest_in_row(w, i, factors) / highest, 2);
        for (size_t j = group * columns; j < (group + 1) * columns; j++)
            power += (input->variance[j] + (l->bias ? 0 : pow(input->mean[j], 2))) /
                     pow(factors[j % n], 2);
        sum += steps / UNIFORM_NOISE * power;
    }
    return sum;
}

static tn_status survey_fan(survey *v, const smoother *s, region *scratch) {
    const fan *f = v->fan;
    size_t n = f->channels;
    v->weights = region_alloc(scratch, f->layer_count, sizeof *v->weights);
    v->largest_input = region_alloc(scratch, (3 + STRENGTHS) * n, sizeof(float));
    if (!v->weights || !v->largest_input)
        return TN_ERROR_MEMORY;
    v->largest_weight = v->largest_input + n;
    v->importance = v->largest_weight + n;
    v->factors = v->importance + n;
    for (size_t i = 0; i < f->layer_count; i++)
        TRY(weight_matrix_read(&v->weights[i], f->layers[i]));
    survey_channels(v, s);
    list_factors(v);
    for (size_t k = 0; k < STRENGTHS; k++) {
        v->of_input[k] = input_distortion(v, v->factors + k * n);
        for (size_t i = 0; i < f->layer_count; i++)
            v->of_weights[k] += weight_distortion(s, &v->weights[i], v->factors + k * n);
    }
    return TN_OK;
}

static size_t best_strength(const survey *v, const smoother *s, bool needs_node) {
    double time = needs_node ? runtime_conversion_time(&s->cost, v->fan->input, RUNTIME_SCALE) : 0;
    double least = v->of_input[0] + v->of_weights[0] - time / s->task->price;
    size_t best = 0;
    for (size_t i = 0; i < v->fan->layer_count; i++)
        if (!parameter_may_change(v->fan->layers[i]->weights))
            return 0;
    for (size_t k = 1; k < STRENGTHS; k++)
        if (v->of_input[k] + v->of_weights[k] < least) {
            least = v->of_input[k] + v->of_weights[k];
            best = k;
        }
    return best;
}

/* Other readers, such as a residual sum, keep the tensor as it is. */
static tn_status add_division(smoother *s, const fan *f, const float *factors) {
    editor *e = &s->edit;
    float *inverses = edit_alloc(e, f->channels, sizeof *inverses);
    for (size_t j = 0; inverses && j < f->channels; j++)
        inverses[j] = 1 / factors[j];
    e->stem = f->input->name;
    e->before = f->layers[0]->node;
    edge *constant = edit_edge(e, "smoothing");
    edge *smoothed = EDIT(e, edit_edge(e, "smoothed"), "Mul", f->input, constant);
    TRY(e->status);
    TRY(edge_set_contents(constant, &(tn_tensor){TN_FLOAT32, .shape = SHAPE((int64_t)f->channels),
                                                 .data = inverses}));
    constant->stored_dtype = f->layers[0]->view.stored->stored_dtype;
    for (size_t i = 0; i < f->layer_count; i++)
        f->layers[i]->node->inputs[0] = smoothed;
    TRY(model_set_quantizer(s->map->model, smoothed, quantizer_of(f->input)));
    return model_set_quantizer(s->map->model, f->input, NULL);
}

static void mark_rescaled(const smoother *s, const edge *e, const weight_layer *maker) {
    for (; e != maker->product; e = e->producer->inputs[0])
        s->task->rescaled[e->index] = true;
    s->task->rescaled[e->index] = true;
}

static void fold_division(const smoother *s, const channel_makers *makers, const float *factors) {
    divide_channels(makers, factors);
    for (int64_t i = 0; makers->layer && i < makers->layer->outputs; i++)
        s->task->sensitivities[makers->layer - s->map->layers][i] *= factors[i] * factors[i];
}

/* Ranks on unlike processors see unlike extremes, so all go by the first one's choice. */
static tn_status smooth_fan(smoother *s, survey *v, region *scratch) {
    const fan *f = v->fan;
    const tn_context *context = s->map->model->context;
    channel_makers makers;
    bool folds =
        s->map->usage[f->input->index].readers == f->layer_count &&
        (is_of_images(f) ? find_convolution_maker : find_channel_makers)(&makers, s->map, f->input);
    if (is_of_images(f) && !folds)
        return TN_OK;
    tn_status status = survey_fan(v, s, scratch);
    size_t strength = status == TN_OK ? best_strength(v, s, !folds) : 0;
    TRY(group_follow(context, TOPIC_SOLUTION, status, &strength, sizeof strength));
    TRY(status);
    if (!is_of_images(f)) /* A static range clips, which only a probe can judge. */
        s->task->input_distortions[f->layers[0] - s->map->layers] = v->of_input[strength];
    if (!strength)
        return TN_OK;
    float *factors = v->factors + strength * f->channels;
    TRY(group_broadcast(context, factors, f->channels * sizeof *factors));
    if (folds && is_of_images(f))
        mark_rescaled(s, f->input, makers.layer);
    if (folds)
        fold_division(s, &makers, factors);
    else
        TRY(add_division(s, f, factors));
    for (size_t i = 0; i < f->layer_count; i++)
        scale_layer_inputs(f->layers[i], factors);
    s->task->smoothed_layers += f->layer_count;
    return TN_OK;
}

static tn_status smooth_all(smoother *s) {
    sample_pass pass = sampling_pass(statistics_sampling(s->task->measured), s->map);
    pass.most_at_once = 1;
    s->samples = pass.most_samples;
    TRY(list_fans(s));
    TRY(s->count ? collect_tensors(&pass, s->taps, s->count, add_sample, s) : TN_OK);
    for (const fan *f = s->fans; f < s->fans + s->count; f++) {
        region scratch = {0};
        survey v = {f};
        tn_status status = smooth_fan(s, &v, &scratch);
        for (size_t i = 0; v.weights && i < f->layer_count; i++)
            weight_matrix_release(&v.weights[i]);
        region_release(&scratch);
        TRY(status);
    }
    return TN_OK;
}

tn_status smooth_activations(smoothing *task, graph_map *map) {
    smoother s = {task, map, .edit = {map->model->graph}};
    tn_status status = runtime_cost_open(&s.cost, map->model, map->inputs);
    if (status == TN_OK)
        status = smooth_all(&s);
    runtime_cost_release(&s.cost);
    region_release(&s.memory);
    edit_ok(&s.edit, status);
    status = editor_finish(&s.edit);
    TRY(map_renew(map));
    return status;
}
