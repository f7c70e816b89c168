#include "data/sample_arrays.h"

#include "graph/dtype.h"
#include "graph/shape.h"

enum {
    MOST_FILES_OF_SPLITS = 6 /* Inputs and labels for each of three. */
};

const tn_port *sole_data_input(const tn_model *model) {
    const tn_port *found = NULL;
    size_t count = tn_model_input_count(model);
    for (size_t i = 0; i < count; i++) {
        const tn_port *port = tn_model_input(model, i);
        if (count > 1 && is_one_of(port->name, "attention_mask pixel_mask"))
            continue;
        if (found)
            return NULL;
        found = port;
    }
    return found;
}

/* Puts the array of all samples ahead of `others`. */
static tn_status join(const reading *r, source *s, const stored_array *samples, size_t count,
                      stored_array *others) {
    for (const stored_array *one = samples; one < samples + count; one++) {
        if (!tn_shape_count(&one->tensor.shape))
            return FAIL(TN_ERROR_FORMAT, "%s is empty: its shape is %s", one->origin,
                        shape_text(&one->tensor.shape).text);
        if (one->tensor.dtype != samples->tensor.dtype)
            return FAIL(TN_ERROR_MISMATCH, "%s holds %s, but %s holds %s; save all in one type",
                        one->origin, tn_dtype_name(one->tensor.dtype), samples->origin,
                        tn_dtype_name(samples->tensor.dtype));
    }
    name_parts parts = parse_array_name("x");
    s->arrays = NULL;
    stored_array *all = source_add(s, r->store, &parts, s->path, NULL);
    if (!all)
        return TN_ERROR_MEMORY;
    all->tensor = (tn_tensor){samples->tensor.dtype, .shape = SHAPE((int64_t)count)};
    all->samples = samples;
    all->next = others;
    return TN_OK;
}

/* Arrays of one source */

/* The length of a name without the number at its end; 0 if it has none. */
static size_t stem_length(const char *name) {
    size_t length = strlen(name), stem = length;
    while (stem && name[stem - 1] >= '0' && name[stem - 1] <= '9')
        stem--;
    return stem < length ? stem + 1 : 0;
}

static bool are_siblings(const stored_array *a, const stored_array *b) {
    size_t stem = stem_length(a->name);
    return stem && stem == stem_length(b->name) && strncmp(a->name, b->name, stem - 1) == 0 &&
           !b->problem && a->tensor.shape.rank == b->tensor.shape.rank;
}

/* "input_1" and "input_2" may as well be a model's inputs, which only the model can tell. */
static size_t count_samples(const reading *r, const source *s) {
    const tn_port *input = r->text.model ? sole_data_input(r->text.model) : NULL;
    const stored_array *first = NULL;
    size_t count = 0;
    for (const stored_array *array = s->arrays; array; array = array->next) {
        if (array->role == ROLE_LABEL)
            continue;
        first = first ? first : array;
        bool may_be_sample =
            input ? strcmp(array->name, input->name) != 0 : strncmp(array->name, "arr_", 4) == 0;
        if (!may_be_sample || !are_siblings(first, array))
            return 0;
        count++;
    }
    return count;
}

tn_status gather_numbered_arrays(const reading *r, source *s) {
    size_t count = s->photos || s->table || s->lines ? 0 : count_samples(r, s);
    if (count < 2 || r->ignored.count)
        return TN_OK;
    stored_array *samples = region_alloc(&r->store->small, count, sizeof *samples), *next = samples;
    if (!samples)
        return TN_ERROR_MEMORY;
    for (stored_array **link = &s->arrays; *link;)
        if ((*link)->role == ROLE_LABEL) {
            link = &(*link)->next;
        } else {
            *next++ = **link;
            *link = (*link)->next;
        }
    return join(r, s, samples, count, s->arrays);
}

/* Files */

static bool is_array_file(const folder_entry *entry) {
    return !entry->is_folder && has_extension(entry->name, "npy");
}

/* 0 unless the names show that no file is meant for all the samples of an input, or for labels. */
static size_t count_sample_files(const tn_port *input, const folder_listing *listing) {
    size_t count = 0, of_inputs = 0, of_splits = 0, others = 0;
    for (const folder_entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        if (!is_array_file(entry)) {
            others += entry->is_folder || has_extension(entry->name, "jpg jpeg png");
            continue;
        }
        name_parts parts = parse_file_name(entry->name);
        if (parts.role == ROLE_LABEL || (parts.role == ROLE_INPUT && !parts.rest[0]) ||
            strcmp(parts.stem, input->name) == 0)
            return 0;
        count++;
        of_inputs += parts.role == ROLE_INPUT;
        of_splits += parts.split != UNSPLIT;
    }
    bool may_be_splits = count <= MOST_FILES_OF_SPLITS && (of_inputs == 1 || of_splits || others);
    return count < 2 || may_be_splits ? 0 : count;
}

/* With `to`, its elements must still be as `one` describes them. */
static tn_status read_file(storage *scratch, stored_array *one, void *to) {
    file_part file;
    TRY(file_open(scratch, one->file, &file));
    stored_array now = {0};
    tn_status status = to ? npy_read(scratch, file, &now) : npy_describe(file, &one->tensor);
    if (status == TN_OK && to)
        status = now.tensor.dtype == one->tensor.dtype &&
                         shape_equal(&now.tensor.shape, &one->tensor.shape)
                     ? stored_read(&now, 0, tn_shape_count(&now.tensor.shape), to)
                     : FAIL(TN_ERROR_FORMAT, "the file has changed since it was opened");
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", one->file);
}

static tn_status visit_file(stored_array *one, void *to) {
    storage scratch = {0};
    tn_status status = read_file(&scratch, one, to);
    storage_release(&scratch);
    return status;
}

tn_status read_sample_files(reading *r, const char *path, const folder_listing *listing) {
    const tn_port *input = r->text.model ? sole_data_input(r->text.model) : NULL;
    size_t count = input && !r->ignored.count ? count_sample_files(input, listing) : 0;
    if (!count)
        return TN_OK;
    stored_array *samples = region_alloc(&r->store->small, count, sizeof *samples), *next = samples;
    if (!samples)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < listing->count; i++)
        if (is_array_file(&listing->entries[i])) {
            next->name = listing->entries[i].name;
            next->file = next->origin = listing->entries[i].path;
            TRY(visit_file(next++, NULL));
        }
    r->found[UNSPLIT].path = path;
    return join(r, &r->found[UNSPLIT], samples, count, NULL);
}

tn_status sample_array_read(const stored_array *one, void *to) {
    stored_array copy = *one;
    if (sample_is_file(one))
        return visit_file(&copy, to);
    tn_status status = stored_read(one, 0, tn_shape_count(&one->tensor.shape), to);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "%s", one->origin);
}
