/* The search for a lottery ticket (Frankle and Carbin, 2019): rounds that train, prune the smallest
 * weights and rewind the rest. */
#include <thinnet/lottery.h>

#include <inttypes.h>

#include <thinnet/snapshot.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/random.h"
#include "compress/lottery/controls.h"
#include "compress/lottery/cuts.h"
#include "compress/lottery/files.h"
#include "compress/lottery/round.h"

/* Every ticket is a new clone, so nothing piles up from round to round. */
struct tn_lottery {
    tn_lottery_options options;
    cuts cuts;
    tn_model *start;
    tn_model *at_rewind_step; /* NULL for step 0, and until round 0 has given it. */
    lottery_round last, control;
};

static const tn_lottery_options DEFAULTS = {
    .size = sizeof DEFAULTS, .rate = 0.2, .output_rate = -1};

void tn_lottery_options_init(tn_lottery_options *options, size_t size) {
    options_write_defaults(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static tn_status set_up(tn_lottery *lottery, const tn_model *model,
                        const tn_lottery_options *given) {
    tn_lottery_options *options = &lottery->options;
    *options = DEFAULTS;
    TRY(options_read(options, sizeof *options, given, "tn_lottery_options"));
    if ((unsigned)options->rewind > TN_REWIND_LEARNING_RATE)
        return FAIL(TN_ERROR_ARGUMENT, "unknown kind of rewinding: %d", options->rewind);
    if (options->rewind_step < 0)
        return FAIL(TN_ERROR_ARGUMENT, "cannot rewind to step %" PRId64, options->rewind_step);
    TRY(cuts_init(&lottery->cuts, model, options));
    options->selection = NULL;
    TRY(tn_model_clone(&lottery->start, model));
    return tn_model_set_metadata(lottery->start, LOTTERY_KEY, NULL);
}

tn_status tn_lottery_new(tn_lottery **out, const tn_model *model,
                         const tn_lottery_options *options) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    tn_lottery *lottery = mem_alloc(1, sizeof *lottery);
    tn_status status = lottery ? set_up(lottery, model, options) : TN_ERROR_MEMORY;
    if (status == TN_OK)
        *out = lottery;
    else
        tn_lottery_free(lottery);
    return status;
}

void tn_lottery_free(tn_lottery *lottery) {
    if (!lottery)
        return;
    round_release(&lottery->control);
    round_release(&lottery->last);
    tn_model_free(lottery->at_rewind_step);
    tn_model_free(lottery->start);
    cuts_release(&lottery->cuts);
    mem_free(lottery);
}

static tn_status find_rewind_point(const tn_model **point, const tn_lottery *lottery) {
    *point = lottery->options.rewind_step ? lottery->at_rewind_step : lottery->start;
    if (*point)
        return TN_OK;
    return FAIL(TN_ERROR_MISMATCH,
                "round 0 stopped early, at step %" PRId64 ", so there is no step %" PRId64
                " to rewind to; rewind to an earlier one, or allow more patience",
                lottery->last.public.fit.steps, lottery->options.rewind_step);
}

static tn_status rewind_ticket(const tn_lottery *lottery, tn_model *ticket) {
    const tn_model *point;
    tn_snapshot *values;
    TRY(find_rewind_point(&point, lottery));
    TRY(tn_snapshot_new(&values, point));
    tn_status status = tn_model_rewind(ticket, values);
    tn_snapshot_free(values);
    return status;
}

/* A lottery that prunes embedding tables goes on doing so. */
static tn_status follow_folder(tn_lottery *lottery, const round_order *order) {
    tn_model *earlier = NULL;
    if (order->index == 1 && cuts_lack_embeddings(&lottery->cuts, lottery->start))
        TRY(round_load_earlier(&earlier, order));
    if (earlier)
        cuts_follow(&lottery->cuts, lottery->start, earlier);
    tn_model_free(earlier);
    return TN_OK;
}

static tn_status draw_ticket(tn_lottery *lottery, round_order *order, tn_model **ticket) {
    const tn_model *trained = lottery->last.public.model;
    TRY(tn_model_clone(ticket, trained ? trained : lottery->start));
    if (!trained) {
        order->keep_step = lottery->options.rewind_step;
        order->kept = &lottery->at_rewind_step;
        return TN_OK;
    }
    order->index = lottery->last.public.index + 1;
    order->first_step = lottery->options.rewind_step;
    TRY(follow_folder(lottery, order));
    TRY(cuts_apply(&lottery->cuts, *ticket));
    return lottery->options.rewind == TN_REWIND_WEIGHTS ? rewind_ticket(lottery, *ticket) : TN_OK;
}

static tn_status draw_control(const tn_lottery *lottery, tn_control control, round_order *order,
                              tn_model **ticket) {
    const tn_round *winner = &lottery->last.public;
    uint64_t key = random_bits(lottery->options.seed, control);
    order->index = winner->index;
    order->control = control == TN_CONTROL_REINIT ? "reinit" : "random-mask";
    if (winner->index == 0) {
        order->same_as = winner;
        return tn_model_clone(ticket, lottery->start);
    }
    if (control == TN_CONTROL_REINIT) {
        TRY(tn_model_clone(ticket, lottery->start));
        return control_reinitialize(*ticket, lottery->start, winner->model,
                                    random_bits(key, (uint64_t)winner->index));
    }
    const tn_model *point;
    TRY(find_rewind_point(&point, lottery));
    order->first_step = lottery->options.rewind_step;
    TRY(tn_model_clone(ticket, point));
    return control_mask_at_random(*ticket, winner->model, key);
}

/* Takes the ticket, which was drawn with `status`. */
static tn_status play(tn_lottery *lottery, tn_status status, tn_model *ticket,
                      const round_order *order, lottery_round *place, const tn_round **round) {
    lottery_round next = {.public = {.index = order->index, .model = ticket}};
    if (status == TN_OK)
        status = round_play(&next, order);
    if (status != TN_OK) {
        round_release(&next);
        return status;
    }
    next.public.remaining = cuts_remaining(&lottery->cuts, ticket);
    round_release(place);
    *place = next;
    if (round)
        *round = &place->public;
    return TN_OK;
}

tn_status tn_lottery_next(tn_lottery *lottery, tn_loader *loader, const tn_round_options *options,
                          const tn_round **round) {
    REQUIRE_ARGUMENT(lottery);
    REQUIRE_ARGUMENT(loader);
    round_order order = {&lottery->options, lottery->start, loader, options};
    tn_model *ticket = NULL;
    tn_status status = draw_ticket(lottery, &order, &ticket);
    return play(lottery, status, ticket, &order, &lottery->last, round);
}

tn_status tn_lottery_control(tn_lottery *lottery, tn_control control, tn_loader *loader,
                             const tn_round_options *options, const tn_round **round) {
    REQUIRE_ARGUMENT(lottery);
    REQUIRE_ARGUMENT(loader);
    if ((unsigned)control > TN_CONTROL_RANDOM_MASK)
        return FAIL(TN_ERROR_ARGUMENT, "unknown control: %d", control);
    if (!lottery->last.public.model)
        return FAIL(TN_ERROR_ARGUMENT, "a control needs a round: call tn_lottery_next() first");
    round_order order = {&lottery->options, lottery->start, loader, options};
    tn_model *ticket = NULL;
    tn_status status = draw_control(lottery, control, &order, &ticket);
    return play(lottery, status, ticket, &order, &lottery->control, round);
}
