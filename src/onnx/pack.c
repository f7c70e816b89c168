/* Replaces the initializers of a packed file by the nodes that rebuild them. The nodes that rebuild
 * a tensor take some hundreds of bytes, so small tensors that are alike are packed as one, and cut
 * apart afterwards. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/memory.h"
#include "graph/dtype.h"
#include "onnx/export.h"
#include "onnx/pack_tensor.h"

enum {
    MOST_POOLED = 1 << 18, /* Elements. */
    LARGEST_MEMBER = 1 << 16,
    POOLS_TRIED = 3
};

typedef struct member {
    edge *tensor;
    number_list list;
    double density;
    struct member *next; /* In its pool. */
} member;

typedef struct pool {
    tn_dtype dtype;
    member *first, *last;
    size_t count, bytes;
} pool;

typedef struct packer {
    editor edit;
    member *members;
    pool *pools;
    size_t member_count, pool_count;
    int32_t *joined; /* Room for MOST_POOLED. */
} packer;

static void replace(edge *x, edge *rebuilt) {
    if (!rebuilt)
        return;
    node_replace_output(rebuilt, x);
    mem_free(x->data);
    x->data = NULL;
    x->parameter = NULL;
}

/* The integers that hold an initializer's elements; TN_UNDEFINED if it is not for packing. */
static tn_dtype bits_of(const edge *x) {
    tn_dtype dtype = edge_file_dtype(x);
    tn_dtype bits = dtype == TN_FLOAT32 ? TN_INT32 : dtype == TN_FLOAT16 ? TN_UINT16 : dtype;
    bool fits = bits == TN_INT32 || bits == TN_INT16 || bits == TN_UINT16 || bits == TN_INT8 ||
                bits == TN_UINT8;
    return fits && tn_shape_count(&x->shape) >= NODE_BYTES ? bits : TN_UNDEFINED;
}

static bool read_numbers(number_list *out, editor *e, region *memory, const edge *x) {
    size_t count = tn_shape_count(&x->shape);
    const void *contents = edge_file_contents(memory, x);
    int32_t *numbers = region_alloc(memory, count, sizeof *numbers);
    if (!edit_ok(e, contents && numbers ? TN_OK : TN_ERROR_MEMORY))
        return false;
    elements_convert(TN_INT32, numbers, bits_of(x), contents, count);
    *out = list_of(edge_file_dtype(x), numbers, count);
    return true;
}

static void pack_alone(editor *e, edge *x) {
    region memory = {0};
    number_list all;
    if (read_numbers(&all, e, &memory, x))
        replace(x, pack_tensor(e, &all, &x->shape));
    region_release(&memory);
}

static void enlist(packer *p, edge *x) {
    member m = {x};
    if (!read_numbers(&m.list, &p->edit, &p->edit.scratch, x))
        return;
    size_t survivors = 0;
    for (size_t i = 0; i < m.list.count; i++)
        survivors += m.list.numbers[i] != 0;
    m.density = (double)survivors / (double)m.list.count;
    p->members[p->member_count++] = m;
}

/* Puts those that are alike side by side. */
static int compare_members(const void *first, const void *second) {
    const member *a = first, *b = second;
    if (a->list.dtype != b->list.dtype)
        return a->list.dtype < b->list.dtype ? -1 : 1;
    if (a->density != b->density)
        return a->density < b->density ? -1 : 1;
    return a->tensor->index < b->tensor->index ? -1 : a->tensor->index > b->tensor->index;
}

static size_t append_numbers(const packer *p, size_t count, const member *m) {
    memcpy(p->joined + count, m->list.numbers, m->list.count * sizeof *p->joined);
    return count + m->list.count;
}

/* `extra` may be NULL. The list lasts until the next call. */
static number_list join(const packer *p, const pool *with, const member *extra) {
    size_t count = 0;
    for (const member *m = with->first; m; m = m->next)
        count = append_numbers(p, count, m);
    return list_of(with->dtype, p->joined, extra ? append_numbers(p, count, extra) : count);
}

static size_t cutting_bytes(const member *m) {
    return RESHAPE_BYTES + reshaping_bytes(&m->tensor->shape);
}

static size_t bytes_with(packer *p, const pool *with, const member *extra) {
    if (with->dtype != extra->list.dtype || with->count + extra->list.count > MOST_POOLED)
        return SIZE_MAX;
    number_list all = join(p, with, extra);
    size_t bytes = packed_bytes(&p->edit, &all, &SHAPE((int64_t)all.count));
    if (bytes >= list_plain_bytes(&all))
        return SIZE_MAX;
    for (const member *m = with->first; m; m = m->next)
        bytes += cutting_bytes(m);
    return bytes + cutting_bytes(extra);
}

static void place(packer *p, member *m) {
    pool *best = NULL, *end = p->pools + p->pool_count;
    size_t least_growth = packed_bytes(&p->edit, &m->list, &m->tensor->shape);
    for (pool *tried = end - MIN(p->pool_count, POOLS_TRIED); tried < end; tried++) {
        size_t bytes = bytes_with(p, tried, m), growth = MAX(bytes, tried->bytes) - tried->bytes;
        if (growth < least_growth) {
            best = tried;
            least_growth = growth;
        }
    }
    if (!best) {
        p->pools[p->pool_count++] = (pool){m->list.dtype, m, m, m->list.count, least_growth};
        return;
    }
    best->last->next = m;
    best->last = m;
    best->count += m->list.count;
    best->bytes += least_growth;
}

static void pack_pool(packer *p, const pool *group) {
    editor *e = &p->edit;
    const member *m = group->first;
    if (m == group->last) {
        replace(m->tensor, pack_tensor(e, &m->list, &m->tensor->shape));
        return;
    }
    number_list all = join(p, group, NULL);
    edge *whole = pack_tensor(e, &all, &SHAPE((int64_t)all.count));
    for (int64_t start = 0; whole && m; m = m->next) {
        int64_t end = start + (int64_t)m->list.count;
        edge *from = edit_list(e, &start, 1);
        edge *part = EDIT(e, NULL, "Slice", whole, from, edit_list(e, &end, 1));
        replace(m->tensor, pack_reshaped(e, part, &m->tensor->shape));
        start = end;
    }
}

static void pack_all(packer *p, const size_t *uses) {
    editor *e = &p->edit;
    for (size_t i = 0, count = e->graph->edges.count; i < count && e->status == TN_OK; i++) {
        edge *x = e->graph->edges.items[i];
        if (!uses[i] || !edge_is_initializer(x) || !bits_of(x))
            continue;
        if (tn_shape_count(&x->shape) > LARGEST_MEMBER)
            pack_alone(e, x);
        else
            enlist(p, x);
    }
    qsort(p->members, p->member_count, sizeof *p->members, compare_members);
    for (size_t i = 0; i < p->member_count && e->status == TN_OK; i++)
        place(p, &p->members[i]);
    for (size_t i = 0; i < p->pool_count && e->status == TN_OK; i++)
        pack_pool(p, &p->pools[i]);
}

tn_status export_pack(graph *g) {
    packer p = {{.graph = g, .before = g->first}};
    p.members = edit_alloc(&p.edit, g->edges.count, sizeof *p.members);
    p.pools = edit_alloc(&p.edit, g->edges.count, sizeof *p.pools);
    p.joined = edit_alloc(&p.edit, MOST_POOLED, sizeof *p.joined);
    size_t *uses = graph_count_uses(g);
    if (edit_ok(&p.edit, uses ? TN_OK : TN_ERROR_MEMORY) && uses)
        pack_all(&p, uses);
    mem_free(uses);
    return editor_finish(&p.edit);
}
