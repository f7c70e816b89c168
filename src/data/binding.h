/* Matches a source's arrays to a model's inputs and outputs. */
#ifndef DATA_BINDING_H
#define DATA_BINDING_H

#include "data/classes.h"
#include "data/dataset.h"
#include "data/feed.h"
#include "data/tokens/limits.h"

typedef struct binder {
    const tn_dataset *dataset;
    const tn_model *model;
    const tn_preprocess *preprocess;
    const tn_shape *input_shape; /* May be NULL. */
    const class_order *classes;
    region *memory;
    tn_dtype target_dtype;      /* Of targets that are not class indices. */
    const token_limits *limits; /* NULL unless the sources are sequences. */
    bool trims_padding;
} binder;

typedef struct bound_source {
    const source *source;
    size_t first, count; /* Its samples' numbers in the split. */
    feed *feeds;         /* The model's inputs, in order, and then the targets. */
    size_t feed_count;
    /* For sequences. The mask may be NULL. */
    const stored_array *tokens, *mask;
    uint32_t *lengths;
    bool has_own_padding; /* Within those lengths. */
} bound_source;

/* Takes files with one array each, as many as the model has inputs, for one source. They go by
 * their names if those are the inputs', and else by their order. Any other split stays as it is. */
tn_status join_input_files(const binder *b, split_view *view);
/* A source gives the shapes of `earlier`, which is NULL for the first of a split, if it can. */
tn_status bind_inputs(const binder *b, const source *s, const bound_source *earlier,
                      bound_source *bound);
/* For a feed that has its name and type. TN_END unless that input has no batch axis. */
tn_status bind_setting(const binder *b, const source *s, size_t input, feed *f);
/* The same for an input that is a state. */
tn_status bind_state(const binder *b, const source *s, size_t input, feed *f);
/* Adds the targets, and checks the class indices. */
tn_status bind_targets(const binder *b, bound_source *bound);

/* For one of a stored_array's `samples`. */
tn_status fit_sample_array(const binder *b, const tn_port *port, const stored_array *one,
                           shape_match *fit);
/* One sample of a mask, whose open sizes are those of the image or the signal that it is of. */
tn_shape mask_shape(const tn_port *mask, const shape_match *masked);

/* The most scores that an output has for a sample, since labels without a name may be meant for
 * any; 0 if the outputs do not show it. */
int64_t widest_output(const tn_model *model);
/* How many classes the model can tell apart; 0 if its outputs do not show it. */
int64_t class_room(const tn_model *model);

/* NULL if there is none. */
const stored_array *find_named_array(const source *s, const char *name);

#endif
