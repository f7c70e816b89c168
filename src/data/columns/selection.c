#include "data/columns/selection.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "data/columns/choice.h"
#include "data/columns/headings.h"
#include "graph/shape.h"

typedef struct selector {
    selection *selection;
    region *memory;
    bool model_knows_data; /* It stores the names of columns or of classes. */
    bool is_first;
    bool missing_is_class;
} selector;

/* The values of a column, if they could be class indices. */
typedef struct class_census {
    size_t distinct; /* 0 if they cannot. */
    bool is_constant;
} class_census;

static tn_status take_census(const data_table *t, size_t column, int64_t room,
                             class_census *census) {
    room = MIN(room, (int64_t)t->row_count + UINT16_MAX);
    bool *seen = mem_alloc((size_t)room, sizeof *seen), fits = true;
    if (!seen)
        return TN_ERROR_MEMORY;
    size_t values = 0, distinct = 0, same = 0;
    double first = NAN;
    for (size_t row = 0; row < t->row_count; row++) {
        double cell = table_cell(t, row, column);
        if (isnan(cell))
            continue;
        first = values++ ? first : cell;
        same += cell == first;
        fits = fits && cell >= 0 && cell < (double)room && cell == floor(cell);
        if (fits && !seen[(size_t)cell]) {
            seen[(size_t)cell] = true;
            distinct++;
        }
    }
    mem_free(seen);
    *census = (class_census){fits ? distinct : 0, values > 1 && same == values};
    return TN_OK;
}

static bool has_several_scores(const tn_model *model) {
    const tn_port *output = tn_model_output(model, tn_model_main_output(model));
    return output && output->shape.rank > 1 && shape_last(&output->shape) > 1;
}

/* One class alone may be scored, but teaches nothing. The last column is in doubt where the first
 * has every class and it has not. */
static tn_status check_label(const selector *z, const source *s, const column_choice *choice,
                             bool is_training) {
    const selection *wanted = z->selection;
    const data_table *t = s->table;
    class_census label, first;
    TRY(take_census(t, choice->label, wanted->class_room, &label));
    if (label.is_constant && (choice->label_is_last || (is_training && !z->model_knows_data)))
        return FAIL(TN_ERROR_MISMATCH,
                    "%s: the label, %s, is constant: it has the same value in every row. Name "
                    "another with --label%s",
                    s->path, column_title(t, choice->label).text,
                    choice->label_is_last ? ""
                                          : ", or give the table as --test to score one class");
    if (!choice->label_is_last || !has_several_scores(wanted->model))
        return TN_OK;
    TRY(take_census(t, choice->inputs[0], wanted->class_room, &first));
    if (first.distinct > MAX(label.distinct, 1) &&
        (!label.distinct || (int64_t)first.distinct == wanted->class_room))
        return FAIL(TN_ERROR_MISMATCH, "%s: the label could be %s or %s; name it with --label",
                    s->path, column_title(t, choice->inputs[0]).text,
                    column_title(t, choice->label).text);
    return TN_OK;
}

/* Puts an array of these columns ahead of the others. NULL if memory runs out. */
static stored_array *add_array(const selector *z, source *s, const char *name, array_role role,
                               const size_t *columns, tn_tensor tensor) {
    stored_array array = {s->arrays, region_copy_text(z->memory, name),
                          s->path,   s->path,
                          role,      .bare = true,
                          tensor,    .table = s->table,
                          columns};
    s->arrays = array.name ? region_copy(z->memory, &array, 1, sizeof array) : NULL;
    return s->arrays;
}

static tn_status add_inputs(const selector *z, source *s, const column_choice *choice) {
    const tn_model *model = z->selection->model;
    bool one_each = model && tn_model_input_count(model) > 1 &&
                    tn_model_input_count(model) == choice->input_count;
    size_t arrays = one_each ? choice->input_count : 1, width = choice->input_count / arrays;
    tn_tensor cells = {TN_FLOAT32, .shape = SHAPE((int64_t)s->count, (int64_t)width)};
    for (size_t i = arrays; i-- > 0;) {
        const char *name = one_each ? tn_model_input(model, i)->name : "x";
        if (!add_array(z, s, name, ROLE_INPUT, choice->inputs + i, cells))
            return TN_ERROR_MEMORY;
        s->arrays->bare = !one_each;
    }
    return TN_OK;
}

/* "None" or "-" is a class where the model knows it, or has just one score for each word. */
static bool counts_as_class(const selector *z, const char *word) {
    const tn_classes *stored = z->selection->stored_classes;
    bool is_gap = means_missing(word) || means_error(word);
    return !is_gap || (z->missing_is_class && !stored->count) || names_include(stored, word);
}

/* Leaves out the words that stand for no label, and gives the others' new numbers. */
static tn_status keep_words(const selector *z, source *s, const tn_classes *words,
                            double **numbers) {
    const char **kept = region_alloc(z->memory, words->count, sizeof *kept);
    *numbers = region_alloc(z->memory, words->count, sizeof **numbers);
    if (!kept || !*numbers)
        return TN_ERROR_MEMORY;
    s->words.names = kept;
    for (size_t i = 0; i < words->count; i++) {
        (*numbers)[i] = counts_as_class(z, words->names[i]) ? (double)s->words.count : NAN;
        if (!isnan((*numbers)[i]))
            kept[s->words.count++] = words->names[i];
    }
    return TN_OK;
}

/* A row without a label gets 0, which fits any model, and is never read. */
static tn_status add_labels(const selector *z, source *s, size_t column) {
    const data_table *t = s->table;
    const table_column *c = &t->columns[column];
    int64_t room = z->selection->class_room;
    if (c->flaw && (!c->words.count || (!c->is_text && room && (int64_t)c->words.count > room)))
        return FAIL(TN_ERROR_FORMAT, "%s: %s", s->path, c->flaw);
    double *numbers, *labels = storage_alloc(z->selection->store, s->count, sizeof *labels);
    const size_t *columns = region_copy(z->memory, &column, 1, sizeof column);
    if (!labels || !columns)
        return TN_ERROR_MEMORY;
    TRY(keep_words(z, s, &c->words, &numbers));
    for (size_t row = 0; row < s->count; row++) {
        double cell = table_cell(t, row, column);
        cell = c->words.count && !isnan(cell) ? numbers[(size_t)cell] : cell;
        labels[row] = isnan(cell) ? 0 : cell;
        if (isnan(cell) && !s->gaps[row])
            s->gaps[row] = (uint32_t)column + 1;
    }
    tn_classes name;
    TRY(name_columns(&name, z->memory, t, columns, 1));
    s->label_heading = name.names[0];
    tn_tensor tensor = {TN_FLOAT64, TN_DEVICE_CPU, SHAPE((int64_t)s->count), labels};
    make_integers_if_whole(&tensor);
    return add_array(z, s, "y", ROLE_LABEL, columns, tensor) ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status find_gaps(const selector *z, source *s, const column_choice *choice) {
    const data_table *t = s->table;
    if (!(s->gaps = region_alloc(z->memory, s->count, sizeof *s->gaps)))
        return TN_ERROR_MEMORY;
    for (const size_t *column = choice->inputs + choice->input_count; column-- > choice->inputs;)
        for (size_t row = 0; t->columns[*column].has_gaps && row < s->count; row++)
            if (isnan(table_cell(t, row, *column)))
                s->gaps[row] = (uint32_t)*column + 1;
    return TN_OK;
}

static tn_status select_table(selector *z, source *s, bool is_training) {
    selection *wanted = z->selection;
    column_question question = {s,
                                wanted->model,
                                wanted->names,
                                z->is_first,
                                wanted->is_for_prediction,
                                wanted->needs_labels,
                                z->memory};
    column_choice choice;
    TRY(choose_columns(&question, &choice));
    bool has_label = choice.label != NO_COLUMN;
    if (z->is_first) {
        wanted->names = choice.names;
        z->missing_is_class =
            has_label && (int64_t)s->table->columns[choice.label].words.count == wanted->class_room;
    }
    z->is_first = false;
    if (wanted->model && has_label && (wanted->needs_labels || choice.label_is_last))
        TRY(check_label(z, s, &choice, is_training));
    TRY(add_inputs(z, s, &choice));
    TRY(find_gaps(z, s, &choice));
    return has_label && wanted->needs_labels ? add_labels(z, s, choice.label) : TN_OK;
}

/* A model with several inputs takes a column for each, by the input's name. */
static tn_status start_from_model(selector *z) {
    selection *wanted = z->selection;
    TRY(model_columns(wanted->model, z->memory, &wanted->names));
    z->model_knows_data =
        wanted->names.uses || wanted->names.inputs.count || wanted->stored_classes->count;
    size_t count = tn_model_input_count(wanted->model);
    if (count < 2 || wanted->names.inputs.count)
        return TN_OK;
    const char **names = region_alloc(z->memory, count, sizeof *names);
    if (!names)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        names[i] = tn_model_input(wanted->model, i)->name;
    return copy_names(&wanted->names.inputs, z->memory, (tn_classes){count, names}, "input");
}

tn_status select_columns(selection *s, const source *sources, size_t count) {
    selector z = {s, &s->store->small, .is_first = true};
    source *copies = region_copy(z.memory, sources, count, sizeof *copies);
    if (!copies)
        return TN_ERROR_MEMORY;
    s->sources = copies;
    s->names = (column_names){0};
    for (size_t i = 0; i < count; i++) {
        if (copies[i].table && z.is_first && s->model)
            TRY(start_from_model(&z));
        if (copies[i].table)
            TRY(select_table(&z, &copies[i], i == TN_SPLIT_TRAIN));
    }
    return TN_OK;
}

void warn_of_incomplete_rows(const tn_context *context, const source *s) {
    size_t count = 0, first = 0;
    for (size_t row = s->count; s->gaps && row-- > 0;)
        if (s->gaps[row]) {
            first = row;
            count++;
        }
    if (!count || atomic_exchange(&s->table->has_warned, true))
        return;
    context_log(context, TN_LOG_WARNING, "%s: skipped %zu of %zu rows that lack a value, as at %s",
                s->path, count, s->count, cell_place(s->table, first, s->gaps[first] - 1).text);
}
