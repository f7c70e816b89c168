#include "metrics/output.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "data/preprocess.h"
#include "graph/dtype.h"
#include "graph/shape.h"
#include "metrics/boxes.h"
#include "metrics/metric.h"
#include "metrics/scale.h"
#include "metrics/signature.h"
#include "metrics/sound.h"
#include "metrics/tokens.h"
#include "model/text_inputs.h"
#include "query/facts.h"
#include "query/output_roles.h"

enum {
    NARROWEST_EMBEDDING = 16
};
/* An output is like the input if their difference has less than this share of its variance. */
static const double LIKE_INPUT = 0.35;

typedef struct survey {
    const tn_model *model;
    answers answers;
    const output_request *request;
    outputs *all;
} survey;

static const edge *edge_of(const survey *s, const output *o) {
    return s->model->graph->outputs.items[o->index];
}

static const node *maker_of(const edge *e) {
    while (node_is_any(e->producer, "Cast Dropout Flatten Gather Identity QuantizeLinear Reshape "
                                    "Slice Split Squeeze Transpose Unsqueeze") &&
           node_input(e->producer, 0))
        e = e->producer->inputs[0];
    return e->producer;
}

/* Whether the last node is one that ends a trunk, and not a head. */
static bool ends_as_features(const edge *e) {
    const node *n = maker_of(e);
    if (node_is(n, "Add") && node_input(n, 0) && node_is(n->inputs[0]->producer, "Mul") &&
        node_input(n->inputs[0]->producer, 0))
        return node_is(n->inputs[0]->producer->inputs[0]->producer, "Div"); /* A layer norm. */
    return node_is_any(n, "BatchNormalization Div GlobalAveragePool LayerNormalization "
                          "LpNormalization ReduceMean Relu Tanh");
}

static bool is_named(const output *o, const char *const *words) {
    while (*words && !strcasestr(o->name, *words))
        words++;
    return *words != NULL;
}

static bool is_named_as_scores(const survey *s, const output *o) {
    return is_named(o, (const char *[]){"logit", "prob", "class", NULL}) ||
           (o->index == s->model->main_output && model_has_classes(s->model));
}

/* Images have their channels first, and sequences last. Where that is in doubt, the shorter axis is
 * the row, as there are fewer classes than places. */
static int usual_axis(const output *o) {
    const tn_shape *shape = &o->shape;
    int last = shape->rank - 1;
    if (last < 1)
        return 0;
    if (last == 1 || o->padding.input || o->tokens)
        return last;
    if (shape->rank == 3 && MIN(shape->dims[1], shape->dims[2]) == 1)
        return shape->dims[1] == 1 ? 2 : 1;
    bool is_pooled = tn_shape_count(shape) == (size_t)(shape->dims[0] * shape->dims[1]);
    return is_pooled || shape->dims[1] <= shape->dims[last] ? 1 : last;
}

static tn_status find_softmax_axis(const survey *s, output *o) {
    int first = o->axis, rank = o->shape.rank;
    for (int turn = 0; turn < rank - 1; turn++) {
        o->axis = 1 + (first - 1 + turn) % (rank - 1);
        signature values;
        TRY(signature_take(&values, o, &s->answers, &s->all->memory));
        if (values.normalized == values.rows)
            return TN_OK;
    }
    o->axis = first;
    o->activation = FINAL_SIGMOID;
    return TN_OK;
}

static tn_status try_as_boxes(const survey *s, output *o) {
    const tn_shape *shape = &o->shape;
    const tn_shape *picture = &s->all->input_shape;
    if (shape->rank != 3 || picture->rank != 4)
        return TN_OK;
    bool found = false;
    output trial = *o;
    for (output *other = s->all->items; other < s->all->items + s->all->count && !found; other++) {
        const tn_shape *boxes = &other->shape;
        int axis = boxes->rank != 3 || other == o ? 0 : boxes->dims[2] == BOX ? 2 : 1;
        if (!axis || boxes->dims[axis] != BOX || boxes->dims[3 - axis] != shape->dims[3 - axis])
            continue;
        output partner = {other->name, other->index, .axis = axis};
        trial.axis = axis;
        trial.boxes = region_copy(&s->all->memory, &partner, 1, sizeof partner);
        if (!trial.boxes)
            return TN_ERROR_MEMORY;
        TRY(boxes_recognize(&trial, &s->answers, picture, &found));
    }
    if (!found && !o->activation && shape->dims[o->axis] > BOX) {
        trial = *o;
        TRY(boxes_recognize(&trial, &s->answers, picture, &found));
    }
    if (found) {
        *o = trial;
        o->kind = OUTPUT_BOXES;
    }
    return TN_OK;
}

static output_kind kind_by_values(const survey *s, const output *o, const signature *values) {
    if (o->activation == FINAL_SIGMOID) {
        bool is_single = values->width == 1 && values->rows_of_sample == 1;
        return !signature_is_decided(values) ? OUTPUT_NUMBERS
               : is_single                   ? OUTPUT_CLASSES
                                             : OUTPUT_TAGS;
    }
    if (o->activation || values->normalized == values->rows)
        return values->width > 1 ? OUTPUT_CLASSES : OUTPUT_NUMBERS;
    bool is_wide = values->width >= NARROWEST_EMBEDDING;
    if (is_wide && is_named(o, (const char *[]){"embed", "hidden", "pool", NULL}))
        return OUTPUT_EMBEDDING;
    if (signature_is_of_tags(values) && !ends_as_features(edge_of(s, o)))
        return OUTPUT_TAGS;
    /* A pool may follow the head, but a Relu or a norm would not. */
    bool has_head = !ends_as_features(edge_of(s, o)) ||
                    node_is_any(maker_of(edge_of(s, o)), "GlobalAveragePool ReduceMean");
    if (values->width > 1 &&
        (is_named_as_scores(s, o) || (has_head && signature_is_of_classes(values))))
        return OUTPUT_CLASSES;
    bool is_pooled = o->shape.rank == 2 || values->rows_of_sample == 1 || o->padding.input;
    return is_wide && is_pooled &&
                   (ends_as_features(edge_of(s, o)) || strcasestr(o->name, "feature"))
               ? OUTPUT_EMBEDDING
               : OUTPUT_NUMBERS;
}

static output_role role_of(const survey *s, const output *o) {
    return graph_output_role(s->model->graph, o->index);
}

static tn_status classify_unlabelled(const survey *s, output *o) {
    if (o->kind == OUTPUT_INDICES)
        return TN_OK;
    if (role_of(s, o) == OUTPUT_INNER) { /* Its channels are no targets, each to be kept. */
        o->axis = 0;
        return TN_OK;
    }
    if (o->tokens) {
        o->kind = OUTPUT_TOKENS;
        return TN_OK;
    }
    if (is_generated_sound(o, s->model, &s->answers)) {
        o->kind = OUTPUT_SOUND;
        o->axis = 0;
        return TN_OK;
    }
    TRY(try_as_boxes(s, o));
    if (o->kind == OUTPUT_BOXES)
        return TN_OK;
    signature values;
    TRY(signature_take(&values, o, &s->answers, &s->all->memory));
    if (values.rows > 0) {
        o->kind = kind_by_values(s, o, &values);
        if (o->kind == OUTPUT_CLASSES && !o->activation && values.normalized == values.rows)
            o->activation = values.positive > values.rows ? FINAL_SOFTMAX : FINAL_NONE;
    }
    return TN_OK;
}

static int axis_of(const targets *t, const tn_shape *shape) {
    for (int axis = shape->rank - 1; axis > 0; axis--)
        if ((size_t)shape->dims[axis] == t->classes &&
            (size_t)shape_product(shape, axis + 1, shape->rank) == t->stride)
            return axis;
    return 0;
}

/* As the trainer chooses its loss. */
static tn_status classify_labelled(const survey *s, output *o, const tn_tensor *labels) {
    bool softmax = o->activation == FINAL_SOFTMAX || o->activation == FINAL_LOG_SOFTMAX;
    targets given;
    TRY(targets_match(&given, &o->shape, labels, softmax ? o->axis : ANY_AXIS));
    tn_loss_kind guess = targets_guess_loss(&given);
    if (o->kind == OUTPUT_INDICES) {
        o->loss = TN_LOSS_MEAN_SQUARED_ERROR;
        return TN_OK;
    }
    if (o->loss == TN_LOSS_AUTO)
        o->loss = softmax         ? TN_LOSS_CROSS_ENTROPY
                  : o->activation ? TN_LOSS_BINARY_CROSS_ENTROPY
                                  : guess;
    TRY(targets_check(&given, o->loss, IGNORED_LABEL));
    bool has_classes = given.labels || o->loss == TN_LOSS_CROSS_ENTROPY;
    if (has_classes || o->loss == TN_LOSS_BINARY_CROSS_ENTROPY)
        o->axis = axis_of(&given, &o->shape);
    if (has_classes)
        o->kind = o->tokens ? OUTPUT_TOKENS : OUTPUT_CLASSES;
    else if (o->loss == TN_LOSS_MEAN_SQUARED_ERROR || guess == TN_LOSS_MEAN_SQUARED_ERROR)
        o->kind = OUTPUT_NUMBERS;
    else
        o->kind = tn_shape_count(&o->shape) == s->answers.samples ? OUTPUT_CLASSES : OUTPUT_TAGS;
    return TN_OK;
}

static tn_metric usual_metric(const survey *s, const output *o) {
    row_layout l = layout_of(&o->shape, o->axis, s->answers.samples);
    bool is_map = o->shape.rank > 3 && l.rows > 1;
    switch (o->kind) {
    case OUTPUT_CLASSES:
        /* The positions that answer questions are no classes to be balanced. */
        return is_map                             ? TN_METRIC_IOU
               : o->padding.input && o->axis == 1 ? TN_METRIC_ACCURACY
                                                  : TN_METRIC_AUTO;
    case OUTPUT_TAGS: return is_map ? TN_METRIC_IOU : TN_METRIC_F1;
    case OUTPUT_INDICES: return o->shape.rank > 2 ? TN_METRIC_IOU : TN_METRIC_AUTO;
    case OUTPUT_EMBEDDING: return TN_METRIC_COSINE;
    case OUTPUT_TOKENS: return TN_METRIC_PERPLEXITY;
    case OUTPUT_BOXES: return TN_METRIC_DETECTIONS;
    case OUTPUT_SOUND: return TN_METRIC_SPECTRUM;
    default: return o->target ? TN_METRIC_RMSE : TN_METRIC_SNR;
    }
}

static tn_status refuse_metric(const output *o, const char *need) {
    return FAIL(TN_ERROR_MISMATCH, "the metric %s needs %s", metric_name(o->metric), need);
}

/* A metric that was asked for says what the output is, where the labels allow that. */
static tn_status adopt_metric(const survey *s, output *o) {
    size_t width = layout_of(&o->shape, o->axis, s->answers.samples).width;
    bool has_classes = output_has_scores(o) || o->kind == OUTPUT_INDICES;
    output_kind was = o->kind;
    switch (o->metric = s->request->metric) {
    case TN_METRIC_PERPLEXITY:
        o->kind = OUTPUT_TOKENS;
        return width > 1 && (!o->target || was == OUTPUT_CLASSES || was == OUTPUT_TOKENS)
                   ? TN_OK
                   : refuse_metric(o, "a score for each token or class");
    case TN_METRIC_SPECTRUM:
        o->kind = OUTPUT_SOUND;
        o->axis = 0;
        o->boxes = NULL;
        o->ignores_target = true;
        return o->dtype == TN_FLOAT32 &&
                       tn_shape_count(&o->shape) / s->answers.samples >= SOUND_FRAME
                   ? TN_OK
                   : refuse_metric(o, "a wave of at least 512 floats for each sample");
    case TN_METRIC_COSINE:
    case TN_METRIC_SNR:
    case TN_METRIC_RMSE:
        o->kind = o->metric == TN_METRIC_COSINE ? OUTPUT_EMBEDDING : OUTPUT_NUMBERS;
        o->boxes = NULL;
        o->ignores_target = was != OUTPUT_NUMBERS || o->metric == TN_METRIC_SNR;
        return TN_OK;
    default:
        if (o->target && !has_classes)
            return refuse_metric(o, "labels that are classes, or all 0 or 1");
        if (!has_classes || was == OUTPUT_TOKENS)
            o->kind = width > 1 ? (o->activation == FINAL_SIGMOID ? OUTPUT_TAGS : OUTPUT_CLASSES)
                      : tn_shape_count(&o->shape) == s->answers.samples ? OUTPUT_CLASSES
                                                                        : OUTPUT_TAGS;
        o->boxes = NULL;
        return TN_OK;
    }
}

static tn_loss_kind loss_for_learning(const survey *s, const output *o) {
    if (!output_has_scores(o))
        return TN_LOSS_MEAN_SQUARED_ERROR;
    size_t width = layout_of(&o->shape, o->axis, s->answers.samples).width;
    return o->kind == OUTPUT_TAGS || width == 1 ? TN_LOSS_BINARY_CROSS_ENTROPY
                                                : TN_LOSS_CROSS_ENTROPY;
}

static const char *find_target(const survey *s, const output *o, bool is_main) {
    if (s->request->without_labels || role_of(s, o) != OUTPUT_OWN)
        return NULL;
    if (tn_batch_get(s->answers.batch, o->name))
        return o->name;
    return is_main && tn_batch_get(s->answers.batch, TN_TARGET) ? TN_TARGET : NULL;
}

static bool are_boxes_for(const survey *s, const tn_tensor *labels, const output *o) {
    return holds_labelled_boxes(labels, s->answers.samples) && !targets_cover(&o->shape, labels);
}

static tn_status describe(const survey *s, output *o, bool is_main) {
    tokens_describe(o, s->model, s->answers.batch);
    bool is_quantized = node_is(edge_of(s, o)->producer, "QuantizeLinear");
    if (!dtype_is_float(o->dtype) && !is_quantized)
        o->kind = o->dtype == TN_UINT8 && o->shape.rank > 3 ? OUTPUT_NUMBERS : OUTPUT_INDICES;
    o->axis = o->kind == OUTPUT_INDICES ? 0 : usual_axis(o);
    o->activation = model_activation(edge_of(s, o));
    o->loss = TN_LOSS_MEAN_SQUARED_ERROR;
    if (o->activation == FINAL_SOFTMAX && o->axis)
        TRY(find_softmax_axis(s, o));

    const char *target = o->reconstructs ? o->target : find_target(s, o, is_main);
    const tn_tensor *labels = target ? tn_batch_get(s->answers.batch, target) : NULL;
    o->target = NULL;
    if (!labels || are_boxes_for(s, labels, o))
        TRY(classify_unlabelled(s, o));
    /* Where boxes and scores lie apart, the labels go to the scores, whichever is the main one. */
    if (o->kind == OUTPUT_BOXES && !labels && (target = find_target(s, o, true)))
        labels = tn_batch_get(s->answers.batch, target);
    if (labels && (o->kind == OUTPUT_BOXES ? !are_boxes_for(s, labels, o)
                                           : are_boxes_for(s, labels, o) && s->all->count > 1))
        labels = NULL;
    o->target = labels ? target : NULL;
    if (labels && o->kind != OUTPUT_BOXES) {
        o->loss = is_main ? s->request->loss : TN_LOSS_AUTO;
        if (o->reconstructs && !o->loss && !o->activation)
            o->loss = TN_LOSS_MEAN_SQUARED_ERROR;
        TRY(classify_labelled(s, o, labels));
    }
    /* Positions are a row only where one of them is the answer. Else each is a row of its own. */
    if (o->padding.input && o->axis == 1 && o->kind != OUTPUT_CLASSES)
        o->axis = 0;
    o->metric = usual_metric(s, o);
    tn_metric asked = is_main ? s->request->metric : TN_METRIC_AUTO;
    if (!labels)
        o->loss = loss_for_learning(s, o);
    TRY(measure_variance(o, s->model, &s->answers, &s->all->memory));
    if (asked != TN_METRIC_AUTO && asked != TN_METRIC_CUSTOM && asked != TN_METRIC_DETECTIONS)
        TRY(adopt_metric(s, o));
    return measure_sharpness(o, &s->answers);
}

/* The name of the model's only input, if the output could be a copy of it. */
static const char *input_given_back(const survey *s, const output *o) {
    const edge_list *inputs = &s->model->graph->inputs;
    const tn_tensor *input =
        inputs->count == 1 ? tn_batch_get(s->answers.batch, inputs->items[0]->name) : NULL;
    final_activation activation = model_activation(edge_of(s, o));
    if (!input || role_of(s, o) != OUTPUT_OWN || !dtype_is_float(input->dtype) ||
        find_target(s, o, true) || s->request->loss == TN_LOSS_CROSS_ENTROPY ||
        !dtype_is_float(o->dtype) || (activation && activation != FINAL_SIGMOID) ||
        !targets_cover(&o->shape, input) || model_has_labels(s->model))
        return NULL;
    targets given = {input, false, tn_shape_count(&input->shape), 1, 1};
    bool can_be_given =
        !activation || targets_check(&given, TN_LOSS_BINARY_CROSS_ENTROPY, IGNORED_LABEL) == TN_OK;
    return can_be_given ? inputs->items[0]->name : NULL;
}

/* scikit-learn looks the best class's label up, or sets each tag's score against a threshold. */
static bool repeats_scores(const edge *e) {
    const node *n = maker_of(e);
    if (n && strcmp(n->op_type, "ArrayFeatureExtractor") == 0 && node_input(n, 1))
        n = maker_of(n->inputs[1]);
    return node_is(n, "ArgMax") || (n && strcmp(n->op_type, "Binarizer") == 0);
}

static tn_status list_outputs(const survey *s) {
    const edge_list *edges = &s->model->graph->outputs;
    outputs *all = s->all;
    all->items = region_alloc(&all->memory, edges->count + 1, sizeof *all->items);
    if (!all->items)
        return TN_ERROR_MEMORY;
    for (size_t turn = 0; turn < edges->count; turn++) {
        size_t index = (s->model->main_output + turn) % edges->count;
        if (output_is_cache(s->model, index))
            continue;
        const char *name = edges->items[index]->name;
        const tn_tensor *t = tn_batch_get(s->answers.original, name);
        output o = {region_copy_text(&all->memory, name), index, t->dtype, t->shape};
        if (!o.name)
            return TN_ERROR_MEMORY;
        if (!turn || !repeats_scores(edges->items[index]))
            all->items[all->count++] = o;
    }
    return all->count ? TN_OK : FAIL(TN_ERROR_UNSUPPORTED, "it has no output");
}

static void mark_joined_boxes(outputs *all) {
    for (output *o = all->items; o < all->items + all->count; o++)
        for (size_t k = 0; k < all->count; k++)
            o->is_joined |= all->items[k].boxes && all->items[k].boxes->index == o->index;
}

static tn_status keep_names(outputs *all, output *o) {
    const char **names[] = {&o->target, &o->padding.input, &o->tokens};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (*names[i] && !(*names[i] = region_copy_text(&all->memory, *names[i])))
            return TN_ERROR_MEMORY;
    return TN_OK;
}

static bool is_like_input(const survey *s, const output *o) {
    const tn_tensor *input = tn_batch_get(s->answers.batch, o->target);
    const tn_tensor *given = tn_batch_get(s->answers.original, o->name);
    size_t count = tn_shape_count(&given->shape);
    double sum = 0, squares = 0, errors = 0;
    for (size_t i = 0; i < count; i++) {
        double x = element_get_real(input->dtype, input->data, i);
        sum += x;
        squares += x * x;
        errors += pow(element_get_real(given->dtype, given->data, i) - x, 2);
    }
    return errors < LIKE_INPUT * (squares - sum * sum / (double)count);
}

static tn_status describe_all(const survey *s) {
    outputs *all = s->all;
    TRY(list_outputs(s));
    output copy = all->items[0];
    copy.target = input_given_back(s, &copy);
    copy.reconstructs = true;
    copy.is_like_input = copy.target && is_like_input(s, &copy);
    if (copy.target)
        all->items[all->count++] = copy;
    for (size_t i = 0; i < all->count; i++) {
        output *o = &all->items[i];
        tn_status status = describe(s, o, o->index == s->model->main_output);
        if (status != TN_OK)
            return FAIL_WITHIN(status, "the output \"%s\"", o->name);
        TRY(keep_names(all, o));
    }
    mark_joined_boxes(all);
    if (s->request->metric == TN_METRIC_DETECTIONS && all->items->kind != OUTPUT_BOXES &&
        !all->items->is_joined)
        return FAIL(TN_ERROR_MISMATCH, "the metric detections needs rows of a box and its scores, "
                                       "and photos in which the original finds something");
    return TN_OK;
}

tn_status outputs_describe(outputs *all, const tn_model *model, const tn_batch *batch,
                           const tn_batch *results, const output_request *request) {
    const edge_list *inputs = &model->graph->inputs;
    const tn_tensor *first = inputs->count ? tn_batch_get(batch, inputs->items[0]->name) : NULL;
    *all = (outputs){.samples = batch_samples(model, batch),
                     .input_shape = first ? first->shape : (tn_shape){0}};
    survey s = {model, {batch, results, results, all->samples}, request, all};
    tn_status status = describe_all(&s);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", model->label);
}

void outputs_release(outputs *all) {
    region_release(&all->memory);
    *all = (outputs){0};
}
