/* Tells masks that are stored as black and white from pictures that only happen to be so. */
#ifndef DATA_MASKS_H
#define DATA_MASKS_H

#include "data/binding.h"

/* Makes a map of nothing but 0 and 255 read as 0 and 1, unless the output is on that scale. */
tn_status scale_masks(const binder *b, const bound_source *bound, const tn_port *output,
                      feed *target);

#endif
