/* What `predict` prints. It is printed as it comes, so memory does not grow with the samples. */
#ifndef CLI_RESULTS_PREDICTIONS_H
#define CLI_RESULTS_PREDICTIONS_H

#include "results/ranking.h"

typedef enum listing_form {
    LISTING_NONE,
    LISTING_TABLE,
    LISTING_JSON
} listing_form;

/* Start with only the first five fields set. */
typedef struct listing {
    listing_form form;
    const tn_model *model;
    const tn_classes *names;
    size_t top;          /* How many classes to show for each sample. */
    bool with_outputs;   /* In JSON. */
    ranking order;       /* Of the main output. */
    size_t sample_count; /* Listed so far. */

    /* The lines of a table wait for a page to fill, so that their columns align. */
    struct line *page;
    size_t line_count, capacity;
    size_t input_width, class_width;
    bool shows_classes, shows_values;
} listing;

/* Lists `rows` samples of the loader's last batch, from `first` on. Each output has a row for each.
 */
void listing_add(listing *list, const tn_batch *outputs, const tn_loader *loader, size_t first,
                 size_t rows);
/* Without this, the JSON object stays open, so that no parser takes a part for the whole. `path`
 * is that of the file that was written, or NULL. */
void listing_finish(listing *list, size_t skipped, const char *path);
void listing_free(listing *list);

#endif
