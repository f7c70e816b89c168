/* The page about a job: one file, with no scripts and nothing to fetch. */
#include <stdlib.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/clock.h"
#include "base/group.h"
#include "jobs/report/sections.h"

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash && slash[1] ? slash + 1 : path;
}

static void add_title(text_buffer *page, const char *tag, const tn_job *job) {
    buffer_add(page, "<%s>", tag);
    html_text(page, base_name(job->name));
    if (job->options.output) {
        buffer_add(page, " → ");
        html_text(page, base_name(job->options.output));
    }
    buffer_add(page, "</%s>", tag);
}

static void add_head(text_buffer *page, const tn_job *job) {
    buffer_add(page, "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\n"
                     "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
                     "<meta http-equiv='Content-Security-Policy' "
                     "content=\"default-src 'none';style-src 'unsafe-inline'\">\n");
    add_title(page, "title", job);
    section_style(page);
    buffer_add(page, "</head><body><main><header><p>thinnet %s</p>", job_name(job));
    add_title(page, "h1", job);
    const history *past = &job->history;
    buffer_add(page, "<p>%s in %s, with thinnet %s</p></header>\n",
               past->steps ? as_count_of(past->steps, "training step").text : "No training",
               as_duration(seconds_now() - past->started).text, tn_version());
}

tn_status tn_job_write_report(tn_job *job, const char *path, const char *command) {
    REQUIRE_ARGUMENT(job);
    REQUIRE_ARGUMENT(path);
    if (job->kind == JOB_EVALUATE || job->result.search.ending == TN_COMPRESS_CANCELLED)
        return FAIL(TN_ERROR_ARGUMENT,
                    "a report needs a job with two models, which ran to its end");
    text_buffer page = {0};
    add_head(&page, job);
    section_summary(&page, job);
    section_attempts(&page, job);
    section_training(&page, &job->history);
    section_layers(&page, job);
    if (command) {
        buffer_add(&page, "<section><h2>Repeat this run</h2>");
        html_element(&page, "pre", "", command);
        buffer_add(&page, "</section>\n");
    }
    buffer_add(&page, "</main></body></html>\n");
    tn_status status = page.failed ? FAIL(TN_ERROR_MEMORY, "out of memory while writing %s", path)
                       : group_leads(job->context) ? atomic_file_put(path, page.text, page.length)
                                                   : TN_OK;
    free(page.text);
    return status;
}
