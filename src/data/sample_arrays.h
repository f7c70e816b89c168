/* Samples that are an array each, and so may differ in shape, as clips of sound do. They become one
 * stored_array with `samples`. */
#ifndef DATA_SAMPLE_ARRAYS_H
#define DATA_SAMPLE_ARRAYS_H

#include "data/folder.h"
#include "data/source.h"

/* Joins a source's arrays if they are numbered, as np.savez(path, *clips) has them. */
tn_status gather_numbered_arrays(const reading *r, source *s);

/* Makes the folder the unsplit source if its .npy files are samples, and not the inputs and labels
 * of splits. Only their headers are read. */
tn_status read_sample_files(reading *r, const char *path, const folder_listing *listing);

/* Copies all elements of one of those `samples`. */
tn_status sample_array_read(const stored_array *one, void *to);

/* The one input that photos or such arrays feed, or NULL. Beside it a model may take masks of the
 * parts that are no padding, which are then all ones. */
const tn_port *sole_data_input(const tn_model *model);

#endif
