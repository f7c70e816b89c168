/* Elements that a lowering must know, such as a shape, a count or a condition, where the data
 * decides them. The program is then good only for inputs that give the same. */
#ifndef IR_ELEMENTS_H
#define IR_ELEMENTS_H

#include "ir/builder.h"

enum {
    MOST_ASKED_ELEMENTS = 4096
};

/* Whoever has the data: see plan/planner.c. */
typedef struct element_source {
    /* What it gives must last until it is called again. */
    const void *(*compute)(struct element_source *self, builder *b, const value *v);
} element_source;

/* The elements of any value, which is a constant from then on. `what` names it in errors. Where
 * there is no data, each element is taken to be `guess`. */
const void *build_elements(builder *b, const value *v, const char *what, double guess);
/* The same for one integer or bool. */
int64_t build_count(builder *b, const value *v, const char *what, int64_t guess);

/* Parts a value from its producer, which gets an output that nothing reads in its place. */
void build_detach(builder *b, value *v);

#endif
