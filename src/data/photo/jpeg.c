/* Decodes JPEG with libjpeg. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>
/* This one needs the last. */
#include <jerror.h>

#include "data/photo/picture.h"

enum {
    MOST_SCANS = 500, /* Each may cost a pass over the whole picture. */
    EXIF_MARKER = JPEG_APP0 + 1,
    CMYK = 4
};

typedef struct jpeg_reader {
    struct jpeg_decompress_struct decoder; /* First, so that the callbacks find the rest. */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
} jpeg_reader;

static void give_up(j_common_ptr common) {
    char text[JMSG_LENGTH_MAX];
    common->err->format_message(common, text);
    error_write("cannot decode the JPEG: %s", text);
    longjmp(((jpeg_reader *)common)->escape, 1);
}

/* Like Pillow, this puts up with every flaw that libjpeg can pass, except a missing end. */
static void on_message(j_common_ptr common, int level) {
    if (level < 0 && common->err->msg_code == JWRN_JPEG_EOF)
        give_up(common);
}

static void on_progress(j_common_ptr common) {
    jpeg_reader *reader = (jpeg_reader *)common;
    if (reader->decoder.input_scan_number > MOST_SCANS) {
        error_write("the JPEG has more than %d scans", MOST_SCANS);
        longjmp(reader->escape, 1);
    }
}

/* The inks are stored inverted, as Adobe's programs write them. */
static void cmyk_to_rgb(uint8_t *pixel, int64_t count) {
    for (; count > 0; count--, pixel += CMYK)
        for (int channel = 0; channel < RGB; channel++) {
            int ink = (255 - pixel[channel]) * pixel[3] + 128;
            pixel[channel] = (uint8_t)(pixel[3] - ((ink + (ink >> 8)) >> 8));
        }
}

static tn_status find_exif(const struct jpeg_decompress_struct *decoder, photo_scratch *scratch) {
    for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next)
        if (span_starts_with((byte_span){marker->data, marker->data_length}, "Exif\0", 6))
            return keep_exif(scratch, marker->data + 6, marker->data_length - 6);
    return TN_OK;
}

static tn_status read_pixels(jpeg_reader *reader, photo_scratch *scratch, picture *out) {
    struct jpeg_decompress_struct *decoder = &reader->decoder;
    jpeg_create_decompress(decoder);
    decoder->progress = &reader->progress;
    jpeg_mem_src(decoder, scratch->file.data, scratch->file.size);
    jpeg_save_markers(decoder, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(decoder, TRUE);
    TRY(find_exif(decoder, scratch));
    bool inks = decoder->num_components == CMYK;
    decoder->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    TRY(picture_allocate(scratch, decoder->image_height, decoder->image_width, inks ? CMYK : RGB,
                         out));
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = out->origin + decoder->output_scanline * out->row_step;
        jpeg_read_scanlines(decoder, &row, 1);
    }
    if (inks)
        cmyk_to_rgb(out->origin, out->height * out->width);
    return TN_OK;
}

static tn_status read_guarded(jpeg_reader *reader, photo_scratch *scratch, picture *out) {
    if (setjmp(reader->escape))
        return reader->errors.msg_code == JERR_OUT_OF_MEMORY ? TN_ERROR_MEMORY : TN_ERROR_FORMAT;
    return read_pixels(reader, scratch, out);
}

tn_status jpeg_decode(photo_scratch *scratch, picture *out) {
    jpeg_reader reader = {.progress.progress_monitor = on_progress};
    reader.decoder.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = on_message;
    tn_status status = read_guarded(&reader, scratch, out);
    jpeg_destroy_decompress(&reader.decoder);
    return status;
}
