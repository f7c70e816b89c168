#include "train/exchange.h"

#include <math.h>

#include "base/checked.h"
#include "base/digest.h"
#include "base/group.h"
#include "base/memory.h"
#include "train/replicas.h"

enum {
    STEPS_BETWEEN_COMPARISONS = 1000,
    /* Enough buckets to overlap with the backward pass, each large enough to be worth its latency.
     * The bounds count floats. */
    USUAL_BUCKETS = 8,
    SMALLEST_BUCKET = 1 << 14,
    LARGEST_BUCKET = 1 << 20
};

void exchange_release(exchange *x) {
    mem_free(x->order);
    mem_free(x->written);
    mem_free(x->buffer);
    *x = (exchange){0};
}

tn_status exchange_align(exchange *x, tn_model *model, int64_t step) {
    uint32_t form = DIGEST_NUMBERS(0, floor((double)step / STEPS_BETWEEN_COMPARISONS),
                                   (double)model->graph->quantizer_version);
    for (size_t i = 0; i < model->store.count; i++)
        form = DIGEST_NUMBERS(form, (double)model->store.items[i]->mask_version);
    if (x->aligned && form == x->aligned_form)
        return TN_OK;
    TRY(replicas_align(model));
    x->aligned = true;
    x->aligned_form = form;
    return TN_OK;
}

typedef struct forward_note {
    tally counts;
    uint32_t losses;
    bool statistics_move;
} forward_note;

_Static_assert(sizeof(forward_note) <= NOTE_BYTES, "a meeting must hold it");

tn_status exchange_tallies(exchange *x, tn_status status, const objective *goal, const plan *p,
                           tally *result) {
    const tn_context *context = goal->model->context;
    forward_note own = {*result, 0, status == TN_OK && plan_moves_statistics(p)};
    for (size_t i = 0; i < goal->count; i++)
        own.losses = DIGEST_NUMBERS(own.losses, goal->terms[i].options.kind);
    TRY(group_meet(context, TOPIC_FORWARD, status, &own, sizeof own));
    *result = (tally){0};
    x->statistics_move = false;
    for (int rank = 0; rank < context->ranks.count; rank++) {
        const forward_note *other = group_note(context, rank);
        if (other->losses != own.losses)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: the ranks' first batches suggest different losses, so name the loss",
                        goal->model->label);
        tally_add(result, &other->counts);
        x->statistics_move |= other->statistics_move;
    }
    x->share = (float)((double)own.counts.samples / (double)MAX(result->samples, 1));
    return TN_OK;
}

static size_t travelling(const variable *v) {
    return variable_moves(v) ? v->parameter->info.survivors : 0;
}

static size_t statistic_count(const variable *v) {
    const tn_parameter_info *info = &v->parameter->info;
    return info->kind == TN_PARAMETER_STATISTIC ? info->survivors : 0;
}

/* One backward pass. The buffer has the gradients in `order`, and a bucket is a stretch of it. */
typedef struct convoy {
    exchange *x;
    variables *all;
    const tn_context *context;
    size_t bucket;
    size_t next;         /* In `order`. */
    size_t packed, sent; /* Floats. */
    tn_status status;    /* Of the network. */
} convoy;

/* A filler's gradient is not read, as it may be NaN. */
static void pack(float *to, const float *gradient, size_t count, float share) {
    if (count && share == 0) {
        memset(to, 0, count * sizeof *to);
        return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = share * gradient[i];
}

static void send_bucket(convoy *c) {
    if (c->status == TN_OK)
        c->status = group_start_sum(c->context, c->x->buffer + c->sent, c->packed - c->sent);
    c->x->buckets += c->packed > c->sent;
    c->sent = c->packed;
}

static void send_written(convoy *c, bool all_are_written) {
    exchange *x = c->x;
    for (; c->next < c->all->count; c->next++) {
        const variable *v = &c->all->items[x->order[c->next]];
        size_t count = travelling(v);
        if (count && !all_are_written && !x->written[x->order[c->next]])
            return;
        pack(x->buffer + c->packed, v->parameter->gradient, count, x->share);
        c->packed += count;
        if (c->packed - c->sent >= c->bucket)
            send_bucket(c);
    }
    send_bucket(c);
}

static void watch(const parameter *written, void *payload) {
    convoy *c = payload;
    exchange *x = c->x;
    if (!written) {
        if (c->sent && c->status == TN_OK)
            c->status = group_advance(c->context, false);
        return;
    }
    size_t number = (size_t)(variables_find(c->all, written) - c->all->items);
    if (!x->order_is_known && !x->written[number])
        x->order[c->next++] = (uint32_t)number;
    x->written[number] = true;
    if (x->order_is_known)
        send_written(c, false);
}

static void settle_order(convoy *c) {
    exchange *x = c->x;
    for (size_t i = 0; i < c->all->count; i++)
        if (!x->written[i])
            x->order[c->next++] = (uint32_t)i;
    c->next = 0;
    c->status = group_broadcast(c->context, x->order, c->all->count * sizeof *x->order);
    x->order_is_known = c->status == TN_OK;
}

static void unpack(const exchange *x, variables *all) {
    const float *sums = x->buffer;
    for (size_t i = 0; i < all->count; i++) {
        const variable *v = &all->items[x->order[i]];
        if (travelling(v))
            memcpy(v->parameter->gradient, sums, travelling(v) * sizeof *sums);
        sums += travelling(v);
    }
}

static tn_status make_room(exchange *x, size_t variable_count, size_t floats) {
    if (!x->order)
        x->order = mem_alloc(variable_count, sizeof *x->order);
    if (!x->written)
        x->written = mem_alloc(variable_count, sizeof *x->written);
    if (!x->order || !x->written)
        return TN_ERROR_MEMORY;
    memset(x->written, 0, variable_count * sizeof *x->written);
    return mem_reserve(&x->buffer, &x->capacity, MAX(floats, 1), sizeof *x->buffer);
}

typedef enum manner {
    SEND_WHILE_COMPUTING,
    HOLD,
    SEND_HELD
} manner;

/* Sums of different lengths would be undefined, and other exchanges would wait for ever, so the
 * ranks compare what they are about to do. */
static tn_status line_up(convoy *c, manner how, tn_status status) {
    size_t gradients = 0, statistics = 0;
    uint32_t lengths = DIGEST_NUMBERS(0, how);
    FOR_EACH_VARIABLE (v, c->all) {
        gradients += travelling(v);
        statistics += statistic_count(v);
        lengths = DIGEST_NUMBERS(lengths, (double)travelling(v));
    }
    c->bucket = MIN(MAX(gradients / USUAL_BUCKETS, SMALLEST_BUCKET), LARGEST_BUCKET);
    if (status == TN_OK)
        status = make_room(c->x, c->all->count, MAX(gradients, 2 * statistics));
    TRY(group_meet(c->context, TOPIC_BACKWARD, status, &lengths, sizeof lengths));
    for (int rank = 0; rank < c->context->ranks.count; rank++)
        if (*(const uint32_t *)group_note(c->context, rank) != lengths)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s: rank %d trains other parameters, or accumulates other batches, than "
                        "rank %d",
                        c->all->model->label, rank, c->context->ranks.rank);
    return TN_OK;
}

static tn_status finish(convoy *c, tn_status status) {
    exchange *x = c->x;
    TRY(c->status);
    send_written(c, true);
    TRY(c->status);
    TRY(group_advance(c->context, true));
    TRY(group_agree(c->context, TOPIC_BACKWARD, status));
    unpack(x, c->all);
    x->bytes = c->sent * sizeof *x->buffer;
    group_count_step(c->context, x->bytes, x->buckets);
    return TN_OK;
}

tn_status exchange_backward(exchange *x, tn_status status, variables *all, plan *p) {
    convoy c = {x, all, all->model->context};
    TRY(line_up(&c, SEND_WHILE_COMPUTING, status));
    x->buckets = 0;
    /* Even if this fails, all buckets must go, as the others wait for them. */
    status = plan_backward_watched(p, watch, &c);
    if (!x->order_is_known)
        settle_order(&c);
    return finish(&c, status);
}

tn_status exchange_hold_backward(exchange *x, tn_status status, variables *all, plan *p) {
    TRY(line_up(&(convoy){x, all, all->model->context}, HOLD, status));
    TRY(group_agree(all->model->context, TOPIC_BACKWARD, plan_backward(p)));
    FOR_EACH_VARIABLE (v, all)
        pack(v->parameter->gradient, v->parameter->gradient, travelling(v), x->share);
    x->holds = true;
    x->bytes = 0;
    return TN_OK;
}

tn_status exchange_held(exchange *x, variables *all) {
    convoy c = {x, all, all->model->context};
    TRY(line_up(&c, SEND_HELD, TN_OK));
    for (size_t i = 0; !x->order_is_known && i < all->count; i++)
        x->order[i] = (uint32_t)i;
    x->holds = false;
    x->share = 1;
    x->buckets = 0;
    return finish(&c, TN_OK);
}

/* Moves travel, and not values, so that a statistic that no rank moves stays exactly as it is. */
tn_status exchange_statistics(exchange *x, variables *all, plan *p) {
    const tn_context *context = all->model->context;
    if (!x->statistics_move)
        return TN_OK;
    size_t count = 0;
    FOR_EACH_VARIABLE (v, all) {
        memcpy(x->buffer + count, v->parameter->values, statistic_count(v) * sizeof *x->buffer);
        count += statistic_count(v);
    }
    tn_status status = x->share > 0 ? plan_update_statistics(p) : TN_OK;
    float *before = x->buffer, *moves = before + count;
    size_t at = 0;
    FOR_EACH_VARIABLE (v, all)
        for (size_t i = 0; i < statistic_count(v); i++, at++)
            moves[at] = x->share * (v->parameter->values[i] - before[at]);
    TRY(group_start_sum(context, moves, count));
    TRY(group_advance(context, true));
    at = 0;
    FOR_EACH_VARIABLE (v, all) {
        for (size_t i = 0; i < statistic_count(v); i++, at++) {
            float moved = before[at] + moves[at];
            if (moved != v->parameter->values[i]) /* Plans take those that stay for constants. */
                parameter_edit(v->parameter)[i] = moved;
        }
    }
    group_count_step(context, x->bytes + count * sizeof *moves, x->buckets);
    return status;
}
