#include "compress/search/oracle.h"

#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "graph/dtype.h"
#include "train/objective.h"

static const size_t MOST_BYTES = (size_t)256 << 20;
enum {
    LANES = 4, /* Independent chains, so that their multiplications overlap. */
    SLOTS_PER_ROW = 2
};

tn_status oracle_init(oracle *o, const tn_model *model, const heads *all, size_t samples) {
    size_t slot_bytes = sizeof *o->keys + sizeof *o->row_of_slot;
    size_t row_bytes = all->width * sizeof *o->rows + SLOTS_PER_ROW * slot_bytes;
    *o = (oracle){model, all, .most_rows = MIN(samples, MOST_BYTES / row_bytes)};
    o->slots = SLOTS_PER_ROW * o->most_rows + 1;
    o->keys = mem_alloc(o->slots, sizeof *o->keys);
    o->row_of_slot = mem_alloc(o->slots, sizeof *o->row_of_slot);
    o->rows = mem_alloc_aligned(o->most_rows * all->width, sizeof *o->rows);
    if (!o->keys || !o->row_of_slot || !o->rows)
        return TN_ERROR_MEMORY;
    return heads_new_plans(&o->plans, all, model);
}

void oracle_release(oracle *o) {
    plan_cache_free(o->plans);
    mem_free(o->keys);
    mem_free(o->row_of_slot);
    mem_free(o->rows);
    mem_free(o->answer);
    *o = (oracle){0};
}

static uint64_t hash_bytes(uint64_t key, const char *bytes, size_t count) {
    uint64_t lanes[LANES] = {0}, words[LANES];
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

static uint64_t key_of(const oracle *o, const tn_batch *batch, size_t index) {
    const edge_list *inputs = &o->model->graph->inputs;
    uint64_t key = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        const tn_tensor *input = tn_batch_get(batch, inputs->items[i]->name);
        if (!input)
            continue;
        bool is_batched = input->shape.rank && (size_t)input->shape.dims[0] == o->samples;
        size_t bytes = tensor_bytes(input) / (is_batched ? o->samples : 1);
        key = hash_bytes(key, (const char *)input->data + (is_batched ? index * bytes : 0), bytes);
    }
    return key | 1;
}

/* The slot that has the key, or the free one where it belongs. */
static size_t find_slot(const oracle *o, uint64_t key) {
    size_t slot = (key >> 1) % o->slots;
    while (o->keys[slot] && o->keys[slot] != key)
        slot = (slot + 1) % o->slots;
    return slot;
}

static bool recall(oracle *o, const tn_batch *batch, size_t index) {
    size_t slot = find_slot(o, key_of(o, batch, index));
    if (!o->keys[slot])
        return false;
    const float *row = o->rows + o->row_of_slot[slot] * o->heads->width;
    for (const head *h = o->heads->items; h < o->heads->items + o->heads->count; h++)
        memcpy(o->answer + o->samples * h->offset + index * h->width, row + h->offset,
               h->width * sizeof *row);
    return true;
}

const float *oracle_scores(const oracle *o, const head *h, size_t *count) {
    const tn_tensor *given = o->ran ? plan_tap(o->ran, (size_t)(h - o->heads->items)) : NULL;
    *count = given ? tn_shape_count(&given->shape) : o->samples * h->width;
    return given ? given->data : o->answer + o->samples * h->offset;
}

static bool has_usual_sizes(const oracle *o) {
    for (size_t i = 0; i < o->heads->count; i++)
        if (tn_shape_count(&plan_tap(o->ran, i)->shape) != o->samples * o->heads->items[i].width)
            return false;
    return true;
}

static void remember(oracle *o, const tn_batch *batch, size_t index) {
    uint64_t key = key_of(o, batch, index);
    size_t slot = find_slot(o, key);
    if (o->keys[slot])
        return;
    o->keys[slot] = key;
    o->row_of_slot[slot] = (uint32_t)o->row_count;
    float *row = o->rows + o->row_count++ * o->heads->width;
    size_t count;
    for (const head *h = o->heads->items; h < o->heads->items + o->heads->count; h++)
        memcpy(row + h->offset, oracle_scores(o, h, &count) + index * h->width,
               h->width * sizeof *row);
}

tn_status oracle_ask(oracle *o, const tn_batch *batch) {
    const heads *all = o->heads;
    o->samples = batch_samples(o->model, batch);
    TRY(mem_reserve(&o->answer, &o->answer_capacity, o->samples * all->width, sizeof *o->answer));
    o->ran = NULL;
    size_t recalled = 0;
    while (recalled < o->samples && recall(o, batch, recalled))
        recalled++;
    if (recalled == o->samples)
        return TN_OK;

    TRY(plan_cache_get(&o->ran, o->plans, batch));
    TRY(plan_forward(o->ran, batch, 0));
    for (size_t i = 0; i < all->count; i++)
        if (plan_tap(o->ran, i)->dtype != TN_FLOAT32)
            return FAIL(TN_ERROR_UNSUPPORTED, "the scores behind \"%s\" are not float32",
                        all->items[i].output->name);
    for (size_t i = 0; i < o->samples && o->row_count < o->most_rows && has_usual_sizes(o); i++)
        remember(o, batch, i);
    return TN_OK;
}
