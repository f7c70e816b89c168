/* What a model's makers say about its input and its classes. */
#ifndef DATA_CONFIGURATION_H
#define DATA_CONFIGURATION_H

#include <limits.h>

#include <thinnet/preprocess.h>

/* Gives the model the preprocessing and the class names that it lacks, from the metadata of an
 * Ultralytics export, or from Hugging Face's preprocessor_config.json and config.json or timm's
 * config.json, beside `model_path` or in the folder above. Settings for resizing that the model
 * stores stay. Files of another kind, or for an input of another size, are passed over.
 *
 * `found_path` gets the file that the preprocessing came from, or "". `model_path` may be NULL.
 * If it `only_looks`, it returns TN_END in place of storing anything. */
tn_status preprocess_from_configuration(tn_model *model, const char *model_path, bool only_looks,
                                        char found_path[PATH_MAX]);

#endif
