/* What each channel is worth, with data or without, and the refit of the layers that lose some. */
#ifndef CHANNELS_IMPORTANCE_H
#define CHANNELS_IMPORTANCE_H

#include "channels/channel_map.h"
#include "solve/sensitivity.h"

/* An array of these has each group's kept channels from the group's `first` on, best first. */
typedef struct ranked {
    double score; /* What is lost with it, once those after it have gone. */
    size_t channel;
} ranked;

/* By how strongly a channel is made, times how strongly it is read. A group's scores add up to 1.
 */
tn_status rank_by_weights(ranked *order, const channel_map *map);

/* By the distortion of sensitivity.h, after a refit. `fewest` has a count for each group, and that
 * many of its best channels are in no order and have no score. `measured` is of the map's model. */
tn_status rank_by_distortion(ranked *order, const channel_map *map, const size_t *fewest,
                             statistics *measured, const sensitivity *rows);

/* Measures the layers that read a group which has more channels than its `fewest`. */
tn_status measure_readers(statistics **out, const channel_map *map, const size_t *fewest,
                          const sampling *from);

/* Has the layers make up for the channels that `kept` lacks, by least squares and with their bias.
 * Frozen, clustered and shared weights stay as they are. The map's model may be a clone of the one
 * that was measured. */
tn_status refit_readers(const channel_map *map, const uint8_t *kept, statistics *measured);
/* After that, and only if they are to be removed: has the scales and shifts of group norms make up
 * for their groups' new means and variances. It runs a few samples if there are any. */
tn_status refit_group_norms(const channel_map *map, const uint8_t *kept, statistics *measured);

#endif
