#include "train/teacher_cache.h"

#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"
#include "graph/dtype.h"
#include "graph/shape.h"

static const size_t MOST_BYTES = (size_t)256 << 20;
enum {
    LANES = 4, /* Independent chains, so that their multiplications overlap. */
    SLOTS_PER_ROW = 2
};

void teacher_cache_release(teacher_cache *c) {
    region_release(&c->memory);
    mem_free(c->rows);
    mem_free(c->recalled);
}

static uint64_t hash_bytes(uint64_t key, const char *bytes, size_t count) {
    uint64_t lanes[LANES] = {count}, words[LANES];
    for (size_t at = 0; at < count; at += sizeof words) {
        if (count - at >= sizeof words) {
            memcpy(words, bytes + at, sizeof words);
        } else {
            memset(words, 0, sizeof words);
            memcpy(words, bytes + at, count - at);
        }
        for (int i = 0; i < LANES; i++)
            lanes[i] = random_mix(lanes[i] + words[i] + 1);
    }
    for (int i = 0; i < LANES; i++)
        key = random_bits(key, lanes[i]);
    return key;
}

static uint64_t key_of(const tn_batch *inputs, size_t samples, size_t index) {
    uint64_t key = 0;
    for (size_t i = 0; i < tn_batch_tensor_count(inputs); i++) {
        const tn_tensor *input = tn_batch_tensor(inputs, i);
        bool is_batched = input->shape.rank && (size_t)input->shape.dims[0] == samples;
        size_t bytes = tensor_bytes(input) / (is_batched ? samples : 1);
        key = hash_bytes(key, (const char *)input->data + (is_batched ? index * bytes : 0), bytes);
    }
    return key | 1;
}

/* The slot that has the key, or the free one where it belongs. */
static size_t find_slot(const teacher_cache *c, uint64_t key) {
    size_t slot = (key >> 1) % c->slots;
    while (c->keys[slot] && c->keys[slot] != key)
        slot = (slot + 1) % c->slots;
    return slot;
}

static size_t sample_bytes(const tn_tensor *t) {
    return tn_dtype_size(t->dtype) * (size_t)shape_product(&t->shape, 1, t->shape.rank);
}

tn_status teacher_cache_recall(const tn_tensor **scores, teacher_cache *c, const tn_batch *inputs,
                               size_t samples) {
    *scores = NULL;
    if (!c->row_count)
        return TN_OK;
    TRY(mem_reserve(&c->recalled, &c->recalled_capacity, samples, c->row_bytes));
    for (size_t index = 0; index < samples; index++) {
        size_t slot = find_slot(c, key_of(inputs, samples, index)), offset = 0;
        if (!c->keys[slot])
            return TN_OK;
        const char *row = c->rows + c->row_of_slot[slot] * c->row_bytes;
        for (tn_tensor *t = c->scores; t < c->scores + c->tensor_count; t++) {
            t->data = c->recalled + samples * offset;
            t->shape.dims[0] = (int64_t)samples;
            memcpy((char *)t->data + index * sample_bytes(t), row + offset, sample_bytes(t));
            offset += sample_bytes(t);
        }
    }
    *scores = c->scores;
    return TN_OK;
}

/* The first scores decide the layout of the rows. */
static tn_status allocate(teacher_cache *c, const tn_tensor *scores, size_t count) {
    for (size_t i = 0; i < count; i++)
        c->row_bytes += sample_bytes(&scores[i]);
    size_t slot_bytes = sizeof *c->keys + sizeof *c->row_of_slot;
    c->most_rows = MIN(c->most_rows, MOST_BYTES / (c->row_bytes + SLOTS_PER_ROW * slot_bytes));
    c->slots = SLOTS_PER_ROW * c->most_rows + 1;
    c->keys = region_alloc(&c->memory, c->slots, sizeof *c->keys);
    c->row_of_slot = region_alloc(&c->memory, c->slots, sizeof *c->row_of_slot);
    c->scores = region_copy(&c->memory, scores, count, sizeof *scores);
    c->tensor_count = count;
    c->rows = mem_alloc_aligned(c->most_rows, c->row_bytes);
    return c->keys && c->row_of_slot && c->scores && c->rows ? TN_OK : TN_ERROR_MEMORY;
}

static bool fits_rows(const teacher_cache *c, const tn_tensor *scores, size_t samples) {
    for (size_t i = 0; i < c->tensor_count; i++) {
        tn_shape expected = c->scores[i].shape;
        expected.dims[0] = (int64_t)samples;
        if (!expected.rank || !shape_equal(&scores[i].shape, &expected))
            return false;
    }
    return true;
}

static void add_row(teacher_cache *c, uint64_t key, const tn_tensor *scores, size_t index) {
    size_t slot = find_slot(c, key);
    if (c->keys[slot])
        return;
    c->keys[slot] = key;
    c->row_of_slot[slot] = (uint32_t)c->row_count;
    char *row = c->rows + c->row_count++ * c->row_bytes;
    for (const tn_tensor *t = scores; t < scores + c->tensor_count; row += sample_bytes(t++))
        memcpy(row, (const char *)t->data + index * sample_bytes(t), sample_bytes(t));
}

tn_status teacher_cache_add(teacher_cache *c, const tn_batch *inputs, size_t samples,
                            const tn_tensor *scores, size_t count) {
    if (c->most_rows && !c->slots)
        TRY(allocate(c, scores, count));
    bool fits = fits_rows(c, scores, samples);
    for (size_t i = 0; fits && i < samples && c->row_count < c->most_rows; i++)
        add_row(c, key_of(inputs, samples, i), scores, i);
    c->is_full = c->row_count == c->most_rows;
    return TN_OK;
}
