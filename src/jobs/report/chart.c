#include "jobs/report/chart.h"

#include "base/memory.h"
#include <math.h>

enum {
    PAGE_WIDTH = 940,
    GAP = 28,
    WIDE_HEIGHT = 320,
    NARROW_HEIGHT = 210,
    LEFT = 58,
    RIGHT = 14,
    TOP = 10,
    BOTTOM = 40,
    MOST_TICKS = 16,
    MOST_LARGE_DOTS = 24
};
static const double PADDING = 0.05; /* Of the range, at each end. */
static const double LARGEST = 1e100;

/* An axis with its range, in decades if it is logarithmic, and its ends in pixels. */
typedef struct ruler {
    const chart_axis *axis;
    double low, high, from, to;
    double ticks[MOST_TICKS];
    size_t tick_count;
} ruler;

static bool can_show(const chart_axis *axis, double value) {
    return fabs(value) < LARGEST && (!axis->logarithmic || value > 0);
}

void chart_add_point(chart *c, size_t series, double x, double y, const char *label) {
    if (!can_show(&c->x, x) || !can_show(&c->y, y))
        return;
    chart_series *s = &c->series[series];
    if (mem_reserve(&s->points, &s->capacity, s->count + 1, sizeof *s->points) == TN_OK)
        s->points[s->count++] = (chart_point){x, y, label};
}

static double measure(const ruler *r, double value) {
    return r->axis->logarithmic ? log10(value) : value;
}

static double place(const ruler *r, double value) {
    double share = (measure(r, value) - r->low) / (r->high - r->low);
    return r->from + (r->axis->reversed ? 1 - share : share) * (r->to - r->from);
}

static void widen(ruler *r, double value) {
    r->low = fmin(r->low, measure(r, value));
    r->high = fmax(r->high, measure(r, value));
}

static void add_tick(ruler *r, double value) {
    if (r->tick_count < MOST_TICKS && measure(r, value) >= r->low && measure(r, value) <= r->high)
        r->ticks[r->tick_count++] = value;
}

/* At multiples of 1, 2 or 5 times a power of ten. */
static void space_evenly(ruler *r, double low, double high, double wanted) {
    double rough = (high - low) / wanted, unit = pow(10, floor(log10(rough)));
    double step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : rough > unit ? 2 : 1);
    double first = ceil(low / step);
    for (int i = 0; i < MOST_TICKS; i++)
        add_tick(r, (first + i) * step + 0.0); /* The sum turns -0 into 0. */
}

static void settle(ruler *r, double wanted_ticks) {
    r->low = fmin(r->low, fmax(r->high - r->axis->least_span, fmin(r->low, 0)));
    double span = r->high - r->low;
    double padding =
        span > 1e-9 * fabs(r->high) ? PADDING * span : fmax(0.01 * fabs(r->high), 0.01);
    r->low -= padding;
    r->high += padding;
    if (!r->axis->logarithmic) {
        space_evenly(r, r->low, r->high, wanted_ticks);
    } else if (span < 0.7) {
        space_evenly(r, pow(10, r->low), pow(10, r->high), wanted_ticks);
    } else {
        for (int decade = (int)floor(r->low); decade <= (int)r->high; decade++) {
            add_tick(r, pow(10, decade));
            if (3 * span <= wanted_ticks + 1) {
                add_tick(r, 2 * pow(10, decade));
                add_tick(r, 5 * pow(10, decade));
            }
        }
    }
}

static void draw_label(text_buffer *page, const char *anchor, double x, double y,
                       const char *text) {
    phrase attributes = phrase_format(" x='%.1f' y='%.1f' text-anchor='%s'", x, y, anchor);
    html_element(page, "text", attributes.text, text);
}

static void draw_axes(text_buffer *page, const ruler *x, const ruler *y) {
    for (size_t i = 0; i < y->tick_count; i++) {
        double at = place(y, y->ticks[i]);
        buffer_add(page, "<path class='rule' d='M%.0f %.1fH%.0f'/>", x->from, at, x->to);
        draw_label(page, "end", x->from - 7, at + 4, y->axis->spell(y->ticks[i]).text);
    }
    buffer_add(page, "<path class='axis' d='M%.0f %.0fH%.0f'/>", x->from, y->from, x->to);
    for (size_t i = 0; i < x->tick_count; i++) {
        double at = place(x, x->ticks[i]);
        buffer_add(page, "<path class='axis' d='M%.1f %.0fv4'/>", at, y->from);
        draw_label(page, "middle", at, y->from + 18, x->axis->spell(x->ticks[i]).text);
    }
    draw_label(page, "middle", (x->from + x->to) / 2, y->from + BOTTOM - 4, x->axis->title);
}

static void draw_series(text_buffer *page, const chart_series *s, const ruler *x, const ruler *y) {
    buffer_add(page, "<g class='%s'>", s->style);
    if (s->line && s->count > 1) {
        buffer_add(page, "<polyline points='");
        for (const chart_point *p = s->points; p < s->points + s->count; p++)
            buffer_add(page, "%.1f,%.1f ", place(x, p->x), place(y, p->y));
        buffer_add(page, "'/>");
    }
    for (size_t i = 0; (s->dots || s->count == 1) && i < s->count; i++) {
        const chart_point *p = &s->points[i];
        buffer_add(page, "<circle cx='%.1f' cy='%.1f' r='%d'>", place(x, p->x), place(y, p->y),
                   !s->line                     ? 6
                   : s->count > MOST_LARGE_DOTS ? 1
                                                : 3);
        if (p->label)
            html_element(page, "title", "", p->label);
        buffer_add(page, "</circle>");
    }
    buffer_add(page, "</g>");
}

static void draw(text_buffer *page, const chart *c, bool has_legend) {
    bool is_wide = c->per_row == 1;
    int width = (PAGE_WIDTH + GAP) / c->per_row - GAP;
    int height = is_wide ? WIDE_HEIGHT : NARROW_HEIGHT;
    ruler x = {&c->x, INFINITY, -INFINITY, LEFT, width - RIGHT};
    ruler y = {&c->y, INFINITY, -INFINITY, height - BOTTOM, TOP};
    buffer_add(page, "<figure%s><figcaption>", is_wide ? " class='wide'" : "");
    html_element(page, "b", "", c->title);
    for (const chart_series *s = c->series; s < c->series + MOST_SERIES; s++) {
        if (s->count && has_legend)
            html_element(page, "span", phrase_format(" class='key %s'", s->style).text, s->name);
        for (size_t i = 0; i < s->count; i++) {
            widen(&x, s->points[i].x);
            widen(&y, s->points[i].y);
        }
    }
    settle(&x, is_wide ? 10 : 5);
    settle(&y, 6);
    buffer_add(page, "</figcaption><div><svg viewBox='0 0 %d %d' role='img' aria-label='", width,
               height);
    html_text(page, c->title);
    buffer_add(page, "'>");
    draw_axes(page, &x, &y);
    for (const chart_series *s = c->series; s < c->series + MOST_SERIES; s++)
        if (s->count)
            draw_series(page, s, &x, &y);
    buffer_add(page, "</svg></div></figure>\n");
}

void chart_draw(text_buffer *page, chart *c) {
    size_t shown = 0;
    for (size_t i = 0; i < MOST_SERIES; i++)
        shown += c->series[i].count > 0;
    if (shown)
        draw(page, c, shown > 1);
    for (size_t i = 0; i < MOST_SERIES; i++)
        mem_free(c->series[i].points);
}
