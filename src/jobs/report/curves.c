/* The sections that are charts. */
#include "jobs/report/chart.h"
#include "jobs/report/sections.h"
#include "jobs/splits.h"
#include <math.h>

static phrase spell_share(double share) {
    return phrase_format("%.4g%%", 100 * share);
}

static phrase spell_number(double number) {
    bool is_large_count = number >= 1000 && number < 1e15;
    return is_large_count ? as_count((uint64_t)llround(number)) : phrase_format("%.4g", number);
}

static phrase spell_bytes(double bytes) {
    return as_bytes((uint64_t)llround(bytes));
}

static phrase spell_factor(double factor) {
    return phrase_format("%.3g×", factor);
}

/* The figure that says best how good a model is. */
typedef struct quality {
    const char *name;
    double value;
    phrase (*spell)(double value);
} quality;

static quality quality_of(const tn_metrics *metrics) {
    if (!isnan(metrics->accuracy))
        return (quality){"Accuracy", metrics->accuracy, spell_share};
    if (!isnan(metrics->root_mean_squared_error))
        return (quality){"Error (RMS)", metrics->root_mean_squared_error, spell_number};
    return (quality){"Loss", metrics->loss, spell_number};
}

static chart_axis axis_of(quality measure) {
    return (chart_axis){.spell = measure.spell, .least_span = 0.02 * fabs(measure.value)};
}

static void draw_sizes(text_buffer *page, const attempt *all, size_t count, bool is_search) {
    bool by_speed = all[0].speedup > 0;
    quality measure = quality_of(&all[0].metrics);
    phrase title = phrase_format("%s against %s", measure.name, by_speed ? "speed" : "size");
    chart c = {title.text,
               1,
               {by_speed ? "Estimated speed in ONNX Runtime" : "File size",
                by_speed ? spell_factor : spell_bytes, is_search},
               axis_of(measure),
               {{"Original", "grey", .dots = true},
                {"Beyond the budget", "orange hollow", .dots = true},
                {"Within it", "blue", .dots = true},
                {"Written", "green", .dots = true}}};
    static const size_t series_of[] = {
        [ATTEMPT_REJECTED] = 1, [ATTEMPT_CONTROL] = 1, [ATTEMPT_KEPT] = 2, [ATTEMPT_CHOSEN] = 3};
    for (const attempt *a = all; a < all + count; a++)
        chart_add_point(&c, a == all ? 0 : series_of[a->kind],
                        by_speed ? a->speedup : (double)a->bytes, quality_of(&a->metrics).value,
                        a->label.text);
    chart_draw(page, &c);
}

/* It is cut off where the drops are far beyond the budget. */
static void draw_path(text_buffer *page, const history *past) {
    const attempt *all = past->attempts;
    bool by_speed = all[0].speedup > 0;
    chart c = {by_speed ? "Drop against speed" : "Drop against size",
               1,
               {by_speed ? "Estimated speed in ONNX Runtime" : "File size",
                by_speed ? spell_factor : spell_bytes, true},
               {"Points, with the margin", spell_number},
               {{"Budget", "grey", .line = true},
                {"Estimated, without training", "blue", .line = true},
                {"Beyond the budget", "orange hollow", .dots = true},
                {"Within it", "blue", .dots = true},
                {"Written", "green", .dots = true}}};
    static const size_t series_of[] = {
        [ATTEMPT_REJECTED] = 2, [ATTEMPT_KEPT] = 3, [ATTEMPT_CHOSEN] = 4};
    double least = INFINITY, most = 0, highest = 5 * past->max_drop;
    for (const attempt *a = all; a < all + past->attempt_count; a++) {
        double x = by_speed ? a->speedup : (double)a->bytes;
        chart_add_point(&c, series_of[a->kind], x, a->drop, a->label.text);
        least = fmin(least, x);
        most = fmax(most, x);
        highest = fmax(highest, a->drop);
    }
    for (const tn_path_point *p = past->path; p < past->path + past->path_count; p++)
        if (p->drop <= highest)
            chart_add_point(&c, 1, by_speed ? p->speedup : (double)p->bytes, p->drop, NULL);
    chart_add_point(&c, 0, least, past->max_drop, NULL);
    chart_add_point(&c, 0, most, past->max_drop, NULL);
    chart_draw(page, &c);
}

static void draw_lottery(text_buffer *page, const attempt *all, size_t count) {
    quality measure = quality_of(&all[0].metrics);
    phrase title = phrase_format("%s against the weights that remain", measure.name);
    chart c = {title.text,
               1,
               {"Weights that remain", spell_share, true, true},
               axis_of(measure),
               {{"Dense network", "grey", .line = true},
                {"Control", "orange hollow", true, true},
                {"Ticket", "blue", true, true}}};
    chart_add_point(&c, 0, all[0].remaining, measure.value, NULL);
    chart_add_point(&c, 0, all[count - 1].remaining, measure.value, NULL);
    for (const attempt *a = all; a < all + count; a++)
        chart_add_point(&c, a->kind == ATTEMPT_CONTROL ? 1 : 2, a->remaining,
                        quality_of(&a->metrics).value, a->label.text);
    chart_draw(page, &c);
}

static void list_attempts(text_buffer *page, const attempt *all, size_t count, bool is_search) {
    static const char *const verdicts[] = {[ATTEMPT_KEPT] = "within the budget",
                                           [ATTEMPT_REJECTED] = "beyond it",
                                           [ATTEMPT_CONTROL] = "",
                                           [ATTEMPT_CHOSEN] = "written"};
    const char *columns = is_search ? "lrrrr" : "lrrr";
    bool by_speed = all[0].speedup > 0;
    bool by_drop = is_search && isnan(quality_of(&all[0].metrics).value);
    table_open(
        page, columns,
        (const char *const[]){"Model", "Weights left", by_speed ? "Speed" : "File",
                              by_drop ? "Drop with margin" : quality_of(&all[0].metrics).name, ""});
    for (const attempt *a = all; a < all + count; a++) {
        quality measure = quality_of(&a->metrics);
        phrase figure = by_drop                        ? phrase_format("%.2f", a->drop)
                        : measure.spell == spell_share ? as_percent(measure.value)
                                                       : spell_number(measure.value);
        phrase cost = by_speed ? spell_factor(a->speedup) : as_bytes(a->bytes);
        bool is_passed_over = a == all && a->kind != ATTEMPT_CHOSEN;
        table_add_row(page, columns,
                      (const char *const[]){a->label.text, as_percent(a->remaining).text, cost.text,
                                            figure.text, is_passed_over ? "" : verdicts[a->kind]});
    }
    table_close(page);
}

/* A command that makes one model has only its two ends to show. */
static void draw_ends(text_buffer *page, const history *past) {
    const figures *before = &past->before.figures, *after = &past->after.figures;
    if (isnan(after->metrics.loss) || !before->bytes || !after->bytes ||
        fabs((double)after->bytes - (double)before->bytes) < 0.05 * (double)before->bytes)
        return;
    attempt ends[] = {{{"Original"}, ATTEMPT_KEPT, before->metrics, before->bytes},
                      {{"Written"}, ATTEMPT_CHOSEN, after->metrics, after->bytes}};
    buffer_add(page, "<section><h2>What was tried</h2>");
    draw_sizes(page, ends, COUNT_OF(ends), false);
    buffer_add(page, "</section>\n");
}

void section_attempts(text_buffer *page, const tn_job *job) {
    const history *past = &job->history;
    if (!past->attempt_count) {
        draw_ends(page, past);
        return;
    }
    bool is_search = job->kind != JOB_LOTTERY;
    buffer_add(page, "<section><h2>%s</h2>", is_search ? "What was tried" : "Lottery tickets");
    if (is_search)
        draw_path(page, past);
    if (is_search)
        draw_sizes(page, past->attempts, past->attempt_count, true);
    else
        draw_lottery(page, past->attempts, past->attempt_count);
    list_attempts(page, past->attempts, past->attempt_count, is_search);
    buffer_add(page, "<p>Scored on the %s split.</p></section>\n",
               split_word(is_search ? TN_SPLIT_VALIDATION : job->scored_split));
}

static chart over_steps(const char *title, phrase (*spell)(double), int per_row) {
    return (chart){title,
                   per_row,
                   {"Step", spell_number},
                   {.spell = spell},
                   {{"Training", "blue", .line = true}, {"Validation", "orange", true, true}}};
}

void section_training(text_buffer *page, const history *past) {
    if (!past->training.count)
        return;
    const moment *last = &past->training.points[past->training.count - 1];
    bool prunes = last->sparsity > 0;
    int per_row = prunes && !isnan(last->accuracy) ? 3 : 2;
    chart loss = over_steps("Loss", spell_number, per_row);
    chart accuracy = over_steps("Accuracy", spell_share, per_row);
    chart sparsity = over_steps("Sparsity", spell_share, per_row);
    const curve *curves[] = {&past->training, &past->validation};
    for (size_t i = 0; i < COUNT_OF(curves); i++) {
        for (const moment *m = curves[i]->points; m < curves[i]->points + curves[i]->count; m++) {
            chart_add_point(&loss, i, m->step, m->loss, NULL);
            chart_add_point(&accuracy, i, m->step, m->accuracy, NULL);
            chart_add_point(&sparsity, i, m->step, prunes ? m->sparsity : NAN, NULL);
        }
    }
    buffer_add(page, "<section><h2>Training</h2><div class='columns'>");
    chart_draw(page, &loss);
    chart_draw(page, &accuracy);
    chart_draw(page, &sparsity);
    buffer_add(page, "</div>");
    if (past->resumed_steps)
        buffer_add(page, "<p>The run was resumed after %s, which the curves leave out.</p>",
                   as_count_of(past->resumed_steps, "step").text);
    buffer_add(page, "</section>\n");
}
