#include "onnx/names.h"

#include <string.h>

#include "backend/store.h"
#include "base/checked.h"
#include "base/memory.h"
#include "constrain/quantizer.h"
#include "onnx/deflated.h"
#include "onnx/metadata.h"
#include "onnx/reader.h"
#include "query/editor.h"

enum {
    LONGEST_PLAIN_NAME = 8, /* No short name is as long, so none is in a restored one's way. */
    /* Names stay legible to other tools unless aliases save this much, and this part of the file.
     */
    LEAST_SAVING = 256,
    LEAST_SAVED_PART = 50
};

typedef struct alias {
    const char **place, *name;
    size_t mentions;
} alias;

typedef struct namer {
    graph *graph;
    size_t *uses, serial;
    bool *kept; /* By edge index. */
    name_map layers;
    alias *aliases;
    size_t alias_count, alias_capacity;
    region scratch;
} namer;

/* The graph's map still has the old names, which is what this needs. */
static const char *next_name(namer *n) {
    for (;;) {
        short_name name = short_name_of(n->serial++);
        const edge *holder = graph_find_edge(n->graph, name.text);
        if (!(holder && n->kept[holder->index]) && !name_map_get(&n->layers, name.text))
            return region_copy_text(&n->graph->memory, name.text);
    }
}

/* Patterns and .encodings files refer to these. */
static bool is_known_by_name(const edge *was) {
    return was && (was->parameter || edge_is_quantized(was));
}

static bool is_port(const graph *g, const edge *e) {
    return !(e->producer || edge_is_initializer(e)) || graph_has_output(g, e);
}

/* Keeps those, the ports, and the layers that have weights; the rest can go. */
static tn_status find_kept(namer *n, const graph *original) {
    const graph *g = n->graph;
    for (size_t i = 0; i < g->edges.count; i++) {
        const edge *e = g->edges.items[i], *was = graph_find_edge(original, e->name);
        const parameter *p = was ? was->parameter : NULL;
        n->kept[i] =
            is_known_by_name(was) || (!was && e->name[0] == PACKED_MARK) || graph_has_output(g, e);
        if (p && parameter_is_prunable(p))
            TRY(name_map_put(&n->layers, p->info.layer, n));
    }
    for (size_t i = 0; i < g->inputs.count; i++)
        n->kept[g->inputs.items[i]->index] = true;
    return TN_OK;
}

static bool is_written(const namer *n, const edge *e) {
    return n->uses[e->index] || e->producer;
}

static tn_status propose_alias(namer *n, const char **place, size_t mentions) {
    if (strlen(*place) <= LONGEST_PLAIN_NAME)
        return TN_OK;
    TRY(mem_reserve(&n->aliases, &n->alias_capacity, n->alias_count + 1, sizeof *n->aliases));
    const char *name = next_name(n);
    n->aliases[n->alias_count++] = (alias){place, name, mentions};
    return name ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status propose_aliases(namer *n, const graph *original) {
    graph *g = n->graph;
    for (size_t i = 0; i < g->edges.count; i++) {
        edge *e = g->edges.items[i];
        if (n->kept[i] && is_written(n, e) && !is_port(g, e) &&
            is_known_by_name(graph_find_edge(original, e->name)))
            TRY(propose_alias(n, &e->name, n->uses[i] + 1));
    }
    FOR_EACH_NODE (layer, g)
        TRY(propose_alias(n, &layer->name, 1));
    return TN_OK;
}

static size_t stored_bytes(const namer *n) {
    size_t bytes = 0;
    for (size_t i = 0; i < n->graph->edges.count; i++)
        if (n->uses[i] && edge_is_initializer(n->graph->edges.items[i]))
            bytes += edge_file_bytes(n->graph->edges.items[i]);
    return bytes;
}

/* The entry has each alias and then its name, with a null character after both. */
static tn_status adopt_aliases(namer *n) {
    size_t bytes = 0, saved = 0;
    for (size_t i = 0; i < n->alias_count; i++) {
        const alias *a = &n->aliases[i];
        bytes += strlen(a->name) + strlen(*a->place) + 2;
        saved += a->mentions * (strlen(*a->place) - strlen(a->name));
    }
    size_t least = MAX(LEAST_SAVING, stored_bytes(n) / LEAST_SAVED_PART);
    if (saved < least || bytes > MOST_DEFLATED_BYTES)
        return TN_OK;
    char *pairs = region_alloc(&n->scratch, bytes, 1), *next = pairs;
    if (!pairs)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < n->alias_count; i++)
        next = stpcpy(stpcpy(next, n->aliases[i].name) + 1, *n->aliases[i].place) + 1;
    const char *entry;
    TRY(deflated_write(&entry, &n->scratch, pairs, bytes));
    if (saved < least + sizeof NAMES_KEY + strlen(entry))
        return TN_OK;
    for (size_t i = 0; i < n->alias_count; i++)
        *n->aliases[i].place = n->aliases[i].name;
    return graph_set_metadata(n->graph, NAMES_KEY, entry);
}

static tn_status shorten(namer *n, const graph *original) {
    graph *g = n->graph;
    TRY(find_kept(n, original));
    FOR_EACH_NODE (layer, g)
        layer->name = name_map_get(&n->layers, layer->name) ? layer->name : "";
    for (size_t i = 0; i < g->edges.count; i++) {
        edge *e = g->edges.items[i];
        if (n->kept[i] || !is_written(n, e))
            continue;
        const char *name = next_name(n);
        if (!name)
            return TN_ERROR_MEMORY;
        e->name = name;
    }
    TRY(propose_aliases(n, original));
    return adopt_aliases(n);
}

tn_status names_shorten(graph *g, const graph *original) {
    namer n = {g, graph_count_uses(g), .kept = mem_alloc(g->edges.count, sizeof *n.kept)};
    tn_status status = n.uses && n.kept ? shorten(&n, original) : TN_ERROR_MEMORY;
    name_map_release(&n.layers);
    region_release(&n.scratch);
    mem_free(n.aliases);
    mem_free(n.uses);
    mem_free(n.kept);
    return status;
}

static tn_status restore_edge(graph *g, edge *e, const char *name) {
    if (!is_port(g, e))
        TRY(graph_rename_edge(g, e, name));
    if (e->quantizer)
        e->quantizer->settings.tensor = e->name;
    return TN_OK;
}

/* An alias that the graph lacks, as after another tool's edit, is passed over. */
static tn_status restore(graph *g, name_map *names, const char *entry) {
    const char *pairs;
    size_t bytes;
    TRY(deflated_read(&pairs, &bytes, &g->memory, entry));
    for (const char *next = pairs, *end = pairs + bytes; next < end;) {
        const char *name = next + strlen(next) + 1;
        if (name >= end || !*name)
            return FAIL(TN_ERROR_FORMAT, "has an alias without a name");
        TRY(check_name_length(name));
        edge *e = graph_find_edge(g, next);
        TRY(e ? restore_edge(g, e, name) : name_map_put(names, next, (void *)name));
        next = name + strlen(name) + 1;
    }
    FOR_EACH_NODE (n, g) {
        const char *name = name_map_get(names, n->name);
        n->name = name ? name : n->name;
    }
    return TN_OK;
}

tn_status names_restore(graph *g) {
    const char *entry = graph_metadata(g, NAMES_KEY);
    if (!entry)
        return TN_OK;
    name_map names = {0};
    tn_status status = restore(g, &names, entry);
    name_map_release(&names);
    return status == TN_OK ? graph_set_metadata(g, NAMES_KEY, NULL)
                           : FAIL_WITHIN(status, "metadata \"%s\"", NAMES_KEY);
}
