/* The jobs' folder. */
#include "jobs/jobs.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include <jpeglib.h>
#include <png.h>

#include "base/atomic_file.h"
#include "base/checked.h"
#include "base/digest.h"
#include "base/name_map.h"
#include "base/path.h"
#include "base/random.h"
#include "graph/shape.h"
#include "support/testing.h"

enum {
    SAMPLES = 20,
    CLASSES = 5,
    PIXELS = 3 * 4 * 4,
    PHOTO_SIDE = 8
};

static const char CONFIGURATION[] =
    "{\"defaults\": {\"ops\": {\"is_output_quantized\": \"True\"},"
    " \"params\": {\"is_quantized\": \"True\", \"is_symmetric\": \"True\"}},"
    " \"params\": {\"bias\": {\"is_quantized\": \"False\"}}, \"op_type\": {},"
    " \"supergroups\": [{\"op_list\": [\"Conv\", \"Relu\"]}],"
    " \"model_input\": {\"is_input_quantized\": \"True\"}, \"model_output\": {}}";
static const char TABLE[] = "width,height,kind\n1,2,oak\n2,1,elm\n\"3\",5,oak\n4,0.5,ash\n";
static const char TEXTS[] = "sentence\tlabel\na \"b\"\t1\nsome more text\t0\n";
static const char TOKENS[] =
    "{\"input_ids\": [1, 2, 0], \"attention_mask\": [1, 1, 0], \"labels\": [1, 2, -100], \"id\": "
    "\"a\"}\n"
    "{\"input_ids\": [9, 8, 7, 6, 5, 4, 3, 2], \"attention_mask\": [1, 1, 1, 1, 1, 1, 1, 1], "
    "\"labels\": [9, 8, 7, 6, 5, 4, 3, 2]}\n";

path path_in(const char *folder, const char *name) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
    return joined;
}

static void write_arrays(const char *folder) {
    float images[SAMPLES * PIXELS];
    int64_t labels[SAMPLES];
    for (size_t i = 0; i < COUNT_OF(images); i++) {
        size_t label = i / PIXELS % CLASSES;
        labels[i / PIXELS] = (int64_t)label;
        images[i] = random_normal(label, i % PIXELS) + 0.3F * random_normal(CLASSES, i);
    }
    tn_batch *arrays;
    ASSERT_OK(tn_batch_new(&arrays));
    ASSERT_OK(
        tn_batch_set(arrays, "x", &(tn_tensor){TN_FLOAT32, 0, SHAPE(SAMPLES, 3, 4, 4), images}));
    ASSERT_OK(tn_batch_set(arrays, "y", &(tn_tensor){TN_INT64, 0, SHAPE(SAMPLES), labels}));
    ASSERT_OK(tn_batch_save_npz(arrays, path_in(folder, "data.npz").text));
    ASSERT_OK(tn_tensor_save_npy(tn_batch_get(arrays, "x"), path_in(folder, "x.npy").text));
    tn_batch_free(arrays);
}

static void write_jpeg(const char *name, uint8_t *pixels) {
    FILE *file = fopen(name, "wb");
    CHECK(file, "cannot write %s", name);
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_width = jpeg.image_height = PHOTO_SIDE;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (size_t row = 0; row < PHOTO_SIDE; row++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){pixels + row * PHOTO_SIDE * 3}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    fclose(file);
}

static void write_photos(const char *folder) {
    uint8_t pixels[PHOTO_SIDE * PHOTO_SIDE * 3];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)random_bits(1, i);
    ASSERT_OK(path_make_folders(path_in(folder, "pictures/cat").text));
    ASSERT_OK(path_make_folders(path_in(folder, "pictures/dog").text));
    write_jpeg(path_in(folder, "pictures/cat/1.jpg").text, pixels);
    png_image image = {NULL, PNG_IMAGE_VERSION, PHOTO_SIDE, PHOTO_SIDE, PNG_FORMAT_RGB};
    assert_true(png_image_write_to_file(&image, path_in(folder, "pictures/dog/1.png").text, 0,
                                        pixels, 0, NULL));
}

void workshop_open(workshop *shop) {
    *shop = (workshop){"/tmp/thinnet-XXXXXX"};
    const char *folder = mkdtemp(shop->folder);
    CHECK(folder, "no temporary folder");
    for (const job *j = JOBS; j->name; j++)
        ASSERT_OK(path_make_folders(path_in(folder, j->name).text));
    write_arrays(folder);
    write_photos(folder);
    ASSERT_OK(atomic_file_put(path_in(folder, "table.csv").text, TABLE, strlen(TABLE)));
    ASSERT_OK(atomic_file_put(path_in(folder, "texts.tsv").text, TEXTS, strlen(TEXTS)));
    ASSERT_OK(atomic_file_put(path_in(folder, "tokens.jsonl").text, TOKENS, strlen(TOKENS)));
    ASSERT_OK(
        atomic_file_put(path_in(folder, "aimet.json").text, CONFIGURATION, strlen(CONFIGURATION)));
}

static int remove_entry(const char *name, const struct stat *file, int kind, struct FTW *walk) {
    (void)file, (void)kind, (void)walk;
    return remove(name);
}

void workshop_close(const workshop *shop) {
    assert_int_equal(nftw(shop->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static uint32_t digest_file(const char *name) {
    FILE *file = fopen(name, "rb");
    CHECK(file, "cannot read %s", name);
    uint32_t digest = 0;
    char chunk[4096];
    for (size_t bytes; (bytes = fread(chunk, 1, sizeof chunk, file));)
        digest = digest_bytes(digest, chunk, bytes);
    fclose(file);
    return digest;
}

uint64_t workshop_digest(const workshop *shop, const job *j) {
    path folder = path_in(shop->folder, j->name);
    DIR *listing = opendir(folder.text);
    CHECK(listing, "cannot list %s", folder.text);
    uint64_t digest = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            digest += random_bits(name_hash(entry->d_name),
                                  digest_file(path_in(folder.text, entry->d_name).text));
    closedir(listing);
    return digest;
}
