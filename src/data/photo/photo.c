#include "data/photo/photo.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/photo/picture.h"

/* Last, because it defines MIN and MAX again. */
#include <libexif/exif-data.h>

enum {
    CROP_ATTEMPTS = 10,
    LETTERBOX_GREY = 114
};

/* The range of torchvision's RandomResizedCrop. */
static const double LEAST_AREA = 0.08, WIDEST = 4.0 / 3;

void photo_scratch_release(photo_scratch *scratch) {
    mem_free(scratch->file.data);
    mem_free(scratch->pixels.data);
    mem_free(scratch->exif.data);
    mem_free(scratch->weights.data);
    mem_free(scratch->narrowed.data);
}

tn_status picture_allocate(photo_scratch *scratch, int64_t height, int64_t width, int pixel_size,
                           picture *out) {
    if (height * width > MOST_PIXELS)
        return FAIL(TN_ERROR_UNSUPPORTED,
                    "the photo has %" PRId64 " x %" PRId64 " pixels; the limit is 2^28", width,
                    height);
    TRY(buffer_resize(&scratch->pixels, (size_t)(height * width * pixel_size)));
    *out = (picture){scratch->pixels.data, height, width, width * pixel_size, pixel_size};
    return TN_OK;
}

tn_status keep_exif(photo_scratch *scratch, const uint8_t *tiff, size_t size) {
    static const uint8_t start[] = {'E', 'x', 'i', 'f', 0, 0}; /* libexif looks for it. */
    TRY(buffer_resize(&scratch->exif, sizeof start + size));
    memcpy(scratch->exif.data, start, sizeof start);
    memcpy(scratch->exif.data + sizeof start, tiff, size);
    return TN_OK;
}

int photo_orientation(const photo_scratch *scratch) {
    const byte_buffer *block = &scratch->exif;
    ExifData *exif =
        block->size ? exif_data_new_from_data(block->data, (unsigned)block->size) : NULL;
    if (!exif)
        return 1;
    const ExifEntry *entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    int orientation = 1;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif));
    exif_data_unref(exif);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

static void turn_upright(picture *p, int orientation) {
    if (orientation >= FIRST_TRANSPOSED_ORIENTATION)
        picture_transpose(p);
    int turn = (orientation - 1) % 4;
    if (turn == 1 || turn == 2) {
        p->origin += (p->width - 1) * p->column_step;
        p->column_step = -p->column_step;
    }
    if (turn == 2 || turn == 3) {
        p->origin += (p->height - 1) * p->row_step;
        p->row_step = -p->row_step;
    }
}

/* Puts ITU-R 601 luma in the first byte of each pixel. */
static void to_grey(const picture *p) {
    for (int64_t i = 0; i < p->height * p->width; i++) {
        uint8_t *pixel = p->origin + i * p->column_step;
        pixel[0] =
            (uint8_t)((pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16);
    }
}

static void crop(picture *p, int64_t top, int64_t left, int64_t height, int64_t width) {
    p->origin += top * p->row_step + left * p->column_step;
    p->height = height;
    p->width = width;
}

static void crop_at_random(picture *p, uint64_t key) {
    uint64_t draw = 0;
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double share = LEAST_AREA + (1 - LEAST_AREA) * random_uniform(key, draw++);
        double aspect = pow(WIDEST, 2 * random_uniform(key, draw++) - 1);
        double area = share * (double)(p->height * p->width);
        int64_t width = llround(sqrt(area * aspect)), height = llround(sqrt(area / aspect));
        if (width < 1 || width > p->width || height < 1 || height > p->height)
            continue;
        crop(p, (int64_t)random_below(key, draw, (uint64_t)(p->height - height + 1)),
             (int64_t)random_below(key, draw + 1, (uint64_t)(p->width - width + 1)), height, width);
        return;
    }
    int64_t height = MIN(p->height, llround((double)p->width * WIDEST));
    int64_t width = MIN(p->width, llround((double)p->height * WIDEST));
    crop(p, (p->height - height) / 2, (p->width - width) / 2, height, width);
}

/* The offset is rounded half to even, as in torchvision. */
static resized_axis centred(int64_t size, int64_t count) {
    int64_t spare = size - count;
    return (resized_axis){size, spare / 2 + (spare % 4 == 3), count};
}

/* The margin keeps a share such as 224/232, rounded to a float, from losing a pixel. */
static int64_t before_crop(int64_t side, float share) {
    return (int64_t)((double)side / share + 1e-3);
}

/* With the picture in the corner, one factor takes a box back to the photo. */
static tn_status put_in_corner(photo_scratch *scratch, const picture *p, tn_filter filter,
                               int64_t height, int64_t width, picture to) {
    memset(to.origin, LETTERBOX_GREY, (size_t)(to.height * to.row_step));
    return picture_resize(scratch, p, (int)to.column_step, filter, centred(height, height),
                          centred(width, width), to);
}

/* As in YOLOX. */
static tn_status letterbox(photo_scratch *scratch, const picture *p, tn_filter filter, picture to) {
    int64_t height = MAX(1, MIN(to.height, to.width * p->height / p->width));
    int64_t width = MAX(1, MIN(to.width, to.height * p->width / p->height));
    return put_in_corner(scratch, p, filter, height, width, to);
}

static tn_status decode(photo_scratch *scratch, int white, picture *p) {
    byte_span file = {scratch->file.data, scratch->file.size};
    scratch->exif.size = 0;
    if (!is_photo(file))
        return FAIL(TN_ERROR_FORMAT, "the file is %s",
                    file.size ? "neither JPEG nor PNG" : "empty");
    return is_jpeg(file) ? jpeg_decode(scratch, p) : png_decode(scratch, white, p);
}

tn_status photo_load(photo_scratch *scratch, const char *path, const image_form *form,
                     photo_sides shown, const tn_preprocess *preprocess, int white,
                     const uint64_t *crop_key, uint8_t *to) {
    TRY(buffer_read_file(&scratch->file, path, MOST_FILE_BYTES));
    picture p;
    tn_status status = decode(scratch, white, &p);
    if (status != TN_OK) /* A mismatch would stop the run, where this photo is only skipped. */
        return FAIL_WITHIN(status == TN_ERROR_MISMATCH ? TN_ERROR_UNSUPPORTED : status, "%s", path);
    if (form->channels == 1)
        to_grey(&p);
    turn_upright(&p, photo_orientation(scratch));

    picture out = {to, form->height, form->width, form->width * form->channels, form->channels};
    /* A PNG may give its orientation only behind its pixels, where photo_read_size() stops. */
    if (shown.height && (p.height - p.width) * (shown.height - shown.width) >= 0 && !crop_key)
        return put_in_corner(scratch, &p, preprocess->filter, shown.height, shown.width, out);
    if (preprocess->resize != TN_RESIZE_CROP && preprocess->resize != TN_RESIZE_STRETCH &&
        !crop_key)
        return letterbox(scratch, &p, preprocess->filter, out);
    float share = crop_key ? 1 : preprocess->crop;
    int64_t height = before_crop(form->height, share), width = before_crop(form->width, share);
    if (crop_key)
        crop_at_random(&p, *crop_key);
    else if (preprocess->resize == TN_RESIZE_CROP && width * p.height >= height * p.width)
        height = width * p.height / p.width;
    else if (preprocess->resize == TN_RESIZE_CROP)
        width = height * p.width / p.height;
    return picture_resize(scratch, &p, (int)form->channels, preprocess->filter,
                          centred(height, form->height), centred(width, form->width), out);
}
