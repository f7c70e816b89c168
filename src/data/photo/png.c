/* Decodes PNG with libpng. */
#include <png.h>

#include "base/checked.h"
#include "data/photo/picture.h"

enum {
    WHITE_OF_12_BITS = 4095
};

typedef struct png_reader {
    png_structp png;
    png_infop info;
    byte_span unread;
    int white;
    bool has_pixels; /* Damage after them does no harm. */
} png_reader;

static void give_up(png_structp png, const char *message) {
    error_write("cannot decode the PNG: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message) {
    (void)png;
    (void)message;
}

static void read_bytes(png_structp png, png_bytep to, size_t size) {
    byte_span *unread = png_get_io_ptr(png);
    if (size > unread->size)
        png_error(png, "the file is cut short");
    memcpy(to, unread->data, size);
    *unread = (byte_span){unread->data + size, unread->size - size};
}

static int deep_value(const uint8_t *pixel) {
    return pixel[0] << 8 | pixel[1];
}

/* A sensor's 8 or 12 bits are often stored as they are, in the low bits of 16. */
static int white_of(const picture *p) {
    int brightest = 0;
    for (int64_t i = 0; i < p->height * p->width; i++)
        brightest = MAX(brightest, deep_value(p->origin + i * p->column_step));
    return brightest <= UINT8_MAX          ? UINT8_MAX
           : brightest <= WHITE_OF_12_BITS ? WHITE_OF_12_BITS
                                           : UINT16_MAX;
}

static void scale_deep_grey(const picture *p, int white) {
    for (int64_t i = 0; i < p->height * p->width; i++) {
        uint8_t *pixel = p->origin + i * p->column_step;
        memset(pixel, (MIN(deep_value(pixel), white) * UINT8_MAX + white / 2) / white, RGB);
    }
}

/* As a canvas saves a drawing: one colour all over, more or less opaque. */
static bool shows_only_in_alpha(const picture *p) {
    size_t colour = (size_t)p->column_step / (RGB + 1) * RGB;
    bool varies = false;
    for (int64_t i = 1; i < p->height * p->width; i++) {
        const uint8_t *pixel = p->origin + i * p->column_step;
        if (memcmp(pixel, p->origin, colour) != 0)
            return false;
        varies |= pixel[colour] != p->origin[colour];
    }
    return varies;
}

static tn_status read_pixels(png_reader *reader, photo_scratch *scratch, picture *out) {
    png_structp png = reader->png;
    png_set_read_fn(png, &reader->unread, read_bytes);
    png_read_info(png, reader->info);
    int type = png_get_color_type(png, reader->info);
    bool deep_grey = type == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, reader->info) == 16;
    bool has_alpha =
        (type & PNG_COLOR_MASK_ALPHA) || png_get_valid(png, reader->info, PNG_INFO_tRNS);
    TRY(picture_allocate(scratch, png_get_image_height(png, reader->info),
                         png_get_image_width(png, reader->info),
                         (RGB + has_alpha) * (deep_grey ? 2 : 1), out));
    png_set_expand(png);
    png_set_gray_to_rgb(png);
    if (!deep_grey)
        png_set_strip_16(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader->info);
    if (png_get_rowbytes(png, reader->info) != (size_t)out->row_step)
        png_error(png, "its pixels do not convert to RGB");
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < out->height; y++)
            png_read_row(png, out->origin + y * out->row_step, NULL);
    if (has_alpha && shows_only_in_alpha(out))
        return FAIL(TN_ERROR_MISMATCH, ONLY_ALPHA);
    if (deep_grey) {
        scratch->found_white = white_of(out);
        scale_deep_grey(out, reader->white ? reader->white : scratch->found_white);
    }
    reader->has_pixels = true;
    png_read_end(png, reader->info);
    return TN_OK;
}

static tn_status read_guarded(png_reader *reader, photo_scratch *scratch, picture *out) {
    if (setjmp(png_jmpbuf(reader->png)))
        return reader->has_pixels ? TN_OK : TN_ERROR_FORMAT;
    return read_pixels(reader, scratch, out);
}

tn_status png_decode(photo_scratch *scratch, int white, picture *out) {
    png_reader reader = {.unread = {scratch->file.data, scratch->file.size}, white};
    reader.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore_warning);
    reader.info = png_create_info_struct(reader.png);
    tn_status status = reader.info ? read_guarded(&reader, scratch, out)
                                   : FAIL(TN_ERROR_MEMORY, "out of memory for the PNG decoder");
    png_uint_32 size;
    png_bytep tiff;
    if (status == TN_OK && png_get_eXIf_1(reader.png, reader.info, &size, &tiff))
        status = keep_exif(scratch, tiff, size);
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    return status;
}
