/* Finds the order of a model's classes from a confusion matrix that is a permuted diagonal. */
#ifndef JOBS_CLASS_ORDER_H
#define JOBS_CLASS_ORDER_H

#include "jobs/grades.h"

/* An untrained head may sort clustered samples by luck, but seldom reaches these two. */
static const double SURE_ACCURACY = 0.8, SURE_CONFIDENCE = 0.75;

typedef struct found_order {
    /* For each output, the label that it answers to. NULL unless that is clearly another order. */
    const size_t *label_of_output;
    double accuracy, reordered_accuracy;
} found_order;

/* For samples with one class each. The data has no labels from `classes` on. */
tn_status find_class_order(found_order *out, region *memory, const grades *g, size_t classes);

#endif
