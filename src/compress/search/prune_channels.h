/* Removes channels. A greedy choice takes them from the groups where the loss rises least for what
 * is saved. */
#ifndef SEARCH_PRUNE_CHANNELS_H
#define SEARCH_PRUNE_CHANNELS_H

#include "compress/search/search.h"

/* Makes the model about exp(stride) times cheaper, as far as its groups allow. The groups are
 * measured one by one if that takes no more than `work`, and else judged by their sizes. */
tn_status prune_channels(search *s, tn_model *model, double stride, double work);

#endif
