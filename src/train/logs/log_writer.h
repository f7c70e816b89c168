/* A run's log files: TensorBoard's events, and the same scalars as JSON Lines. Once it is open,
 * nothing fails: a writer that cannot write warns once and falls silent. */
#ifndef TRAIN_LOGS_LOG_WRITER_H
#define TRAIN_LOGS_LOG_WRITER_H

#include "base/context.h"
#include "base/region.h"
#include "text/buffer.h"

/* Which run a writer is of, and how far its files have come. */
typedef struct log_position {
    int64_t seconds, process, serial;
    int64_t event_bytes, line_bytes;
} log_position;

typedef struct log_file {
    const char *path;
    int descriptor;
    text_buffer pending;
} log_file;

/* A zeroed writer is silent. */
typedef struct log_writer {
    const tn_context *context;
    bool writes, has_points;
    const char *folder;
    log_position mark;
    log_file events, lines;
    text_buffer tag;
    region names;
} log_writer;

/* Whatever this returns, end with log_writer_close(). */
tn_status log_writer_open(log_writer *w, const tn_context *context, const char *folder);
void log_writer_close(log_writer *w);

/* The tag is `group` and then `name`. Points reach the files with the next flush. */
void log_writer_scalar(log_writer *w, int64_t step, const char *group, const char *name,
                       double value);
void log_writer_histogram(log_writer *w, int64_t step, const char *group, const char *name,
                          const float *values, size_t count);
void log_writer_flush(log_writer *w);

/* If the folder has the files of that mark, drops what their run wrote after it and goes on. */
void log_writer_return_to(log_writer *w, const log_position *mark);

#endif
