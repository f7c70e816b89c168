#include "text/json.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"

static int append_json(const char *bytes, size_t count, void *payload) {
    buffer_append(payload, bytes, count);
    return 0;
}

void buffer_add_json(text_buffer *b, json_t *result) {
    /* ASCII, because JSON lets the C1 controls through, and a terminal may obey them. */
    size_t form = JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12);
    b->failed |= json_dump_callback(result, append_json, b, form) != 0;
    buffer_add_gap(b);
    json_decref(result);
}

json_t *json_of_text(const char *text) {
    if (!text)
        return json_null();
    text_buffer valid = {0};
    buffer_add_valid(&valid, text);
    json_t *string = json_string(valid.text);
    free(valid.text);
    return string;
}

json_t *json_of_number(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *put(json_t *object, const char *key, json_t *child) {
    text_buffer valid = {0};
    buffer_add_valid(&valid, key);
    bool is_held = json_object_set_new(object, valid.text, child) == 0;
    free(valid.text);
    return is_held ? child : NULL;
}

void put_text(json_t *object, const char *key, const char *text) {
    put(object, key, json_of_text(text));
}

void put_number(json_t *object, const char *key, double number) {
    put(object, key, json_of_number(number));
}

void put_count(json_t *object, const char *key, uint64_t count) {
    put(object, key, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

void put_bool(json_t *object, const char *key, bool truth) {
    put(object, key, json_boolean(truth));
}

void put_shape(json_t *object, const char *key, const tn_shape *shape) {
    json_t *sizes = put(object, key, shape->rank < 0 ? json_null() : json_array());
    for (int i = 0; i < shape->rank; i++)
        json_array_append_new(sizes,
                              shape->dims[i] < 0 ? json_null() : json_integer(shape->dims[i]));
}

void put_findings(json_t *object, const char *key, const tn_finding *const *findings,
                  size_t count) {
    json_t *array = put_array(object, key);
    for (size_t i = 0; i < count; i++) {
        json_t *finding = append_object(array);
        put_text(finding, "name", findings[i]->name);
        put_text(finding, "reason", findings[i]->reason);
    }
}

json_t *put_object(json_t *object, const char *key) {
    return put(object, key, json_object());
}

json_t *put_array(json_t *object, const char *key) {
    return put(object, key, json_array());
}

json_t *append_object(json_t *array) {
    json_t *child = json_object();
    return json_array_append_new(array, child) == 0 ? child : NULL;
}
