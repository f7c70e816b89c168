/* The records of TensorBoard's event files. Each call appends one to `out`. */
#ifndef TRAIN_LOGS_EVENTS_H
#define TRAIN_LOGS_EVENTS_H

#include <stdint.h>

#include "text/buffer.h"

typedef struct event_time {
    double seconds; /* Since 1970. */
    int64_t step;
} event_time;

/* A file starts with this one. */
void event_version(text_buffer *out, event_time when);
/* Tags must be UTF-8. */
void event_scalar(text_buffer *out, event_time when, const char *tag, float value);
/* Of the finite values. */
void event_histogram(text_buffer *out, event_time when, const char *tag, const float *values,
                     size_t count);

#endif
