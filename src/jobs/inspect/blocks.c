/* Folds the layers whose names differ only in their numbers, as those of repeated blocks do. The
 * name of each fold is a pattern that matches just its layers. */
#include <ctype.h>
#include <stdlib.h>

#include "jobs/inspect/inspection.h"
#include "text/buffer.h"

enum {
    MOST_NUMBERS = 8,
    MOST_DIGITS = 9,
    LEAST_BYTES_PART = 100 /* A node without weights is listed from this part of the file on. */
};

/* Which numbers fold. Each takes in those before it. */
typedef enum folding {
    FOLD_INDICES, /* layer1.N.conv1 */
    FOLD_STAGES,  /* layerN.N.conv1 */
    FOLD_LAYERS,  /* layerN.N.convN */
    FOLD_ALL      /* layerN.N.convs.N, where N may tell one kind of layer from another */
} folding;

typedef struct number {
    const char *start, *end;
    long least, most;
} number;

/* The numbers of a name that fold. */
typedef struct numbering {
    const char *name;
    number numbers[MOST_NUMBERS];
    size_t count;
} numbering;

typedef struct fold {
    tn_block info; /* First, so that the two share an address. */
    numbering first;
} fold;

static bool is_separator(char c) {
    return c == '.' || c == '/';
}

static bool folds(const char *name, const char *start, const char *end, folding how) {
    bool is_last_part = !strpbrk(end, "./");
    bool is_whole_part =
        (start == name || is_separator(start[-1])) && (!*end || is_separator(*end));
    folding needed = is_last_part ? (is_whole_part ? FOLD_ALL : FOLD_LAYERS)
                                  : (is_whole_part ? FOLD_INDICES : FOLD_STAGES);
    return how >= needed && (start > name || *end) && end - start <= MOST_DIGITS;
}

/* The numbers in an exporter's own names say nothing. */
static numbering numbering_of(const tn_layer_info *layer, folding how) {
    numbering found = {layer->module ? layer->module : layer->name};
    for (const char *at = found.name; layer->module && *at && found.count < MOST_NUMBERS;) {
        if (!isdigit((unsigned char)*at)) {
            at++;
            continue;
        }
        char *end;
        long index = strtol(at, &end, 10);
        if (folds(found.name, at, end, how))
            found.numbers[found.count++] = (number){at, end, index, index};
        at = end;
    }
    return found;
}

/* With the ranges of its numbers, or without them as the key that a fold's names share. */
static const char *spell(region *memory, const numbering *of, bool with_ranges) {
    text_buffer spelt = {0};
    const char *rest = of->name;
    for (const number *n = of->numbers; n < of->numbers + of->count; rest = n++->end) {
        bool is_literal = with_ranges && n->least == n->most;
        buffer_append(&spelt, rest, (size_t)((is_literal ? n->end : n->start) - rest));
        if (!is_literal)
            buffer_add(&spelt, "{%ld..%ld}", with_ranges ? n->least : 0, with_ranges ? n->most : 0);
    }
    buffer_add(&spelt, "%s", rest);
    const char *kept = spelt.failed ? NULL : region_copy_text(memory, spelt.text);
    if (spelt.failed)
        (void)FAIL(TN_ERROR_MEMORY, "out of memory while folding layers");
    free(spelt.text);
    return kept;
}

static bool gets_row(const inspection *in, const listed_layer *layer) {
    return (layer->stored_bits && layer->kind != KIND_OTHER) ||
           (layer->info.bytes >= 1024 && layer->info.bytes >= in->bytes / LEAST_BYTES_PART &&
            (layer->kind != KIND_OTHER || in->bytes / LEAST_BYTES_PART >= 1024));
}

static void add_member(fold *f, const listed_layer *layer, const numbering *own) {
    tn_block *b = &f->info;
    const tn_layer_info *info = &layer->info;
    for (size_t i = 0; i < MIN(own->count, f->first.count); i++) {
        f->first.numbers[i].least = MIN(f->first.numbers[i].least, own->numbers[i].least);
        f->first.numbers[i].most = MAX(f->first.numbers[i].most, own->numbers[i].most);
    }
    bool is_first = !b->layers++;
    b->fewest_bits = is_first ? layer->stored_bits : MIN(b->fewest_bits, layer->stored_bits);
    b->most_bits = MAX(b->most_bits, layer->stored_bits);
    b->block_size = is_first || b->block_size == info->block_size ? info->block_size : 0;
    b->has_dynamic_input = info->has_dynamic_input && (is_first || b->has_dynamic_input);
    b->weights += info->weights;
    b->zeros += info->zeros;
}

/* A node with the name of a layer, as the Add of its bias has, counts with it. */
static tn_status add_layer(inspection *in, name_map *by_key, const listed_layer *layer,
                           folding how) {
    bool is_member = gets_row(in, layer);
    if (!is_member && !layer->info.module)
        return TN_OK;
    numbering own = numbering_of(&layer->info, how);
    /* A table that is only added has the name of the whole module around it. */
    if (is_member && layer->kind == KIND_OTHER && layer->info.name[0] == '/')
        own = (numbering){layer->info.name};
    const char *key = spell(&in->memory, &own, false);
    if (!key)
        return TN_ERROR_MEMORY;
    fold *f = name_map_get(by_key, key);
    if (!f && is_member) {
        fold added = {{.op_type = layer->info.op_type}, own};
        TRY(inspection_append(in, &in->blocks, &added, sizeof added));
        f = in->blocks.items[in->blocks.count - 1];
        TRY(name_map_put(by_key, key, f));
    }
    if (is_member)
        add_member(f, layer, &own);
    if (f) {
        f->info.parameters += layer->own_parameters;
        f->info.bytes += layer->info.bytes;
        f->info.seconds += layer->info.seconds;
    }
    return TN_OK;
}

static tn_status fold_once(inspection *in, folding how) {
    name_map by_key = {0};
    tn_status status = TN_OK;
    in->blocks.count = 0;
    for (size_t i = 0; status == TN_OK && i < in->layers.count; i++)
        status = add_layer(in, &by_key, layer_at(in, i), how);
    name_map_release(&by_key);
    return status;
}

tn_status fold_blocks(inspection *in) {
    folding how = FOLD_INDICES;
    do
        TRY(fold_once(in, how));
    while (in->blocks.count > MOST_BLOCK_ROWS && how++ < FOLD_ALL);
    for (size_t i = 0; i < in->blocks.count; i++) {
        fold *f = in->blocks.items[i];
        if (!(f->info.name = spell(&in->memory, &f->first, true)))
            return TN_ERROR_MEMORY;
    }
    return TN_OK;
}
