/* Results for programs: one JSON object. Any text and any number can go into it. */
#ifndef TEXT_JSON_H
#define TEXT_JSON_H

#include <jansson.h>
#include <thinnet/inspect.h>

#include "text/buffer.h"

/* Adds the object, and frees it. */
void buffer_add_json(text_buffer *b, json_t *result);

/* NULL, NaN and the infinities become null. */
json_t *json_of_text(const char *text);
json_t *json_of_number(double number);

void put_text(json_t *object, const char *key, const char *text);
void put_number(json_t *object, const char *key, double number);
void put_count(json_t *object, const char *key, uint64_t count);
void put_bool(json_t *object, const char *key, bool truth);
/* Open sizes are null. */
void put_shape(json_t *object, const char *key, const tn_shape *shape);
void put_findings(json_t *object, const char *key, const tn_finding *const *findings, size_t count);

/* These give the new, empty child, which belongs to its parent. */
json_t *put_object(json_t *object, const char *key);
json_t *put_array(json_t *object, const char *key);
json_t *append_object(json_t *array);

#endif
