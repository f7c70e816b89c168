/* What takes the place of this folder in a build without photos. */
#include "data/photo/photo.h"
#include "data/source.h"

static const char REASON[] = "this build of thinnet reads no photos (THINNET_PHOTOS is off)";

tn_status photo_folder_read(reading *r, const char *path) {
    (void)r;
    return FAIL(TN_ERROR_UNSUPPORTED, "%s: found no arrays, and %s", path, REASON);
}

tn_status photo_load(photo_scratch *scratch, const char *path, const image_form *form,
                     photo_sides shown, const tn_preprocess *preprocess, int white,
                     const uint64_t *crop_key, uint8_t *to) {
    (void)scratch, (void)form, (void)shown, (void)preprocess, (void)white, (void)crop_key, (void)to;
    return FAIL(TN_ERROR_UNSUPPORTED, "%s: %s", path, REASON);
}

tn_status photo_read_size(photo_scratch *scratch, const char *path, int64_t *height,
                          int64_t *width) {
    (void)scratch, (void)height, (void)width;
    return FAIL(TN_ERROR_UNSUPPORTED, "%s: %s", path, REASON);
}

tn_status photos_survey(const source *sources, size_t count, int *white) {
    (void)sources, (void)count;
    *white = 0;
    return TN_OK;
}

void photo_scratch_release(photo_scratch *scratch) {
    (void)scratch;
}
