/* How a stored sample's shape maps onto the shape that a model wants. Shapes here have no batch
 * axis. */
#ifndef DATA_SHAPE_MATCH_H
#define DATA_SHAPE_MATCH_H

#include <thinnet/tensor.h>

enum {
    MOST_COLOURS = 4
};

typedef struct image_form {
    int64_t height, width, channels; /* All 0 for what is not an image. */
    bool planar;                     /* Channels come first. */
} image_form;

typedef struct shape_match {
    tn_shape shape;     /* The wanted one, with no size left open. */
    image_form image;   /* As the model takes it. */
    bool stored_planar; /* Where this differs from image.planar, the channels have to move. */
} shape_match;

/* The shape without its first axis. An open rank stays open. */
tn_shape sample_shape_of(const tn_shape *batch_shape);
tn_shape batch_shape_of(const tn_shape *sample, int64_t batch);
/* Gives the sizes that `wanted` leaves open those of `given`. False, with no change, if the two
 * contradict each other. */
bool close_shape(tn_shape *wanted, const tn_shape *given);

/* Adds or drops axes of size 1, moves the channels, flattens or unflattens. */
bool match_array(const tn_shape *stored, const tn_shape *wanted, shape_match *fit);
/* For a target that is a map of the input's pixels, at any whole scale: a mask, say, or a cleaner
 * picture. Its channels move to where the output has them. False for any other target. */
bool match_map(const tn_shape *stored, const image_form *input, const tn_shape *output,
               shape_match *fit);
/* Photos come with their channels last, at any size: `height` by `width` if that is left open. */
bool match_photo(int height, int width, const tn_shape *wanted, shape_match *fit);

#endif
