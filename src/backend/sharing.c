#include "backend/sharing.h"

#include <string.h>

/* Guards all rings, since each clone may belong to another thread. */
static lock rings;

__attribute__((constructor)) static void make_lock(void) {
    lock_init(&rings);
}

void sharing_join(parameter *p, parameter *source) {
    p->spare = (float *)p->values;
    p->values = source->values;
    lock_take(&rings);
    p->next_sharer = source->next_sharer ? source->next_sharer : source;
    source->next_sharer = p;
    lock_give(&rings);
}

/* Gives the spare that the ring no longer needs. */
static float *unlink_sharer(parameter *p) {
    parameter *before = p->next_sharer;
    while (before->next_sharer != p)
        before = before->next_sharer;
    before->next_sharer = p->next_sharer == before ? NULL : p->next_sharer;
    parameter *giver = p->spare ? p : before;
    float *spare = giver->spare;
    giver->spare = NULL;
    p->next_sharer = NULL;
    return spare;
}

void sharing_leave(parameter *p, bool keeps_values) {
    lock_take(&rings);
    if (p->next_sharer) {
        float *own = unlink_sharer(p);
        if (keeps_values)
            memcpy(own, p->values, p->info.survivors * sizeof *own);
        p->values = own;
    }
    lock_give(&rings);
}
