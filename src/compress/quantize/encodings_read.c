/* Reads the quantizers of an AIMET .encodings file, in each version of the format. */
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "compress/quantize/encodings.h"

enum {
    FEWEST_BITS = 2,
    MOST_BITS = 16,
    BIAS_BITS = 32
};

typedef struct reader {
    encoding_visitor visit;
    void *payload;
    const cursor *narrowed;
    name_map seen;
    region memory;
    /* The entry being read. */
    tn_quantizer q;
    float *scale;
    int32_t *zero_point;
} reader;

static tn_status read_integer(const cursor *at, double least, double most, int32_t *out) {
    double number = json_number_value(at->value);
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from %.0f to %.0f", least, most);
    EXPECT(at,
           json_is_number(at->value) && number == floor(number) && number >= least &&
               number <= most,
           wanted);
    *out = (int32_t)number;
    return TN_OK;
}

static tn_status read_scale(const cursor *at, float *out) {
    double number = json_number_value(at->value);
    EXPECT(at, number >= FLT_MIN && number <= FLT_MAX, "a positive number");
    *out = (float)number;
    return TN_OK;
}

static tn_status read_truth(const cursor *at, bool *out) {
    EXPECT(at, json_is_boolean(at->value) || cursor_is_any(at, "True False"), "true or false");
    *out = json_is_true(at->value) || cursor_is_any(at, "True");
    return TN_OK;
}

static tn_status check_bits(const cursor *at, int bits) {
    return bits == BIAS_BITS || (bits >= FEWEST_BITS && bits <= MOST_BITS)
               ? TN_OK
               : FAIL_AT(TN_ERROR_UNSUPPORTED, at,
                         "has %d bits; thinnet takes 2 to 16, or 32 for a bias", bits);
}

static tn_status read_bits(const cursor *at, int *out) {
    int32_t bits;
    TRY(read_integer(at, FEWEST_BITS, BIAS_BITS, &bits));
    *out = bits;
    return check_bits(at, bits);
}

static tn_status check_float(const cursor *width) {
    double bits = json_number_value(width->value);
    if (bits == 4 || bits == 8)
        return FAIL_AT(TN_ERROR_UNSUPPORTED, width, "float%.0f is not supported", bits);
    EXPECT(width, bits == 16 || bits == 32, "16 or 32 for a float");
    return TN_OK;
}

static tn_status begin_entry(reader *r, size_t channels) {
    r->scale = region_alloc(&r->memory, channels, sizeof *r->scale);
    r->zero_point = region_alloc(&r->memory, channels, sizeof *r->zero_point);
    r->q = (tn_quantizer){.enabled = true,
                          .channels = channels,
                          .axis = INT_MIN,
                          .scale = r->scale,
                          .zero_point = r->zero_point};
    return r->scale && r->zero_point ? TN_OK : TN_ERROR_MEMORY;
}

/* x = scale * (code + offset), with codes from 0. A symmetric offset tells which kind it is. */
static tn_status read_offset(reader *r, const cursor *at, bool symmetric, size_t channel) {
    int32_t offset;
    TRY(read_integer(at, fmax(1 - ldexp(1, r->q.bits), INT32_MIN), 0, &offset));
    if (r->q.bits == BIAS_BITS)
        return TN_OK;
    int32_t half = 1 << (r->q.bits - 1);
    tn_symmetry kind = !symmetric        ? TN_ASYMMETRIC
                       : offset == -half ? TN_SYMMETRIC
                       : offset          ? TN_SYMMETRIC_STRICT
                                         : TN_SYMMETRIC_UNSIGNED;
    EXPECT(at, kind != TN_SYMMETRIC_STRICT || offset == 1 - half,
           "0, -2^(bits - 1) or one more in a symmetric encoding");
    /* Unsigned channels among signed ones have no common symmetric grid. */
    bool mixed = channel > 0 && kind != r->q.symmetry;
    r->q.symmetry = mixed ? TN_ASYMMETRIC : kind;
    r->zero_point[channel] = -offset;
    return TN_OK;
}

static tn_status read_narrowing(reader *r, const char *name) {
    cursor range = cursor_member(r->narrowed, name);
    if (!range.value)
        return TN_OK;
    EXPECT(&range, json_array_size(range.value) == 2, "a list of two integers");
    cursor lowest = cursor_item(&range, 0), highest = cursor_item(&range, 1);
    TRY(read_integer(&lowest, INT16_MIN, UINT16_MAX, &r->q.lowest));
    return read_integer(&highest, 1, UINT16_MAX, &r->q.highest);
}

static tn_status end_entry(reader *r, const cursor *at, const char *name, bool is_integer) {
    if (name_map_get(&r->seen, name))
        return FAIL_AT(TN_ERROR_FORMAT, at, "is a second encoding of \"%s\"", name);
    TRY(name_map_put(&r->seen, name, r));
    TRY(read_narrowing(r, name));
    if (r->q.symmetry != TN_ASYMMETRIC)
        r->q.zero_point = NULL;
    tn_status status =
        r->visit(name, is_integer && r->q.bits != BIAS_BITS ? &r->q : NULL, r->payload);
    if (status != TN_OK)
        cursor_locate(at);
    return status == TN_ERROR_ARGUMENT ? TN_ERROR_FORMAT : status;
}

static tn_status read_old_channel(reader *r, const cursor *at, size_t channel) {
    cursor width = cursor_member(at, "bitwidth"), symmetry = cursor_member(at, "is_symmetric");
    cursor scale = cursor_member(at, "scale"), offset = cursor_member(at, "offset");
    cursor least = cursor_member(at, "min"), most = cursor_member(at, "max");
    bool symmetric;
    EXPECT(&width, channel == 0 || json_number_value(width.value) == r->q.bits,
           "the same in all channels");
    TRY(read_bits(&width, &r->q.bits));
    TRY(read_truth(&symmetry, &symmetric));
    EXPECT(&least, !least.value || json_is_number(least.value), "a number");
    EXPECT(&most, !most.value || json_is_number(most.value), "a number");
    EXPECT(&most,
           !least.value || !most.value ||
               json_number_value(most.value) >= json_number_value(least.value),
           "at least min");
    TRY(read_scale(&scale, &r->scale[channel]));
    return read_offset(r, &offset, symmetric, channel);
}

static tn_status read_entry_0_6_1(reader *r, const cursor *at) {
    size_t channels = json_array_size(at->value);
    EXPECT(at, channels, "a list with an encoding for each channel");
    TRY(begin_entry(r, channels));
    bool is_integer = true;
    for (size_t c = 0; c < channels; c++) {
        cursor item = cursor_item(at, c);
        TRY(cursor_check_keys(&item, "bitwidth dtype is_symmetric max min offset scale"));
        cursor dtype = cursor_member(&item, "dtype"), width = cursor_member(&item, "bitwidth");
        EXPECT(&dtype, cursor_is_any(&dtype, "int float"), "\"int\" or \"float\"");
        EXPECT(&dtype, c == 0 || is_integer == cursor_is_any(&dtype, "int"),
               "the same in all channels");
        is_integer = cursor_is_any(&dtype, "int");
        TRY(is_integer ? read_old_channel(r, &item, c) : check_float(&width));
    }
    return end_entry(r, at, at->key, is_integer);
}

static tn_status refuse_key(const cursor *entry, const char *key, const char *form) {
    cursor at = cursor_member(entry, key);
    return at.value ? FAIL_AT(TN_ERROR_UNSUPPORTED, &at, "%s encodings are not supported", form)
                    : TN_OK;
}

static tn_status refuse_blocks(const cursor *entry) {
    TRY(refuse_key(entry, "per_block_int_scale", "LPBQ"));
    TRY(refuse_key(entry, "compressed_bw", "LPBQ"));
    TRY(refuse_key(entry, "block_size", "PER_BLOCK (blockwise)"));
    return refuse_key(entry, "zero_point_shift", "shifted");
}

static tn_status read_lists(reader *r, const cursor *at, bool per_tensor) {
    cursor width = cursor_member(at, "bw"), symmetry = cursor_member(at, "is_sym");
    cursor scales = cursor_member(at, "scale"), offsets = cursor_member(at, "offset");
    size_t channels = json_array_size(scales.value);
    EXPECT(&scales, per_tensor ? channels == 1 : channels > 0,
           per_tensor ? "a list of one number" : "a list of numbers");
    EXPECT(&offsets, json_array_size(offsets.value) == channels, "a list as long as scale");
    EXPECT(&symmetry, json_is_boolean(symmetry.value), "true or false");
    TRY(begin_entry(r, channels));
    TRY(read_bits(&width, &r->q.bits));
    for (size_t c = 0; c < channels; c++) {
        cursor scale = cursor_item(&scales, c), offset = cursor_item(&offsets, c);
        TRY(read_scale(&scale, &r->scale[c]));
        TRY(read_offset(r, &offset, json_is_true(symmetry.value), c));
    }
    return TN_OK;
}

static tn_status read_entry_1_0_0(reader *r, const cursor *at) {
    cursor name = cursor_member(at, "name"), form = cursor_member(at, "enc_type");
    cursor dtype = cursor_member(at, "dtype"), width = cursor_member(at, "bw");
    if (cursor_is_any(&form, "PER_BLOCK LPBQ"))
        return FAIL_AT(TN_ERROR_UNSUPPORTED, &form, "%s encodings are not supported",
                       json_string_value(form.value));
    TRY(refuse_blocks(at));
    TRY(cursor_check_keys(at, "name enc_type dtype bw is_sym scale offset"));
    EXPECT(&name, json_is_string(name.value), "a tensor's name");
    EXPECT(&form, cursor_is_any(&form, "PER_TENSOR PER_CHANNEL"), "PER_TENSOR or PER_CHANNEL");
    EXPECT(&dtype, cursor_is_any(&dtype, "INT FLOAT"), "INT or FLOAT");
    bool is_integer = cursor_is_any(&dtype, "INT");
    TRY(is_integer ? read_lists(r, at, cursor_is_any(&form, "PER_TENSOR")) : check_float(&width));
    return end_entry(r, at, json_string_value(name.value), is_integer);
}

static tn_status read_integer_type(const cursor *at, int *bits, bool *is_signed) {
    const char *text = json_string_value(at->value);
    if (text && strncmp(text, "float", strlen("float")) == 0)
        return FAIL_AT(TN_ERROR_UNSUPPORTED, at, "%s is not supported", text);
    *is_signed = text && *text != 'u';
    const char *digits =
        text && strncmp(text + !*is_signed, "int", 3) == 0 ? text + !*is_signed + 3 : "";
    size_t length = strspn(digits, "0123456789");
    EXPECT(at, length >= 1 && length <= 2 && !digits[length],
           "a type such as \"int8\" or \"uint16\"");
    *bits = (int)strtol(digits, NULL, 10);
    return check_bits(at, *bits);
}

/* One number stands for a list of one. */
static cursor number_at(const cursor *numbers, size_t index) {
    return json_is_array(numbers->value) ? cursor_item(numbers, index) : *numbers;
}

static tn_status read_linear(reader *r, const cursor *at) {
    cursor dtype = cursor_member(at, "output_dtype"), axis = cursor_member(at, "axis");
    cursor scales = cursor_member(at, "y_scale"), zeros = cursor_member(at, "y_zero_point");
    size_t channels = json_is_array(scales.value) ? json_array_size(scales.value) : 1;
    bool is_signed, has_zeros = zeros.value && !json_is_null(zeros.value);
    if (json_is_array(json_array_get(scales.value, 0)))
        return FAIL_AT(TN_ERROR_UNSUPPORTED, &scales, "blockwise scales are not supported");
    EXPECT(&scales, channels, "a number or a list of numbers");
    EXPECT(&zeros, !json_is_array(zeros.value) || json_array_size(zeros.value) == channels,
           "as long as y_scale");
    TRY(begin_entry(r, channels));
    TRY(read_integer_type(&dtype, &r->q.bits, &is_signed));
    if (axis.value && !json_is_null(axis.value))
        TRY(read_integer(&axis, -TN_MAX_RANK, TN_MAX_RANK - 1, &r->q.axis));
    double lowest = is_signed ? -ldexp(1, r->q.bits - 1) : 0;
    double highest = fmin(lowest + ldexp(1, r->q.bits) - 1, INT32_MAX);
    r->q.symmetry = is_signed ? TN_SYMMETRIC : TN_ASYMMETRIC;
    for (size_t c = 0; c < channels; c++) {
        cursor scale = number_at(&scales, c), zero = number_at(&zeros, c);
        TRY(read_scale(&scale, &r->scale[c]));
        if (has_zeros)
            TRY(read_integer(&zero, lowest, highest, &r->zero_point[c]));
        if (r->zero_point[c])
            r->q.symmetry = TN_ASYMMETRIC;
        if (r->q.bits != BIAS_BITS)
            r->zero_point[c] -= (int32_t)lowest;
    }
    return TN_OK;
}

static tn_status read_entry_2_0_0(reader *r, const cursor *at) {
    cursor name = cursor_member(at, "name"), dtype = cursor_member(at, "output_dtype");
    TRY(refuse_blocks(at));
    TRY(cursor_check_keys(at, "name output_dtype y_scale y_zero_point axis"));
    EXPECT(&name, json_is_string(name.value), "a tensor's name");
    bool is_integer = !cursor_is_any(&dtype, "float16 bfloat16 float32");
    if (is_integer)
        TRY(read_linear(r, at));
    return end_entry(r, at, json_string_value(name.value), is_integer);
}

typedef tn_status entry_reader(reader *r, const cursor *at);

/* Version 0.6.1 has its entries in an object, by name, and later ones in a list. */
static tn_status read_entries(reader *r, const cursor *file, const char *key,
                              entry_reader *read_entry) {
    cursor all = cursor_member(file, key);
    bool by_name = read_entry == read_entry_0_6_1;
    EXPECT(&all, by_name ? json_is_object(all.value) : json_is_array(all.value),
           by_name ? "an object" : "a list");
    for (cursor entry = cursor_first(&all); entry.value; entry = cursor_next(&entry))
        TRY(read_entry(r, &entry));
    return TN_OK;
}

/* They only tell how the file was made. */
static tn_status check_arguments(const cursor *file) {
    cursor all = cursor_member(file, "quantizer_args"),
           layers = cursor_member(file, "excluded_layers");
    EXPECT(&layers, !layers.value || json_is_array(layers.value), "a list");
    if (!all.value)
        return TN_OK;
    TRY(cursor_check_keys(&all, "activation_bitwidth param_bitwidth dtype is_symmetric "
                                "per_channel_quantization quant_scheme"));
    for (cursor member = cursor_first(&all); member.value; member = cursor_next(&member)) {
        int32_t bits;
        bool truth;
        if (strstr(member.key, "bitwidth"))
            TRY(read_integer(&member, 1, BIAS_BITS, &bits));
        else if (strstr(member.key, "symmetric") || strstr(member.key, "channel"))
            TRY(read_truth(&member, &truth));
        else
            EXPECT(&member, json_is_string(member.value), "a string");
    }
    return TN_OK;
}

static tn_status read_file(reader *r, const cursor *file) {
    cursor version = cursor_member(file, "version");
    EXPECT(file, json_is_object(file->value), "an object");
    EXPECT(&version, json_is_string(version.value), "\"0.6.1\", \"1.0.0\" or \"2.0.0\"");
    if (!cursor_is_any(&version, "0.6.1 1.0.0 2.0.0"))
        return FAIL_AT(TN_ERROR_UNSUPPORTED, &version,
                       "version %s is not supported; thinnet reads 0.6.1, 1.0.0 and 2.0.0",
                       json_string_value(version.value));
    bool is_linear = cursor_is_any(&version, "2.0.0");
    TRY(cursor_check_keys(file, is_linear
                                    ? "version encodings quantizer_args excluded_layers producer"
                                    : "version activation_encodings param_encodings "
                                      "quantizer_args excluded_layers producer"));
    TRY(check_arguments(file));
    if (is_linear)
        return read_entries(r, file, "encodings", read_entry_2_0_0);
    entry_reader *read_entry =
        cursor_is_any(&version, "1.0.0") ? read_entry_1_0_0 : read_entry_0_6_1;
    TRY(read_entries(r, file, "activation_encodings", read_entry));
    return read_entries(r, file, "param_encodings", read_entry);
}

tn_status encodings_visit(json_t *file, encoding_visitor visit, void *payload) {
    cursor root = {file}, producer = cursor_member(&root, "producer");
    cursor narrowed = cursor_member(&producer, NARROWED_KEY);
    reader r = {.visit = visit, .payload = payload, .narrowed = &narrowed};
    tn_status status = read_file(&r, &root);
    name_map_release(&r.seen);
    region_release(&r.memory);
    return status;
}
