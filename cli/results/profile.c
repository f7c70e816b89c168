#include "results/profile.h"
#include "system/memory.h"
#include "terminal/print.h"
#include <stdlib.h>
#include <string.h>

static const char *const PHASES[] = {"forward", "backward", "update"};

static double step_ms(double seconds, size_t steps) {
    return 1000 * seconds / (double)steps;
}

void profile_put(json_t *result, const tn_profile *profile, size_t steps) {
    put_number(result, "float_peak_macs", profile->float_peak);
    put_number(result, "integer_peak_macs", profile->integer_peak);
    json_t *list = put_array(result, "profile");
    for (size_t i = 0; i < profile->kernel_count; i++) {
        const tn_kernel_time *time = profile->kernels[i];
        json_t *row = append_object(list);
        put_text(row, "layer", time->layer);
        put_text(row, "op_type", time->op_type);
        put_text(row, "phase", PHASES[time->phase]);
        put_text(row, "kernel", time->kernel);
        put_number(row, "ms", step_ms(time->seconds, steps));
        put_number(row, "min_ms", 1000 * time->least_seconds);
        put_count(row, "macs", time->macs);
        put_count(row, "bytes", time->bytes);
        put_number(row, "share_of_peak", time->share_of_peak);
    }
}

static void print_layers(const tn_profile *profile, size_t steps, double total) {
    text_table rows = {"llllrrrr"};
    TABLE_ROW(&rows, "Layer", "Operator", "Phase", "Kernel", "ms", "Of the time", "Of the peak",
              "GB/s");
    for (size_t i = 0; i < profile->kernel_count; i++) {
        const tn_kernel_time *time = profile->kernels[i];
        bool moves = time->bytes && time->least_seconds > 0;
        TABLE_ROW(&rows, time->layer, time->op_type, PHASES[time->phase], time->kernel,
                  phrase_format("%.3f", step_ms(time->seconds, steps)).text,
                  as_percent(time->seconds / total).text,
                  time->macs ? as_percent(time->share_of_peak).text : "",
                  moves
                      ? phrase_format("%.1f", 1e-9 * (double)time->bytes / time->least_seconds).text
                      : "");
    }
    table_print(&rows);
}

static int by_time(const void *a, const void *b) {
    double x = ((const tn_kernel_time *)a)->seconds, y = ((const tn_kernel_time *)b)->seconds;
    return (x < y) - (x > y);
}

static void print_kernels(const tn_profile *profile, size_t steps, double total) {
    tn_kernel_time *sums = reallocate(NULL, profile->kernel_count + 1, sizeof *sums);
    size_t count = 0;
    for (size_t i = 0; i < profile->kernel_count; i++) {
        const tn_kernel_time *time = profile->kernels[i];
        size_t k = 0;
        while (k < count && strcmp(sums[k].kernel, time->kernel) != 0)
            k++;
        if (k == count)
            sums[count++] = *time;
        else
            sums[k].seconds += time->seconds;
    }
    qsort(sums, count, sizeof *sums, by_time);
    text_table rows = {"lrr"};
    TABLE_ROW(&rows, "Kernel", "ms", "Of the time");
    for (size_t k = 0; k < count; k++)
        TABLE_ROW(&rows, sums[k].kernel,
                  phrase_format("%.3f", step_ms(sums[k].seconds, steps)).text,
                  as_percent(sums[k].seconds / total).text);
    table_print(&rows);
    free(sums);
}

void profile_print(const tn_profile *profile, size_t steps) {
    double total = 1e-12; /* Never 0, to divide by. */
    for (size_t i = 0; i < profile->kernel_count; i++)
        total += profile->kernels[i]->seconds;
    print_layers(profile, steps, total);
    print_gap();
    print_kernels(profile, steps, total);
    print_gap();
    print_line("The peak is %.1f billion multiply-adds a second in floats, and %.1f in integers.",
               1e-9 * profile->float_peak, 1e-9 * profile->integer_peak);
    print_gap();
}
