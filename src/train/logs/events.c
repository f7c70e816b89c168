#include "train/logs/events.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

enum {
    BUCKETS = 60
};

/* Protobuf's keys: a field's number, times 8, plus its wire type. */
enum {
    VARINT = 0,
    FIXED64 = 1,
    SIZED = 2,
    FIXED32 = 5,
    EVENT_WALL_TIME = 1 * 8 + FIXED64,
    EVENT_STEP = 2 * 8 + VARINT,
    EVENT_FILE_VERSION = 3 * 8 + SIZED,
    EVENT_SUMMARY = 5 * 8 + SIZED,
    SUMMARY_VALUE = 1 * 8 + SIZED,
    VALUE_TAG = 1 * 8 + SIZED,
    VALUE_SIMPLE = 2 * 8 + FIXED32,
    VALUE_HISTOGRAM = 5 * 8 + SIZED,
    HISTOGRAM_MIN = 1 * 8 + FIXED64, /* Then max, num, sum and sum_squares. */
    HISTOGRAM_LIMITS = 6 * 8 + SIZED,
    HISTOGRAM_COUNTS = 7 * 8 + SIZED
};

static void put_number(text_buffer *b, char key, uint64_t number) {
    buffer_append(b, &key, 1);
    for (; number >= 0x80; number >>= 7)
        buffer_append(b, &(char){(char)(number | 0x80)}, 1);
    buffer_append(b, &(char){(char)number}, 1);
}

static void put_fixed(text_buffer *b, char key, const void *bytes, size_t count) {
    buffer_append(b, &key, 1);
    buffer_append(b, bytes, count);
}

static void put_sized(text_buffer *b, char key, const void *bytes, size_t count) {
    put_number(b, key, count);
    buffer_append(b, bytes, count);
}

/* Frees the message. */
static void put_message(text_buffer *b, char key, text_buffer *message) {
    b->failed |= message->failed;
    put_sized(b, key, message->text, message->length);
    free(message->text);
}

/* The bytes and their CRC-32C, masked as TFRecord files have it. */
static void put_checked(text_buffer *b, const void *bytes, size_t count) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = (crc >> 1) ^ (0x82f63b78u & -(crc & 1));
    }
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8u;
    buffer_append(b, bytes, count);
    buffer_append(b, (const char *)&masked, sizeof masked);
}

static void put_event(text_buffer *out, event_time when, char key, text_buffer *content) {
    text_buffer event = {0};
    put_fixed(&event, EVENT_WALL_TIME, &when.seconds, sizeof when.seconds);
    put_number(&event, EVENT_STEP, (uint64_t)when.step);
    put_message(&event, key, content);
    out->failed |= event.failed;
    put_checked(out, &(uint64_t){event.length}, sizeof(uint64_t));
    put_checked(out, event.text, event.length);
    free(event.text);
}

void event_version(text_buffer *out, event_time when) {
    text_buffer version = {0};
    buffer_add(&version, "brain.Event:2");
    put_event(out, when, EVENT_FILE_VERSION, &version);
}

static void put_summary(text_buffer *out, event_time when, text_buffer *point) {
    text_buffer summary = {0};
    put_message(&summary, SUMMARY_VALUE, point);
    put_event(out, when, EVENT_SUMMARY, &summary);
}

void event_scalar(text_buffer *out, event_time when, const char *tag, float value) {
    text_buffer point = {0};
    put_sized(&point, VALUE_TAG, tag, strlen(tag));
    put_fixed(&point, VALUE_SIMPLE, &value, sizeof value);
    put_summary(out, when, &point);
}

typedef struct histogram {
    double min, max, count, sum, squares;
    size_t buckets;
    double limits[BUCKETS], counts[BUCKETS];
} histogram;

static void measure(histogram *h, const float *values, size_t count) {
    double min = INFINITY, max = -INFINITY, finite = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        double x = values[i];
        if (!isfinite(x))
            continue;
        min = MIN(min, x);
        max = MAX(max, x);
        finite++;
        sum += x;
        squares += x * x;
    }
    if (finite > 0)
        *h = (histogram){min, max, finite, sum, squares, min < max ? BUCKETS : 1};
}

static void fill_buckets(histogram *h, const float *values, size_t count) {
    double width = (h->max - h->min) / BUCKETS, per_width = width > 0 ? 1 / width : 0;
    size_t counts[BUCKETS] = {0};
    for (size_t i = 0; i < count; i++)
        if (isfinite(values[i]))
            counts[MIN((int)((values[i] - h->min) * per_width), BUCKETS - 1)]++;
    for (size_t b = 0; b < h->buckets; b++) {
        h->limits[b] = b + 1 < h->buckets ? h->min + width * (double)(b + 1) : h->max;
        h->counts[b] = (double)counts[b];
    }
}

void event_histogram(text_buffer *out, event_time when, const char *tag, const float *values,
                     size_t count) {
    histogram h = {0};
    measure(&h, values, count);
    fill_buckets(&h, values, count);
    text_buffer message = {0}, point = {0};
    const double figures[] = {h.min, h.max, h.count, h.sum, h.squares};
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        put_fixed(&message, (char)(HISTOGRAM_MIN + 8 * i), &figures[i], sizeof(double));
    put_sized(&message, HISTOGRAM_LIMITS, h.limits, h.buckets * sizeof(double));
    put_sized(&message, HISTOGRAM_COUNTS, h.counts, h.buckets * sizeof(double));
    put_sized(&point, VALUE_TAG, tag, strlen(tag));
    put_message(&point, VALUE_HISTOGRAM, &message);
    put_summary(out, when, &point);
}
