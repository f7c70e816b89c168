/* What permute() hooks have in common. They renumber the axes in a primitive's parameters, so that
 * the layout pass can move a transpose past it. */
#include <string.h>

#include "ops/movement.h"

void permute_sizes(int64_t *sizes, const int *order, int rank) {
    int64_t before[TN_MAX_RANK];
    memcpy(before, sizes, (size_t)rank * sizeof *sizes);
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = before[order[axis]];
}

void permute_leading_axis(void *params, const int *order, int rank) {
    int *axis = params, place = 0;
    while (place < rank - 1 && order[place] != *axis)
        place++;
    *axis = place;
}
