/* Preprocessing, class names and column headings, as JSON in a model's metadata. */
#include "data/preprocess.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/region.h"
#include "graph/dtype.h"
#include "model/model.h"

enum {
    FORMAT_VERSION = 1,
    LONGEST_SIDE = 1 << 16
};

static const char PREPROCESS_KEY[] = "thinnet.preprocess", CLASSES_KEY[] = "thinnet.classes";
static const char COLUMNS_KEY[] = "thinnet.columns", GREY_KEY[] = "thinnet.grey";
static const char VALUES_KEY[] = "thinnet.values";
static const char *const RESIZE_NAMES[] = {"crop", "stretch", "letterbox", "fit", "none"};
static const char *const FILTER_NAMES[] = {"bilinear", "bicubic", "opencv"};
static const tn_preprocess DEFAULTS = {.size = sizeof DEFAULTS, .crop = 1};

static const struct preset {
    const char *name;
    float scale;
    unsigned mean_count, std_count;
    float mean[3], std[3];
    bool bgr;
} PRESETS[] = {
    {"unit", 1.0f / 255},
    {"raw", 1},
    {"imagenet", 1.0f / 255, 3, 3, {0.485f, 0.456f, 0.406f}, {0.229f, 0.224f, 0.225f}},
    {"inception", 1.0f / 255, 1, 1, {0.5f}, {0.5f}},
    {"caffe", 1, 3, 0, {103.939f, 116.779f, 123.68f}, {0}, true},
};

void tn_preprocess_init(tn_preprocess *preprocess, size_t size) {
    options_write_defaults(preprocess, size, &DEFAULTS, sizeof DEFAULTS);
}

static tn_status read_given(tn_preprocess *full, const tn_preprocess *given) {
    *full = DEFAULTS;
    return options_read(full, sizeof *full, given, "tn_preprocess");
}

tn_status tn_preprocess_preset(tn_preprocess *preprocess, const char *name) {
    REQUIRE_ARGUMENT(preprocess);
    REQUIRE_ARGUMENT(name);
    tn_preprocess full;
    TRY(read_given(&full, preprocess));
    for (const struct preset *preset = PRESETS; preset < PRESETS + COUNT_OF(PRESETS); preset++) {
        if (strcmp(name, preset->name) != 0)
            continue;
        full.scale = preset->scale;
        full.mean_count = preset->mean_count;
        full.std_count = preset->std_count;
        full.mean = preset->mean;
        full.std = preset->std;
        full.bgr = preset->bgr;
        full.pixels_only = false;
        options_write_defaults(preprocess, preprocess->size, &full, sizeof full);
        return TN_OK;
    }
    return FAIL(TN_ERROR_ARGUMENT,
                "there is no preprocessing \"%s\": choose unit, raw, imagenet, inception or caffe",
                name);
}

const char *preprocess_fault(const tn_preprocess *p) {
    if ((p->mean_count && !p->mean) || (p->std_count && !p->std))
        return "mean or std has a count but no values";
    if (p->mean_count > 1 && p->std_count > 1 && p->mean_count != p->std_count)
        return "mean and std have different numbers of values";
    if (!isfinite(p->scale))
        return "scale must be finite";
    for (size_t i = 0; i < p->mean_count; i++)
        if (!isfinite(p->mean[i]))
            return "mean must be finite";
    for (size_t i = 0; i < p->std_count; i++)
        if (!isnormal(p->std[i]))
            return "std must be finite and not zero";
    if (MIN(p->height, p->width) < 0 || MAX(p->height, p->width) > LONGEST_SIDE)
        return "height and width must be from 0 to 65536";
    if (!(p->crop >= 0.01f && p->crop <= 1))
        return "crop must be from 0.01 to 1";
    if ((size_t)p->resize >= COUNT_OF(RESIZE_NAMES) || (size_t)p->filter >= COUNT_OF(FILTER_NAMES))
        return "the resize rule or the filter is unknown";
    return NULL;
}

/* Takes `root`, which is NULL if building it failed. */
static tn_status store_json(tn_model *model, const char *key, json_t *root) {
    char *text = root ? json_dumps(root, JSON_COMPACT | JSON_REAL_PRECISION(9)) : NULL;
    json_decref(root);
    tn_status status = text ? tn_model_set_metadata(model, key, text)
                            : FAIL(TN_ERROR_MEMORY, "out of memory for the metadata %s", key);
    free(text);
    return status;
}

static tn_status damaged(const char *key) {
    return FAIL(TN_ERROR_FORMAT, "the model's metadata %s is damaged", key);
}

/* `root` is NULL if the model has no such key, and after a failure. */
static tn_status load_json(const tn_model *model, const char *key, json_t **root) {
    const char *text = tn_model_metadata(model, key);
    *root = text ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : NULL;
    json_int_t version = json_integer_value(json_object_get(*root, "version"));
    if (!text || version == FORMAT_VERSION)
        return TN_OK;
    json_decref(*root);
    *root = NULL;
    if (version < FORMAT_VERSION)
        return damaged(key);
    return FAIL(TN_ERROR_UNSUPPORTED, "the model's metadata %s comes from a newer thinnet", key);
}

/* These take the list, and give NULL if anything fails. */
static json_t *append(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *pack_floats(const float *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = append(list, json_real(values[i]));
    return list;
}

bool model_takes_floats(const tn_model *model) {
    for (size_t i = 0; i < tn_model_input_count(model); i++)
        if (dtype_is_float(tn_model_input(model, i)->dtype))
            return true;
    return false;
}

static void warn_if_idle(const tn_model *model, const tn_preprocess *p) {
    bool scales = (p->scale != 0 && p->scale != 1) || p->mean_count || p->std_count;
    if (scales && !model_takes_floats(model))
        context_log(model->context, TN_LOG_WARNING,
                    "%s: scale, mean and std have no effect, as the model takes only integers",
                    model->label);
}

tn_status model_store_preprocess(tn_model *model, tn_preprocess p, bool is_guess) {
    if (preprocess_fault(&p))
        return FAIL(TN_ERROR_ARGUMENT, "preprocessing: %s", preprocess_fault(&p));
    warn_if_idle(model, &p);
    model->is_preprocess_new = true;
    return store_json(
        model, PREPROCESS_KEY,
        json_pack("{si sf so so sb si si ss ss sf so* so*}", "version", FORMAT_VERSION, "scale",
                  p.scale, "mean", pack_floats(p.mean, p.mean_count), "std",
                  pack_floats(p.std, p.std_count), "bgr", p.bgr, "height", p.height, "width",
                  p.width, "resize", RESIZE_NAMES[p.resize], "filter", FILTER_NAMES[p.filter],
                  "crop", p.crop, "pixels_only", p.pixels_only ? json_true() : NULL, "guess",
                  is_guess ? json_true() : NULL));
}

tn_status tn_model_set_preprocess(tn_model *model, const tn_preprocess *preprocess) {
    REQUIRE_ARGUMENT(model);
    if (!preprocess)
        return tn_model_set_metadata(model, PREPROCESS_KEY, NULL);
    tn_preprocess p;
    TRY(read_given(&p, preprocess));
    return model_store_preprocess(model, p, p.pixels_only && model_preprocess_is_guess(model));
}

/* `into` has room for the list. What is not a number becomes NaN, which is a fault. */
static const float *unpack_floats(const json_t *list, float *into, size_t *count) {
    *count = json_array_size(list);
    for (size_t i = 0; i < *count; i++) {
        const json_t *item = json_array_get(list, i);
        into[i] = json_is_number(item) ? (float)json_number_value(item) : NAN;
    }
    return into;
}

static int index_of(const char *name, const char *const *names, int count) {
    int index = 0;
    while (index < count && strcmp(name, names[index]) != 0)
        index++;
    return index;
}

typedef struct owned_preprocess {
    tn_preprocess preprocess;
    float numbers[]; /* The means, and then the deviations. */
} owned_preprocess;

static bool unpack_preprocess(json_t *root, owned_preprocess *owned) {
    tn_preprocess *p = &owned->preprocess;
    double scale, crop;
    json_t *mean, *std;
    const char *resize, *filter;
    int bgr;
    if (json_unpack(root, "{sF so so sb si si ss ss sF}", "scale", &scale, "mean", &mean, "std",
                    &std, "bgr", &bgr, "height", &p->height, "width", &p->width, "resize", &resize,
                    "filter", &filter, "crop", &crop) != 0)
        return false;
    p->scale = (float)scale;
    p->crop = (float)crop;
    p->bgr = bgr;
    p->pixels_only = json_is_true(json_object_get(root, "pixels_only"));
    p->mean = unpack_floats(mean, owned->numbers, &p->mean_count);
    p->std = unpack_floats(std, owned->numbers + p->mean_count, &p->std_count);
    p->resize = index_of(resize, RESIZE_NAMES, COUNT_OF(RESIZE_NAMES));
    p->filter = index_of(filter, FILTER_NAMES, COUNT_OF(FILTER_NAMES));
    return json_is_array(mean) && json_is_array(std) && !preprocess_fault(p);
}

tn_status tn_preprocess_new(tn_preprocess **out, const tn_model *model) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    json_t *root;
    TRY(load_json(model, PREPROCESS_KEY, &root));
    size_t count = json_array_size(json_object_get(root, "mean")) +
                   json_array_size(json_object_get(root, "std"));
    owned_preprocess *owned = mem_alloc(1, sizeof *owned + count * sizeof *owned->numbers);
    tn_status status = TN_ERROR_MEMORY;
    if (owned) {
        owned->preprocess = DEFAULTS;
        status = !root || unpack_preprocess(root, owned) ? TN_OK : damaged(PREPROCESS_KEY);
    }
    json_decref(root);
    if (status == TN_OK)
        *out = &owned->preprocess;
    else
        mem_free(owned);
    return status;
}

void tn_preprocess_free(tn_preprocess *preprocess) {
    mem_free(preprocess);
}

bool model_has_preprocess(const tn_model *model) {
    if (!tn_model_metadata(model, PREPROCESS_KEY))
        return false;
    tn_preprocess *p;
    if (tn_preprocess_new(&p, model) != TN_OK)
        return true; /* Whoever goes on to use it learns what is wrong. */
    bool has = p->scale != 0 || p->mean_count || p->std_count;
    tn_preprocess_free(p);
    return has;
}

/* False too for an entry that cannot be read. */
static bool entry_has(const tn_model *model, const char *key, const char *field) {
    json_t *root;
    (void)load_json(model, key, &root);
    const json_t *found = json_object_get(root, field);
    bool has = json_is_true(found) || json_is_string(found);
    json_decref(root);
    return has;
}

bool model_preprocess_is_guess(const tn_model *model) {
    return entry_has(model, PREPROCESS_KEY, "guess");
}

bool model_has_classes(const tn_model *model) {
    return tn_model_metadata(model, CLASSES_KEY) != NULL;
}

bool model_has_labels(const tn_model *model) {
    return entry_has(model, COLUMNS_KEY, "label") || model_has_classes(model);
}

typedef struct owned_classes {
    tn_classes classes;
    region memory;
} owned_classes;

static tn_status unpack_names(tn_classes *out, region *memory, const json_t *list,
                              const char *key) {
    if (!json_is_array(list))
        return damaged(key);
    size_t count = json_array_size(list);
    const char **names = region_alloc(memory, count, sizeof *names);
    if (!names)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (!name)
            return damaged(key);
        if (!(names[i] = region_copy_text(memory, name)))
            return TN_ERROR_MEMORY;
    }
    *out = (tn_classes){count, names};
    return TN_OK;
}

static tn_status load_names(tn_classes **out, const tn_model *model, const char *key) {
    json_t *root;
    TRY(load_json(model, key, &root));
    owned_classes *owned = mem_alloc(1, sizeof *owned);
    tn_status status = owned ? TN_OK : TN_ERROR_MEMORY;
    if (owned && root)
        status = unpack_names(&owned->classes, &owned->memory, json_object_get(root, "names"), key);
    json_decref(root);
    if (status == TN_OK)
        *out = &owned->classes;
    else
        tn_classes_free((tn_classes *)owned);
    return status;
}

tn_status tn_classes_new(tn_classes **out, const tn_model *model) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    return load_names(out, model, CLASSES_KEY);
}

tn_status tn_columns_new(tn_classes **out, const tn_model *model) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    return load_names(out, model, COLUMNS_KEY);
}

void tn_classes_free(tn_classes *classes) {
    if (!classes)
        return;
    region_release(&((owned_classes *)classes)->memory);
    mem_free(classes);
}

static tn_status pack_names(json_t **list, const tn_classes *names, const char *kind) {
    *list = json_array();
    for (size_t i = 0; i < names->count; i++) {
        json_t *name = json_string(names->names[i]);
        if (!name) {
            json_decref(*list);
            return FAIL(TN_ERROR_ARGUMENT, "the name of %s %zu is not UTF-8 text", kind, i);
        }
        *list = append(*list, name);
    }
    return TN_OK;
}

tn_status tn_model_set_classes(tn_model *model, const tn_classes *classes) {
    REQUIRE_ARGUMENT(model);
    if (!classes || !classes->count)
        return tn_model_set_metadata(model, CLASSES_KEY, NULL);
    REQUIRE_ARGUMENT(classes->names);
    json_t *list;
    TRY(pack_names(&list, classes, "class"));
    return store_json(model, CLASSES_KEY,
                      json_pack("{si so}", "version", FORMAT_VERSION, "names", list));
}

tn_status model_set_columns(tn_model *model, const column_names *names) {
    json_t *inputs, *ignored;
    TRY(pack_names(&inputs, &names->inputs, "column"));
    tn_status status = pack_names(&ignored, &names->ignored, "ignored column");
    if (status != TN_OK) {
        json_decref(inputs);
        return status;
    }
    return store_json(model, COLUMNS_KEY,
                      json_pack("{si so so ss* ss*}", "version", FORMAT_VERSION, "names", inputs,
                                "ignored", ignored, "label", names->label, "uses", names->uses));
}

/* `text` is NULL if there is none. */
static tn_status unpack_text(const char **text, region *memory, const json_t *item) {
    *text = json_is_string(item) ? region_copy_text(memory, json_string_value(item)) : NULL;
    return *text || !item ? TN_OK : json_is_string(item) ? TN_ERROR_MEMORY : damaged(COLUMNS_KEY);
}

static tn_status unpack_columns(const json_t *root, region *memory, column_names *names) {
    TRY(unpack_names(&names->inputs, memory, json_object_get(root, "names"), COLUMNS_KEY));
    const json_t *ignored = json_object_get(root, "ignored");
    if (ignored)
        TRY(unpack_names(&names->ignored, memory, ignored, COLUMNS_KEY));
    TRY(unpack_text(&names->label, memory, json_object_get(root, "label")));
    return unpack_text(&names->uses, memory, json_object_get(root, "uses"));
}

tn_status model_columns(const tn_model *model, region *memory, column_names *names) {
    *names = (column_names){0};
    json_t *root;
    TRY(load_json(model, COLUMNS_KEY, &root));
    tn_status status = root ? unpack_columns(root, memory, names) : TN_OK;
    json_decref(root);
    return status;
}

bool model_was_trained_on_values(const tn_model *model) {
    return tn_model_metadata(model, VALUES_KEY) != NULL;
}

tn_status model_note_training_on_values(tn_model *model) {
    return store_json(model, VALUES_KEY, json_pack("{si}", "version", FORMAT_VERSION));
}

tn_status model_white(const tn_model *model, int *white) {
    json_t *root;
    TRY(load_json(model, GREY_KEY, &root));
    json_int_t stored = json_integer_value(json_object_get(root, "white"));
    bool is_sound = !root || (stored > 0 && stored <= UINT16_MAX);
    json_decref(root);
    *white = is_sound ? (int)stored : 0;
    return is_sound ? TN_OK : damaged(GREY_KEY);
}

tn_status model_set_white(tn_model *model, int white) {
    return store_json(model, GREY_KEY,
                      json_pack("{si si}", "version", FORMAT_VERSION, "white", white));
}
