#include "terminal/progress.h"

#include "system/clock.h"
#include <string.h>

static const double BAR_INTERVAL = 0.1, LINE_INTERVAL = 10;
enum {
    LONGEST_BAR = 30
};

progress progress_start(uint64_t total) {
    double now = seconds_now();
    return (progress){MAX(total, 1), console_status_width(), now, now};
}

bool progress_is_due(const progress *bar) {
    return seconds_now() - bar->shown >= (bar->width ? BAR_INTERVAL : LINE_INTERVAL);
}

static void draw(int width, double share, const char *label, const char *figures) {
    int room = width - (int)(strlen(label) + strlen(figures) + strlen(" [] "));
    int length = MAX(MIN(room, LONGEST_BAR), 0);
    char cells[LONGEST_BAR + 1] = "";
    for (int i = 0; i < length; i++)
        cells[i] = i < (int)(share * length) ? '=' : ' ';
    phrase line = length ? phrase_format("%s [%s] %s", label, cells, figures)
                         : phrase_format("%s %s", label, figures);
    console_status(phrase_format("%.*s", width, line.text).text);
}

void progress_show(progress *bar, uint64_t done, const char *label, const char *detail) {
    bar->shown = seconds_now();
    double share = (double)MIN(MAX(done, 1), bar->total) / (double)bar->total;
    double left = (bar->shown - bar->started) * (1 - share) / share;
    phrase figures = phrase_format("%3d%%  %s%s%s left", (int)(100 * share), detail,
                                   *detail ? "  " : "", as_duration(left).text);
    if (!bar->width) {
        console_note("%s %s", label, figures.text);
        return;
    }
    bar->width = MAX(console_status_width(), 1); /* The window may have been resized. */
    draw(bar->width, share, label, figures.text);
}

void progress_finish(void) {
    console_status("");
}
