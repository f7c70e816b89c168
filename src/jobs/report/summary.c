/* The report's opening sections: the job's result and its figures. */
#include "jobs/summary.h"
#include "jobs/gain.h"
#include "jobs/report/sections.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void add_card(text_buffer *page, const char *name, phrase figure, phrase change) {
    buffer_add(page, "<div>");
    html_element(page, "span", "", name);
    html_element(page, "b", "", figure.text);
    html_element(page, "span", "", change.text);
    buffer_add(page, "</div>");
}

static phrase from(phrase before) {
    return phrase_format("from %s", before.text);
}

static phrase shrunk_from(phrase before, double factor) {
    return factor < 1.05 ? from(before)
                         : phrase_format("%s less than %s", as_factor(factor).text, before.text);
}

static phrase as_rounded(uint64_t count) {
    static const char *const units[] = {"", " k", " M", " G", " T", " P", " E"};
    double number = (double)count;
    size_t unit = 0;
    for (; number >= 999.5; unit++)
        number /= 1000;
    return phrase_format("%.3g%s", number, units[unit]);
}

static void add_cards(text_buffer *page, const tn_job *job) {
    const history *past = &job->history;
    const figures *before = &past->before.figures, *after = &past->after.figures;
    const tn_metrics *was = &before->metrics, *is = &after->metrics;
    buffer_add(page, "<div class='cards'>");
    const tn_fidelity *f = job->result.fidelity;
    if (f)
        add_card(page, "Drop", phrase_format("%.2f ± %.2f", f->drop + 0.0, f->margin),
                 phrase_format("points of %s", metric_title(f->metric)));
    if (!isnan(is->accuracy))
        add_card(page, "Accuracy", as_percent(is->accuracy),
                 phrase_format("%+.2f points from %s", 100 * (is->accuracy - was->accuracy),
                               as_percent(was->accuracy).text));
    else if (!isnan(is->root_mean_squared_error))
        add_card(page, "Error (RMS)", phrase_format("%.4g", is->root_mean_squared_error),
                 phrase_format("from %.4g", was->root_mean_squared_error));
    if (before->bytes && after->bytes)
        add_card(
            page, "File", as_bytes(after->bytes),
            shrunk_from(as_bytes(before->bytes), (double)before->bytes / (double)after->bytes));
    const tn_inspection *first = past->before.structure, *last = past->after.structure;
    if (first && last && last->macs)
        add_card(page, "Multiply-adds", as_rounded(last->macs),
                 shrunk_from(as_rounded(first->macs), (double)first->macs / (double)last->macs));
    add_card(page, "Sparsity", as_percent(after->sparsity), from(as_percent(before->sparsity)));
    buffer_add(page, "</div>\n");
}

static void add_figures(text_buffer *page, const tn_job *job) {
    const history *past = &job->history;
    text_table rows = {"lrr"};
    add_figure_rows(&rows, job, true);
    const tn_inspection *first = past->before.structure, *last = past->after.structure;
    if (first && last)
        TABLE_ROW(&rows, "Parameters", as_count(first->parameters).text,
                  as_count(last->parameters).text);
    buffer_add(page, "<div><h2>Before and after</h2>");
    table_open(page, rows.columns, (const char *const[]){"", "Before", "After"});
    page->failed |= rows.cells.failed;
    for (const char *at = rows.cells.text;
         !page->failed && at < rows.cells.text + rows.cells.length;) {
        const char *cells[3];
        for (size_t i = 0; i < COUNT_OF(cells); i++, at += strlen(at) + 1)
            cells[i] = at;
        table_add_row(page, rows.columns, cells);
    }
    table_close(page);
    free(rows.cells.text);
    html_element(page, "p", "", as_verdict(job).text);
    buffer_add(page, "</div>\n");
}

static void add_gains(text_buffer *page, const tn_job *job) {
    gain gains[GAIN_PLACES];
    gain_describe(job, gains);
    buffer_add(page, "<div><h2>Where the gain shows</h2><dl>");
    for (size_t i = 0; i < GAIN_PLACES; i++) {
        html_element(page, "dt", "", gains[i].place);
        html_element(page, "dd", "", gains[i].what.text);
    }
    buffer_add(page, "</dl></div>\n");
}

void section_summary(text_buffer *page, const tn_job *job) {
    add_cards(page, job);
    buffer_add(page, "<section class='columns'>");
    add_figures(page, job);
    if (job->kind != JOB_TRAIN)
        add_gains(page, job);
    buffer_add(page, "</section>\n");
}
