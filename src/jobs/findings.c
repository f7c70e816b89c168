#include "jobs/findings.h"

#include "model/modules.h"

enum {
    MOST_RENAMED = 1024 /* Finding each takes a pass over the parameters, and few are shown. */
};

void buffer_add_layers(text_buffer *b, const tn_model *model, const char *heading,
                       const tn_finding *const *findings, size_t count) {
    region memory = {0};
    tn_finding *renamed = region_alloc(&memory, count, sizeof *renamed);
    const tn_finding **shown = renamed ? region_alloc(&memory, count, sizeof *shown) : NULL;
    for (size_t i = 0; shown && i < count; i++) {
        renamed[i] = *findings[i];
        if (i < MOST_RENAMED)
            renamed[i].name = readable_name(model, findings[i]->name);
        shown[i] = &renamed[i];
    }
    b->failed |= !shown;
    buffer_add_findings(b, heading, shown, shown ? count : 0);
    region_release(&memory);
}
