#include "data/configuration.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checked.h"
#include "base/path.h"
#include "data/preprocess.h"
#include "data/sample_arrays.h"
#include "data/shape_match.h"
#include "graph/dtype.h"
#include "model/model.h"

enum {
    COLOURS = 3,
    MOST_FILE_BYTES = 16 << 20,
    PILLOW_BICUBIC = 3,
    UNCROPPED_SIDE = 384 /* From here on, ConvNeXt's processor does not apply `crop_pct`. */
};

typedef struct recipe {
    tn_preprocess preprocess;
    float mean[COLOURS], std[COLOURS];
    bool any_size; /* Its height and width only suggest a size. */
} recipe;

typedef struct lookup {
    tn_model *model;
    bool only_looks;
    char *found_path;
    region memory;
} lookup;

static void recipe_init(recipe *r) {
    *r = (recipe){0};
    tn_preprocess_init(&r->preprocess, sizeof r->preprocess);
    r->preprocess.scale = 1.0f / 255;
    r->preprocess.mean = r->mean;
    r->preprocess.std = r->std;
}

static float number_or(const json_t *object, const char *key, float fallback) {
    const json_t *field = json_object_get(object, key);
    return json_is_number(field) ? (float)json_number_value(field) : fallback;
}

static bool truth_or(const json_t *object, const char *key, bool fallback) {
    const json_t *field = json_object_get(object, key);
    return json_is_boolean(field) ? json_is_true(field) : fallback;
}

static bool says(const json_t *object, const char *key, const char *word) {
    const char *text = json_string_value(json_object_get(object, key));
    return text && strcmp(text, word) == 0;
}

static int side_of(const json_t *field) {
    return (int)MAX(0, MIN(json_integer_value(field), INT_MAX));
}

/* One number, or a list of them. Anything else gives a NaN, which no preprocessing may have. */
static size_t read_channels(const json_t *field, float into[COLOURS]) {
    bool is_list = json_array_size(field) >= 1 && json_array_size(field) <= COLOURS;
    size_t count = is_list ? json_array_size(field) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = is_list ? json_array_get(field, i) : field;
        into[i] = json_is_number(item) ? (float)json_number_value(item) : NAN;
    }
    return count;
}

/* A number, {"shortest_edge": N} or {"height": H, "width": W}. */
static void read_size(const json_t *size, tn_preprocess *p) {
    const json_t *side = json_is_integer(size) ? size : json_object_get(size, "shortest_edge");
    p->height = side_of(side ? side : json_object_get(size, "height"));
    p->width = side_of(side ? side : json_object_get(size, "width"));
}

static void read_processor_sizes(const json_t *root, recipe *r) {
    tn_preprocess *p = &r->preprocess;
    const json_t *size = json_object_get(root, "size");
    const json_t *crop_size = json_object_get(root, "crop_size");
    bool keeps_proportions = !json_object_get(size, "height");
    float share = number_or(root, "crop_pct", 0);
    read_size(size, p);
    int resized = p->height;
    if (crop_size && truth_or(root, "do_center_crop", !json_is_null(crop_size))) {
        read_size(crop_size, p);
        p->crop = share > 0 ? share : MIN((float)p->height / (float)MAX(resized, 1), 1);
        p->resize = keeps_proportions ? TN_RESIZE_CROP : TN_RESIZE_STRETCH;
    } else if (share > 0 && resized < UNCROPPED_SIDE) {
        p->crop = share;
    } else {
        p->resize = TN_RESIZE_STRETCH;
        r->any_size = !truth_or(root, "do_resize", true) || json_object_get(root, "max_size") ||
                      (share == 0 && keeps_proportions && !json_is_integer(size));
    }
}

/* As DETR's processor does, for a model that takes any size. */
static void keep_proportions(const tn_model *model, const json_t *root, tn_preprocess *p) {
    const json_t *longest = json_object_get(json_object_get(root, "size"), "longest_edge");
    int side = side_of(longest ? longest : json_object_get(root, "max_size"));
    const tn_port *input = sole_data_input(model);
    if (side && p->resize == TN_RESIZE_STRETCH && tn_port_is_open(input)) {
        p->resize = TN_RESIZE_FIT;
        p->height = p->height ? p->height : side;
        p->width = side;
    }
}

/* Hugging Face's preprocessor_config.json. False for a processor of sound, say. */
static bool read_image_processor(const tn_model *model, const json_t *root, recipe *r) {
    tn_preprocess *p = &r->preprocess;
    const json_t *mean = json_object_get(root, "image_mean");
    if (!mean && !json_object_get(root, "size"))
        return false;
    p->scale = truth_or(root, "do_rescale", true) ? number_or(root, "rescale_factor", p->scale) : 1;
    if (truth_or(root, "do_normalize", mean && !json_is_null(mean))) {
        p->mean_count = read_channels(mean, r->mean);
        p->std_count = read_channels(json_object_get(root, "image_std"), r->std);
    }
    /* EfficientNet's processor can subtract 1 after rescaling, and divide by std once more. */
    if (truth_or(root, "rescale_offset", false)) {
        p->mean_count = MAX(p->mean_count, 1);
        for (size_t i = 0; i < p->mean_count; i++)
            r->mean[i] += 1;
    }
    for (size_t i = 0; truth_or(root, "include_top", false) && i < p->std_count; i++)
        r->std[i] *= r->std[i];
    p->bgr = truth_or(root, "do_flip_channel_order", truth_or(root, "do_flip_channels", false));
    if (json_integer_value(json_object_get(root, "resample")) == PILLOW_BICUBIC)
        p->filter = TN_FILTER_BICUBIC;
    read_processor_sizes(root, r);
    keep_proportions(model, root, p);
    return true;
}

/* The picture that the model's one input takes, at this size where it leaves that open. */
static image_form input_form(const tn_model *model, int height, int width) {
    const tn_port *input = sole_data_input(model);
    if (!input || input->shape.rank != 4 || !dtype_is_float(input->dtype))
        return (image_form){0};
    tn_shape sample = sample_shape_of(&input->shape);
    shape_match fit;
    return match_photo(MAX(height, 1), MAX(width, 1), &sample, &fit) ? fit.image : (image_form){0};
}

static void read_timm_size(const json_t *size, tn_preprocess *p) {
    p->height = side_of(json_array_get(size, 1));
    p->width = side_of(json_array_get(size, 2));
}

/* timm's `pretrained_cfg`, which may have a second size and crop, for testing. */
static bool read_timm(const tn_model *model, const json_t *settings, recipe *r) {
    tn_preprocess *p = &r->preprocess;
    if (!json_is_object(settings))
        return false;
    p->mean_count = read_channels(json_object_get(settings, "mean"), r->mean);
    p->std_count = read_channels(json_object_get(settings, "std"), r->std);
    p->filter = says(settings, "interpolation", "bicubic") ? TN_FILTER_BICUBIC : TN_FILTER_BILINEAR;
    p->resize = says(settings, "crop_mode", "squash") ? TN_RESIZE_STRETCH : TN_RESIZE_CROP;
    p->crop = number_or(settings, "crop_pct", 1);
    read_timm_size(json_object_get(settings, "input_size"), p);
    const json_t *test_size = json_object_get(settings, "test_input_size");
    if (test_size && input_form(model, p->height, p->width).height != p->height) {
        read_timm_size(test_size, p);
        p->crop = number_or(settings, "test_crop_pct", p->crop);
    }
    p->crop = MIN(p->crop, 1);
    return true;
}

static bool fits_input(const tn_model *model, const recipe *r) {
    const tn_preprocess *p = &r->preprocess;
    image_form form = input_form(model, p->height, p->width);
    int64_t channels = (int64_t)MAX(p->mean_count, p->std_count);
    return form.channels && !preprocess_fault(p) && (channels <= 1 || channels == form.channels) &&
           (r->any_size || !p->height || (form.height == p->height && form.width == p->width));
}

static tn_status adopt_preprocess(lookup *l, tn_preprocess p, const char *path) {
    if (model_has_preprocess(l->model))
        return TN_OK;
    if (l->only_looks)
        return TN_END;
    tn_preprocess *stored;
    TRY(tn_preprocess_new(&stored, l->model));
    p.pixels_only = true;
    p.bgr |= stored->bgr;
    p.height = stored->height ? stored->height : p.height;
    p.width = stored->width ? stored->width : p.width;
    p.resize = stored->resize != TN_RESIZE_CROP ? stored->resize : p.resize;
    p.filter = stored->filter != TN_FILTER_BILINEAR ? stored->filter : p.filter;
    p.crop = stored->crop != 1 ? stored->crop : p.crop;
    tn_preprocess_free(stored);
    TRY(tn_model_set_preprocess(l->model, &p));
    snprintf(l->found_path, PATH_MAX, "%s", path);
    return TN_OK;
}

/* Classes lie along the axis after the batch's, or along the last. */
static bool fits_output(const tn_model *model, size_t class_count) {
    const tn_port *output = tn_model_output(model, tn_model_main_output(model));
    return output && output->shape.rank >= 2 && class_count >= 2 &&
           (output->shape.dims[1] == (int64_t)class_count ||
            output->shape.dims[output->shape.rank - 1] == (int64_t)class_count);
}

/* `list` is an array of names, or an object whose keys are their indices. */
static tn_status adopt_classes(lookup *l, const json_t *list) {
    size_t count = json_array_size(list) + json_object_size(list);
    if (model_has_classes(l->model) || !fits_output(l->model, count))
        return TN_OK;
    const char **names = region_alloc(&l->memory, count, sizeof *names);
    if (!names)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", i);
        names[i] = json_string_value(json_is_array(list) ? json_array_get(list, i)
                                                         : json_object_get(list, key));
        if (!names[i])
            return TN_OK;
    }
    bool are_placeholders = strcmp(names[0], "LABEL_0") == 0;
    if (are_placeholders)
        return TN_OK;
    return l->only_looks ? TN_END : tn_model_set_classes(l->model, &(tn_classes){count, names});
}

/* The strings in a Python literal such as {0: 'ant', 1: "bee's"}. */
static tn_status adopt_quoted_classes(lookup *l, const char *literal) {
    char *at = region_copy_text(&l->memory, literal);
    if (!at)
        return TN_ERROR_MEMORY;
    json_t *list = json_array();
    while ((at = strpbrk(at, "'\""))) {
        char quote = *at++, *name = at, *end = at;
        for (; *at && *at != quote; at++) {
            at += at[0] == '\\' && at[1];
            *end++ = *at;
        }
        json_array_append_new(list, json_stringn(name, (size_t)(end - name)));
        at += *at != '\0';
    }
    tn_status status = adopt_classes(l, list);
    json_decref(list);
    return status;
}

/* YOLOv5's exports name no task, and its classifiers are normalized in another way. */
static tn_status read_ultralytics(lookup *l, const char *path) {
    const char *task = tn_model_metadata(l->model, "task");
    const char *size = tn_model_metadata(l->model, "imgsz");
    const tn_port *output = tn_model_output(l->model, 0);
    bool classifies = task ? strcmp(task, "classify") == 0 : output && output->shape.rank == 2;
    if (classifies)
        TRY(adopt_quoted_classes(l, tn_model_metadata(l->model, "names")));
    recipe r;
    recipe_init(&r);
    r.any_size = true;
    r.preprocess.resize = classifies ? TN_RESIZE_CROP : TN_RESIZE_LETTERBOX;
    json_t *sides = size ? json_loads(size, 0, NULL) : NULL;
    r.preprocess.height = side_of(json_array_get(sides, 0));
    r.preprocess.width = side_of(json_array_get(sides, 1));
    json_decref(sides);
    if ((classifies && !task) || !fits_input(l->model, &r))
        return TN_OK;
    return adopt_preprocess(l, r.preprocess, path);
}

/* NULL unless it is a plain file of JSON. */
static json_t *load_file(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size > MOST_FILE_BYTES)
        return NULL;
    return json_load_file(path, 0, NULL);
}

static const json_t *class_list(const json_t *config) {
    const json_t *timm = json_object_get(config, "pretrained_cfg");
    const json_t *list = json_object_get(config, timm ? "label_names" : "id2label");
    return list ? list : json_object_get(timm, "label_names");
}

/* `folder` ends in a slash, or is empty. `known` tells whether it has a file of a known kind. */
static tn_status read_folder(lookup *l, const char *folder, bool *known) {
    const char *config_path = region_format(&l->memory, "%sconfig.json", folder);
    const char *processor_path = region_format(&l->memory, "%spreprocessor_config.json", folder);
    if (!config_path || !processor_path)
        return TN_ERROR_MEMORY;
    json_t *config = load_file(config_path), *processor = load_file(processor_path);
    recipe r;
    recipe_init(&r);
    const char *path = NULL;
    if (read_timm(l->model, json_object_get(config, "pretrained_cfg"), &r))
        path = config_path;
    else if (read_image_processor(l->model, processor, &r))
        path = processor_path;
    *known = path != NULL;
    bool fits = !path || fits_input(l->model, &r);
    tn_status status = path && fits ? adopt_preprocess(l, r.preprocess, path) : TN_OK;
    if (status == TN_OK && fits)
        status = adopt_classes(l, class_list(config));
    json_decref(config);
    json_decref(processor);
    return status;
}

static tn_status look_up(lookup *l, const char *model_path) {
    if (tn_model_metadata(l->model, "stride") && tn_model_metadata(l->model, "names"))
        return read_ultralytics(l, model_path ? model_path : l->model->label);
    static const char *const FOLDERS[] = {"", "../"};
    bool known = false;
    for (size_t i = 0; model_path && !known && i < COUNT_OF(FOLDERS); i++) {
        const char *folder = path_beside(&l->memory, model_path, FOLDERS[i]);
        TRY(folder ? read_folder(l, folder, &known) : TN_ERROR_MEMORY);
    }
    return TN_OK;
}

tn_status preprocess_from_configuration(tn_model *model, const char *model_path, bool only_looks,
                                        char found_path[PATH_MAX]) {
    *found_path = '\0';
    lookup l = {model, only_looks, found_path};
    tn_status status = look_up(&l, model_path);
    region_release(&l.memory);
    return status;
}
