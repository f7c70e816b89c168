/* Recognizes, by their first bytes, the files that people take for ONNX models. */
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "onnx/source.h"

enum {
    SIGNATURE_BYTES = 512
};

static const char keras[] =
    "is a Keras file, not ONNX. Load it in Keras and call model.export(\"model.onnx\", "
    "format=\"onnx\"), or convert it with tf2onnx";
static const char pytorch[] =
    "is a PyTorch checkpoint, not ONNX. Load it into its model in PyTorch and call "
    "torch.onnx.export(model, example_input, \"model.onnx\")";
static const char safetensors[] =
    "is a safetensors file, which holds weights but no graph. Load it into its model and call "
    "torch.onnx.export(model, example_input, \"model.onnx\"), or use optimum-cli export onnx";
static const char tflite[] = "is a TensorFlow Lite file, not ONNX. Convert it with: python -m "
                             "tf2onnx.convert --tflite FILE --output model.onnx";
static const char git_lfs[] =
    "is a Git LFS pointer, not the file itself. Fetch the file with: git lfs pull";
static const char web_page[] =
    "is a web page, not ONNX. Download the raw file instead of the page that shows it";

#define BYTES(text) text, sizeof(text) - 1

/* The first row that fits wins. `within` must also occur somewhere, unless it is NULL. */
static const struct {
    size_t offset;
    const char *magic;
    size_t length;
    const char *within;
    const char *advice;
} signatures[] = {
    {0, BYTES("version https://git-lfs"), NULL, git_lfs},
    {0, BYTES("\x89HDF\r\n\x1a\n"), NULL, keras},
    {0, BYTES("PK\3\4"), ".json", keras},
    {0, BYTES("PK\3\4"), ".h5", keras},
    {0, BYTES("PK\3\4"), ".npy", "is a NumPy archive of arrays, not an ONNX model"},
    {0, BYTES("PK\3\4"), ".pkl", pytorch},
    {0, BYTES("PK\3\4"), "/data/", pytorch},
    {0, BYTES("PK\3\4"), NULL,
     "is a zip archive, not ONNX. Unpack it; or, if Keras or PyTorch wrote it, export ONNX from "
     "there with model.export() or torch.onnx.export()"},
    {0, BYTES("\x80\x02"), NULL, pytorch},
    {0, BYTES("\x80\x04\x95"), NULL, pytorch},
    {4, BYTES("\0\0\0\0{"), NULL, safetensors},
    {4, BYTES("TFL3"), NULL, tflite},
    {4, BYTES("ORTM"), NULL, "is in ONNX Runtime's own format. Use the .onnx file it came from"},
    {0, BYTES("GGUF"), NULL, "is a GGUF file, not ONNX. Export ONNX from the original model"},
    {0, BYTES("\x93NUMPY"), NULL, "is a NumPy array, not an ONNX model"},
    {0, BYTES("\x1f\x8b"), NULL, "is compressed with gzip. Unpack it first"},
    {0, BYTES("<!DOCTYPE"), NULL, web_page},
    {0, BYTES("<!doctype"), NULL, web_page},
    {0, BYTES("<html"), NULL, web_page},
};

static const char *advice_for(const uint8_t *start, size_t length) {
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        size_t offset = signatures[i].offset;
        const char *within = signatures[i].within;
        if (offset + signatures[i].length <= length &&
            memcmp(start + offset, signatures[i].magic, signatures[i].length) == 0 &&
            (!within || memmem(start, length, within, strlen(within))))
            return signatures[i].advice;
    }
    return NULL;
}

tn_status refuse_foreign_format(const byte_source *from) {
    uint8_t start[SIGNATURE_BYTES];
    size_t length = MIN(from->length, sizeof start);
    TRY(source_read(from, start, length, 0));
    const char *advice = advice_for(start, length);
    return advice ? FAIL(TN_ERROR_FORMAT, "%s", advice) : TN_OK;
}
