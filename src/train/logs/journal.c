#include "train/logs/journal.h"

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

static tn_status flush(journal *j) {
    TRY(write_pending(&j->events, &j->mark.event_bytes));
    return write_pending(&j->lines, &j->mark.line_bytes);
}

static void go_on_if(journal *j, tn_status status) {
    if (status == TN_OK)
        return;
    context_log(j->context, TN_LOG_WARNING, "%s; training goes on without logs", tn_last_error());
    j->writes = false;
}

void journal_flush(journal *j) {
    if (j->writes)
        go_on_if(j, flush(j));
}

static const char *events_path(journal *j, const journal_mark *mark) {
    return region_format(&j->names,
                         "%s/events.out.tfevents.%010" PRId64 ".thinnet.%" PRId64 ".%" PRId64,
                         j->folder, mark->seconds, mark->process, mark->serial);
}

static tn_status create_events(journal *j) {
    for (;; j->mark.serial++) {
        j->events.path = events_path(j, &j->mark);
        if (!j->events.path)
            return TN_ERROR_MEMORY;
        j->events.descriptor = open(j->events.path, APPENDING | O_CREAT | O_EXCL, 0666);
        if (j->events.descriptor >= 0)
            return event_version(&j->events.pending, now_at(0));
        if (errno != EEXIST)
            return cannot_write(j->events.path);
    }
}

tn_status journal_open(journal *j, const tn_context *context, const char *folder) {
    *j = (journal){.context = context,
                   .mark = {.seconds = (int64_t)now_at(0).seconds, .process = getpid()},
                   .events.descriptor = -1,
                   .lines.descriptor = -1};
    TRY(path_make_folders(folder));
    j->folder = region_copy_text(&j->names, folder);
    j->lines.path = region_format(&j->names, "%s/scalars.jsonl", folder);
    if (!j->folder || !j->lines.path)
        return TN_ERROR_MEMORY;
    j->lines.descriptor = open(j->lines.path, APPENDING | O_CREAT, 0666);
    if (j->lines.descriptor < 0)
        return cannot_write(j->lines.path);
    TRY(create_events(j));
    TRY(flush(j));
    j->writes = true;
    return TN_OK;
}

static void close_file(log_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    mem_free(file->pending.data);
}

void journal_close(journal *j) {
    if (!j->context)
        return;
    if (j->events.descriptor >= 0 && !j->has_points)
        unlink(j->events.path);
    close_file(&j->events);
    close_file(&j->lines);
    mem_free(j->tag.data);
    region_release(&j->names);
    *j = (journal){0};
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
static tn_status make_tag(journal *j, const char *group, const char *name) {
    j->has_points = true;
    j->tag.size = 0;
    TRY(append_text(&j->tag, group));
    for (const uint8_t *at = (const uint8_t *)name; *at;) {
        size_t length = character_length(at);
        TRY(length ? append(&j->tag, at, length) : append_text(&j->tag, "\xef\xbf\xbd"));
        at += MAX(length, 1);
    }
    return append(&j->tag, "", 1);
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

static short_text line_start(const journal_mark *mark) {
    short_text start;
    (void)snprintf(start.text, sizeof start.text,
                   "{\"run\":\"%" PRId64 ".%" PRId64 ".%" PRId64 "\",", mark->seconds,
                   mark->process, mark->serial);
    return start;
}

static tn_status add_scalar(journal *j, event_time when, const char *group, const char *name,
                            float value) {
    byte_buffer *line = &j->lines.pending;
    TRY(make_tag(j, group, name));
    TRY(event_scalar(&j->events.pending, when, (const char *)j->tag.data, value));
    TRY(append_text(line, line_start(&j->mark).text));
    TRY(append_text(line, "\"wall_time\":"));
    TRY(append_number(line, when.seconds, 13));
    TRY(append_text(line, ",\"step\":"));
    TRY(append_number(line, (double)when.step, 17));
    TRY(append_text(line, ",\"tag\":\""));
    TRY(append_escaped(line, j->tag.data));
    TRY(append_text(line, "\",\"value\":"));
    TRY(append_number(line, value, 9));
    return append_text(line, "}\n");
}

void journal_scalar(journal *j, int64_t step, const char *group, const char *name, double value) {
    if (j->writes)
        go_on_if(j, add_scalar(j, now_at(step), group, name, (float)value));
}

void journal_histogram(journal *j, int64_t step, const char *group, const char *name,
                       const float *values, size_t count) {
    if (j->writes)
        go_on_if(j, make_tag(j, group, name));
    if (j->writes)
        go_on_if(j, event_histogram(&j->events.pending, now_at(step), (const char *)j->tag.data,
                                    values, count));
}

/* Other runs may have added to the file since the mark, and their lines stay. */
static tn_status keep_lines_of_others(journal *j, byte_span all, const journal_mark *mark) {
    size_t kept = (size_t)mark->line_bytes;
    if (kept > all.size || (kept && all.data[kept - 1] != '\n'))
        return TN_OK; /* It is not the file that the mark was set in. */
    short_text own = line_start(mark);
    for (const uint8_t *at = all.data + kept, *end;
         (end = memchr(at, '\n', all.size - (size_t)(at - all.data))); at = end + 1) {
        byte_span line = {at, (size_t)(end + 1 - at)};
        if (!span_starts_with(line, own.text, strlen(own.text)))
            TRY(append(&j->lines.pending, line.data, line.size));
    }
    return ftruncate(j->lines.descriptor, (off_t)kept) ? cannot_write(j->lines.path) : TN_OK;
}

static tn_status return_to(journal *j, const journal_mark *mark) {
    const char *path = events_path(j, mark);
    if (!path)
        return TN_ERROR_MEMORY;
    struct stat earlier;
    if (stat(path, &earlier) != 0 || earlier.st_size < mark->event_bytes)
        return TN_OK;
    int descriptor = open(path, APPENDING);
    if (descriptor < 0)
        return cannot_write(path);
    if (!j->has_points && strcmp(path, j->events.path) != 0)
        unlink(j->events.path);
    close(j->events.descriptor);
    j->events.descriptor = descriptor;
    j->events.path = path;
    j->mark = *mark;
    j->has_points = true;
    if (ftruncate(descriptor, mark->event_bytes) != 0)
        return cannot_write(path);

    storage held = {0};
    byte_span lines;
    tn_status status = storage_load_file(&held, j->lines.path, &lines);
    if (status == TN_OK)
        status = keep_lines_of_others(j, lines, mark);
    storage_release(&held);
    return status == TN_OK ? flush(j) : status;
}

void journal_return_to(journal *j, const journal_mark *mark) {
    if (j->writes)
        go_on_if(j, return_to(j, mark));
}
