#include "jobs/class_order.h"

#include <math.h>

enum {
    FEWEST_VOTES = 3
};

/* Standard errors by which the new order must be ahead, in McNemar's test. */
static const double SURE = 3;
/* Of the samples whose labels move, those that must then be right. */
static const double SHARE_MENDED = 0.6;

/* A row of the confusion matrix. */
typedef struct label_row {
    size_t samples, right;
    size_t favourite, votes; /* The commonest answer, if that has a majority. */
    bool moves;
} label_row;

/* Boyer and Moore's vote, and then a count. */
static void count_answers(label_row *rows, const grades *g) {
    for (const grade *one = g->items; one < g->items + g->count; one++) {
        if (one->label < 0)
            continue;
        label_row *row = &rows[one->label];
        row->favourite = row->votes ? row->favourite : (size_t)one->answer;
        row->votes = row->favourite == (size_t)one->answer ? row->votes + 1 : row->votes - 1;
        row->samples++;
        row->right += one->answer == one->label;
    }
    for (size_t label = 0; label < g->width; label++)
        rows[label].votes = 0;
    for (const grade *one = g->items; one < g->items + g->count; one++)
        if (one->label >= 0)
            rows[one->label].votes += rows[one->label].favourite == (size_t)one->answer;
}

static bool wants_to_move(const label_row *row) {
    return row->votes >= FEWEST_VOTES && 2 * row->votes > row->samples &&
           row->votes > 2 * row->right;
}

/* A label moves to an output whose own label moves too, or which has none. So a model that takes
 * one class for another has no new order. Where most answers are wrong, a label that was too rare
 * to tell gives way as well. `taker` gets the label that moves to each output, from 1. */
static void choose_moves(label_row *rows, size_t *taker, const grades *g, size_t classes) {
    for (size_t label = 0; label < g->width; label++) {
        const label_row *row = &rows[label], *owner = &rows[row->favourite];
        size_t *rival = &taker[row->favourite];
        bool is_free = wants_to_move(owner) || row->favourite >= classes ||
                       (2 * g->hits < g->rows && owner->samples < FEWEST_VOTES && !owner->right);
        if (wants_to_move(row) && is_free && (!*rival || rows[*rival - 1].votes < row->votes))
            *rival = label + 1;
    }
    for (size_t place = 0; place < g->width; place++)
        if (taker[place])
            rows[taker[place] - 1].moves = true;
}

/* The labels that were pushed out fill the outputs that were left. */
static void complete(size_t *label_of_output, const label_row *rows, const size_t *taker,
                     size_t width) {
    for (size_t place = 0, spare = 0; place < width; place++) {
        if (taker[place] || !rows[place].moves) {
            label_of_output[place] = taker[place] ? taker[place] - 1 : place;
            continue;
        }
        while (!taker[spare] || rows[spare].moves)
            spare++;
        label_of_output[place] = spare++;
    }
}

tn_status find_class_order(found_order *out, region *memory, const grades *g, size_t classes) {
    *out = (found_order){0};
    label_row *rows = region_alloc(memory, g->width, sizeof *rows);
    size_t *taker = region_alloc(memory, g->width, sizeof *taker);
    size_t *label_of_output = region_alloc(memory, g->width, sizeof *label_of_output);
    if (!rows || !taker || !label_of_output)
        return TN_ERROR_MEMORY;
    count_answers(rows, g);
    choose_moves(rows, taker, g, classes);
    complete(label_of_output, rows, taker, g->width);

    double moved = 0, mended = 0, broken = 0;
    for (const grade *one = g->items; one < g->items + g->count; one++) {
        if (one->label < 0 || label_of_output[one->label] == (size_t)one->label)
            continue;
        moved++;
        mended += label_of_output[one->answer] == (size_t)one->label;
        broken += one->answer == one->label;
    }
    out->accuracy = g->hits / fmax(g->rows, 1);
    out->reordered_accuracy = (g->hits + mended - broken) / fmax(g->rows, 1);
    if (mended - broken >= SURE * sqrt(mended + broken) && mended > SHARE_MENDED * moved)
        out->label_of_output = label_of_output;
    return TN_OK;
}
