/* What each output of a model is, and so how it is judged. */
#ifndef METRICS_OUTPUT_H
#define METRICS_OUTPUT_H

#include <thinnet/loss.h>
#include <thinnet/metric.h>

#include "base/region.h"
#include "metrics/targets.h"
#include "model/model.h"

typedef enum output_kind {
    OUTPUT_NUMBERS,
    OUTPUT_CLASSES, /* Scores, of which the best in each row is the answer. One score is two. */
    OUTPUT_TAGS,    /* Scores that each say yes or no. */
    OUTPUT_INDICES, /* Classes by their numbers. */
    OUTPUT_EMBEDDING,
    OUTPUT_TOKENS, /* Scores over a vocabulary, for each token. */
    OUTPUT_BOXES,
    OUTPUT_SOUND /* A wave, whose phases do not count. */
} output_kind;

/* How a detector's row reads: four numbers of a box, and then its scores. */
typedef struct box_format {
    bool corners;     /* The box is two corners, and not a centre and a size. */
    bool objectness;  /* The first score multiplies the others. */
    bool class_index; /* One score and its class's number stand in place of all the scores. */
    bool softmax;     /* The scores are logits, and the last is that of the background. */
    bool sigmoid;     /* Each score is a logit. */
    /* Of the picture, where boxes are still relative to the cells of YOLOX's grids; else 0. */
    int64_t height, width;
} box_format;

enum {
    MOST_TARGETS = 32 /* So many columns of numbers are each a target, and more are one. */
};

/* How to tell real tokens from padding. */
typedef struct padding {
    const char *input; /* NULL if there is none. */
    double pad;        /* What that input holds for padding. */
} padding;

typedef struct output {
    const char *name;
    size_t index;
    tn_dtype dtype;
    tn_shape shape; /* For the samples that it was described by. */
    output_kind kind;
    final_activation activation;
    int axis;         /* Along which a row lies; 0 where a row is one number. */
    tn_metric metric; /* Automatic only where the classes' counts decide. */

    const char *target;  /* Its name in a batch, or NULL. */
    bool reconstructs;   /* The target is the input, which is a guess: see outputs_describe(). */
    bool is_like_input;  /* The model does give that input back, more or less. */
    bool ignores_target; /* The metric does; the loss still reads it. */
    tn_loss_kind loss;   /* Against the target, or else for learning from the original. */

    /* From sample to sample: of the targets if there are any, else of the original's answers. A few
     * columns also have `weights`, which are the variance over each one's own. */
    double variance;
    const float *weights;
    size_t weight_count;

    /* Without labels, the factor on the logits that makes probabilities of them. */
    double sharpness;

    padding padding;
    const char *tokens;         /* The input whose next token it may predict, or NULL. */
    const struct output *boxes; /* The output with its boxes, if they lie apart. */
    box_format format;
    bool is_joined; /* These are such boxes, and are judged with their scores. */
} output;

typedef struct outputs {
    output *items; /* The main one first. */
    size_t count;
    size_t samples;       /* That they were described by. */
    tn_shape input_shape; /* Of the first input, for those. */
    region memory;
} outputs;

/* What the user has said of the main output. */
typedef struct output_request {
    tn_metric metric;
    tn_loss_kind loss;
    bool without_labels;
} output_request;

/* Tells the outputs apart by the graph, the labels in `batch`, and the model's `results` for it.
 * Those that only repeat another, as an ArgMax does, are left out.
 *
 * An unlabelled output that is shaped like the input may be an autoencoder's or, say, a denoiser's,
 * so it is listed twice: against the input, and against the original.
 *
 * Release `all` whatever the outcome. */
tn_status outputs_describe(outputs *all, const tn_model *model, const tn_batch *batch,
                           const tn_batch *results, const output_request *request);
void outputs_release(outputs *all);

static inline bool output_is_labelled(const output *o) {
    return o->target && !o->ignores_target;
}

/* Boxes are judged against labels, but no loss learns from those. */
static inline bool output_learns_labels(const output *o) {
    return o->target && o->kind != OUTPUT_BOXES;
}

static inline bool output_has_scores(const output *o) {
    return o->kind == OUTPUT_CLASSES || o->kind == OUTPUT_TAGS || o->kind == OUTPUT_TOKENS;
}

/* For a loss: the axis of its classes or of its weights, or else ANY_AXIS. */
static inline int output_class_axis(const output *o) {
    return o->axis && (output_has_scores(o) || o->weights) ? o->axis : ANY_AXIS;
}

#endif
