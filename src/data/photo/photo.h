/* Photos from files, at the size that a model wants. */
#ifndef DATA_PHOTO_PHOTO_H
#define DATA_PHOTO_PHOTO_H

#include <thinnet/preprocess.h>

#include "data/shape_match.h"
#include "data/source.h"

#define PHOTO_EXTENSIONS "jpg jpeg jpe jfif png"

static inline bool is_jpeg(byte_span start) {
    return span_starts_with(start, "\xff\xd8\xff", 3);
}

static inline bool is_photo(byte_span start) {
    return is_jpeg(start) || span_starts_with(start, "\x89PNG\r\n\x1a\n", 8);
}

/* One thread's buffers, which grow to fit the largest photo. Zeroed, they are ready. */
typedef struct photo_scratch {
    byte_buffer file, pixels, exif;
    byte_buffer weights, narrowed;
    int found_white; /* The range of the last 16-bit grey picture. */
} photo_scratch;

/* Both are 0 where there are none. */
typedef struct photo_sides {
    int32_t height, width;
} photo_sides;

void photo_scratch_release(photo_scratch *scratch);

/* Writes form->height x width x channels bytes. With a `crop_key`, they show a random part.
 * Else with `shown`, the photo is resized to that height and width, and grey fills the rest.
 * 16-bit grey is scaled from 0 to `white`; with 0 for that, from the picture's own range. */
tn_status photo_load(photo_scratch *scratch, const char *path, const image_form *form,
                     photo_sides shown, const tn_preprocess *preprocess, int white,
                     const uint64_t *crop_key, uint8_t *to);

/* Upright, and without decoding it. Fails, perhaps with no message, for a file that is no photo. */
tn_status photo_read_size(photo_scratch *scratch, const char *path, int64_t *height,
                          int64_t *width);

/* Looks at some photos of a set. Gives the white that those in 16-bit grey share, or 0 if there are
 * none. Fails if most are drawings in the alpha channel. */
tn_status photos_survey(const source *sources, size_t count, int *white);

#endif
