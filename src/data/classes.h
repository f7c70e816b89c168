/* Which of a model's scores a folder's name or a label word stands for. */
#ifndef DATA_CLASSES_H
#define DATA_CLASSES_H

#include "data/source.h"

/* One way to write a class, in all splits together. */
typedef struct spelling {
    const char *word;
    size_t samples;
    const source *first_source; /* With the next, where it first appears. */
    size_t first_sample;
    int64_t index; /* Of its class; negative if the model does not know it. */
} spelling;

typedef struct numbered_class {
    double number;
    int64_t index;
} numbered_class;

typedef struct class_order {
    tn_classes names; /* May be empty where the words are themselves indices. */
    bool is_guessed;  /* It comes from sorting the words. */
    bool are_indices; /* The words are the outputs' numbers. */
    spelling *spellings;
    size_t spelling_count;
    const numbered_class *numbered; /* The names, in order of size, if numeric labels go by them. */
} class_order;

/* The model's `stored` names decide if the sources have any of them. Else words that are whole
 * numbers below `room` are indices, and others are numbered in sorted order. `room` is the number
 * of classes that the model tells apart, or 0 if that is not known. */
tn_status classes_order(class_order *order, region *memory, const source *sources, size_t count,
                        const tn_classes *stored, int64_t room);
/* Gives the class of each of the source's words, or fails for one that the model has none for. */
tn_status classes_of_words(const int64_t **classes, region *memory, const class_order *order,
                           const source *s, int64_t room);

#endif
