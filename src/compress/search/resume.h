/* A search's checkpoint: its course, its trials, and the best and the base model as ONNX files. */
#ifndef SEARCH_RESUME_H
#define SEARCH_RESUME_H

#include "compress/search/search.h"

/* Between two trials: notes that the search could go on from here, and keeps a checkpoint if the
 * options ask for one after each. */
void search_settle(search *s);
/* As of the last such place, if the options name a file. A failure is only warned of. */
void search_keep_checkpoint(search *s);

/* After the original's trial. With no file there, the search starts afresh. */
tn_status search_resume(search *s);

#endif
