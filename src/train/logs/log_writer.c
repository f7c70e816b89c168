#include "train/logs/log_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/path.h"
#include "data/file_bytes.h"
#include "text/phrase.h"
#include "train/logs/events.h"

enum {
    APPENDING = O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK
};

static event_time now_at(int64_t step) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (event_time){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec, step};
}

static tn_status cannot_write(const char *path) {
    return FAIL(TN_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}

/* Gives the file's new size. A failure leaves no part of a record behind. */
static tn_status write_pending(log_file *file, int64_t *size) {
    off_t before = lseek(file->descriptor, 0, SEEK_END);
    for (size_t done = 0; done < file->pending.length;) {
        ssize_t wrote =
            write(file->descriptor, file->pending.text + done, file->pending.length - done);
        if (wrote < 0 && errno != EINTR) {
            tn_status status = cannot_write(file->path);
            return done && ftruncate(file->descriptor, before) ? cannot_write(file->path) : status;
        }
        done += (size_t)MAX(wrote, 0);
    }
    *size = MAX(before, 0) + (int64_t)file->pending.length;
    file->pending.length = 0;
    return TN_OK;
}

static tn_status flush(log_writer *w) {
    if (w->tag.failed || w->events.pending.failed || w->lines.pending.failed)
        return FAIL(TN_ERROR_MEMORY, "out of memory while writing the logs");
    TRY(write_pending(&w->events, &w->mark.event_bytes));
    return write_pending(&w->lines, &w->mark.line_bytes);
}

static void go_on_if(log_writer *w, tn_status status) {
    if (status == TN_OK)
        return;
    context_log(w->context, TN_LOG_WARNING, "%s; training goes on without logs", tn_last_error());
    w->writes = false;
}

void log_writer_flush(log_writer *w) {
    if (w->writes)
        go_on_if(w, flush(w));
}

static const char *events_path(log_writer *w, const log_position *mark) {
    return region_format(&w->names,
                         "%s/events.out.tfevents.%010" PRId64 ".thinnet.%" PRId64 ".%" PRId64,
                         w->folder, mark->seconds, mark->process, mark->serial);
}

static tn_status create_events(log_writer *w) {
    for (;; w->mark.serial++) {
        w->events.path = events_path(w, &w->mark);
        if (!w->events.path)
            return TN_ERROR_MEMORY;
        w->events.descriptor = open(w->events.path, APPENDING | O_CREAT | O_EXCL, 0666);
        if (w->events.descriptor >= 0)
            return TN_OK;
        if (errno != EEXIST)
            return cannot_write(w->events.path);
    }
}

tn_status log_writer_open(log_writer *w, const tn_context *context, const char *folder) {
    *w = (log_writer){.context = context,
                      .mark = {.seconds = (int64_t)now_at(0).seconds, .process = getpid()},
                      .events.descriptor = -1,
                      .lines.descriptor = -1};
    TRY(path_make_folders(folder));
    w->folder = region_copy_text(&w->names, folder);
    w->lines.path = region_format(&w->names, "%s/scalars.jsonl", folder);
    if (!w->folder || !w->lines.path)
        return TN_ERROR_MEMORY;
    w->lines.descriptor = open(w->lines.path, APPENDING | O_CREAT, 0666);
    if (w->lines.descriptor < 0)
        return cannot_write(w->lines.path);
    TRY(create_events(w));
    event_version(&w->events.pending, now_at(0));
    TRY(flush(w));
    w->writes = true;
    return TN_OK;
}

static void close_file(log_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file->pending.text);
}

void log_writer_close(log_writer *w) {
    if (!w->context)
        return;
    if (w->events.descriptor >= 0 && !w->has_points)
        unlink(w->events.path);
    close_file(&w->events);
    close_file(&w->lines);
    free(w->tag.text);
    region_release(&w->names);
    *w = (log_writer){0};
}

/* TensorBoard gives up on a file at the first tag that is not UTF-8. */
static const char *make_tag(log_writer *w, const char *group, const char *name) {
    w->has_points = true;
    w->tag.length = 0;
    buffer_add_valid(&w->tag, group);
    buffer_add_valid(&w->tag, name);
    return w->tag.failed ? "" : w->tag.text;
}

static phrase line_start(const log_position *mark) {
    return phrase_format("{\"run\":\"%" PRId64 ".%" PRId64 ".%" PRId64 "\",", mark->seconds,
                         mark->process, mark->serial);
}

static void add_line(log_writer *w, event_time when, const char *tag, float number) {
    text_buffer *line = &w->lines.pending;
    buffer_add(line, "%s\"wall_time\":%.13g,\"step\":%" PRId64 ",\"tag\":\"",
               line_start(&w->mark).text, when.seconds, when.step);
    for (const char *at = tag; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == '"' || *at == '\\')
            buffer_add(line, "\\u%04x", *at);
        else
            buffer_append(line, at, 1);
    }
    /* JSON has no NaN. */
    buffer_add(line, "\",\"value\":%s}\n",
               isfinite(number) ? phrase_format("%.9g", number).text : "null");
}

void log_writer_scalar(log_writer *w, int64_t step, const char *group, const char *name,
                       double value) {
    if (!w->writes)
        return;
    event_time when = now_at(step);
    const char *tag = make_tag(w, group, name);
    event_scalar(&w->events.pending, when, tag, (float)value);
    add_line(w, when, tag, (float)value);
}

void log_writer_histogram(log_writer *w, int64_t step, const char *group, const char *name,
                          const float *values, size_t count) {
    if (w->writes)
        event_histogram(&w->events.pending, now_at(step), make_tag(w, group, name), values, count);
}

/* Other runs may have added to the file since the mark, and their lines stay. */
static tn_status keep_lines_of_others(log_writer *w, byte_span all, const log_position *mark) {
    size_t kept = (size_t)mark->line_bytes;
    if (kept > all.size || (kept && all.data[kept - 1] != '\n'))
        return TN_OK; /* It is not the file that the mark was set in. */
    phrase own = line_start(mark);
    for (const uint8_t *at = all.data + kept, *end;
         (end = memchr(at, '\n', all.size - (size_t)(at - all.data))); at = end + 1) {
        byte_span line = {at, (size_t)(end + 1 - at)};
        if (!span_starts_with(line, own.text, strlen(own.text)))
            buffer_append(&w->lines.pending, (const char *)line.data, line.size);
    }
    return ftruncate(w->lines.descriptor, (off_t)kept) ? cannot_write(w->lines.path) : TN_OK;
}

static tn_status return_to(log_writer *w, const log_position *mark) {
    const char *path = events_path(w, mark);
    if (!path)
        return TN_ERROR_MEMORY;
    struct stat earlier;
    if (stat(path, &earlier) != 0 || earlier.st_size < mark->event_bytes)
        return TN_OK;
    int descriptor = open(path, APPENDING);
    if (descriptor < 0)
        return cannot_write(path);
    if (!w->has_points && strcmp(path, w->events.path) != 0)
        unlink(w->events.path);
    close(w->events.descriptor);
    w->events.descriptor = descriptor;
    w->events.path = path;
    w->mark = *mark;
    w->has_points = true;
    if (ftruncate(descriptor, mark->event_bytes) != 0)
        return cannot_write(path);

    storage held = {0};
    byte_span lines;
    tn_status status = storage_load_file(&held, w->lines.path, &lines);
    if (status == TN_OK)
        status = keep_lines_of_others(w, lines, mark);
    storage_release(&held);
    return status == TN_OK ? flush(w) : status;
}

void log_writer_return_to(log_writer *w, const log_position *mark) {
    if (w->writes)
        go_on_if(w, return_to(w, mark));
}
