#include "onnx/pack_floats.h"

#include "base/memory.h"

/* A float is its power, which is its sign and exponent alone, times its significand. That is
 * stored in two parts, as these fill words without waste. */
enum {
    FRACTION_BITS = 23,
    LOW_BITS = 16,
    LOW_RADIX = 1 << LOW_BITS,
    HIGH_RADIX = 1 << (FRACTION_BITS - LOW_BITS),
    EXPONENTS = 256,
    POWERS = 2 * EXPONENTS,
    FEW_SURVIVORS = 1 << 16,
    ELEMENTS_PER_SURVIVOR = 4,
    JOINING_BYTES = 4 * NODE_BYTES + 3 * RESHAPE_BYTES
};

typedef struct powers {
    int32_t entries[POWERS], codes[POWERS];
    size_t count;
} powers;

static uint32_t power_of(int32_t bits) {
    return (uint32_t)bits >> FRACTION_BITS;
}

/* False if some number is no such product: a subnormal, an infinity or a NaN. */
static bool find_powers(powers *p, const int32_t *numbers, size_t count) {
    bool used[POWERS] = {0};
    for (size_t i = 0; i < count; i++) {
        uint32_t exponent = power_of(numbers[i]) % EXPONENTS;
        if (exponent == EXPONENTS - 1 || (!exponent && (uint32_t)numbers[i] << 1))
            return false;
        used[power_of(numbers[i])] = true;
    }
    for (uint32_t power = 0; power < POWERS; power++) {
        p->codes[power] = (int32_t)p->count;
        if (used[power])
            p->entries[p->count++] = (int32_t)(power << FRACTION_BITS);
    }
    return true;
}

static size_t bytes_in_parts(const powers *p, size_t count) {
    return list_bytes(TN_INT64, count, 0, (int32_t)p->count - 1) +
           list_bytes(TN_INT64, count, HIGH_RADIX, 2 * HIGH_RADIX - 1) +
           list_bytes(TN_INT64, count, 0, LOW_RADIX - 1) + list_bytes(TN_FLOAT32, p->count, 0, 0) +
           JOINING_BYTES;
}

/* In [1, 2). `part` is scratch space. */
static edge *significands(editor *e, const int32_t *numbers, size_t count, int32_t *part) {
    for (size_t i = 0; i < count; i++)
        part[i] = HIGH_RADIX + (int32_t)((uint32_t)numbers[i] / LOW_RADIX % HIGH_RADIX);
    tn_dtype dtype = working_type(count);
    edge *x = pack_numbers(e, dtype, part, count);
    x = EDIT(e, NULL, "Mul", x, edit_scalar(e, dtype, LOW_RADIX));
    for (size_t i = 0; i < count; i++)
        part[i] = (int32_t)((uint32_t)numbers[i] % LOW_RADIX);
    x = edit_cast(e, EDIT(e, NULL, "Add", x, pack_numbers(e, dtype, part, count)), TN_FLOAT32);
    float unit = 1.0f / (1 << FRACTION_BITS);
    return EDIT(e, NULL, "Mul", x,
                edit_constant(e, "unit", &(tn_tensor){TN_FLOAT32, .data = &unit}));
}

/* Joining the parts takes a runtime some hundred bytes for each float, while it loads. */
static bool is_affordable(const number_list *all, size_t count) {
    return count <= FEW_SURVIVORS || count <= all->count / ELEMENTS_PER_SURVIVOR;
}

edge *pack_survivors(editor *e, const number_list *all, const int32_t *numbers, size_t count) {
    tn_dtype dtype = all->dtype;
    powers p = {0};
    if (e->status != TN_OK || dtype != TN_FLOAT32 || !is_affordable(all, count) ||
        !find_powers(&p, numbers, count) ||
        bytes_in_parts(&p, count) >= list_bytes(dtype, count, 0, 0))
        return pack_numbers(e, dtype, numbers, count);
    int32_t *part = edit_array(e, count);
    if (!part)
        return NULL;
    edge *x = significands(e, numbers, count, part);
    for (size_t i = 0; i < count; i++)
        part[i] = p.codes[power_of(numbers[i])];
    edge *codes = pack_numbers(e, working_type(count), part, count);
    mem_free(part);
    edge *scales = EDIT(e, NULL, "Gather", pack_numbers(e, dtype, p.entries, p.count), codes);
    return EDIT(e, NULL, "Mul", x, scales);
}
