/* Decoding and resizing, with Pillow's results to the bit. */
#ifndef DATA_PHOTO_PICTURE_H
#define DATA_PHOTO_PICTURE_H

#include "data/photo/photo.h"

enum {
    RGB = 3,
    MOST_PIXELS = 1 << 28,
    MOST_FILE_BYTES = 1 << 30,
    FIRST_TRANSPOSED_ORIENTATION = 5
};

#define ONLY_ALPHA                                                                                 \
    "the picture is only in the alpha channel, which is not read; save it on an opaque "           \
    "background, or save its alpha as grey"

/* A view of pixels. Steps are in bytes and may be negative, so turning and cropping copy nothing.
 */
typedef struct picture {
    uint8_t *origin;
    int64_t height, width;
    int64_t row_step, column_step;
} picture;

static inline void picture_transpose(picture *p) {
    *p = (picture){p->origin, p->width, p->height, p->column_step, p->row_step};
}

/* Makes room for RGB pixels in scratch->pixels, at `pixel_size` bytes each. */
tn_status picture_allocate(photo_scratch *scratch, int64_t height, int64_t width, int pixel_size,
                           picture *out);
/* Keeps a block of EXIF data, which starts at its TIFF header, in scratch->exif. */
tn_status keep_exif(photo_scratch *scratch, const uint8_t *tiff, size_t size);
/* What that block says: from 1, for upright, to 8. */
int photo_orientation(const photo_scratch *scratch);

/* These decode scratch->file to RGB, as it is stored. A PNG that is blank but for its alpha channel
 * gives TN_ERROR_MISMATCH. */
tn_status jpeg_decode(photo_scratch *scratch, picture *out);
tn_status png_decode(photo_scratch *scratch, int white, picture *out);

/* An axis is resized to `size`, of which `count` pixels from `first` on are wanted. */
typedef struct resized_axis {
    int64_t size, first, count;
} resized_axis;

/* Writes the first `channels` bytes, 1 or 3, of each pixel, to the top left of `to`. */
tn_status picture_resize(photo_scratch *scratch, const picture *from, int channels,
                         tn_filter filter, resized_axis rows, resized_axis columns, picture to);

#endif
