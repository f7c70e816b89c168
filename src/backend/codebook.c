#include "backend/codebook.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"

typedef struct cluster_sum {
    double gradient, members;
} cluster_sum;

size_t codebook_sets(const parameter *p, int axis) {
    return axis == WHOLE_TENSOR ? 1 : (size_t)p->info.shape.dims[axis];
}

/* Tells the set of each survivor. */
typedef struct set_finder {
    const uint32_t *positions;
    uint32_t run, sets;
} set_finder;

static set_finder find_sets(const parameter *p, int axis) {
    const tn_shape *shape = &p->info.shape;
    return (set_finder){p->positions, (uint32_t)shape_product(shape, axis + 1, shape->rank),
                        (uint32_t)codebook_sets(p, axis)};
}

static size_t set_of(const set_finder *finder, size_t survivor) {
    if (finder->sets == 1)
        return 0;
    uint32_t position = finder->positions ? finder->positions[survivor] : (uint32_t)survivor;
    return position / finder->run % finder->sets;
}

/* How many of the ascending items are at most `x`. */
static size_t count_up_to(const float *items, size_t count, float x) {
    size_t passed = 0;
    for (; count > 1; count -= count / 2)
        passed += items[passed + count / 2 - 1] <= x ? count / 2 : 0;
    return passed + (count && items[passed] <= x);
}

void codebook_drop_state(codebook *book) {
    mem_free(book->state);
    book->state = NULL;
    book->state_slots = 0;
}

tn_status codebook_reserve_state(codebook *book, int slots) {
    if (book->state && book->state_slots == slots)
        return TN_OK;
    codebook_drop_state(book);
    book->state = mem_alloc(book->count * (size_t)slots, sizeof *book->state);
    if (!book->state)
        return TN_ERROR_MEMORY;
    book->state_slots = slots;
    return TN_OK;
}

void codebook_free(codebook *book) {
    if (!book)
        return;
    void *arrays[] = {book->starts, book->centroids, book->bounds,   book->latent,
                      book->choice, book->sums,      book->gradient, book->state};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        mem_free(arrays[i]);
    mem_free(book);
}

tn_status codebook_new(codebook **out, const parameter *p, int axis, size_t count) {
    size_t sets = codebook_sets(p, axis), survivors = p->info.survivors;
    codebook *book = *out = mem_alloc(1, sizeof *book);
    if (!book)
        return TN_ERROR_MEMORY;
    *book = (codebook){.axis = axis,
                       .sets = sets,
                       .count = count,
                       .starts = mem_alloc(sets + 1, sizeof *book->starts),
                       .centroids = mem_alloc(count, sizeof *book->centroids),
                       .bounds = mem_alloc(count + 1, sizeof *book->bounds),
                       .latent = mem_alloc_aligned(survivors, sizeof *book->latent),
                       .choice = mem_alloc(survivors, sizeof *book->choice),
                       .sums = mem_alloc(count, sizeof *book->sums),
                       .gradient = mem_alloc(count, sizeof *book->gradient)};
    if (!book->starts || !book->centroids || !book->bounds || !book->latent || !book->choice ||
        !book->sums || !book->gradient) {
        codebook_free(book);
        *out = NULL;
        return TN_ERROR_MEMORY;
    }
    book->starts[sets] = (uint32_t)count;
    memcpy(book->latent, p->values, survivors * sizeof *book->latent);
    return TN_OK;
}

static void swap_with_previous(float *item) {
    float held = item[0];
    item[0] = item[-1];
    item[-1] = held;
}

/* Centroids seldom pass each other, so this insertion sort has little to do. */
static void order_centroids(codebook *book) {
    float *c = book->centroids;
    for (size_t set = 0; set < book->sets; set++) {
        size_t first = book->starts[set], end = book->starts[set + 1];
        for (size_t next = first + 1; next < end; next++)
            for (size_t at = next; at > first && c[at] < c[at - 1]; at--) {
                swap_with_previous(c + at);
                for (size_t slot = 0; slot < (size_t)book->state_slots; slot++)
                    swap_with_previous(book->state + slot * book->count + at);
            }
        book->bounds[first] = NAN;
        for (size_t at = first + 1; at < end; at++) {
            float middle = 0.5f * c[at - 1] + 0.5f * c[at];
            book->bounds[at] = middle > c[at - 1] ? middle : c[at];
        }
    }
    book->bounds[book->count] = NAN;
}

/* Few weights change cluster in a step, so each starts from its last. No comparison with NaN
 * holds, which keeps it within its set. */
void codebook_project(parameter *p) {
    codebook *book = p->codebook;
    order_centroids(book);
    const float *bounds = book->bounds, *centroids = book->centroids, *latent = book->latent;
    uint32_t *choice = book->choice;
    float *values = parameter_edit(p);
    for (size_t i = 0, count = p->info.survivors; i < count; i++) {
        uint32_t at = choice[i];
        while (latent[i] < bounds[at])
            at--;
        while (latent[i] >= bounds[at + 1])
            at++;
        choice[i] = at;
        values[i] = centroids[at];
    }
    book->version = p->version;
}

/* A new mask makes zero a value. It takes the place of the centroid nearest to it, whose members
 * are the first that pruning removes. */
static void make_room_for_zero(codebook *book, size_t room) {
    size_t kept = 0;
    for (size_t set = 0; set < book->sets; set++) {
        size_t first = book->starts[set], end = book->starts[set + 1], least = first;
        for (size_t at = first; at < end; at++)
            if (fabsf(book->centroids[at]) < fabsf(book->centroids[least]))
                least = at;
        book->starts[set] = (uint32_t)kept;
        for (size_t at = first; at < end; at++)
            if (at != least || end - first <= room)
                book->centroids[kept++] = book->centroids[at];
    }
    if (kept != book->count)
        codebook_drop_state(book);
    book->count = kept;
    book->starts[book->sets] = (uint32_t)kept;
}

void codebook_attach(parameter *p, codebook *book) {
    codebook_free(p->codebook);
    p->codebook = book;
    /* One centroid alone would leave nothing of the tensor. */
    if (codebook_room(p, p->info.clusters) < 2)
        p->info.clusters++;
    make_room_for_zero(book, codebook_room(p, p->info.clusters));
    order_centroids(book);
    set_finder finder = find_sets(p, book->axis);
    for (size_t i = 0; i < p->info.survivors; i++) {
        const uint32_t *start = book->starts + set_of(&finder, i);
        book->choice[i] = *start + (uint32_t)count_up_to(book->bounds + *start + 1,
                                                         start[1] - *start - 1, book->latent[i]);
    }
    codebook_project(p);
}

/* Fills a sorted row of `most` for each set. False if one overflows. */
static bool list_values(const parameter *p, int axis, size_t most, float *rows, uint32_t *used) {
    set_finder finder = find_sets(p, axis);
    for (size_t i = 0; i < p->info.survivors; i++) {
        size_t set = set_of(&finder, i);
        float *row = rows + set * most, x = p->values[i];
        size_t at = count_up_to(row, used[set], x);
        if (at && row[at - 1] == x)
            continue;
        if (used[set] == most || !isfinite(x))
            return false;
        memmove(row + at + 1, row + at, (used[set]++ - at) * sizeof *row);
        row[at] = x;
    }
    return true;
}

static tn_status book_of_rows(codebook **out, const parameter *p, int axis, size_t most,
                              const float *rows, const uint32_t *used) {
    size_t count = 0, sets = codebook_sets(p, axis);
    for (size_t set = 0; set < sets; set++)
        count += used[set];
    TRY(codebook_new(out, p, axis, count));
    uint32_t *starts = (*out)->starts;
    for (size_t set = 0; set < sets; set++) {
        memcpy((*out)->centroids + starts[set], rows + set * most, used[set] * sizeof *rows);
        starts[set + 1] = starts[set] + used[set];
    }
    return TN_OK;
}

tn_status codebook_read(codebook **out, const parameter *p, int axis, size_t most) {
    *out = NULL;
    size_t sets = codebook_sets(p, axis);
    most = MIN(most, p->info.count / sets);
    float *rows = mem_alloc(sets * most, sizeof *rows);
    uint32_t *used = mem_alloc(sets, sizeof *used);
    tn_status status = rows && used ? TN_OK : TN_ERROR_MEMORY;
    if (status == TN_OK && list_values(p, axis, most, rows, used))
        status = book_of_rows(out, p, axis, most, rows, used);
    mem_free(rows);
    mem_free(used);
    return status;
}

tn_status codebook_find(codebook **out, const parameter *p, size_t most) {
    TRY(codebook_read(out, p, WHOLE_TENSOR, most));
    /* Channels of no more elements than clusters prove nothing, and so come last. */
    for (int small = 0; small < 2; small++)
        for (int axis = 0; !*out && axis < p->info.shape.rank; axis++)
            if ((p->info.count / codebook_sets(p, axis) <= most) == small && (!small || !axis))
                TRY(codebook_read(out, p, axis, most));
    return TN_OK;
}

bool codebook_covers(const codebook *book, const parameter *p) {
    const uint32_t *starts = book->starts;
    for (size_t set = 0; set < book->sets; set++)
        if (starts[set] > starts[set + 1])
            return false;
    set_finder finder = find_sets(p, book->axis);
    for (size_t i = 0; i < p->info.survivors; i++) {
        size_t set = set_of(&finder, i);
        if (starts[set] == starts[set + 1])
            return false;
    }
    return starts[0] == 0 && starts[book->sets] == book->count;
}

tn_status codebook_gather_gradient(parameter *p, int slots) {
    codebook *book = p->codebook;
    TRY(codebook_reserve_state(book, slots));
    cluster_sum *sums = memset(book->sums, 0, book->count * sizeof *sums);
    for (size_t i = 0; i < p->info.survivors; i++) {
        sums[book->choice[i]].gradient += p->gradient[i];
        sums[book->choice[i]].members++;
    }
    for (size_t at = 0; at < book->count; at++)
        book->gradient[at] = (float)(sums[at].gradient / fmax(sums[at].members, 1));
    return TN_OK;
}
