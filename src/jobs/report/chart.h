/* Line and scatter charts, as inline SVG that takes its colours from the page's style. */
#ifndef JOBS_REPORT_CHART_H
#define JOBS_REPORT_CHART_H

#include "jobs/report/html.h"

enum {
    MOST_SERIES = 5
};

typedef struct chart_axis {
    const char *title;
    phrase (*spell)(double value);
    bool logarithmic, reversed;
    double least_span; /* Reached downwards, so that a trifle does not fill the chart. */
} chart_axis;

typedef struct chart_point {
    double x, y;
    const char *label; /* Shown when the pointer rests on its dot; may be NULL. */
} chart_point;

typedef struct chart_series {
    const char *name;
    const char *style; /* A class of the page's style. */
    bool line, dots;
    chart_point *points;
    size_t count, capacity;
} chart_series;

typedef struct chart {
    const char *title;
    int per_row; /* How many charts share the width of the page. */
    chart_axis x, y;
    chart_series series[MOST_SERIES];
} chart;

/* Leaves out a point that the axes cannot show, such as a NaN. `label` must last. */
void chart_add_point(chart *c, size_t series, double x, double y, const char *label);
/* Draws the chart, unless it has no points, and frees them. */
void chart_draw(text_buffer *page, chart *c);

#endif
