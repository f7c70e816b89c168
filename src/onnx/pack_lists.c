/* Numbers below some radix are the digits of larger integers, which Div and Mod take apart. The
 * radix need not be a power of two: a list of 7 values costs 2.9 bits for each. */
#include "onnx/pack_lists.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "graph/integer_types.h"

typedef struct list_form {
    tn_dtype word;
    int digits; /* In a word. With 1, the words are the numbers themselves. */
    int64_t radix, offset;
    size_t bytes;
} list_form;

number_list list_of(tn_dtype dtype, const int32_t *numbers, size_t count) {
    number_list list = {dtype, count, count ? numbers[0] : 0, count ? numbers[0] : 0, numbers};
    for (size_t i = 0; i < count; i++) {
        list.least = MIN(list.least, numbers[i]);
        list.most = MAX(list.most, numbers[i]);
    }
    return list;
}

static int digits_in(tn_dtype word, int64_t radix) {
    uint64_t room = word == TN_INT64 ? (uint64_t)1 << 63 : (uint64_t)integer_type_of(word).most + 1;
    int digits = 0;
    for (; room >= (uint64_t)radix; room /= (uint64_t)radix)
        digits++;
    return digits;
}

int32_t radix_of_digits(int digits) {
    int32_t radix = (int32_t)exp2(63.0 / digits) + 1;
    while (digits_in(TN_INT64, radix) < digits)
        radix--;
    return radix;
}

static list_form digit_form(const number_list *list, tn_dtype word, int64_t offset) {
    list_form form = {word, .radix = MAX(list->most - offset + 1, 2), .offset = offset};
    form.digits = digits_in(word, form.radix);
    if (form.digits < 2)
        return (list_form){.bytes = SIZE_MAX};
    size_t digits = (size_t)form.digits;
    size_t steps = 2 + (offset != 0) + 2 * (list->count % digits != 0);
    size_t casts = (size_t)(word != TN_INT64) + (list->dtype != TN_INT64);
    form.bytes = round_up(list->count, digits) / digits * tn_dtype_size(word) + CONSTANT_BYTES +
                 (tn_dtype_size(word) + 2) / 2 * digits + steps * RESHAPE_BYTES +
                 (casts + 1) * NODE_BYTES;
    return form;
}

static list_form best_form(const number_list *list) {
    static const tn_dtype words[] = {TN_UINT8, TN_INT8, TN_UINT16, TN_INT16, TN_UINT32, TN_INT64};
    list_form best = {list->dtype, 1, .bytes = list_plain_bytes(list)};
    for (size_t i = 0; !dtype_is_float(list->dtype) && i < COUNT_OF(words); i++) {
        integer_type type = integer_type_of(words[i]);
        list_form forms[3] = {{.bytes = SIZE_MAX}, {.bytes = SIZE_MAX}, {.bytes = SIZE_MAX}};
        if (type.bits && list->least >= type.least && list->most <= type.most)
            forms[0] = (list_form){words[i], 1,
                                   .bytes = CONSTANT_BYTES + NODE_BYTES +
                                            list->count * tn_dtype_size(words[i])};
        if (!type.least) {
            forms[1] = digit_form(list, words[i], MIN(list->least, 0));
            forms[2] = digit_form(list, words[i], list->least);
        }
        for (size_t k = 0; k < COUNT_OF(forms); k++)
            best = forms[k].bytes < best.bytes ? forms[k] : best;
    }
    return best;
}

size_t list_bytes(tn_dtype dtype, size_t count, int32_t least, int32_t most) {
    return best_form(&(number_list){dtype, count, least, most}).bytes;
}

int32_t *edit_array(editor *e, size_t count) {
    int32_t *numbers = mem_alloc(count, sizeof *numbers);
    edit_ok(e, numbers ? TN_OK : TN_ERROR_MEMORY);
    return numbers;
}

static edge *store_words(editor *e, const number_list *list, const list_form *form) {
    size_t digits = (size_t)form->digits, count = round_up(list->count, digits) / digits;
    tn_tensor words = {form->word, .shape = SHAPE((int64_t)count, 1)};
    words.shape.rank = digits > 1 ? 2 : 1;
    words.data = mem_alloc(count, tn_dtype_size(form->word));
    if (!words.data)
        edit_ok(e, TN_ERROR_MEMORY);
    tn_dtype bits = form->word == TN_FLOAT32   ? TN_INT32
                    : form->word == TN_FLOAT16 ? TN_UINT16
                                               : form->word;
    for (size_t i = 0; words.data && i < count; i++) {
        int64_t word = 0;
        for (size_t at = MIN((i + 1) * digits, list->count); at > i * digits; at--)
            word = word * form->radix + (list->numbers[at - 1] - form->offset);
        element_set_integer(bits, words.data, i, word);
    }
    edge *stored = edit_constant(e, "words", &words);
    mem_free(words.data);
    return stored;
}

static edge *converted(editor *e, edge *x, tn_dtype from, tn_dtype to) {
    return from == to ? x : edit_cast(e, x, to);
}

static edge *powers_of(editor *e, const list_form *form, tn_dtype dtype) {
    int64_t powers[64] = {1};
    for (int i = 1; i < form->digits; i++)
        powers[i] = powers[i - 1] * form->radix;
    if (dtype == TN_INT64)
        return edit_list(e, powers, form->digits);
    int32_t narrow[64];
    elements_convert(dtype, narrow, TN_INT64, powers, (size_t)form->digits);
    return edit_integers(e, "powers", dtype, &SHAPE(form->digits), narrow);
}

static edge *pack_list(editor *e, const number_list *list) {
    list_form form = best_form(list);
    edge *x = store_words(e, list, &form);
    if (form.digits == 1)
        return converted(e, x, form.word, list->dtype);
    tn_dtype working = form.radix <= INT32_MAX ? working_type(list->count) : TN_INT64;
    tn_dtype dtype = tn_dtype_size(form.word) <= 2 ? working : TN_INT64;
    x = EDIT(e, NULL, "Div", converted(e, x, form.word, dtype), powers_of(e, &form, dtype));
    x = EDIT(e, NULL, "Mod", x, edit_scalar(e, dtype, form.radix));
    if (form.offset) {
        x = converted(e, x, dtype, working);
        dtype = working;
        x = EDIT(e, NULL, "Add", x, edit_scalar(e, dtype, form.offset));
    }
    x = converted(e, x, dtype, list->dtype);
    x = EDIT(e, NULL, "Reshape", x, edit_list(e, &(int64_t){-1}, 1));
    if (list->count % (size_t)form.digits == 0)
        return x;
    edge *start = edit_list(e, &(int64_t){0}, 1);
    return EDIT(e, NULL, "Slice", x, start, edit_list(e, &(int64_t){(int64_t)list->count}, 1));
}

edge *pack_numbers(editor *e, tn_dtype dtype, const int32_t *numbers, size_t count) {
    if (e->status != TN_OK)
        return NULL;
    number_list list = list_of(dtype, numbers, count);
    return pack_list(e, &list);
}

edge *pack_uniform(editor *e, tn_dtype dtype, int32_t number, const tn_shape *shape) {
    edge *one = pack_numbers(e, dtype, &number, 1);
    return EDIT(e, NULL, "Expand", one, edit_list(e, shape->dims, shape->rank));
}
