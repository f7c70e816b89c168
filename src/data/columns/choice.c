/* What the user says comes first, then the names that the model stores, then the places that it
 * stores, and last what the headings, the cells and the width of the model's input show. */
#include "data/columns/choice.h"

#include <math.h>

#include "data/columns/headings.h"
#include "data/shape_match.h"
#include "graph/shape.h"

enum {
    USE_OPEN = 0 /* Beside those of column_names. */
};

typedef struct chooser {
    const column_question *question;
    const data_table *table;
    column_choice *choice;
    char *uses;   /* By column. */
    size_t *list; /* Room for every column. */
} chooser;

/* Fills c->list. */
static size_t list_columns(const chooser *c, char use) {
    size_t count = 0;
    for (size_t i = 0; i < c->table->width; i++)
        if (c->uses[i] == use)
            c->list[count++] = i;
    return count;
}

static tn_status describe(const chooser *c, const size_t *columns, size_t count,
                          message_part *text) {
    tn_classes names;
    TRY(name_columns(&names, c->question->memory, c->table, columns, count));
    *text = list_names(&names);
    return TN_OK;
}

static tn_status no_such_column(const chooser *c, const char *name, const char *role) {
    const data_table *t = c->table;
    if (!t->has_names)
        return FAIL(TN_ERROR_MISMATCH,
                    "there is no header to look up the column \"%s\" in; its columns are numbered "
                    "from 0 to %zu",
                    name, t->width - 1);
    for (size_t i = 0; i < t->width; i++)
        c->list[i] = i;
    message_part headings;
    TRY(describe(c, c->list, t->width, &headings));
    return FAIL(TN_ERROR_MISMATCH, "there is no column \"%s\"%s; there are %s", name, role,
                headings.text);
}

static void take_as_label(chooser *c, size_t column) {
    c->uses[column] = USE_LABEL;
    c->choice->label = column;
}

/* A column that the model was trained without need not be there to be left out. */
static tn_status follow_user(chooser *c) {
    const data_table *t = c->table;
    size_t column;
    for (size_t i = 0; i < t->ignored.count; i++) {
        const char *name = t->ignored.names[i];
        TRY(find_column(t, name, &column));
        if (column != NO_COLUMN)
            c->uses[column] = USE_NONE;
        else if (!names_include(&c->question->known.ignored, name))
            return no_such_column(c, name, " to ignore");
    }
    if (!t->label)
        return TN_OK;
    TRY(find_column(t, t->label, &column));
    if (column == NO_COLUMN)
        return no_such_column(c, t->label, " for the label");
    if (c->uses[column] == USE_NONE)
        return FAIL(TN_ERROR_ARGUMENT, "%s cannot be the label and be ignored",
                    column_title(t, column).text);
    take_as_label(c, column);
    return TN_OK;
}

static tn_status mark_known(chooser *c, const tn_classes *names, char use) {
    size_t *columns = region_alloc(c->question->memory, names->count, sizeof *columns);
    if (!columns)
        return TN_ERROR_MEMORY;
    TRY(find_headings(c->table, names, columns));
    for (size_t i = 0; i < names->count; i++) {
        if (columns[i] == NO_COLUMN || c->uses[columns[i]] != USE_OPEN)
            continue;
        c->uses[columns[i]] = use;
        c->choice->label = use == USE_LABEL ? columns[i] : c->choice->label;
    }
    return TN_OK;
}

/* Takes no inputs if the table has none of the names: it is then another one, or translated. */
static tn_status follow_names(chooser *c) {
    const column_names *known = &c->question->known;
    size_t *inputs = region_alloc(c->question->memory, known->inputs.count, sizeof *inputs);
    if (!inputs)
        return TN_ERROR_MEMORY;
    TRY(find_headings(c->table, &known->inputs, inputs));
    bool any = false;
    for (size_t i = 0; i < known->inputs.count; i++)
        any |= inputs[i] != NO_COLUMN;
    for (size_t i = 0; any && i < known->inputs.count; i++) {
        if (inputs[i] == NO_COLUMN)
            return no_such_column(c, known->inputs.names[i],
                                  c->question->is_first ? ", which the model takes"
                                                        : ", which the set's first table has");
        if (c->uses[inputs[i]] != USE_OPEN)
            return FAIL(TN_ERROR_MISMATCH, "%s cannot be %s, as the model was trained to take it",
                        column_title(c->table, inputs[i]).text,
                        c->uses[inputs[i]] == USE_LABEL ? "the label" : "ignored");
        c->uses[inputs[i]] = USE_INPUT;
    }
    if (!any)
        return TN_OK;
    *c->choice = (column_choice){inputs, known->inputs.count, c->choice->label};
    if (known->label && c->choice->label == NO_COLUMN && !c->table->has_own_targets)
        TRY(mark_known(c, &(tn_classes){1, &known->label}, USE_LABEL));
    return mark_known(c, &known->ignored, USE_NONE);
}

/* Gives where the label stood in a table of as many columns. Where both tables have headings,
 * and they differ, those that were left out of the one say nothing about the other. */
static size_t follow_places(chooser *c) {
    const column_names *known = &c->question->known;
    const data_table *t = c->table;
    size_t width = 0, label = NO_COLUMN;
    for (size_t i = 0; i < t->width; i++)
        width += !t->columns[i].is_blank;
    if (!known->uses || strlen(known->uses) != width)
        return NO_COLUMN;
    bool are_alike =
        !(t->has_names && known->inputs.count) && !(c->question->is_first && t->ignored.count);
    const char *use = known->uses;
    for (size_t i = 0; i < t->width; i++) {
        if (t->columns[i].is_blank)
            continue;
        if (c->uses[i] == USE_OPEN && *use == USE_NONE && are_alike)
            c->uses[i] = USE_NONE;
        else if (c->uses[i] == USE_OPEN && *use == USE_LABEL)
            label = i;
        use++;
    }
    return label;
}

/* The shape of a sample of the model's one input. Its rank is open without one. */
static tn_shape input_shape(const chooser *c) {
    const tn_model *model = c->question->model;
    return model && tn_model_input_count(model) == 1
               ? sample_shape_of(&tn_model_input(model, 0)->shape)
               : (tn_shape){.rank = -1};
}

/* A table to predict on may also be one sample, such as a series. */
static bool fills_input(const chooser *c, size_t count) {
    tn_shape wanted = input_shape(c);
    shape_match fit;
    return count &&
           (match_array(&SHAPE((int64_t)count), &wanted, &fit) ||
            (c->question->is_for_prediction &&
             match_array(&SHAPE((int64_t)c->table->row_count, (int64_t)count), &wanted, &fit)));
}

static tn_status ask_for_label(const chooser *c, size_t one, size_t other) {
    return FAIL(TN_ERROR_MISMATCH, "the label could be %s or %s; %s",
                column_title(c->table, one).text, column_title(c->table, other).text,
                c->question->is_for_prediction ? "leave it out with --ignore"
                                               : "name it with --label");
}

static tn_status vote(const chooser *c, size_t column, size_t *label) {
    if (column != NO_COLUMN && *label != NO_COLUMN && *label != column)
        return ask_for_label(c, *label, column);
    *label = column == NO_COLUMN ? *label : column;
    return TN_OK;
}

/* These look among the first `count` of c->list. */
static size_t only_text_column(const chooser *c, size_t count) {
    size_t found = NO_COLUMN, matches = 0;
    for (size_t i = 0; i < count; i++)
        if (c->table->columns[c->list[i]].is_text) {
            found = c->list[i];
            matches++;
        }
    return matches == 1 ? found : NO_COLUMN;
}

static size_t column_headed(const chooser *c, size_t count, const char *words) {
    for (size_t i = 0; i < count; i++)
        if (is_one_of(c->table->columns[c->list[i]].heading, words))
            return c->list[i];
    return NO_COLUMN;
}

static tn_status vote_by_headings(const chooser *c, size_t count, size_t *label) {
    for (size_t i = 0; i < count; i++)
        if (means_label(c->table->columns[c->list[i]].heading))
            TRY(vote(c, c->list[i], label));
    return TN_OK;
}

/* Whether the column has each number from 0 to below `count`, and no other. */
static bool numbers_classes(const data_table *t, size_t column, size_t count) {
    uint64_t seen = 0;
    for (size_t row = 0; count < 64 && row < t->row_count; row++) {
        double cell = table_cell(t, row, column);
        if (isnan(cell))
            continue;
        if (cell < 0 || cell >= (double)count || cell != floor(cell))
            return false;
        seen |= (uint64_t)1 << (int)cell;
    }
    return count < 64 && seen + 1 == (uint64_t)1 << count;
}

/* Words may be an input such as "sex": amid the others, or where the last column has classes too.
 */
static tn_status vote_for_words(const chooser *c, size_t count, size_t *label) {
    size_t words = only_text_column(c, count);
    if (words == NO_COLUMN)
        return TN_OK;
    size_t last = c->list[count - 1], classes = c->table->columns[words].words.count;
    if (words == last || (words == c->list[0] && !numbers_classes(c->table, last, classes)))
        *label = words;
    else if (c->question->needs_label)
        return ask_for_label(c, words, last);
    else
        c->uses[words] = USE_NONE;
    return TN_OK;
}

/* "y" may be a coordinate: beside "x" or "z", or amid the inputs. */
static tn_status vote_for_y(const chooser *c, size_t count, size_t *label) {
    size_t y = column_headed(c, count, "y"), last = c->list[count - 1];
    bool is_plain = y == last || (y == c->list[0] && column_headed(c, count, "x z") == NO_COLUMN);
    *label = y;
    return y == NO_COLUMN || is_plain ? TN_OK : ask_for_label(c, y, last);
}

/* Numbers alone show no label, so it is the last column only if the model has no room for that. */
static tn_status find_label(chooser *c, size_t remembered) {
    size_t count = list_columns(c, USE_OPEN), label = NO_COLUMN;
    TRY(vote_by_headings(c, count, &label));
    if (label == NO_COLUMN && remembered == NO_COLUMN)
        TRY(vote_for_words(c, count, &label));
    else if (label == NO_COLUMN)
        label = only_text_column(c, count);
    TRY(vote(c, remembered, &label));
    bool has_text = false;
    for (size_t i = 0; i < count; i++)
        has_text |= c->table->columns[c->list[i]].is_text;
    bool predicts = c->question->is_for_prediction;
    bool are_all_inputs = fills_input(c, count) && (predicts || !fills_input(c, count - 1));
    if (label == NO_COLUMN && count > 1 && !has_text && !are_all_inputs) {
        TRY(vote_for_y(c, count, &label));
        c->choice->label_is_last = label == NO_COLUMN && !predicts;
        if (c->choice->label_is_last && c->question->needs_label &&
            column_headed(c, count, "id") == c->list[count - 1])
            return FAIL(TN_ERROR_MISMATCH,
                        "the last column is an id, so name the label with --label");
        label = c->choice->label_is_last ? c->list[count - 1] : label;
    }
    if (label != NO_COLUMN)
        take_as_label(c, label);
    return TN_OK;
}

/* Beside the inputs that the model knows. If it also knows the label's name, or that there was
 * none, then a new column is the label only if its heading says so. */
static tn_status find_label_among_rest(chooser *c) {
    size_t count = list_columns(c, USE_OPEN), label = NO_COLUMN;
    TRY(vote_by_headings(c, count, &label));
    if (label == NO_COLUMN && count && !c->question->known.uses) {
        label = c->list[count - 1];
        if (count > 1)
            return ask_for_label(c, c->list[0], label);
    }
    if (label != NO_COLUMN)
        take_as_label(c, label);
    return TN_OK;
}

/* One word in every row, such as "checked", tells nothing. It stays where it may be the label, to
 * be refused as constant. */
static void leave_out_remarks(chooser *c) {
    size_t count = list_columns(c, USE_OPEN);
    bool may_be_label = c->choice->label == NO_COLUMN && !c->table->has_own_targets && count &&
                        (fills_input(c, count - 1) || fills_input(c, count));
    for (size_t i = 0; !may_be_label && c->table->row_count > 1 && i < count; i++) {
        const table_column *column = &c->table->columns[c->list[i]];
        if (column->is_text && column->words.count == 1 && !means_label(column->heading))
            c->uses[c->list[i]] = USE_NONE;
    }
}

static tn_status check_numbers(const chooser *c) {
    const column_choice *choice = c->choice;
    size_t flawed = 0;
    for (size_t i = 0; i < choice->input_count; i++)
        if (c->table->columns[choice->inputs[i]].flaw)
            c->list[flawed++] = choice->inputs[i];
    if (!flawed)
        return TN_OK;
    const table_column *first = &c->table->columns[c->list[0]];
    if (flawed == 1 && !first->is_text)
        return FAIL(TN_ERROR_FORMAT, "%s. Mend the cell, or leave the column out with --ignore",
                    first->flaw);
    message_part names;
    TRY(describe(c, c->list, flawed, &names));
    return FAIL(TN_ERROR_FORMAT,
                "%s. Inputs must be numbers, and there is text in %s. Leave such a column out with "
                "--ignore, or make it the label with --label",
                first->flaw, names.text);
}

static tn_status check_width(const chooser *c) {
    const column_choice *choice = c->choice;
    if (!choice->input_count)
        return FAIL(TN_ERROR_FORMAT, "the table has no column of inputs beside the label");
    if (fills_input(c, choice->input_count))
        return TN_OK;
    message_part inputs;
    TRY(describe(c, choice->inputs, choice->input_count, &inputs));
    tn_shape wanted = input_shape(c);
    bool has_label = choice->label != NO_COLUMN;
    return FAIL(TN_ERROR_MISMATCH,
                "the model takes samples of %s, and%s%s%s the table has %zu inputs: %s. Leave "
                "columns out with --ignore%s",
                shape_text(&wanted).text, has_label ? " with " : "",
                has_label ? column_title(c->table, choice->label).text : "",
                has_label ? " as the label" : "", choice->input_count, inputs.text,
                c->question->is_for_prediction ? "" : ", or name the label with --label");
}

/* What this table cannot show stays as it was known. */
static tn_status record_names(const chooser *c) {
    const data_table *t = c->table;
    region *memory = c->question->memory;
    column_choice *choice = c->choice;
    column_names *names = &choice->names;
    *names = c->question->known;
    char *uses = region_alloc(memory, t->width + 1, 1);
    const char **inputs = region_alloc(memory, choice->input_count, sizeof *inputs);
    const char **ignored = region_alloc(memory, t->width, sizeof *ignored);
    if (!uses || !inputs || !ignored)
        return TN_ERROR_MEMORY;
    names->uses = uses;
    size_t ignored_count = 0;
    for (size_t i = 0; i < t->width; i++) {
        if (!t->columns[i].is_blank)
            *uses++ = (char)(c->uses[i] == USE_OPEN ? USE_NONE : c->uses[i]);
        if (c->uses[i] != USE_INPUT && c->uses[i] != USE_LABEL && *t->columns[i].heading)
            ignored[ignored_count++] = t->columns[i].heading;
    }
    if (!t->has_names)
        return TN_OK;
    for (size_t i = 0; i < choice->input_count; i++) {
        inputs[i] = t->columns[choice->inputs[i]].heading;
        /* The places say nothing of inputs that stand in another order than the model's. */
        if (i && choice->inputs[i] < choice->inputs[i - 1])
            names->uses = c->question->known.uses ? c->question->known.uses : "";
    }
    names->inputs = (tn_classes){choice->input_count, inputs};
    names->ignored = (tn_classes){ignored_count, ignored};
    names->label = choice->label == NO_COLUMN ? names->label : t->columns[choice->label].heading;
    return TN_OK;
}

static tn_status choose(chooser *c) {
    const data_table *t = c->table;
    column_choice *choice = c->choice;
    if (c->question->is_first)
        TRY(follow_user(c));
    if (t->has_names)
        TRY(follow_names(c));
    size_t remembered = choice->inputs ? NO_COLUMN : follow_places(c);
    for (size_t i = 0; i < t->width; i++)
        if (c->uses[i] == USE_OPEN && (t->columns[i].is_blank || is_index_column(t, i)))
            c->uses[i] = USE_NONE;
    leave_out_remarks(c);
    if (choice->label == NO_COLUMN && !t->has_own_targets && !choice->inputs)
        TRY(find_label(c, remembered));
    else if (choice->label == NO_COLUMN && !t->has_own_targets && c->question->needs_label)
        TRY(find_label_among_rest(c));
    if (!choice->inputs) {
        choice->input_count = list_columns(c, USE_OPEN);
        choice->inputs =
            region_copy(c->question->memory, c->list, choice->input_count, sizeof *c->list);
        if (!choice->inputs)
            return TN_ERROR_MEMORY;
        for (size_t i = 0; i < choice->input_count; i++)
            c->uses[choice->inputs[i]] = USE_INPUT;
    }
    if (c->question->model) {
        TRY(check_numbers(c));
        TRY(check_width(c));
    }
    return record_names(c);
}

tn_status choose_columns(const column_question *question, column_choice *choice) {
    const data_table *t = question->source->table;
    *choice = (column_choice){.label = NO_COLUMN};
    chooser c = {question, t, choice, region_alloc(question->memory, t->width, 1),
                 region_alloc(question->memory, t->width, sizeof(size_t))};
    tn_status status = c.uses && c.list ? choose(&c) : TN_ERROR_MEMORY;
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", question->source->path);
}
