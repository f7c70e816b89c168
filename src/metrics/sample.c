#include "metrics/sample.h"

#include <float.h>
#include <math.h>

#include "base/error.h"
#include "graph/shape.h"
#include "metrics/boxes.h"

/* The score of a padded position, where positions are the classes. */
static const float NEVER = -1e4F;

row_layout layout_of(const tn_shape *shape, int axis, size_t samples) {
    bool has_axis = axis > 0 && axis < shape->rank;
    bool has_batch = shape->rank > 0 && (size_t)shape->dims[0] % samples == 0;
    row_layout l = {.samples = has_batch ? samples : 1,
                    .width = has_axis ? (size_t)shape->dims[axis] : 1,
                    .stride = has_axis ? (size_t)shape_product(shape, axis + 1, shape->rank) : 1};
    l.rows = l.width ? tn_shape_count(shape) / l.samples / l.width : 0;
    return l;
}

float logit_of(final_activation activation, float activated) {
    if (activation == FINAL_NONE || activation == FINAL_LOG_SOFTMAX || isnan(activated))
        return activated;
    float yes = logf(fmaxf(activated, FLT_MIN));
    return activation == FINAL_SOFTMAX ? yes : yes - logf(fmaxf(1 - activated, FLT_EPSILON / 2));
}

float logit_slope(final_activation activation, float activated) {
    if (activation == FINAL_NONE || activation == FINAL_LOG_SOFTMAX)
        return 1;
    float rest = activation == FINAL_SOFTMAX ? 1 : 1 - activated;
    return 1 / fmaxf(activated * rest, 1e-12F);
}

/* One model's answers for a batch. */
typedef struct side {
    const tn_tensor *tensor, *boxes;
    row_layout layout, box_layout;
    float *rows;
} side;

typedef struct reader {
    const output *output;
    side original, other;
    size_t width; /* Of the rows that it gives. */
    bool is_binary;
    const tn_tensor *mask, *tokens;
    bool masks_columns;
    targets given;
    region memory;
    size_t *places;
    int64_t *labels;
    double *targets;
} reader;

/* A mask may be longer than the output, by the tokens in a decoder's cache. */
static bool is_padding(const reader *r, size_t index, size_t position, size_t positions) {
    size_t length = (size_t)r->mask->shape.dims[1];
    return tensor_element(r->mask, (index + 1) * length - positions + position) ==
           r->output->padding.pad;
}

static size_t find_real_rows(const reader *r, size_t index) {
    size_t rows = r->original.layout.rows, kept = 0;
    size_t positions = r->mask && !r->masks_columns ? (size_t)r->original.tensor->shape.dims[1] : 0;
    for (size_t row = 0; row < rows; row++)
        if (!positions || !is_padding(r, index, row / (rows / positions), positions))
            r->places[kept++] = row;
    return kept;
}

static void read_row(const tn_tensor *t, const row_layout *l, size_t index, size_t row, float *to) {
    size_t start = layout_start(l, index, row);
    for (size_t c = 0; c < l->width; c++)
        to[c] = (float)tensor_element(t, start + c * l->stride);
}

/* Rows that need no change are not copied, as a language model's are large. */
static const float *read_rows(const reader *r, const side *from, size_t index, size_t rows) {
    const output *o = r->output;
    size_t width = from->layout.width;
    if (o->kind == OUTPUT_TOKENS && !o->activation && !r->masks_columns &&
        from->tensor->dtype == TN_FLOAT32 && from->layout.stride == 1 && rows == from->layout.rows)
        return (const float *)from->tensor->data + layout_start(&from->layout, index, 0);
    for (size_t i = 0; i < rows; i++) {
        size_t row = o->kind == OUTPUT_BOXES ? i : r->places[i];
        float *whole = from->rows + i * r->width, *own = whole + r->width - width;
        read_row(from->tensor, &from->layout, index, row, own);
        if (from->boxes)
            read_row(from->boxes, &from->box_layout, index, row, whole);
        for (size_t c = 0; output_has_scores(o) && o->activation && c < width; c++)
            own[c] = logit_of(o->activation, own[c]);
        for (size_t c = 0; r->masks_columns && c < width; c++)
            own[c] = is_padding(r, index, c, width) ? NEVER : own[c];
    }
    return from->rows;
}

/* Of one-hot rows too, where a row of zeros is padding. */
static int64_t label_at(const reader *r, size_t index, size_t row) {
    const row_layout *l = &r->original.layout;
    const tn_tensor *t = r->given.tensor;
    if (r->given.labels || l->width == 1)
        return (int64_t)round(tensor_element(t, index * l->rows + row));
    int64_t best = -1;
    double most = 0;
    for (size_t c = 0, start = layout_start(l, index, row); c < l->width; c++) {
        double share = tensor_element(t, start + c * l->stride);
        if (share > most) {
            most = share;
            best = (int64_t)c;
        }
    }
    return best;
}

/* Labels that repeat the tokens are meant to be shifted, as Hugging Face's models do it. */
static bool labels_are_tokens(const reader *r, const sample *s, size_t first) {
    for (size_t i = 0; s->labels && i < s->rows; i++)
        if (s->labels[i] >= 0 &&
            (double)s->labels[i] != tensor_element(r->tokens, first + s->places[i]))
            return false;
    return true;
}

static void label_with_next_tokens(const reader *r, sample *s, size_t first) {
    for (size_t i = 0; i < s->rows; i++) {
        bool follows = i + 1 < s->rows && s->places[i + 1] == s->places[i] + 1 &&
                       (!s->labels || s->labels[i + 1] >= 0);
        double next = follows ? tensor_element(r->tokens, first + s->places[i + 1]) : -1;
        r->labels[i] = next < (double)s->width ? (int64_t)next : -1;
    }
    s->labels = r->labels;
}

static void read_targets(const reader *r, sample *s, size_t index) {
    const row_layout *l = &r->original.layout;
    const tn_tensor *t = r->given.tensor;
    output_kind kind = r->output->kind;
    if (kind == OUTPUT_BOXES) {
        s->target_rows = (size_t)t->shape.dims[1];
        for (size_t i = 0, count = s->target_rows * LABELLED_BOX; i < count; i++)
            r->targets[i] = tensor_element(t, index * count + i);
        s->targets = r->targets;
    } else if (kind == OUTPUT_CLASSES || kind == OUTPUT_TOKENS || kind == OUTPUT_INDICES) {
        for (size_t i = 0; i < s->rows; i++)
            r->labels[i] = label_at(r, index, s->places[i]);
        s->labels = r->labels;
    } else {
        for (size_t i = 0; i < s->rows; i++)
            for (size_t c = 0, start = layout_start(l, index, s->places[i]); c < l->width; c++)
                r->targets[i * l->width + c] = r->given.labels
                                                   ? label_at(r, index, s->places[i]) == (int64_t)c
                                                   : tensor_element(t, start + c * l->stride);
        s->targets = r->targets;
        s->target_rows = s->rows;
    }
}

static sample read_sample(const reader *r, size_t index) {
    size_t rows = find_real_rows(r, index), first = index * r->original.layout.rows;
    sample s = {rows, r->width,
                .other_rows = r->output->kind == OUTPUT_BOXES ? r->other.layout.rows : rows,
                r->places, .index = index};
    s.original = s.other = read_rows(r, &r->original, index, s.rows);
    if (r->other.rows != r->original.rows)
        s.other = read_rows(r, &r->other, index, s.other_rows);
    if (r->given.tensor)
        read_targets(r, &s, index);
    if (r->tokens && labels_are_tokens(r, &s, first))
        label_with_next_tokens(r, &s, first);
    return s;
}

static side side_of(const output *o, const tn_batch *results, size_t samples) {
    side s = {tn_batch_get(results, o->name),
              o->boxes ? tn_batch_get(results, o->boxes->name) : NULL};
    s.layout = layout_of(&s.tensor->shape, o->axis, samples);
    if (s.boxes)
        s.box_layout = layout_of(&s.boxes->shape, o->boxes->axis, samples);
    return s;
}

static bool boxes_fit(const side *s) {
    return !s->boxes || (s->box_layout.rows == s->layout.rows && s->box_layout.width == BOX &&
                         s->box_layout.samples == s->layout.samples);
}

static tn_status match_sides(reader *r) {
    const row_layout *own = &r->original.layout, *other = &r->other.layout;
    if (r->output->kind == OUTPUT_BOXES && own->samples == other->samples &&
        own->width == other->width && boxes_fit(&r->original) && boxes_fit(&r->other))
        return TN_OK;
    if (r->output->kind == OUTPUT_BOXES ||
        !targets_cover(&r->original.tensor->shape, r->other.tensor))
        return FAIL(TN_ERROR_MISMATCH, "it is %s, and in the original %s",
                    shape_text(&r->other.tensor->shape).text,
                    shape_text(&r->original.tensor->shape).text);
    r->other.layout = *own;
    return TN_OK;
}

/* The input of that name, if it has an entry for each of `positions` in each sample. */
static const tn_tensor *along_tokens(const answers *a, const char *name, int64_t positions) {
    const tn_tensor *t = name ? tn_batch_get(a->batch, name) : NULL;
    return t && t->shape.rank == 2 && (size_t)t->shape.dims[0] == a->samples && positions > 0 &&
                   t->shape.dims[1] >= positions
               ? t
               : NULL;
}

static void find_tokens(reader *r, const answers *a) {
    const tn_shape *shape = &r->original.tensor->shape;
    if (shape->rank < 2 || (size_t)shape->dims[0] != a->samples)
        return;
    r->mask = along_tokens(a, r->output->padding.input, shape->dims[1]);
    r->masks_columns = r->mask && r->output->axis == 1;
    r->tokens = along_tokens(a, r->output->tokens, shape->dims[1]);
    if (r->tokens && (size_t)r->tokens->shape.dims[1] != r->original.layout.rows)
        r->tokens = NULL;
}

static tn_status find_targets(reader *r, const answers *a) {
    const output *o = r->output;
    const tn_tensor *t = output_is_labelled(o) ? tn_batch_get(a->batch, o->target) : NULL;
    if (output_is_labelled(o) && !t)
        return FAIL(TN_ERROR_MISMATCH, "a batch lacks the labels \"%s\"", o->target);
    r->given = (targets){.tensor = t};
    if (!t)
        return TN_OK;
    if (o->kind == OUTPUT_BOXES)
        return holds_labelled_boxes(t, r->original.layout.samples)
                   ? TN_OK
                   : FAIL(TN_ERROR_MISMATCH, "its labels are not rows of x1, y1, x2, y2 and class");
    TRY(targets_match(&r->given, &r->original.tensor->shape, t, o->axis ? o->axis : ANY_AXIS));
    return targets_check(&r->given, o->loss, IGNORED_LABEL);
}

static tn_status open_reader(reader *r, const answers *a) {
    TRY(match_sides(r));
    TRY(find_targets(r, a));
    find_tokens(r, a);
    const row_layout *l = &r->original.layout;
    r->is_binary = r->output->kind == OUTPUT_CLASSES && l->width == 1;
    r->width = l->width + r->is_binary + (r->original.boxes ? BOX : 0);
    size_t numbers = !r->given.tensor                   ? 0
                     : r->output->kind == OUTPUT_BOXES  ? tn_shape_count(&r->given.tensor->shape)
                     : r->output->kind == OUTPUT_TOKENS ? 0
                                                        : l->rows * l->width;
    r->original.rows = region_alloc(&r->memory, l->rows * r->width, sizeof(float));
    r->other.rows = a->other == a->original
                        ? r->original.rows
                        : region_alloc(&r->memory, r->other.layout.rows * r->width, sizeof(float));
    r->places = region_alloc(&r->memory, l->rows, sizeof *r->places);
    r->labels = region_alloc(&r->memory, l->rows, sizeof *r->labels);
    r->targets = region_alloc(&r->memory, numbers, sizeof *r->targets);
    return r->original.rows && r->other.rows && r->places && r->labels && r->targets
               ? TN_OK
               : TN_ERROR_MEMORY;
}

tn_status visit_samples(const output *o, const answers *a, sample_visitor *visit, void *payload) {
    reader r = {o, side_of(o, a->original, a->samples), side_of(o, a->other, a->samples)};
    tn_status status = open_reader(&r, a);
    for (size_t i = 0; status == TN_OK && i < r.original.layout.samples; i++) {
        sample s = read_sample(&r, i);
        status = visit(&s, payload);
    }
    region_release(&r.memory);
    return status;
}
