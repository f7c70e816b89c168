/* Lists of layers in a summary. */
#ifndef JOBS_FINDINGS_H
#define JOBS_FINDINGS_H

#include "model/model.h"
#include "text/table.h"

/* As buffer_add_findings(), under the names that the model's author gave them. */
void buffer_add_layers(text_buffer *b, const tn_model *model, const char *heading,
                       const tn_finding *const *findings, size_t count);

#endif
