/* Keeps a teacher's scores, so that it runs only once for each sample. Samples are known by a hash
 * of their elements, so this works with any loader, in any order, and under augmentation. Those
 * whose scores have another shape than the first ones' are not kept. */
#ifndef TRAIN_TEACHER_CACHE_H
#define TRAIN_TEACHER_CACHE_H

#include <thinnet/batch.h>

#include "base/region.h"

/* Start with only `most_rows` set. A row has all the scores of one sample. */
typedef struct teacher_cache {
    size_t most_rows, row_count, row_bytes;
    bool is_full;
    char *rows;
    uint64_t *keys; /* An open-addressed table; 0 marks a free slot. */
    uint32_t *row_of_slot;
    size_t slots;

    tn_tensor *scores; /* Of the batch that was recalled last. */
    size_t tensor_count;
    char *recalled; /* Their elements. */
    size_t recalled_capacity;
    region memory;
} teacher_cache;

/* `scores` gets NULL unless all the `samples` of the inputs are known. */
tn_status teacher_cache_recall(const tn_tensor **scores, teacher_cache *c, const tn_batch *inputs,
                               size_t samples);
/* Keeps as many samples as its memory allows. */
tn_status teacher_cache_add(teacher_cache *c, const tn_batch *inputs, size_t samples,
                            const tn_tensor *scores, size_t count);
void teacher_cache_release(teacher_cache *c);

#endif
