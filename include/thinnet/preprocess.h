/* How data becomes a model's input, and what its classes are called. Both are kept in the
 * model's metadata, so they are saved with it. */
#ifndef THINNET_PREPROCESS_H
#define THINNET_PREPROCESS_H

#include <thinnet/model.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How a photo of another size is brought to the model's. */
typedef enum tn_resize {
    TN_RESIZE_CROP = 0,    /* Keep the proportions and cut out the centre. */
    TN_RESIZE_STRETCH = 1, /* Keep the whole picture. */
    /* Keep both: the picture lies at the top left, and grey (114) fills the rest. */
    TN_RESIZE_LETTERBOX = 2,
    /* With these, each photo has a size of its own where the model leaves that open, and grey fills
     * it up to a multiple that the model takes. The first keeps the proportions, with the shorter
     * and the longer side within those of `height` and `width`. The second does not resize. */
    TN_RESIZE_FIT = 3,
    TN_RESIZE_NONE = 4
} tn_resize;

typedef enum tn_filter {
    TN_FILTER_BILINEAR = 0,
    TN_FILTER_BICUBIC = 1,
    TN_FILTER_OPENCV = 2 /* Bilinear with no antialiasing, as cv2.resize(). */
} tn_filter;

/* Floating-point inputs become (x * scale - mean) / std. Integer inputs are left alone. */
typedef struct tn_preprocess {
    size_t size;
    float scale; /* 0, the default: 1/255 for photos and uint8 arrays, and 1 otherwise. */
    /* None, one for all, or one for each channel (or column of a table), in the model's order. */
    const float *mean;
    size_t mean_count;
    const float *std;
    size_t std_count;
    bool bgr;          /* The model takes blue first. */
    int height, width; /* Of photos, where the model leaves them open. 0: 224. */
    tn_resize resize;
    tn_filter filter;
    float crop; /* The share of the resized photo's side that is kept. Default 1. */
    /* Scale, mean, std and bgr are for photos, uint8 arrays and other pictures of whole numbers up
     * to 255, and other data is taken as ready. So it is with what a job has found out. A preset
     * clears it. */
    bool pixels_only;
} tn_preprocess;

TN_API void tn_preprocess_init(tn_preprocess *preprocess, size_t size);
/* Sets scale, mean, std and bgr to those of "unit", "raw", "imagenet", "inception" or "caffe". */
TN_API tn_status tn_preprocess_preset(tn_preprocess *preprocess, const char *name);

/* The model's, or the defaults if it stores none. Its fields may be changed, to set it again. */
TN_API tn_status tn_preprocess_new(tn_preprocess **out, const tn_model *model);
TN_API void tn_preprocess_free(tn_preprocess *preprocess);
/* NULL removes it. Loaders that exist already are not affected. */
TN_API tn_status tn_model_set_preprocess(tn_model *model, const tn_preprocess *preprocess);

/* Class names, by index. It gains no fields. */
typedef struct tn_classes {
    size_t count;
    const char *const *names;
} tn_classes;

/* The count is 0 if the model stores none. */
TN_API tn_status tn_classes_new(tn_classes **out, const tn_model *model);
/* In the same form, the headings of the columns that the model takes from a table, in its order. */
TN_API tn_status tn_columns_new(tn_classes **out, const tn_model *model);
TN_API void tn_classes_free(tn_classes *classes);
/* NULL, or a count of 0, removes them. */
TN_API tn_status tn_model_set_classes(tn_model *model, const tn_classes *classes);

#ifdef __cplusplus
}
#endif
#endif
