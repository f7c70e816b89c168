/* The public profile: each kernel's time, and its share of the processor's peak. */
/* Profiles a model: the time that each kernel takes, and its share of the processor's peak. */
#include <thinnet/profile.h>

#include "backend/timesheet.h"
#include "base/memory.h"
#include "model/model.h"

typedef struct profile {
    tn_profile result; /* First, so that the two share an address. */
    timesheet *sheet;
    const tn_kernel_time *kernels[];
} profile;

tn_status tn_model_begin_profile(tn_model *model) {
    REQUIRE_ARGUMENT(model);
    timesheet_free(model->backend->timesheet);
    return timesheet_new(&model->backend->timesheet, model->backend->threads);
}

static void publish(profile *p, backend *device) {
    tn_profile *result = &p->result;
    device->enter(device);
    result->float_peak = device->measure_peak(device, false);
    result->integer_peak = device->measure_peak(device, true);
    device->leave(device);
    for (size_t i = 0; i < p->sheet->count; i++) {
        tn_kernel_time *time = &p->sheet->entries[i].time;
        double peak = p->sheet->entries[i].integers ? result->integer_peak : result->float_peak;
        if (time->least_seconds > 0)
            time->share_of_peak = (double)time->macs / time->least_seconds / peak;
        p->kernels[result->kernel_count++] = time;
    }
    if (p->sheet->update.calls)
        p->kernels[result->kernel_count++] = &p->sheet->update;
    result->kernels = p->kernels;
}

tn_status tn_model_end_profile(tn_profile **out, tn_model *model) {
    REQUIRE_ARGUMENT(out);
    *out = NULL;
    REQUIRE_ARGUMENT(model);
    timesheet *sheet = model->backend->timesheet;
    if (!sheet)
        return FAIL(TN_ERROR_ARGUMENT, "%s: there is no profile to end; call %s first",
                    model->label, "tn_model_begin_profile()");
    profile *p = mem_alloc(1, sizeof *p + (sheet->count + 1) * sizeof *p->kernels);
    if (!p)
        return TN_ERROR_MEMORY;
    p->sheet = sheet;
    model->backend->timesheet = NULL;
    publish(p, model->backend);
    *out = &p->result;
    return TN_OK;
}

void tn_profile_free(tn_profile *result) {
    if (result)
        timesheet_free(((profile *)result)->sheet);
    mem_free(result);
}
