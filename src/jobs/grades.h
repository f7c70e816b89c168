/* How well one output fits its labels, sample by sample. */
#ifndef JOBS_GRADES_H
#define JOBS_GRADES_H

#include "jobs/columns.h"
#include "metrics/sample.h"
#include "model/drawn.h"

enum {
    TEMPERATURES = 5, /* From 1/4 to 4. */
    PLAIN_TEMPERATURE = 2
};

typedef struct grade {
    /* At each temperature. It is bounded, so that a few wrong labels decide nothing. */
    float loss[TEMPERATURES];
    /* For a sample with one class; else the label is negative. */
    int64_t label, answer;
    float confidence;
} grade;

/* Zeroed, it is empty. */
typedef struct grades {
    grade *items;
    size_t count, capacity;
    output_kind kind;
    size_t width;
    double rows, hits;           /* Of classes. */
    double tags[2], affirmed[2]; /* By whether the tag is there. */
    /* Of numbers: the targets, and the sums of squared errors. More columns count as one. */
    column columns[MOST_TARGETS];
    double errors[MOST_TARGETS];
} grades;

bool can_be_graded(const output *o);
tn_status grades_add(grades *g, const output *o, const answers *a);
/* A sample with one row of logits. */
tn_status grades_add_class(grades *g, const float *logits, size_t width, int64_t label);
void grades_release(grades *g);

double grades_mean_loss(const grades *g, int temperature);
int grades_best_temperature(const grades *g);
/* The share of the way from guessing to a perfect score: by accuracy, by informedness for tags, and
 * by the variance explained for numbers. */
double grades_skill(const grades *g);
/* Whether they are better than guessing. Layers that look drawn must show more, as they may be
 * right by luck. */
bool grades_show_training(const grades *g, const drawn_layers *drawn);

#endif
