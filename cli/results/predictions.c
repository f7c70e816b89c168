#include "results/predictions.h"

#include "results/elements.h"
#include "system/memory.h"
#include "terminal/print.h"
#include "terminal/progress.h"
#include "terminal/strings.h"
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SHOWN_VALUES = 10,
    PAGE_LINES = 1000,
    GAP = 3
};

typedef struct sample {
    const char *path;
    size_t index; /* Within that file. */
    size_t row;   /* Within the outputs. */
} sample;

/* The texts are printable, and the line's own. */
typedef struct line {
    char *input, *class_name, *rest;
} line;

static const char *class_name(const listing *list, size_t index) {
    return index < list->names->count ? list->names->names[index] : NULL;
}

static size_t shown_classes(const listing *list) {
    return MIN(list->top, list->order.class_count);
}

/* As result_print() does, but on one line, and an object without its braces. */
static void print_json(json_t *value) {
    json_dumpf(value, stdout,
               JSON_ENCODE_ANY | JSON_EMBED | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    json_decref(value);
}

static void put_class(json_t *object, const listing *list, size_t place) {
    const ranked_class *ranked = &list->order.classes[place];
    put_count(object, "class", ranked->index);
    put_text(object, "name", class_name(list, ranked->index));
    put_number(object, "probability", ranked->probability);
}

/* A number at a time, as one sample's output may have millions. */
static void print_outputs(const tn_batch *outputs, size_t row) {
    fputs(", \"outputs\": {", stdout);
    for (size_t i = 0; i < tn_batch_tensor_count(outputs); i++) {
        const tn_tensor *tensor = tn_batch_tensor(outputs, i);
        size_t width = tn_shape_count(&tensor->shape) / (size_t)tensor->shape.dims[0];
        fputs(i ? ", " : "", stdout);
        print_json(json_of_text(tn_batch_name(outputs, i)));
        fputs(": [", stdout);
        for (size_t j = 0; j < width; j++) {
            fputs(j ? ", " : "", stdout);
            print_json(json_of_number(element_at(tensor, row * width + j)));
        }
        putchar(']');
    }
    putchar('}');
}

static void add_to_json(const listing *list, const tn_batch *outputs, sample at) {
    json_t *item = result_new();
    put_text(item, "input", at.path);
    put_count(item, "index", at.index);
    if (shown_classes(list))
        put_class(item, list, 0);
    json_t *top = shown_classes(list) > 1 ? put_array(item, "top") : NULL;
    for (size_t place = 0; top && place < shown_classes(list); place++)
        put_class(append_object(top), list, place);
    fputs(list->sample_count ? ",\n    {" : "{\n  \"predictions\": [\n    {", stdout);
    print_json(item);
    if (list->with_outputs)
        print_outputs(outputs, at.row);
    putchar('}');
}

static void finish_json(const listing *list, size_t skipped, const char *path) {
    printf("\n  ],\n  \"samples\": %zu,\n  \"skipped\": %zu,\n  \"path\": ", list->sample_count,
           skipped);
    print_json(json_of_text(path));
    puts("\n}");
}

static void add_line(listing *list, const char *input, const char *name, const char *probability,
                     const char *values) {
    if (list->line_count == list->capacity) {
        list->capacity += PAGE_LINES;
        list->page = reallocate(list->page, list->capacity, sizeof *list->page);
    }
    char *rest = list->shows_classes ? text_format("%*s%*s%s", (int)strlen("Probability"),
                                                   probability, *values ? GAP : 0, "", values)
                                     : text_format("%s", values);
    list->page[list->line_count++] =
        (line){text_printable(input, false), text_printable(name, false), rest};
}

static void clear_page(listing *list) {
    for (size_t i = 0; i < list->line_count; i++) {
        free(list->page[i].input);
        free(list->page[i].class_name);
        free(list->page[i].rest);
    }
    list->line_count = 0;
}

static void print_cell(const char *text, size_t width) {
    printf("%s%*s", text, (int)(width - text_width(text) + GAP), "");
}

static void print_page(listing *list) {
    for (size_t i = 0; i < list->line_count; i++) {
        list->input_width = MAX(list->input_width, text_width(list->page[i].input));
        list->class_width = MAX(list->class_width, text_width(list->page[i].class_name));
    }
    progress_finish();
    for (size_t i = 0; i < list->line_count; i++) {
        print_cell(list->page[i].input, list->input_width);
        if (list->shows_classes)
            print_cell(list->page[i].class_name, list->class_width);
        puts(list->page[i].rest);
    }
    clear_page(list);
}

/* Unnamed scores that are no probabilities may be a regression's, so their values are shown. */
static void add_heading(listing *list) {
    list->shows_classes = shown_classes(list) > 0;
    list->shows_values =
        !list->shows_classes || (!list->names->count && !list->order.are_probabilities);
    add_line(list, "Input", "Class", "Probability", list->shows_values ? "Output" : "");
}

/* Only a later sample of a file shows that its first, the last on the page, needs an index. */
static void number_first_sample(listing *list, const char *path) {
    line *last = &list->page[list->line_count - 1];
    while (!*last->input)
        last--;
    char *printable = text_printable(path, false);
    if (strcmp(last->input, printable) == 0) {
        free(last->input);
        last->input = text_format("%s[0]", printable);
    }
    free(printable);
}

static phrase first_values(const ranking *order, size_t row) {
    phrase values = {""};
    for (size_t i = 0; i < MIN(order->width, MOST_SHOWN_VALUES); i++)
        values = phrase_format("%s%s%.5g", values.text, i ? " " : "",
                               element_at(order->scores, row * order->width + i));
    return phrase_format("%s%s", values.text, order->width > MOST_SHOWN_VALUES ? " ..." : "");
}

static void add_to_table(listing *list, sample at) {
    if (!list->sample_count)
        add_heading(list);
    else if (at.index)
        number_first_sample(list, at.path);
    if (list->line_count >= PAGE_LINES)
        print_page(list);

    size_t classes = list->shows_classes ? shown_classes(list) : 0;
    char *input = at.index ? text_format("%s[%zu]", at.path, at.index) : text_format("%s", at.path);
    phrase values =
        list->shows_values || !classes ? first_values(&list->order, at.row) : (phrase){""};
    if (!classes)
        add_line(list, input, "", "", values.text);
    for (size_t place = 0; place < classes; place++) {
        const ranked_class *ranked = &list->order.classes[place];
        const char *name = class_name(list, ranked->index);
        phrase number = phrase_format("%zu", ranked->index);
        add_line(list, place ? "" : input, name ? name : number.text,
                 as_percent(ranked->probability).text, place ? "" : values.text);
    }
    free(input);
}

void listing_add(listing *list, const tn_batch *outputs, const tn_loader *loader, size_t first,
                 size_t rows) {
    if (list->form == LISTING_NONE)
        return;
    size_t main_output = tn_model_main_output(list->model);
    ranking_read(&list->order,
                 tn_batch_get(outputs, tn_model_output(list->model, main_output)->name),
                 list->names->count, tn_model_gives_probabilities(list->model, main_output));
    for (size_t row = 0; row < rows; row++, list->sample_count++) {
        sample at = {.row = row};
        at.path = tn_loader_source(loader, first + row, &at.index);
        if (shown_classes(list))
            ranking_rank(&list->order, row);
        if (list->form == LISTING_JSON)
            add_to_json(list, outputs, at);
        else
            add_to_table(list, at);
    }
}

void listing_finish(listing *list, size_t skipped, const char *path) {
    if (list->form == LISTING_JSON)
        finish_json(list, skipped, path);
    else
        print_page(list);
}

void listing_free(listing *list) {
    clear_page(list);
    free(list->page);
    ranking_free(&list->order);
}
