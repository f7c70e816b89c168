/* Damaged files and layer lists, for the sanitizers: each must be refused or work. */
#include <stdio.h>
#include <unistd.h>

#include <thinnet/thinnet.h>

#include "base/random.h"
#include "graph/shape.h"
#include "support/testing.h"

static const char layers[] = "conv:2:2:l2=0.5,bn,relu6,maxpool:2,dropout:0.1,dense:2,softmax";

typedef struct fixture {
    tn_context *context;
    char path[32];
    uint8_t bytes[8192];
    size_t length;
} fixture;

static void save_to_fixture(fixture *f, const tn_model *model, const tn_save_options *options) {
    ASSERT_OK(tn_model_save(model, f->path, options));
    FILE *file = fopen(f->path, "rb");
    CHECK(file, "cannot read %s", f->path);
    f->length = fread(f->bytes, 1, sizeof f->bytes, file);
    fclose(file);
    CHECK(f->length < sizeof f->bytes, "the file is too long");
}

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    CHECK(f, "out of memory");
    tn_context_options one_thread;
    tn_context_options_init(&one_thread, sizeof one_thread);
    one_thread.threads = 1;
    ASSERT_OK(tn_context_new(&f->context, &one_thread));
    snprintf(f->path, sizeof f->path, "/tmp/thinnet-onnx-XXXXXX");
    int descriptor = mkstemp(f->path);
    CHECK(descriptor >= 0, "no temporary file");
    close(descriptor);

    tn_model *model;
    ASSERT_OK(tn_model_new(&model, f->context, &SHAPE(1, 4, 4), layers, NULL));
    ASSERT_OK(tn_model_set_mask(model, "conv1.weight", (uint8_t[8]){1, 0, 1}, 8));
    save_to_fixture(f, model, NULL);
    tn_model_free(model);
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    unlink(f->path);
    tn_context_free(f->context);
    free(f);
    return 0;
}

static void exercise(tn_model *model) {
    tn_model_save(model, "/dev/null", NULL);
    tn_model_save(model, "/dev/null", &(tn_save_options){sizeof(tn_save_options), .packed = true});
    if (tn_model_cut(model, NULL) == TN_OK)
        tn_model_add_layers(model, "dense:2", NULL);
    tn_model_free(model);
}

static bool loads(const fixture *f, const uint8_t *bytes, size_t length) {
    FILE *file = fopen(f->path, "wb");
    CHECK(file, "cannot write %s", f->path);
    fwrite(bytes, 1, length, file);
    fclose(file);
    tn_model *model;
    tn_status from_memory = tn_model_load_memory(&model, f->context, bytes, length);
    tn_model_free(model);
    assert_int_equal(tn_model_load(&model, f->context, f->path), from_memory);
    if (from_memory == TN_OK) {
        exercise(model);
        return true;
    }
    CHECK(!model && strstr(tn_last_error(), f->path), "no path in: %s", tn_last_error());
    return false;
}

/* Protobuf cannot tell that a file ends early if it ends just before the trailing metadata. */
static void every_truncation_but_one_is_refused(void **state) {
    const fixture *f = *state;
    size_t loaded = 0;
    for (size_t length = 0; length < f->length; length++)
        loaded += loads(f, f->bytes, length);
    assert_int_equal(loaded, 1);
    assert_true(loads(f, f->bytes, f->length));
}

static void mutated_files_are_refused_or_work(void **state) {
    const fixture *f = *state;
    static const uint8_t opset_field[] = {0x42, 4, 0x0a, 0, 0x10, 13};
    const uint8_t *opset = memmem(f->bytes, f->length, opset_field, sizeof opset_field);
    CHECK(opset, "the file names no opset 13");
    size_t trials = 3000, loaded = 0;
    for (uint64_t trial = 0; trial < trials; trial++) {
        uint8_t bytes[sizeof f->bytes];
        memcpy(bytes, f->bytes, f->length);
        bytes[opset - f->bytes + 5] = (uint8_t)(7 + trial % 20);
        for (uint64_t k = 0; k <= trial % 3; k++)
            bytes[random_below(trial, 2 * k, f->length)] ^= 1 << random_below(trial, 2 * k + 1, 8);
        loaded += loads(f, bytes, f->length);
    }
    assert_in_range(loaded, trials / 20, trials - trials / 20);
}

static void quantize(tn_model *model, const char *tensor, int bits, size_t channels,
                     tn_range range) {
    tn_quantizer q;
    tn_quantizer_init(&q, sizeof q);
    q.bits = bits;
    q.channels = channels;
    q.range = range;
    q.scale = &(float){0.1f};
    q.zero_point = &(int32_t){3};
    q.symmetry = channels > 1 ? TN_SYMMETRIC : TN_ASYMMETRIC;
    ASSERT_OK(tn_model_set_quantizer(model, tensor, &q));
}

static void mutated_quantized_files_are_refused_or_work(void **state) {
    fixture f = *(fixture *)*state;
    tn_model *model;
    ASSERT_OK(
        tn_model_new(&model, f.context, &SHAPE(1, 6, 6), "conv:4:2,relu,flatten,dense:6", NULL));
    uint8_t mask[4 * 6 * 6 * 6];
    for (size_t i = 0; i < sizeof mask; i++)
        mask[i] = i % 17 == 0;
    ASSERT_OK(tn_model_set_mask(model, tn_model_parameter(model, 2)->name, mask,
                                tn_model_parameter(model, 2)->count));
    quantize(model, "conv1.weight", 4, 4, TN_RANGE_TRACKED);
    quantize(model, tn_model_parameter(model, 2)->name, 11, 1, TN_RANGE_TRACKED);
    quantize(model, tn_model_input(model, 0)->name, 5, 1, TN_RANGE_LEARNED);
    quantize(model, tn_model_output(model, 0)->name, 12, 1, TN_RANGE_FIXED);
    for (uint64_t form = 0; form < 3; form++) {
        save_to_fixture(&f, model,
                        &(tn_save_options){sizeof(tn_save_options), .simulation = form == 1,
                                           .packed = form == 2});
        assert_true(loads(&f, f.bytes, f.length));
        size_t trials = 1000, loaded = 0;
        for (uint64_t trial = 0; trial < trials; trial++) {
            uint8_t bytes[sizeof f.bytes];
            memcpy(bytes, f.bytes, f.length);
            bytes[random_below(trial, 0, f.length)] ^= 1 << random_below(trial, 1, 3);
            loaded += loads(&f, bytes, f.length);
        }
        assert_in_range(loaded, trials / 20, trials - trials / 20);
    }
    tn_model_free(model);
}

static void mutated_layer_lists_are_refused_or_work(void **state) {
    const fixture *f = *state;
    static const char alphabet[] = ",:= .-0139e";
    size_t trials = 2000, made = 0;
    for (uint64_t trial = 0; trial < trials; trial++) {
        char text[sizeof layers];
        memcpy(text, layers, sizeof text);
        text[random_below(trial, 0, sizeof text - 1)] =
            alphabet[random_below(trial, 1, sizeof alphabet)];
        tn_model *model;
        if (tn_model_new(&model, f->context, &SHAPE(1, 4, 4), text, NULL) == TN_OK) {
            ASSERT_OK(tn_model_check(model));
            exercise(model);
            made++;
        } else
            CHECK(strstr(tn_last_error(), "layer "), "%s: %s", text, tn_last_error());
    }
    assert_in_range(made, 1, trials - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_truncation_but_one_is_refused),
        cmocka_unit_test(mutated_files_are_refused_or_work),
        cmocka_unit_test(mutated_quantized_files_are_refused_or_work),
        cmocka_unit_test(mutated_layer_lists_are_refused_or_work),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
