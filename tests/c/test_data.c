/* The readers on damaged input, mostly for the sanitizers: each must give an error or sound data.
 */
#include <stdio.h>
#include <unistd.h>

#include <jpeglib.h>
#include <png.h>
#include <zlib.h>

#include <thinnet/array.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "data/feed.h"
#include "data/table/cell.h"
#include "graph/shape.h"
#include "support/testing.h"

enum {
    MUTATIONS = 400,
    SIDE = 12
};

static const uint8_t IDX[] = {0, 0, 11, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 0, 2, 1, 0, 255, 255};

typedef struct fixture {
    char path[32];
    tn_context *context;
    byte_buffer original;
    photo_scratch photo;
    uint8_t pixels[SIDE * SIDE * 3];
} fixture;

typedef tn_status reader(fixture *f);

static int set_up(void **state) {
    fixture *f = *state = mem_alloc(1, sizeof *f);
    CHECK(f, "no memory");
    *f = (fixture){.path = "/tmp/thinnet-data-XXXXXX"};
    close(mkstemp(f->path));
    ASSERT_OK(tn_context_new(&f->context, NULL));
    for (size_t i = 0; i < sizeof f->pixels; i++)
        f->pixels[i] = (uint8_t)random_bits(1, i);
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    unlink(f->path);
    tn_context_free(f->context);
    photo_scratch_release(&f->photo);
    mem_free(f->original.data);
    mem_free(f);
    return 0;
}

static FILE *create_file(const fixture *f) {
    unlink(f->path); /* Some file systems flush a file that is truncated. */
    FILE *file = fopen(f->path, "wb");
    CHECK(file, "cannot write %s", f->path);
    return file;
}

static void write_file(const fixture *f, const void *bytes, size_t size) {
    FILE *file = create_file(f);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

/* Reads every element, so that an array which reaches past its file is noticed. */
static tn_status read_arrays(fixture *f) {
    storage store = {0};
    reading r = {f->context, &store};
    tn_status status = read_path(&r, f->path);
    for (const stored_array *a = r.found[TN_SPLIT_TRAIN].arrays; a && status == TN_OK; a = a->next)
        for (size_t i = 0; !a->problem && i < tn_shape_count(&a->tensor.shape); i++)
            stored_element(a, i);
    storage_release(&store);
    return status;
}

/* A padded block hides a small overrun from the sanitizer, and one of the exact size does not. */
static tn_status read_exact_copy(fixture *f) {
    TRY(buffer_read_file(&f->photo.file, f->path, SIZE_MAX));
    uint8_t *copy = mem_alloc(f->photo.file.size, 1);
    CHECK(copy, "no memory");
    byte_span file = {memcpy(copy, f->photo.file.data, f->photo.file.size), f->photo.file.size};
    storage store = {0};
    (is_npy(file) ? npy_read : idx_read)(&store, part_of_span(file), &(stored_array){0});
    storage_release(&store);
    mem_free(copy);
    return read_arrays(f);
}

static tn_status read_photo(fixture *f) {
    tn_preprocess preprocess;
    tn_preprocess_init(&preprocess, sizeof preprocess);
    return photo_load(&f->photo, f->path, &(image_form){7, 5, 3}, (photo_sides){0}, &preprocess, 0,
                      NULL, f->pixels);
}

static void read_or_refuse(fixture *f, reader *read_back) {
    tn_status status = read_back(f);
    CHECK(status == TN_OK || (status != TN_ERROR_MEMORY && strstr(tn_last_error(), f->path)),
          "the refusal is unfit: %s", tn_last_error());
}

/* Damages the file at the fixture's path. A cut that takes more than `spare` bytes must show. */
static void damage(fixture *f, reader *read_back, size_t spare) {
    ASSERT_OK(read_back(f));
    ASSERT_OK(buffer_read_file(&f->original, f->path, SIZE_MAX));
    uint8_t *bytes = f->original.data;
    size_t size = f->original.size;
    for (size_t kept = 0; kept < size; kept++) {
        write_file(f, bytes, kept);
        read_or_refuse(f, read_back);
        CHECK(size - kept <= spare || read_back(f) != TN_OK, "%zu of %zu bytes pass", kept, size);
    }
    for (uint64_t trial = 0; size && trial < MUTATIONS; trial++) {
        size_t at = random_below(trial, 0, size);
        uint8_t before = bytes[at];
        bytes[at] =
            trial % 2 ? (uint8_t)random_bits(trial, 1) : bytes[random_below(trial, 1, size)];
        write_file(f, bytes, size);
        read_or_refuse(f, read_back);
        bytes[at] = before;
    }
}

static void idx_files(void **state) {
    fixture *f = *state;
    write_file(f, IDX, sizeof IDX);
    damage(f, read_exact_copy, 0);
    gzFile packed = gzopen(f->path, "wb");
    gzwrite(packed, IDX, sizeof IDX);
    gzclose(packed);
    damage(f, read_exact_copy, 0);
}

static void numpy_files(void **state) {
    fixture *f = *state;
    tn_tensor tensor = {TN_INT16, TN_DEVICE_CPU, SHAPE(3, 2, 4), f->pixels};
    ASSERT_OK(tn_tensor_save_npy(&tensor, f->path));
    damage(f, read_exact_copy, 0);
    tn_batch *batch;
    ASSERT_OK(tn_batch_new(&batch));
    ASSERT_OK(tn_batch_set(batch, "x", &tensor));
    ASSERT_OK(tn_batch_set(batch, "y", &tensor));
    ASSERT_OK(tn_batch_save_npz(batch, f->path));
    tn_batch_free(batch);
    damage(f, read_arrays, 0);
}

static void tables(void **state) {
    static const char text[] =
        "\xef\xbb\xbfTitle\r\n\r\n;a;\"b;\"\"c\";label\r\n0;1,5;-2e3;z\xc3\xa9"
        "bu\r\n1;1.234,5;TRUE;ant\r\n2;0;7;\"a\nb\"\r\n";
    write_file(*state, text, sizeof text - 1);
    damage(*state, read_arrays, SIZE_MAX);
}

static void png_files(void **state) {
    fixture *f = *state;
    png_image image = {NULL, PNG_IMAGE_VERSION, SIDE, SIDE, PNG_FORMAT_RGB};
    assert_true(png_image_write_to_file(&image, f->path, 0, f->pixels, 0, NULL));
    damage(f, read_photo, 16); /* The last checksum and the end chunk. */
}

static void jpeg_files(void **state) {
    static const uint8_t turned[] =
        "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0";
    fixture *f = *state;
    FILE *file = create_file(f);
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct encoder = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&encoder);
    jpeg_stdio_dest(&encoder, file);
    encoder.image_width = encoder.image_height = SIDE;
    encoder.input_components = 3;
    encoder.in_color_space = JCS_RGB;
    jpeg_set_defaults(&encoder);
    jpeg_simple_progression(&encoder);
    jpeg_start_compress(&encoder, TRUE);
    jpeg_write_marker(&encoder, JPEG_APP0 + 1, turned, sizeof turned);
    for (JSAMPROW row = f->pixels; encoder.next_scanline < SIDE; row += SIDE * 3)
        jpeg_write_scanlines(&encoder, &row, 1);
    jpeg_finish_compress(&encoder);
    jpeg_destroy_compress(&encoder);
    fclose(file);
    damage(f, read_photo, 0);
}

static void sizes_that_a_header_only_claims(void **state) {
    static const char npy[] =
        "\x93NUMPY\x01\0\x39\0{'descr':'<f8','fortran_order':True,'shape':(9999999999)}";
    write_file(*state, npy, sizeof npy - 1);
    ASSERT_FAILS(read_arrays(*state), TN_ERROR_FORMAT, "the data is cut short");
    write_file(*state, "\0\0\x08\x02\xff\xff\xff\xff\xff\xff\xff\xff", 12);
    ASSERT_FAILS(read_arrays(*state), TN_ERROR_FORMAT, "impossible shape");
}

TEST(spellings_of_numbers) {
    static const struct {
        const char *text;
        double value;
        bool doubtful;
    } numbers[] = {{"-.5", -0.5},          {"+7.", 7},
                   {"0,125", 0.125},       {"1,234", 1.234, true},
                   {"1234,567", 1234.567}, {"1.234.567", 1234567},
                   {"1,234.5", 1234.5},    {"1 234,5", 1234.5},
                   {"1'000", 1000},        {"1,234E-2", 0.01234},
                   {"\u22123", -3},        {"1.2345", 1.2345},
                   {"$209400", 209400},    {"-$1,200.5", -1200.5},
                   {"\u00a3-2", -2},       {"1 234,5\u00a0\u20ac", 1234.5}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        cell_form form = cell_examine(numbers[i].text);
        CHECK(form.kind == CELL_NUMBER && form.doubtful == numbers[i].doubtful &&
                  cell_value(numbers[i].text, form.mark) == numbers[i].value,
              "%s is misread", numbers[i].text);
    }
    static const char *const words[] = {".",     "e5",  "1e", "1,2,3", "1.234.5",
                                        "12 34", "0x1", "5%", "$",     "--1"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        CHECK(cell_examine(words[i]).kind != CELL_NUMBER, "%s passes for a number", words[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idx_files),
        cmocka_unit_test(numpy_files),
        cmocka_unit_test(tables),
        cmocka_unit_test(png_files),
        cmocka_unit_test(jpeg_files),
        cmocka_unit_test(sizes_that_a_header_only_claims),
        cmocka_unit_test(spellings_of_numbers),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
