/* The size of a photo, from the start of its file. */
#include "data/photo/picture.h"

enum {
    USUAL_HEADER_BYTES = 1 << 17,
    PNG_SIGNATURE_BYTES = 8,
    CHUNK_OVERHEAD = 12, /* Its length, name and checksum. */
    JPEG_EXIF = 0xE1
};

static size_t big_endian(const uint8_t *bytes, int count) {
    size_t number = 0;
    for (int i = 0; i < count; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* The others in that range are tables. */
static bool starts_frame(int marker) {
    return marker >= 0xC0 && marker <= 0xCF && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

/* These give TN_END if the bytes end first. */

static tn_status read_jpeg_header(photo_scratch *scratch, byte_span file, picture *p) {
    for (size_t at = 2; at + 4 <= file.size;) {
        int marker = file.data[at + 1];
        if (file.data[at] != 0xFF || marker == 0xFF || marker <= 1 || (marker & 0xF8) == 0xD0) {
            at++; /* Filling, or a marker with no contents. */
            continue;
        }
        size_t length = big_endian(file.data + at + 2, 2);
        if (length < 2 || length > file.size - at - 2)
            break;
        byte_span body = {file.data + at + 4, length - 2};
        if (marker == JPEG_EXIF && !scratch->exif.size && span_starts_with(body, "Exif\0", 6))
            TRY(keep_exif(scratch, body.data + 6, body.size - 6));
        if (starts_frame(marker) && body.size >= 5) {
            p->height = (int64_t)big_endian(body.data + 1, 2);
            p->width = (int64_t)big_endian(body.data + 3, 2);
            return TN_OK;
        }
        at += 2 + length;
    }
    return TN_END;
}

static tn_status read_png_header(photo_scratch *scratch, byte_span file, picture *p) {
    for (size_t at = PNG_SIGNATURE_BYTES; at + CHUNK_OVERHEAD <= file.size;) {
        size_t length = big_endian(file.data + at, 4);
        const uint8_t *name = file.data + at + 4, *body = name + 4;
        if (memcmp(name, "IDAT", 4) == 0)
            return TN_OK;
        if (length > file.size - at - CHUNK_OVERHEAD)
            break;
        if (memcmp(name, "IHDR", 4) == 0 && length >= 8) {
            p->width = (int64_t)big_endian(body, 4);
            p->height = (int64_t)big_endian(body + 4, 4);
        }
        if (memcmp(name, "eXIf", 4) == 0)
            TRY(keep_exif(scratch, body, length));
        at += CHUNK_OVERHEAD + length;
    }
    return TN_END;
}

static tn_status read_header(photo_scratch *scratch, const char *path, size_t limit, picture *p) {
    TRY(buffer_read_file(&scratch->file, path, limit));
    byte_span file = {scratch->file.data, scratch->file.size};
    scratch->exif.size = 0;
    if (!is_photo(file))
        return TN_END;
    return (is_jpeg(file) ? read_jpeg_header : read_png_header)(scratch, file, p);
}

tn_status photo_read_size(photo_scratch *scratch, const char *path, int64_t *height,
                          int64_t *width) {
    picture p = {0};
    tn_status status = read_header(scratch, path, USUAL_HEADER_BYTES, &p);
    if (status == TN_END && scratch->file.size == USUAL_HEADER_BYTES)
        status = read_header(scratch, path, MOST_FILE_BYTES, &p);
    TRY(status);
    if (photo_orientation(scratch) >= FIRST_TRANSPOSED_ORIENTATION)
        picture_transpose(&p);
    *height = p.height;
    *width = p.width;
    return p.height && p.width && p.height <= MOST_PIXELS / p.width ? TN_OK : TN_END;
}
