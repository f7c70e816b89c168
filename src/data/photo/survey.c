/* What only several photos together can show. A dark one does not tell its sensor's range, and one
 * icon among photos is no reason to stop. */
#include "base/checked.h"
#include "data/photo/picture.h"

enum {
    SURVEYED_PHOTOS = 32,
    /* So many of them are decoded in any case. The others only matter in a set of 16-bit grey. */
    TELLING_PHOTOS = 4
};

typedef struct survey {
    photo_scratch scratch;
    size_t seen, drawings;
    const char *drawing;
    int white;
} survey;

static bool is_settled(const survey *s) {
    return s->white == UINT16_MAX || (!s->white && s->seen - s->drawings >= TELLING_PHOTOS);
}

static tn_status decode_if_png(photo_scratch *scratch, const char *path) {
    TRY(buffer_read_file(&scratch->file, path, MOST_FILE_BYTES));
    byte_span file = {scratch->file.data, scratch->file.size};
    picture unused;
    return is_photo(file) && !is_jpeg(file) ? png_decode(scratch, 0, &unused) : TN_OK;
}

/* One that is broken will be named when its batch comes. */
static tn_status look_at(survey *s, const char *path) {
    tn_status status = decode_if_png(&s->scratch, path);
    s->seen++;
    s->white = MAX(s->white, s->scratch.found_white);
    if (status == TN_ERROR_MISMATCH && !s->drawings++)
        s->drawing = path;
    return status == TN_ERROR_MEMORY ? status : TN_OK;
}

static tn_status look_at_some(survey *s, const source *sources, size_t count) {
    size_t total = 0, number = 0;
    for (size_t i = 0; i < count; i++)
        total += sources[i].photos ? sources[i].count : 0;
    size_t stride = total / SURVEYED_PHOTOS + 1;
    for (const source *one = sources; one < sources + count; one++)
        for (size_t i = 0; one->photos && i < one->count && !is_settled(s); i++)
            if (number++ % stride == 0)
                TRY(look_at(s, one->photos[i]));
    if (2 * s->drawings <= s->seen)
        return TN_OK;
    return FAIL(TN_ERROR_UNSUPPORTED, "%s: %s%s", s->drawing, ONLY_ALPHA,
                s->drawings > 1 ? ". The same holds for others" : "");
}

tn_status photos_survey(const source *sources, size_t count, int *white) {
    survey s = {0};
    tn_status status = look_at_some(&s, sources, count);
    photo_scratch_release(&s.scratch);
    *white = s.white;
    return status;
}
