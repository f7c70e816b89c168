/* Groups of channels, which TN_PRUNE_CHANNELS removes from. A group has the outputs of one layer,
 * or of several that are added or otherwise tied together. */
#ifndef THINNET_CHANNELS_H
#define THINNET_CHANNELS_H

#include <thinnet/prune.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_channel_group {
    /* That of the first weight that makes it, with "#2" and so on if it makes several groups. A
     * target of this name and the sparsity (double)k / channels removes k channels, or more if the
     * rest is no multiple of `step`. */
    const char *name;
    size_t channels;
    size_t step, fewest; /* It can keep any multiple of `step` from `fewest` on. */
    uint64_t parameters; /* The elements that belong to its channels, in the next layers too. */
    const char *pinned;  /* Why it keeps all its channels; NULL if it can lose some. */
    size_t weight_count; /* The weights that make it. Patterns match these, and their layers. */
    const char *const *weights;
    size_t
        heads; /* Of attention, among which the channels are split and with which they go; or 0. */
} tn_channel_group;

/* As they were when this was made, in the order of their layers. */
typedef struct tn_channel_groups {
    size_t count;
    const tn_channel_group *const *groups;
} tn_channel_groups;

/* Of the options, only the patterns, `channel_multiple` and `input_shape` matter. */
TN_API tn_status tn_channel_groups_new(tn_channel_groups **out, const tn_model *model,
                                       const tn_prune_options *options);
TN_API void tn_channel_groups_free(tn_channel_groups *list);

/* Masks the weights of the channels that tn_model_prune() would remove with TN_PRUNE_CHANNELS. The
 * outputs are then those of the smaller model, while shapes and trainers stay as they are. A group
 * norm makes them differ, as it still counts the masked channels. */
TN_API tn_status tn_model_mask_channels(tn_model *model, const tn_prune_options *options);

#ifdef __cplusplus
}
#endif
#endif
