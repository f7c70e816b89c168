#include "onnx/pack_sparse.h"

#include "base/checked.h"
#include "base/memory.h"
#include "onnx/pack_floats.h"

enum {
    FEWEST_GAP_DIGITS = 6,
    MOST_GAP_DIGITS = 24,
    LARGEST_RADIX = 1 << 11, /* Above that of FEWEST_GAP_DIGITS. */
    MOST_SKIPS = 6,
    MOST_GROWTH = 3,
    TALLIED_GAPS = 1024
};

/* How often each distance between survivors occurs. Long ones are only summed. */
typedef struct gap_tally {
    size_t of[TALLIED_GAPS];
    size_t survivors, long_gaps, long_sum;
} gap_tally;

static void tally_gaps(gap_tally *t, const number_list *all) {
    for (size_t i = 0, gap = 1; i < all->count; i++, gap++) {
        if (!all->numbers[i])
            continue;
        t->survivors++;
        if (gap < TALLIED_GAPS) {
            t->of[gap]++;
        } else {
            t->long_gaps++;
            t->long_sum += gap;
        }
        gap = 0;
    }
}

static size_t skip_length(const sparse_form *form, int skip) {
    return (size_t)form->longest_gap << (skip * form->growth);
}

/* Gives how many codes a distance takes, and writes them unless `codes` is NULL. A code below the
 * longest gap stands for a distance of one more, and the others for skips. */
static size_t spell_gap(const sparse_form *form, size_t gap, int32_t *codes) {
    size_t count = 0, rest = gap - 1;
    for (int skip = MAX(form->skips - 1, 0); skip >= 0 && rest >= (size_t)form->longest_gap;
         skip--) {
        size_t times = rest / skip_length(form, skip);
        rest %= skip_length(form, skip);
        for (size_t k = 0; codes && k < times; k++)
            codes[count + k] = form->skips ? form->longest_gap + skip : form->longest_gap - 1;
        count += times;
    }
    if (codes)
        codes[count] = (int32_t)rest;
    return count + 1;
}

static void consider(sparse_form *best, sparse_form form, const gap_tally *t,
                     const number_list *all) {
    size_t codes =
        t->long_gaps ? t->long_gaps * spell_gap(&form, t->long_sum / t->long_gaps, NULL) : 0;
    for (size_t gap = 1; gap < TALLIED_GAPS; gap++)
        if (t->of[gap])
            codes += t->of[gap] * spell_gap(&form, gap, NULL);
    int32_t radix = form.longest_gap + form.skips;
    form.bytes =
        list_bytes(TN_INT64, codes, 0, radix - 1) + 4 * (size_t)RESHAPE_BYTES +
        list_bytes(all->dtype, form.skips ? t->survivors + 1 : codes, all->least, all->most);
    if (form.skips)
        form.bytes += 2 * (size_t)radix + 6 * (size_t)RESHAPE_BYTES;
    if (form.bytes < best->bytes)
        *best = form;
}

static void consider_radix(sparse_form *best, int32_t radix, const gap_tally *t,
                           const number_list *all) {
    consider(best, (sparse_form){PLACE_BY_GAPS, radix}, t, all);
    for (int skips = 1; skips <= MIN(MOST_SKIPS, radix / 2); skips++)
        for (int growth = 1; growth <= (skips > 1 ? MOST_GROWTH : 1); growth++)
            consider(best, (sparse_form){PLACE_BY_SKIPS, radix - skips, skips, growth}, t, all);
}

sparse_form best_sparse_form(const number_list *all) {
    sparse_form best = {PLACE_ALL,
                        .bytes = list_bytes(all->dtype, all->count, all->least, all->most)};
    gap_tally t = {0};
    tally_gaps(&t, all);
    if (t.survivors == all->count || !t.survivors)
        return best;
    size_t by_mask = list_bytes(TN_INT64, all->count, 0, 1) + 4 * (size_t)NODE_BYTES +
                     list_bytes(all->dtype, t.survivors + 1, all->least, all->most);
    if (by_mask < best.bytes)
        best = (sparse_form){PLACE_BY_MASK, .bytes = by_mask};
    if (t.survivors > all->count / 2)
        return best;
    /* The radices that fill a byte, and those that fill a word. */
    for (int32_t radix = 4; radix <= 256; radix *= radix)
        consider_radix(&best, radix, &t, all);
    for (int digits = FEWEST_GAP_DIGITS; digits <= MOST_GAP_DIGITS; digits++)
        consider_radix(&best, radix_of_digits(digits), &t, all);
    return best;
}

/* Where `marks` has a 1, the next of the survivors in turn; elsewhere zero. */
static edge *deal_out(editor *e, const number_list *all, edge *marks) {
    size_t count = 1;
    for (size_t i = 0; i < all->count; i++)
        count += all->numbers[i] != 0;
    int32_t *values = edit_array(e, count);
    for (size_t i = 0, next = 1; values && i < all->count; i++)
        if (all->numbers[i])
            values[next++] = all->numbers[i];
    edge *rank = EDIT(e, NULL, "CumSum", marks, edit_scalar(e, TN_INT64, 0));
    edge *index = EDIT(e, NULL, "Mul", rank, marks);
    edge *x = EDIT(e, NULL, "Gather", pack_survivors(e, all, values, count), index);
    mem_free(values);
    return x;
}

static edge *place_by_mask(editor *e, const number_list *all) {
    int32_t *bits = edit_array(e, all->count);
    for (size_t i = 0; bits && i < all->count; i++)
        bits[i] = all->numbers[i] != 0;
    edge *mask = pack_numbers(e, working_type(all->count), bits, all->count);
    mem_free(bits);
    return deal_out(e, all, mask);
}

/* Gives the number of codes. Each array may be NULL; `values` goes in step with `codes`. */
static size_t spell_gaps(const number_list *all, const sparse_form *form, int32_t *codes,
                         int32_t *values) {
    size_t count = 0;
    for (size_t i = 0, gap = 1; i < all->count; i++, gap++) {
        if (!all->numbers[i])
            continue;
        count += spell_gap(form, gap, codes ? codes + count : NULL);
        if (values)
            values[count - 1] = all->numbers[i];
        gap = 0;
    }
    return count;
}

static edge *distances(editor *e, const sparse_form *form, edge *codes, tn_dtype dtype) {
    if (!form->skips)
        return EDIT(e, NULL, "Add", codes, edit_scalar(e, dtype, 1));
    int32_t lengths[LARGEST_RADIX] = {0}, longest = form->longest_gap,
            radix = longest + form->skips;
    for (int32_t code = 0; code < radix; code++)
        lengths[code] = code < longest ? code + 1 : (int32_t)skip_length(form, code - longest);
    return EDIT(e, NULL, "Gather", pack_numbers(e, dtype, lengths, (size_t)radix), codes);
}

static edge *place_by_gaps(editor *e, const number_list *all, const sparse_form *form) {
    size_t count = spell_gaps(all, form, NULL, NULL);
    int32_t *spelled = edit_array(e, count), *values = form->skips ? NULL : edit_array(e, count);
    spell_gaps(all, form, spelled, values);
    tn_dtype dtype = working_type(all->count) == TN_INT32 ? working_type(count) : TN_INT64;
    edge *codes = pack_numbers(e, dtype, spelled, count), *updates;
    if (form->skips) {
        edge *lands = EDIT(e, NULL, "Less", codes, edit_scalar(e, dtype, form->longest_gap));
        updates = deal_out(e, all, edit_cast(e, lands, dtype));
    } else {
        updates = pack_survivors(e, all, values, count);
    }
    mem_free(spelled);
    mem_free(values);
    edge *steps = distances(e, form, codes, dtype);
    edge *ends = EDIT(e, NULL, "CumSum", steps, edit_scalar(e, TN_INT64, 0));
    edge *positions = EDIT(e, NULL, "Sub", ends, edit_scalar(e, dtype, 1));
    edge *zeros = pack_uniform(e, all->dtype, 0, &SHAPE((int64_t)all->count));
    return EDIT(e, NULL, "ScatterElements", zeros, positions, updates);
}

edge *pack_sparse(editor *e, const number_list *all, const sparse_form *form) {
    if (form->placing == PLACE_ALL)
        return pack_numbers(e, all->dtype, all->numbers, all->count);
    return form->placing == PLACE_BY_MASK ? place_by_mask(e, all) : place_by_gaps(e, all, form);
}
