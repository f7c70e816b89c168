#include "data/numbered.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "data/binding.h"
#include "model/model.h"

enum {
    MOST_DIGITS = 15 /* A double holds them all. */
};

/* The different labels of all sources, in order. */
typedef struct census {
    numbered_class *found;
    size_t count;
    bool are_whole, are_indices;
    const source *stray_source; /* With the next, the first label that is not among the names. */
    size_t stray;
} census;

static int compare_numbers(const void *a, const void *b) {
    double one = ((const numbered_class *)a)->number, other = ((const numbered_class *)b)->number;
    return (one > other) - (one < other);
}

static const numbered_class *find_number(const numbered_class *all, size_t count, double number) {
    return count ? bsearch(&(numbered_class){number}, all, count, sizeof *all, compare_numbers)
                 : NULL;
}

int64_t class_of_number(const class_order *order, double number) {
    const numbered_class *found = find_number(order->numbered, order->names.count, number);
    return found ? found->index : -1;
}

const stored_array *main_labels(const source *s, const tn_model *model) {
    const stored_array *labels = source_find_role(s, ROLE_LABEL);
    const tn_port *output = tn_model_output(model, tn_model_main_output(model));
    if (!labels && output)
        labels = find_named_array(s, output->name);
    bool is_one_each = labels && !labels->problem && labels->tensor.shape.rank <= 2 &&
                       tn_shape_count(&labels->tensor.shape) == s->count;
    return is_one_each && !s->words.count ? labels : NULL;
}

/* Gives how many there are, which is 0 unless all are different whole numbers. */
static size_t read_names(numbered_class *numbers, const tn_classes *names) {
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->names[i], *digits = name + (*name == '-' || *name == '+');
        size_t length = strspn(digits, "0123456789");
        if (!length || length > MOST_DIGITS || digits[length])
            return 0;
        numbers[i] = (numbered_class){(double)strtoll(name, NULL, 10), (int64_t)i};
    }
    qsort(numbers, names->count, sizeof *numbers, compare_numbers);
    for (size_t i = 1; i < names->count; i++)
        if (numbers[i].number == numbers[i - 1].number)
            return 0;
    return names->count;
}

/* One more than `room` is enough to know that there are too many. */
static void count_label(census *c, double label, size_t room) {
    c->are_whole &= label == floor(label) && fabs(label) < pow(10, MOST_DIGITS);
    c->are_indices &= label >= 0 && label < (double)room;
    if (!c->are_whole || c->count > room || find_number(c->found, c->count, label))
        return;
    size_t at = c->count++;
    for (; at && c->found[at - 1].number > label; at--)
        c->found[at] = c->found[at - 1];
    c->found[at].number = label;
}

static tn_status name_in_order(class_order *order, region *memory, const census *c) {
    const char **names = region_alloc(memory, c->count, sizeof *names);
    for (size_t i = 0; names && i < c->count; i++) {
        c->found[i].index = (int64_t)i;
        if (!(names[i] = region_format(memory, "%lld", (long long)c->found[i].number)))
            return TN_ERROR_MEMORY;
    }
    *order = (class_order){{c->count, names}, .is_guessed = true, .numbered = c->found};
    return names ? TN_OK : TN_ERROR_MEMORY;
}

/* A single number is a quantity, unless it is a probability or the model names its classes. */
static bool is_classifier(const tn_model *model, const class_order *order) {
    return widest_output(model) > 1 || order->names.count == 2 ||
           model_activation(model->graph->outputs.items[model->main_output]) == FINAL_SIGMOID;
}

tn_status classes_of_numbers(class_order *order, region *memory, const source *sources,
                             size_t count, const tn_model *model, int64_t room) {
    size_t samples = 0, width = (size_t)room;
    for (const source *s = sources; s < sources + count; s++)
        samples += main_labels(s, model) ? s->count : 0;
    if (!room || !samples || !is_classifier(model, order))
        return TN_OK;
    numbered_class *known = region_alloc(memory, order->names.count, sizeof *known);
    census c = {region_alloc(memory, MIN(width + 1, samples), sizeof *c.found), 0, true, true};
    if (!known || !c.found)
        return TN_ERROR_MEMORY;
    size_t known_count = order->names.count == width ? read_names(known, &order->names) : 0;
    bool knows_any = false;
    for (const source *s = sources; s < sources + count; s++) {
        const stored_array *labels = main_labels(s, model);
        for (size_t i = 0; labels && c.are_whole && i < s->count; i++) {
            if (s->gaps && s->gaps[i])
                continue;
            double label = stored_element(labels, i);
            count_label(&c, label, width);
            if (find_number(known, known_count, label)) {
                knows_any = true;
            } else if (!c.stray_source) {
                c.stray_source = s;
                c.stray = i;
            }
        }
    }
    if (c.are_whole && knows_any && !c.stray_source)
        order->numbered = known;
    if (!c.are_whole || !c.stray_source || c.are_indices)
        return TN_OK;
    if (!knows_any)
        return c.count == width && !order->spelling_count ? name_in_order(order, memory, &c)
                                                          : TN_OK;
    const stored_array *labels = main_labels(c.stray_source, model);
    return FAIL(TN_ERROR_MISMATCH, "%s: the class %.0f is not among the model's: %s",
                sample_place(c.stray_source, labels, c.stray).text, stored_element(labels, c.stray),
                list_names(&order->names).text);
}
