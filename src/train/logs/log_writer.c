#include "train/logs/log_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/plain_text.h"
#include "train/logs/events.h"

enum {
    APPENDING = O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK
};

typedef struct short_text {
    char text[96];
} short_text;

static event_time now_at(int64_t step) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (event_time){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec, step};
}

static tn_status cannot_write(const char *path) {
    return FAIL(TN_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}

static tn_status append(byte_buffer *buffer, const void *bytes, size_t count) {
    TRY(buffer_resize(buffer, buffer->size + count));
    memcpy(buffer->data + buffer->size - count, bytes, count);
    return TN_OK;
}

static tn_status append_text(byte_buffer *buffer, const char *text) {
    return append(buffer, text, strlen(text));
}

/* Gives the file's new size. A failure leaves no part of a record behind. */
static tn_status write_pending(log_file *file, int64_t *size) {
    off_t before = lseek(file->descriptor, 0, SEEK_END);
    for (size_t done = 0; done < file->pending.size;) {
        ssize_t wrote =
            write(file->descriptor, file->pending.data + done, file->pending.size - done);
        if (wrote < 0 && errno != EINTR) {
            tn_status status = cannot_write(file->path);
            return done && ftruncate(file->descriptor, before) ? cannot_write(file->path) : status;
        }
        done += (size_t)MAX(wrote, 0);
    }
    *size = MAX(before, 0) + (int64_t)file->pending.size;
    file->pending.size = 0;
    return TN_OK;
}

static tn_status flush(log_writer *w) {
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
            return event_version(&w->events.pending, now_at(0));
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
    TRY(flush(w));
    w->writes = true;
    return TN_OK;
}

static void close_file(log_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    mem_free(file->pending.data);
}

void log_writer_close(log_writer *w) {
    if (!w->context)
        return;
    if (w->events.descriptor >= 0 && !w->has_points)
        unlink(w->events.path);
    close_file(&w->events);
    close_file(&w->lines);
    mem_free(w->tag.data);
    region_release(&w->names);
    *w = (log_writer){0};
}

/* The bytes of the character that starts here, or 0 if they are not UTF-8. */
static size_t character_length(const uint8_t *at) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*at < 0x80)
        return 1;
    size_t length = *at >= 0xf8 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc0 ? 2 : 0;
    uint32_t code = *at & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code < least[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

/* TensorBoard gives up on a file at the first tag that is not UTF-8. */
static tn_status make_tag(log_writer *w, const char *group, const char *name) {
    w->has_points = true;
    w->tag.size = 0;
    TRY(append_text(&w->tag, group));
    for (const uint8_t *at = (const uint8_t *)name; *at;) {
        size_t length = character_length(at);
        TRY(length ? append(&w->tag, at, length) : append_text(&w->tag, "\xef\xbf\xbd"));
        at += MAX(length, 1);
    }
    return append(&w->tag, "", 1);
}

static tn_status append_escaped(byte_buffer *line, const uint8_t *text) {
    for (; *text; text++) {
        char escape[8];
        bool is_plain = *text >= ' ' && *text != '"' && *text != '\\';
        if (!is_plain)
            (void)snprintf(escape, sizeof escape, "\\u%04x", *text);
        TRY(is_plain ? append(line, text, 1) : append_text(line, escape));
    }
    return TN_OK;
}

/* JSON has no NaN. */
static tn_status append_number(byte_buffer *line, double number, int digits) {
    char text[40] = "null";
    if (isfinite(number))
        (void)plain_snprintf(text, sizeof text, "%.*g", digits, number);
    return append_text(line, text);
}

static short_text line_start(const log_position *mark) {
    short_text start;
    (void)snprintf(start.text, sizeof start.text,
                   "{\"run\":\"%" PRId64 ".%" PRId64 ".%" PRId64 "\",", mark->seconds,
                   mark->process, mark->serial);
    return start;
}

static tn_status add_scalar(log_writer *w, event_time when, const char *group, const char *name,
                            float value) {
    byte_buffer *line = &w->lines.pending;
    TRY(make_tag(w, group, name));
    TRY(event_scalar(&w->events.pending, when, (const char *)w->tag.data, value));
    TRY(append_text(line, line_start(&w->mark).text));
    TRY(append_text(line, "\"wall_time\":"));
    TRY(append_number(line, when.seconds, 13));
    TRY(append_text(line, ",\"step\":"));
    TRY(append_number(line, (double)when.step, 17));
    TRY(append_text(line, ",\"tag\":\""));
    TRY(append_escaped(line, w->tag.data));
    TRY(append_text(line, "\",\"value\":"));
    TRY(append_number(line, value, 9));
    return append_text(line, "}\n");
}

void log_writer_scalar(log_writer *w, int64_t step, const char *group, const char *name,
                       double value) {
    if (w->writes)
        go_on_if(w, add_scalar(w, now_at(step), group, name, (float)value));
}

void log_writer_histogram(log_writer *w, int64_t step, const char *group, const char *name,
                          const float *values, size_t count) {
    if (w->writes)
        go_on_if(w, make_tag(w, group, name));
    if (w->writes)
        go_on_if(w, event_histogram(&w->events.pending, now_at(step), (const char *)w->tag.data,
                                    values, count));
}

/* Other runs may have added to the file since the mark, and their lines stay. */
static tn_status keep_lines_of_others(log_writer *w, byte_span all, const log_position *mark) {
    size_t kept = (size_t)mark->line_bytes;
    if (kept > all.size || (kept && all.data[kept - 1] != '\n'))
        return TN_OK; /* It is not the file that the mark was set in. */
    short_text own = line_start(mark);
    for (const uint8_t *at = all.data + kept, *end;
         (end = memchr(at, '\n', all.size - (size_t)(at - all.data))); at = end + 1) {
        byte_span line = {at, (size_t)(end + 1 - at)};
        if (!span_starts_with(line, own.text, strlen(own.text)))
            TRY(append(&w->lines.pending, line.data, line.size));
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
