/* What each channel is worth. A score is about the share of the next layers' output that would be
 * lost with the channel, so those of different groups compare. Both measures fill `scores` for
 * the kept channels of the groups that `wanted` marks. */
#ifndef CHANNELS_IMPORTANCE_H
#define CHANNELS_IMPORTANCE_H

#include <thinnet/data.h>

#include "channels/channel_map.h"

/* The sum of the squared weights at each index of the use's carrier, for mem_free(). */
tn_status use_energies(double **out, const channel_use *use);

/* How strongly a channel is made, times how strongly it is read. */
tn_status score_by_weights(double *scores, const channel_map *map, const bool *wanted);

/* The second moments of channels, where layers read them. */
typedef struct moments moments;

/* Runs the loader's first batches. The moments last as long as `memory`. */
tn_status moments_new(moments **out, region *memory, const channel_map *map, const bool *wanted,
                      tn_loader *loader);

/* What a channel adds to those of higher score, of which it may be nearly a mixture. */
tn_status score_by_moments(double *scores, const moments *measured);
/* Shares out the weights that read each channel that goes among those that stay, by least squares.
 * Frozen, clustered and shared weights stay as they are. It uses the moments up. */
tn_status moments_refit(moments *measured, const uint8_t *kept);

#endif
