/* Preprocessing and class names from the files and the metadata that come with a model. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thinnet/layers.h>

#include "base/atomic_file.h"
#include "base/checked.h"
#include "data/configuration.h"
#include "data/preprocess.h"
#include "graph/shape.h"
#include "support/testing.h"

#define NORMALIZED "\"image_mean\": [0.4, 0.5, 0.6], \"image_std\": [0.2, 0.3, 0.25], "
#define LABELS "{\"id2label\": {\"0\": \"ant\", \"2\": \"cat\", \"1\": \"bee\"}}"
#define TIMM                                                                                       \
    "{\"label_names\": [\"ant\", \"bee\", \"cat\"], \"pretrained_cfg\": {"                         \
    "\"input_size\": [3, 16, 16], \"test_input_size\": [3, 24, 24], \"crop_pct\": 0.875, "         \
    "\"test_crop_pct\": 1.0, \"interpolation\": \"bicubic\", \"crop_mode\": \"center\", "          \
    "\"mean\": [0.4, 0.5, 0.6], \"std\": [0.2, 0.3, 0.25]}}"

typedef struct example {
    const char *processor, *config;
    int side;        /* Of the model's input. */
    const char *has; /* As check_has() puts it. */
} example;

static const example EXAMPLES[] = {
    {"{" NORMALIZED "\"size\": 16, \"crop_pct\": 0.875, \"resample\": 3}", LABELS, 16,
     "255 0.6 0.25 rgb crop 0.875 bicubic bee"},
    {"{" NORMALIZED "\"size\": 16}", NULL, 16, "255 0.6 0.25 rgb stretch 1 bilinear -"},
    {"{" NORMALIZED "\"size\": {\"shortest_edge\": 20}, \"do_center_crop\": true, "
     "\"crop_size\": {\"height\": 16, \"width\": 16}, \"rescale_factor\": 0.5}",
     NULL, 16, "2 0.6 0.25 rgb crop 0.8 bilinear -"},
    {"{" NORMALIZED "\"size\": {\"height\": 16, \"width\": 16}, \"crop_size\": 12, "
     "\"do_center_crop\": false, \"do_normalize\": false, \"do_rescale\": false}",
     NULL, 16, "1 0 1 rgb stretch 1 bilinear -"},
    {"{\"size\": 32, \"crop_size\": 16, \"do_flip_channel_order\": true}", NULL, 16,
     "255 0 1 bgr crop 0.5 bilinear -"},
    {"{" NORMALIZED "\"size\": {\"shortest_edge\": 800, \"longest_edge\": 1333}}", NULL, 16,
     "255 0.6 0.25 rgb stretch 1 bilinear -"},
    {"{" NORMALIZED "\"size\": 16, \"include_top\": true, \"rescale_offset\": true}", NULL, 16,
     "255 1.6 0.0625 rgb stretch 1 bilinear -"},
    {NULL, TIMM, 16, "255 0.6 0.25 rgb crop 0.875 bicubic bee"},
    {NULL, TIMM, 24, "255 0.6 0.25 rgb crop 1 bicubic bee"},
    {NULL, LABELS, 16, "nothing bee"},
    /* These are for another model, or of another kind. */
    {NULL, TIMM, 20, "nothing -"},
    {"{" NORMALIZED "\"size\": 224}", LABELS, 16, "nothing -"},
    {"{\"do_normalize\": true, \"sampling_rate\": 16000}", NULL, 16, "nothing -"},
    {"{\"size\": 16, \"image_mean\": \"auto\", \"image_std\": 0}", NULL, 16, "nothing -"},
    {NULL, "{\"id2label\": {\"0\": \"no\", \"1\": \"yes\"}}", 16, "nothing -"},
    {NULL, "{\"id2label\": [\"LABEL_0\", \"LABEL_1\", \"LABEL_2\"]}", 16, "nothing -"},
    {"{\"size\": ", "{\"port\": 80, \"mean\": 3}", 16, "nothing -"},
};

static void check_has(const tn_model *model, const char *found_path, const char *expected) {
    static const char *const resizes[] = {"crop", "stretch", "letterbox"};
    tn_preprocess *p;
    tn_classes *classes;
    ASSERT_OK(tn_preprocess_new(&p, model));
    ASSERT_OK(tn_classes_new(&classes, model));
    char text[200];
    const char *name = classes->count ? classes->names[1] : "-";
    if (*found_path)
        snprintf(text, sizeof text, "%g %g %g %s %s %g %s %s", 1 / p->scale,
                 p->mean_count ? p->mean[p->mean_count - 1] : 0,
                 p->std_count ? p->std[p->std_count - 1] : 1, p->bgr ? "bgr" : "rgb",
                 resizes[p->resize], p->crop, p->filter ? "bicubic" : "bilinear", name);
    else
        snprintf(text, sizeof text, "nothing %s", name);
    assert_string_equal(text, expected);
    tn_preprocess_free(p);
    tn_classes_free(classes);
}

static tn_model *classifier(tn_context *context, int side) {
    tn_model *model;
    ASSERT_OK(tn_model_new(&model, context, &SHAPE(3, side, side), "gap,dense:3", NULL));
    return model;
}

/* NULL removes the file. */
static void put_file(const char *path, const char *text) {
    unlink(path);
    if (text)
        ASSERT_OK(atomic_file_put(path, text, strlen(text)));
}

TEST(files_beside_the_model_or_above_it) {
    char folder[] = "/tmp/thinnet-configuration-XXXXXX", found[PATH_MAX];
    CHECK(mkdtemp(folder) && chdir(folder) == 0 && mkdir("onnx", 0700) == 0, "no folder");
    tn_context *context;
    ASSERT_OK(tn_context_new(&context, NULL));
    for (size_t i = 0; i < 2 * COUNT_OF(EXAMPLES); i++) {
        const example *e = &EXAMPLES[i / 2];
        put_file("preprocessor_config.json", e->processor);
        put_file("config.json", e->config);
        tn_model *model = classifier(context, e->side);
        ASSERT_OK(
            preprocess_from_configuration(model, i % 2 ? "onnx/a.onnx" : "a.onnx", false, found));
        check_has(model, found, e->has);
        assert_int_equal(model_has_preprocess(model), access(found, R_OK) == 0);
        tn_model_free(model);
    }
    put_file("preprocessor_config.json", NULL);
    put_file("config.json", NULL);
    CHECK(rmdir("onnx") == 0 && chdir("/") == 0 && rmdir(folder) == 0, "files are left");
    tn_context_free(context);
}

TEST(ultralytics_metadata_fills_only_what_is_missing) {
    static const struct {
        const char *task;
        tn_preprocess stored;
        const char *has;
    } exports[] = {
        {"classify", {.crop = 1}, "255 0 1 rgb crop 1 bilinear b'e\"e"},
        {"detect", {.crop = 1}, "255 0 1 rgb letterbox 1 bilinear -"},
        {"detect", {.crop = 1, .bgr = true, .resize = 1}, "255 0 1 bgr stretch 1 bilinear -"},
        {"detect", {.crop = 1, .scale = 1}, "nothing -"},
    };
    tn_context *context;
    ASSERT_OK(tn_context_new(&context, NULL));
    for (size_t i = 0; i < COUNT_OF(exports); i++) {
        tn_model *model = classifier(context, 16);
        tn_preprocess stored = exports[i].stored;
        stored.size = sizeof stored;
        ASSERT_OK(tn_model_set_preprocess(model, &stored));
        ASSERT_OK(tn_model_set_metadata(model, "task", exports[i].task));
        ASSERT_OK(tn_model_set_metadata(model, "stride", "32"));
        ASSERT_OK(tn_model_set_metadata(model, "imgsz", "[16, 16]"));
        ASSERT_OK(tn_model_set_metadata(model, "names", "{0: \"a'\", 1: 'b\\'e\"e', 2: 'c'}"));
        char found[PATH_MAX];
        ASSERT_OK(preprocess_from_configuration(model, NULL, false, found));
        check_has(model, found, exports[i].has);
        tn_model_free(model);
    }
    tn_context_free(context);
}

/* The sanitizers see it if the entry is released twice. */
TEST(columns_from_a_newer_thinnet_name_no_label) {
    tn_context *context;
    ASSERT_OK(tn_context_new(&context, NULL));
    tn_model *model = classifier(context, 16);
    ASSERT_OK(tn_model_set_metadata(model, "thinnet.columns", "{\"version\":2,\"label\":\"y\"}"));
    assert_false(model_has_labels(model));
    tn_model_free(model);
    tn_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_beside_the_model_or_above_it),
        cmocka_unit_test(ultralytics_metadata_fills_only_what_is_missing),
        cmocka_unit_test(columns_from_a_newer_thinnet_name_no_label),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
