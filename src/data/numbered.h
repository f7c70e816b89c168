/* Labels that are whole numbers and yet names of classes, such as 1, 2, 3 or -1, 1. */
#ifndef DATA_NUMBERED_H
#define DATA_NUMBERED_H

#include "data/classes.h"

/* Sets the order's `numbered` if the labels of all sources are among its names. Else labels that do
 * not fit the model's `room` as indices become the names, if there are as many. */
tn_status classes_of_numbers(class_order *order, region *memory, const source *sources,
                             size_t count, const tn_model *model, int64_t room);
/* Negative if the number is no name. */
int64_t class_of_number(const class_order *order, double number);
/* The array that classes_of_numbers() goes by, or NULL. */
const stored_array *main_labels(const source *s, const tn_model *model);

#endif
