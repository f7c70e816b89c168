#include "backend/timesheet.h"

#include <string.h>
#include <time.h>

#include "base/checked.h"
#include "base/memory.h"

tn_status timesheet_new(timesheet **out, int threads) {
    *out = mem_alloc(1, sizeof **out);
    if (!*out)
        return TN_ERROR_MEMORY;
    (*out)->threads = threads;
    (*out)->update =
        (tn_kernel_time){.layer = "", .op_type = "", .kernel = "update", .phase = TN_PHASE_UPDATE};
    return TN_OK;
}

void timesheet_free(timesheet *sheet) {
    if (!sheet)
        return;
    region_release(&sheet->names);
    mem_free(sheet->entries);
    mem_free(sheet);
}

double work_clock(int threads) {
    struct timespec now = {0};
    clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

timesheet_entry timesheet_describe(size_t position, const instruction *what, const char *kernel) {
    static const tn_phase phases[STAGE_COUNT] = {TN_PHASE_FORWARD, TN_PHASE_BACKWARD,
                                                 TN_PHASE_UPDATE};
    const primitive *kind = what->primitive;
    tn_kernel_time time = {.layer = what->origin ? what->origin->name : "",
                           .op_type = what->origin ? what->origin->op_type : "",
                           .kernel = kernel,
                           .phase = phases[what->stage],
                           .macs = kind->multiply_adds ? kind->multiply_adds(what) : 0};
    for (int i = 0; i < what->input_count; i++)
        time.bytes += what->inputs[i] ? value_bytes(what->inputs[i]) : 0;
    for (int i = 0; i < what->output_count; i++)
        time.bytes += value_bytes(what->outputs[i]);
    const value *x = what->inputs[0];
    return (timesheet_entry){time, position, time.macs && x && x->dtype == TN_UINT8};
}

static bool is_same(const timesheet_entry *a, const timesheet_entry *b) {
    return a->position == b->position && a->time.kernel == b->time.kernel &&
           a->time.phase == b->time.phase && a->time.macs == b->time.macs &&
           a->time.bytes == b->time.bytes && strcmp(a->time.layer, b->time.layer) == 0;
}

/* Sets `last` to the entry, which is most often the next one. */
static tn_status seek(timesheet *sheet, timesheet_entry wanted) {
    for (size_t tried = 0; tried < sheet->count; tried++) {
        sheet->last = (sheet->last + 1) % sheet->count;
        if (is_same(&sheet->entries[sheet->last], &wanted))
            return TN_OK;
    }
    TRY(mem_reserve(&sheet->entries, &sheet->capacity, sheet->count + 1, sizeof wanted));
    wanted.time.layer = region_copy_text(&sheet->names, wanted.time.layer);
    wanted.time.op_type = region_copy_text(&sheet->names, wanted.time.op_type);
    if (!wanted.time.layer || !wanted.time.op_type)
        return TN_ERROR_MEMORY;
    sheet->last = sheet->count++;
    sheet->entries[sheet->last] = wanted;
    return TN_OK;
}

static void add_call(tn_kernel_time *time, double seconds) {
    time->least_seconds = time->calls++ ? MIN(time->least_seconds, seconds) : seconds;
    time->seconds += seconds;
}

tn_status timesheet_add(timesheet *sheet, const timesheet_entry *what, double seconds) {
    TRY(seek(sheet, *what));
    add_call(&sheet->entries[sheet->last].time, seconds);
    return TN_OK;
}

void timesheet_add_update(timesheet *sheet, double start) {
    add_call(&sheet->update, timesheet_clock(sheet) - start);
}
