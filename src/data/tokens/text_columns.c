/* Chooses which columns of a table are text, and which is the label. */
#include <math.h>

#include "base/checked.h"
#include "base/name_map.h"
#include "data/binding.h"
#include "data/columns/headings.h"
#include "data/tokens/texts.h"
#include "graph/shape.h"
#include "model/model.h"
#include "model/text_inputs.h"

static const char FIRST_TEXTS[] = "question query premise";
static const char OTHER_TEXTS[] =
    "text sentence sentence1 sentence2 sentence_1 sentence_2 sentence_a sentence_b text1 text2 "
    "text_a text_b text_pair question1 question2 hypothesis context passage document review "
    "content comment tweet message body prompt";
static const char OTHER_LABELS[] = "y score similarity sentiment gold_label is_duplicate";

enum {
    LONGEST_CLASS_NAME = 32
};

typedef struct text_choice {
    size_t texts[2], text_count;
    size_t label;
} text_choice;

bool means_text(const char *heading) {
    return is_one_of(heading, FIRST_TEXTS) || is_one_of(heading, OTHER_TEXTS);
}

bool reads_text(const reading *r) {
    return r->text.tokenizer || (r->text.model && token_input(r->text.model->graph));
}

/* Two columns of numbers beside single words are rather a table's inputs and its label. */
bool table_holds_text(const reading *r, const source *s) {
    const data_table *t = s->table;
    size_t numbers = 0, words = 0;
    bool is_prose = r->text.tokenizer != NULL;
    for (const table_column *c = t->columns; c < t->columns + t->width; c++) {
        if (names_include(&r->ignored, c->heading) || c->is_blank)
            continue;
        *(c->is_text ? &words : &numbers) += 1;
        is_prose |= c->is_text && means_text(c->heading);
        for (size_t i = 0; c->is_text && !is_prose && i < c->words.count; i++)
            is_prose = strchr(c->words.names[i], ' ') != NULL;
    }
    return words && (is_prose || numbers <= 1);
}

static bool names_rows(const data_table *t, size_t column) {
    return is_one_of(t->columns[column].heading, "id idx index _id uid guid") ||
           (is_index_column(t, column) && !t->columns[column].is_text);
}

/* Names of classes are short, and come again and again. So do a reranker's queries, so names of
 * several words must be no more than the model's classes. */
static tn_status find_class_names(bool *are, const data_table *t, size_t column, size_t classes) {
    const tn_classes *words = &t->columns[column].words;
    name_map seen = {0};
    size_t distinct = 0;
    bool has_spaces = false;
    tn_status status = TN_OK;
    *are = words->count > 0;
    for (size_t i = 0; *are && status == TN_OK && i < words->count; i++) {
        distinct += !name_map_get(&seen, words->names[i]);
        status = name_map_put(&seen, words->names[i], &seen);
        has_spaces |= strchr(words->names[i], ' ') != NULL;
        *are = strlen(words->names[i]) <= LONGEST_CLASS_NAME && 2 * distinct <= t->row_count + 2 &&
               (!has_spaces || distinct <= classes);
    }
    name_map_release(&seen);
    return status;
}

/* Where the headings say nothing, the label is the only column of numbers or of classes. */
static tn_status guess_label(const reading *r, const data_table *t, const bool *is_free,
                             size_t *label) {
    int64_t scores = r->text.model ? widest_output(r->text.model) : 0;
    size_t candidates = 0, texts = 0, found = NO_COLUMN;
    for (size_t i = 0; i < t->width; i++) {
        bool is_label = !t->columns[i].is_text;
        if (is_free[i] && !is_label && !means_text(t->columns[i].heading))
            TRY(find_class_names(&is_label, t, i, scores > 1 ? (size_t)scores : 0));
        candidates += is_free[i] && is_label;
        texts += is_free[i] && !is_label;
        found = is_free[i] && is_label ? i : found;
    }
    *label = candidates == 1 && texts ? found : NO_COLUMN;
    return TN_OK;
}

static tn_status choose_label(const reading *r, const source *s, bool is_json, bool *is_free,
                              size_t *label) {
    const data_table *t = s->table;
    *label = NO_COLUMN;
    if (r->label_column) {
        TRY(find_column(t, r->label_column, label));
        return *label != NO_COLUMN || r->unlabelled
                   ? TN_OK
                   : FAIL(TN_ERROR_ARGUMENT, "it has no column \"%s\" to take for the label",
                          r->label_column);
    }
    if (t->has_own_targets || source_find_role(s, ROLE_LABEL))
        return TN_OK;
    for (size_t i = t->width; i-- > 0;)
        if (is_free[i] && means_label(t->columns[i].heading))
            *label = i;
    for (size_t i = 0; *label == NO_COLUMN && i < t->width; i++)
        if (is_free[i] && is_one_of(t->columns[i].heading, OTHER_LABELS))
            *label = i;
    return *label == NO_COLUMN && !is_json ? guess_label(r, t, is_free, label) : TN_OK;
}

static tn_status choose_texts(const data_table *t, const bool *is_free, text_choice *choice) {
    bool has_named = false, has_query = false;
    size_t count = 0;
    for (size_t i = 0; i < t->width; i++) {
        bool is_text = is_free[i] && t->columns[i].is_text;
        has_named |= is_text && means_text(t->columns[i].heading);
        has_query |= is_text && is_one_of(t->columns[i].heading, FIRST_TEXTS);
        count += is_text;
    }
    /* A query has its partner, whatever that is called. */
    has_named &= !(has_query && count == 2);
    for (size_t i = 0; i < t->width; i++) {
        const table_column *c = &t->columns[i];
        if (!is_free[i] || !c->is_text || (has_named && !means_text(c->heading)))
            continue;
        if (choice->text_count == 2)
            return FAIL(TN_ERROR_MISMATCH,
                        "%s, %s and %s all hold text, and a sample is one text or a pair; leave "
                        "the others out with --ignore, or name the label with --label",
                        column_title(t, choice->texts[0]).text,
                        column_title(t, choice->texts[1]).text, column_title(t, i).text);
        choice->texts[choice->text_count++] = i;
    }
    size_t first = choice->texts[0], second = choice->texts[1];
    if (choice->text_count == 2 && is_one_of(t->columns[second].heading, FIRST_TEXTS)) {
        choice->texts[0] = second;
        choice->texts[1] = first;
    }
    return choice->text_count
               ? TN_OK
               : FAIL(TN_ERROR_MISMATCH, "it has neither text nor a list of tokens, such as "
                                         "{\"input_ids\": [101, 2023, 102]}");
}

/* Lists of numbers are inputs, unless they stand beside text and none is named as the tokens. */
static bool needs_tokenizing(const reading *r, const source *s) {
    const edge *tokens = r->text.model ? token_input(r->text.model->graph) : NULL;
    bool has_inputs = false, has_text = false;
    for (const stored_array *array = s->arrays; array; array = array->next) {
        if (is_one_of(array->name, TOKEN_NAMES) || (tokens && !strcmp(array->name, tokens->name)))
            return false;
        has_inputs |= array->role != ROLE_LABEL;
    }
    for (size_t i = 0; i < s->table->width; i++)
        has_text |= means_text(s->table->columns[i].heading);
    return !has_inputs || (has_text && reads_text(r));
}

/* The label may be a list, as for a token classifier. */
static bool take_list_as_label(const reading *r, source *s) {
    bool found = false;
    for (const stored_array *array = s->arrays; r->label_column && array; array = array->next)
        found |= strcmp(array->name, r->label_column) == 0;
    for (stored_array *array = s->arrays; found && array; array = array->next) {
        array->bare = strcmp(array->name, r->label_column) == 0;
        array->role = array->bare ? ROLE_LABEL : ROLE_NONE;
    }
    return found;
}

static tn_status choose(const reading *r, source *s, bool is_json, text_choice *choice) {
    const data_table *t = s->table;
    bool *is_free = region_alloc(&r->store->small, t->width, sizeof *is_free);
    if (!is_free)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < t->width; i++)
        is_free[i] = !t->columns[i].is_blank && !names_rows(t, i);
    for (size_t i = 0, column; i < r->ignored.count; i++) {
        TRY(find_column(t, r->ignored.names[i], &column));
        if (column != NO_COLUMN)
            is_free[column] = false;
        else if (!is_json)
            return FAIL(TN_ERROR_ARGUMENT, "it has no column \"%s\" to ignore",
                        r->ignored.names[i]);
    }
    *choice = (text_choice){.label = NO_COLUMN};
    if (!take_list_as_label(r, s))
        TRY(choose_label(r, s, is_json, is_free, &choice->label));
    if (choice->label != NO_COLUMN)
        is_free[choice->label] = false;
    choice->label = r->unlabelled ? NO_COLUMN : choice->label;
    return needs_tokenizing(r, s) ? choose_texts(t, is_free, choice) : TN_OK;
}

static const char *word_at(const data_table *t, size_t row, size_t column) {
    double cell = table_cell(t, row, column);
    return isnan(cell) ? "" : t->columns[column].words.names[(size_t)cell];
}

/* Hugging Face's data sets mark a label that they keep to themselves as -1. */
static bool has_no_labels(const data_table *t, size_t column) {
    bool none = true;
    for (size_t row = 0; none && row < t->row_count; row++)
        none = isnan(table_cell(t, row, column)) || table_cell(t, row, column) == -1;
    return none;
}

/* Lists the rows that have their text and their label. Beside other arrays, all must have. */
static tn_status find_complete(const reading *r, const source *s, const text_choice *choice,
                               size_t *rows, size_t *count) {
    const data_table *t = s->table;
    message_part first_gap = {""};
    *count = 0;
    for (size_t row = 0; row < t->row_count; row++) {
        bool lacks_label = choice->label != NO_COLUMN && isnan(table_cell(t, row, choice->label));
        bool is_empty = choice->text_count && !*word_at(t, row, choice->texts[0]);
        bool keeps_places = s->arrays || t->has_own_targets || r->unlabelled || !t->lines;
        if (lacks_label && s->arrays)
            return FAIL(TN_ERROR_FORMAT, "%s has no value", cell_place(t, row, choice->label).text);
        if (!lacks_label && (!is_empty || keeps_places))
            rows[(*count)++] = row;
        else if (!*first_gap.text)
            first_gap = cell_place(t, row, lacks_label ? choice->label : choice->texts[0]);
    }
    if (!*count)
        return FAIL(TN_ERROR_FORMAT, "every row lacks a value, as at %s", first_gap.text);
    if (*count < t->row_count)
        context_log(r->context, TN_LOG_WARNING,
                    "%s: skipped %zu of %zu rows that lack a value, as at %s", s->path,
                    t->row_count - *count, t->row_count, first_gap.text);
    return TN_OK;
}

static tn_status add_labels(const reading *r, source *s, size_t column, const size_t *rows,
                            size_t count) {
    const data_table *t = s->table;
    const table_column *c = &t->columns[column];
    name_parts parts = parse_array_name("y");
    stored_array *array = source_add(s, r->store, &parts, s->path, NULL);
    double *labels = storage_alloc(r->store, count, sizeof *labels);
    tn_classes heading;
    TRY(array && labels ? name_columns(&heading, &r->store->small, t, &column, 1)
                        : TN_ERROR_MEMORY);
    for (size_t i = 0; i < count; i++)
        labels[i] = table_cell(t, rows[i], column);
    array->tensor = (tn_tensor){TN_FLOAT64, TN_DEVICE_CPU, SHAPE((int64_t)count), labels};
    make_integers_if_whole(&array->tensor);
    s->words = c->words;
    s->label_heading = heading.names[0];
    return TN_OK;
}

/* For a table's column of words, the flaw is only that they are no numbers. */
static tn_status check_flaws(const data_table *t, const text_choice *choice, bool is_json) {
    for (size_t i = 0; i <= choice->text_count; i++) {
        size_t column = i < choice->text_count ? choice->texts[i] : choice->label;
        if (column != NO_COLUMN && t->columns[column].flaw &&
            (is_json || !t->columns[column].is_text))
            return FAIL(TN_ERROR_FORMAT, "%s", t->columns[column].flaw);
    }
    return TN_OK;
}

tn_status sequences_from_table(const reading *r, source *s, bool is_json) {
    const data_table *t = s->table;
    text_choice choice;
    TRY(choose(r, s, is_json, &choice));
    TRY(check_flaws(t, &choice, is_json));
    if (choice.label != NO_COLUMN && has_no_labels(t, choice.label))
        choice.label = NO_COLUMN;
    size_t *rows = storage_alloc(r->store, t->row_count, 2 * sizeof *rows);
    const char **texts = storage_alloc(r->store, t->row_count, 2 * sizeof *texts);
    if (!rows || !texts)
        return TN_ERROR_MEMORY;
    text_samples samples = {texts, choice.text_count == 2 ? texts + t->row_count : NULL,
                            rows + t->row_count};
    TRY(find_complete(r, s, &choice, rows, &samples.count));
    for (size_t i = 0; i < samples.count; i++) {
        samples.lines[i] = t->lines ? t->lines[rows[i]] : rows[i] + 1;
        for (size_t k = 0; k < choice.text_count; k++)
            texts[k * t->row_count + i] = word_at(t, rows[i], choice.texts[k]);
    }
    if (choice.label != NO_COLUMN)
        TRY(add_labels(r, s, choice.label, rows, samples.count));
    samples.keeps_places = s->arrays || t->has_own_targets;
    s->table = NULL;
    s->count = samples.count;
    s->lines = samples.lines;
    return choice.text_count ? tokenize_samples(r, s, &samples) : TN_OK;
}
