#include "onnx/notes.h"

#include <float.h>
#include <string.h>

#include "base/memory.h"
#include "onnx/metadata.h"

enum {
    FORMAT_VERSION = 1
};

/* In the order of tn_symmetry and tn_range. The first of each is left out of a file. */
static const char *const symmetries[] = {"asymmetric", "symmetric", "strict", "unsigned", NULL};
static const char *const ranges[] = {"fixed", "learned", "tracked", "dynamic", NULL};

static json_t *real_zero_points(const quantizer *q) {
    json_t *list = json_array();
    for (size_t c = 0; c < q->settings.channels && !q->zero->positions; c++) {
        double real = ldexp(q->zero->values[c], q->settings.bits);
        if (json_array_append_new(list, json_real(fmin(fmax(real, -FLT_MAX), FLT_MAX))) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* All but the tensors; NULL if memory runs out. */
static json_t *group_of(const quantizer *own) {
    const tn_quantizer *q = &own->settings;
    grid all = quantizer_grid(&(tn_quantizer){.bits = q->bits, .symmetry = q->symmetry});
    bool narrowed = q->lowest != all.lowest || q->highest != all.highest;
    json_t *group = json_pack("{si}", "bits", q->bits);
    if ((q->symmetry &&
         json_object_set_new(group, "symmetry", json_string(symmetries[q->symmetry]))) ||
        (q->range && json_object_set_new(group, "range", json_string(ranges[q->range]))) ||
        (narrowed &&
         json_object_set_new(group, "integers", json_pack("[ii]", q->lowest, q->highest))) ||
        (own->zero && json_object_set_new(group, "zero_points", real_zero_points(own)))) {
        json_decref(group);
        return NULL;
    }
    return group;
}

/* `groups` and `members` are lists in step. */
static bool add_note(json_t *groups, json_t *members, const edge *e) {
    json_t *group = group_of(e->quantizer);
    size_t at = 0;
    while (at < json_array_size(groups) && !json_equal(group, json_array_get(groups, at)))
        at++;
    bool placed =
        at < json_array_size(groups) || (json_array_append(groups, group) == 0 &&
                                         json_array_append_new(members, json_array()) == 0);
    json_decref(group);
    return placed && json_array_append_new(json_array_get(members, at), json_string(e->name)) == 0;
}

static bool describe(const graph *g, json_t *entry, json_t *groups, json_t *members) {
    for (size_t i = 0; i < g->edges.count; i++)
        if (g->edges.items[i]->quantizer && !add_note(groups, members, g->edges.items[i]))
            return false;
    for (size_t i = 0; i < json_array_size(groups); i++)
        if (json_object_set(json_array_get(groups, i), "tensors", json_array_get(members, i)) != 0)
            return false;
    return !json_array_size(groups) || json_object_set(entry, "groups", groups) == 0;
}

tn_status notes_write(graph *g) {
    json_t *entry = json_pack("{si}", "version", FORMAT_VERSION);
    json_t *groups = json_array(), *members = json_array();
    char *text = NULL;
    tn_status status =
        describe(g, entry, groups, members)
            ? metadata_format(&text, entry)
            : FAIL(TN_ERROR_MEMORY, "out of memory, or a quantized tensor's name is not UTF-8");
    if (status == TN_OK)
        status = graph_set_metadata(g, QUANTIZERS_KEY, text);
    mem_free(text);
    json_decref(entry);
    json_decref(groups);
    json_decref(members);
    return status;
}

static tn_status read_choice(int *out, const char *key, const char *text,
                             const char *const *choices) {
    for (*out = 0; text && strcmp(choices[*out], text) != 0;)
        if (!choices[++*out])
            return FAIL(TN_ERROR_FORMAT, "has the unknown %s \"%s\"", key, text);
    return TN_OK;
}

static tn_status read_zero_points(note *n, region *memory, const json_t *list) {
    n->zero_point_count = json_array_size(list);
    if (!n->zero_point_count)
        return TN_OK;
    n->zero_points = region_alloc(memory, n->zero_point_count, sizeof *n->zero_points);
    for (size_t c = 0; n->zero_points && c < n->zero_point_count; c++)
        n->zero_points[c] =
            (float)fmin(fmax(json_number_value(json_array_get(list, c)), -FLT_MAX), FLT_MAX);
    return n->zero_points ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status read_group(name_map *notes, region *memory, json_t *group) {
    note *n = region_alloc(memory, 1, sizeof *n);
    if (!n)
        return TN_ERROR_MEMORY;
    tn_quantizer *q = &n->settings;
    const char *symmetry = NULL, *range = NULL;
    json_t *zero_points = NULL, *tensors = NULL;
    json_error_t error;
    if (json_unpack_ex(group, &error, 0, "{si s?s s?s s?[ii] s?o so}", "bits", &q->bits, "symmetry",
                       &symmetry, "range", &range, "integers", &q->lowest, &q->highest,
                       "zero_points", &zero_points, "tensors", &tensors) != 0)
        return FAIL(TN_ERROR_FORMAT, "%s", error.text);
    int chosen;
    TRY(read_choice(&chosen, "symmetry", symmetry, symmetries));
    q->symmetry = (tn_symmetry)chosen;
    TRY(read_choice(&chosen, "range", range, ranges));
    q->range = (tn_range)chosen;
    if (quantizer_check_grid(q) != TN_OK)
        return TN_ERROR_FORMAT;
    TRY(read_zero_points(n, memory, zero_points));
    for (size_t i = 0; i < json_array_size(tensors) || !json_is_array(tensors); i++) {
        const char *name = json_string_value(json_array_get(tensors, i));
        if (!name)
            return FAIL(TN_ERROR_FORMAT, "\"tensors\" must be a list of names");
        name = region_copy_text(memory, name);
        TRY(name ? name_map_put(notes, name, n) : TN_ERROR_MEMORY);
    }
    return TN_OK;
}

static tn_status read_entry(name_map *notes, region *memory, const json_t *entry) {
    json_t *groups = json_object_get(entry, "groups");
    if (groups && !json_is_array(groups))
        return FAIL(TN_ERROR_FORMAT, "\"groups\" must be a list");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        tn_status status = read_group(notes, memory, json_array_get(groups, i));
        if (status != TN_OK)
            return FAIL_WITHIN(status, "groups[%zu]", i);
    }
    return TN_OK;
}

tn_status notes_read(name_map *notes, region *memory, const graph *g) {
    const char *text = graph_metadata(g, QUANTIZERS_KEY);
    if (!text)
        return TN_OK;
    json_t *entry;
    tn_status status = metadata_parse(&entry, text, FORMAT_VERSION);
    if (status == TN_OK)
        status = read_entry(notes, memory, entry);
    json_decref(entry);
    return status == TN_OK ? TN_OK : FAIL_WITHIN(status, "metadata \"%s\"", QUANTIZERS_KEY);
}
