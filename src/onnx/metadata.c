#include "onnx/metadata.h"

#include <float.h>

#include "base/error.h"
#include "base/memory.h"

tn_status metadata_parse(json_t **entry, const char *text, int newest) {
    json_error_t error;
    *entry = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!*entry)
        return FAIL(TN_ERROR_FORMAT, "is not JSON: %s", error.text);
    json_int_t version = json_integer_value(json_object_get(*entry, "version"));
    if (version > newest)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "has version %lld, and thinnet %s reads up to %d: use a newer thinnet",
                    (long long)version, tn_version(), newest);
    return version < 1 ? FAIL(TN_ERROR_FORMAT, "must be an object with a \"version\"") : TN_OK;
}

tn_status metadata_format(char **text, const json_t *entry) {
    size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(FLT_DECIMAL_DIG);
    size_t length = json_dumpb(entry, NULL, 0, flags);
    *text = mem_alloc(length + 1, 1);
    if (*text && length && json_dumpb(entry, *text, length, flags) == length)
        return TN_OK;
    mem_free(*text);
    *text = NULL;
    return FAIL(TN_ERROR_MEMORY, "out of memory while writing metadata");
}
