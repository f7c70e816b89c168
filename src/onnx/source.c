#include "onnx/source.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/error.h"

tn_status source_from_file(byte_source *out, int descriptor) {
    struct stat file;
    if (fstat(descriptor, &file) != 0)
        return FAIL(TN_ERROR_IO, "%s", strerror(errno));
    if (S_ISDIR(file.st_mode))
        return FAIL(TN_ERROR_IO, "is a folder, not an ONNX file. A TensorFlow SavedModel converts "
                                 "with: python -m tf2onnx.convert --saved-model FOLDER");
    if (!S_ISREG(file.st_mode))
        return FAIL(TN_ERROR_IO, "is not a regular file");
    *out = (byte_source){.descriptor = descriptor, .length = (uint64_t)file.st_size};
    return TN_OK;
}

/* A file is not mapped, since one that shrank meanwhile would then kill the process. */
tn_status source_read(const byte_source *from, void *buffer, size_t bytes, uint64_t offset) {
    if (from->memory) {
        memcpy(buffer, from->memory + offset, bytes);
        return TN_OK;
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(from->descriptor, (char *)buffer + done, bytes - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            return FAIL(TN_ERROR_IO, "%s", got ? strerror(errno) : "shrank while it was read");
        done += (size_t)MAX(got, 0);
    }
    return TN_OK;
}
