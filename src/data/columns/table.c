#include "data/columns/table.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/options.h"

bool means_missing(const char *word) {
    return is_one_of(word,
                     "na n/a n.a. nan null none ? - -- \u2013 \u2014 . #n/a <na> \\n inf +inf -inf "
                     "infinity -infinity");
}

bool means_error(const char *word) {
    return is_one_of(word, "#div/0! #value! #ref! #name? #num! #null! #spill!");
}

bool means_label(const char *heading) {
    return is_one_of(heading, "label labels target targets class");
}

message_part column_title(const data_table *t, size_t column) {
    message_part title;
    const char *heading = t->columns[column].heading;
    if (*heading)
        snprintf(title.text, sizeof title.text, "column \"%.80s\"", heading);
    else
        snprintf(title.text, sizeof title.text, "column %zu (from 0)", column);
    return title;
}

message_part cell_place(const data_table *t, size_t row, size_t column) {
    message_part place;
    snprintf(place.text, sizeof place.text, "%s %zu, %s", t->lines ? "line" : "row",
             t->lines ? t->lines[row] : row, column_title(t, column).text);
    return place;
}

data_table *table_new(const reading *r, source *s, const char *path, size_t row_count,
                      size_t width) {
    data_table *t = region_alloc(&r->store->small, 1, sizeof *t);
    if (!t)
        return NULL;
    *t = (data_table){row_count, width, .label = r->label_column, .ignored = r->ignored};
    t->columns = region_alloc(&r->store->small, width, sizeof *t->columns);
    t->cells = t->columns ? storage_alloc(r->store, row_count, width * sizeof *t->cells) : NULL;
    s->path = path;
    s->count = row_count;
    s->table = t;
    return t->cells ? t : NULL;
}

void tn_table_init(tn_table *given, size_t size) {
    options_write_defaults(given, size, &(tn_table){0}, sizeof *given);
}

static tn_status copy_cells(region *memory, data_table *t, size_t index, const double *cells) {
    table_column *c = &t->columns[index];
    for (size_t row = 0; row < t->row_count; row++) {
        double cell = t->cells[row * t->width + index] = isfinite(cells[row]) ? cells[row] : NAN;
        c->has_gaps |= isnan(cell);
        if (isnan(cell) || (!c->words.count && fabs(cell) <= FLT_MAX))
            continue;
        if (c->words.count && !(cell >= 0 && cell < (double)c->words.count))
            return FAIL(TN_ERROR_ARGUMENT, "%s: %g is not the index of one of its %zu words",
                        cell_place(t, row, index).text, cell, c->words.count);
        if (c->flaw)
            continue;
        message_part place = cell_place(t, row, index);
        c->flaw = c->words.count
                      ? region_format(memory, "%s: \"%.80s\" is not a number", place.text,
                                      c->words.names[(size_t)cell])
                      : region_format(memory, "%s: %g is too large for float32", place.text, cell);
        if (!c->flaw)
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}

static tn_status copy_column(region *memory, data_table *t, size_t index, const tn_column *given) {
    if (!given->cells)
        return FAIL(TN_ERROR_ARGUMENT, "the cells of column %zu are NULL", index);
    table_column *c = &t->columns[index];
    if (!(c->heading = region_copy_text(memory, given->heading ? given->heading : "")))
        return TN_ERROR_MEMORY;
    t->has_names |= *c->heading != '\0';
    TRY(copy_names(&c->words, memory, (tn_classes){given->word_count, given->words}, "word"));
    c->is_text = c->words.count > 0;
    return copy_cells(memory, t, index, given->cells);
}

tn_status table_copy(const reading *r, source *s, const char *path, const tn_table *given) {
    if (!given->row_count || !given->column_count || !given->columns)
        return FAIL(TN_ERROR_FORMAT, "%s: the table is empty", path);
    data_table *t = table_new(r, s, path, given->row_count, given->column_count);
    if (!t)
        return TN_ERROR_MEMORY;
    t->has_own_targets = given->targets != NULL;
    for (size_t i = 0; i < t->width; i++)
        TRY(copy_column(&r->store->small, t, i, &given->columns[i]));
    return TN_OK;
}
