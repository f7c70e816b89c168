#include "compress/quantize/config.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* What a value must be. It is a string, unless it has `fields`, `values`, `items` or a `check`. */
typedef struct form {
    const char *wanted;         /* For the complaint about a string or a list. */
    const char *words;          /* The strings that are allowed; NULL for any. */
    const struct field *fields; /* Of an object with known keys. The last has no key. */
    const struct form *values;  /* Of an object with any keys. */
    const struct form *items;   /* Of a list. */
    size_t fewest_items;
    tn_status (*check)(const cursor *at); /* For what else must hold. */
} form;

typedef struct field {
    const char *key;
    const form *form;
    bool is_required;
} field;

#define OBJECT(...) .fields = ((const field[]){__VA_ARGS__, {0}})

static tn_status check_limit(const cursor *at) {
    EXPECT(at, json_is_number(at->value) && fabs(json_number_value(at->value)) <= FLT_MAX,
           "a number");
    return TN_OK;
}

static tn_status check_range(const cursor *at) {
    cursor least = cursor_member(at, "min"), most = cursor_member(at, "max");
    EXPECT(&most, !most.value || json_number_value(most.value) > json_number_value(least.value),
           "above min");
    return TN_OK;
}

static tn_status check_precision(const cursor *at) {
    TRY(cursor_check_keys(at, "bitwidth dtype"));
    cursor width = cursor_member(at, "bitwidth"), dtype = cursor_member(at, "dtype");
    double bits = json_number_value(width.value);
    EXPECT(&width, bits == 4 || bits == 8 || bits == 16 || bits == 32, "4, 8, 16 or 32");
    EXPECT(&dtype, cursor_is_any(&dtype, "int float"), "\"int\" or \"float\"");
    EXPECT(&width, bits >= 16 || cursor_is_any(&dtype, "int"), "16 or 32 for a float");
    return TN_OK;
}

static tn_status check_symmetries(const cursor *at) {
    cursor is_unsigned = cursor_member(at, "unsigned_symmetric");
    EXPECT(&is_unsigned,
           !cursor_is_any(&is_unsigned, "True") ||
               !config_flag(at->value, "strict_symmetric", false),
           "\"False\" with strict_symmetric");
    return TN_OK;
}

static const form TEXT = {"a string"};
static const form SWITCH = {"the string \"True\" or \"False\"", "True False"};
static const form ONLY_TRUE = {"the string \"True\", or left out", "True"};
static const form LIMIT = {.check = check_limit};
static const form RANGE = {OBJECT({"min", &LIMIT, true}, {"max", &LIMIT}), .check = check_range};
static const form PRECISION = {.check = check_precision};
static const form KERNEL = {OBJECT({"activation", &PRECISION, true}, {"param", &PRECISION})};
static const form DEFAULT_KERNEL = {
    OBJECT({"activation", &PRECISION, true}, {"param", &PRECISION, true})};
static const form PARAM = {OBJECT({"is_quantized", &SWITCH}, {"is_symmetric", &SWITCH})};
static const form PARAMS = {.values = &PARAM};
static const char KERNELS[] = "a list of at least one kernel";

static const form DEFAULT_OPS = {
    OBJECT({"is_output_quantized", &ONLY_TRUE}, {"is_symmetric", &SWITCH})};
static const form DEFAULTS = {
    OBJECT({"ops", &DEFAULT_OPS, true}, {"params", &PARAM, true}, {"strict_symmetric", &SWITCH},
           {"unsigned_symmetric", &SWITCH}, {"per_channel_quantization", &SWITCH},
           {"hw_version", &TEXT},
           {"supported_kernels", &(const form){KERNELS, .items = &DEFAULT_KERNEL, 1}}),
    .check = check_symmetries};

static const form OPERATOR = {
    OBJECT({"is_input_quantized", &ONLY_TRUE}, {"is_output_quantized", &SWITCH},
           {"is_symmetric", &SWITCH}, {"params", &PARAMS}, {"per_channel_quantization", &SWITCH},
           {"supported_kernels", &(const form){KERNELS, .items = &KERNEL, 1}},
           {"encoding_constraints", &RANGE})};

static const form OP_LIST = {"a list of at least two operators", .items = &TEXT, 2};
static const form SUPERGROUP = {OBJECT({"op_list", &OP_LIST, true})};
static const form PASS = {"LayerNormalization, MaskedSoftmax, MatmulAdd or RMSNormalization",
                          "LayerNormalization MaskedSoftmax MatmulAdd RMSNormalization"};

static const form CONFIG = {
    OBJECT({"defaults", &DEFAULTS, true}, {"params", &PARAMS, true},
           {"op_type", &(const form){.values = &OPERATOR}, true},
           {"supergroups", &(const form){"a list", .items = &SUPERGROUP}, true},
           {"supergroup_pass_list", &(const form){"a list", .items = &PASS}},
           {"model_input", &(const form){OBJECT({"is_input_quantized", &ONLY_TRUE})}, true},
           {"model_output", &(const form){OBJECT({"is_output_quantized", &ONLY_TRUE})}, true})};

static tn_status check_keys(const cursor *object, const field *fields) {
    char keys[256] = "";
    for (const field *f = fields; f->key; f++)
        snprintf(keys + strlen(keys), sizeof keys - strlen(keys), *keys ? " %s" : "%s", f->key);
    return cursor_check_keys(object, keys);
}

/* NOLINTNEXTLINE(misc-no-recursion): no form contains itself. */
static tn_status check_form(const cursor *at, const form *f) {
    if (f->fields) {
        TRY(check_keys(at, f->fields));
        for (const field *known = f->fields; known->key; known++) {
            cursor member = cursor_member(at, known->key);
            if (member.value || known->is_required)
                TRY(check_form(&member, known->form));
        }
    } else if (f->values) {
        EXPECT(at, json_is_object(at->value), "an object");
        for (cursor member = cursor_first(at); member.value; member = cursor_next(&member))
            TRY(check_form(&member, f->values));
    } else if (f->items) {
        EXPECT(at, json_is_array(at->value) && json_array_size(at->value) >= f->fewest_items,
               f->wanted);
        for (cursor item = cursor_first(at); item.value; item = cursor_next(&item))
            TRY(check_form(&item, f->items));
    } else if (!f->check) {
        EXPECT(at, f->words ? cursor_is_any(at, f->words) : json_is_string(at->value), f->wanted);
    }
    return f->check ? f->check(at) : TN_OK;
}

tn_status config_load(json_t **config, const char *path) {
    TRY(cursor_load(config, path));
    tn_status status = check_form(&(cursor){*config}, &CONFIG);
    if (status == TN_OK)
        return TN_OK;
    json_decref(*config);
    *config = NULL;
    return FAIL_WITHIN(status, "%s", path);
}

bool config_flag(const json_t *section, const char *key, bool fallback) {
    const char *text = json_string_value(json_object_get(section, key));
    return text ? strcmp(text, "True") == 0 : fallback;
}

bool config_has_pass(const json_t *config, const char *name) {
    const json_t *passes = json_object_get(config, "supergroup_pass_list");
    for (size_t i = 0; i < json_array_size(passes); i++)
        if (strcmp(json_string_value(json_array_get(passes, i)), name) == 0)
            return true;
    return false;
}
