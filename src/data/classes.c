#include "data/classes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/name_map.h"
#include "data/text.h"

enum {
    MOST_INDEX_DIGITS = 12
};

static spelling *find_spelling(const class_order *order, const char *word) {
    return bsearch(&word, order->spellings, order->spelling_count, sizeof *order->spellings,
                   compare_names);
}

static tn_status count_samples(const class_order *order, region *scratch, const source *s) {
    spelling **of_word = region_alloc(scratch, s->words.count, sizeof(spelling *));
    if (!of_word)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < s->words.count; i++) {
        of_word[i] = find_spelling(order, s->words.names[i]);
        of_word[i]->first_source = of_word[i]->first_source ? of_word[i]->first_source : s;
    }
    const stored_array *labels = source_find_role(s, ROLE_LABEL);
    for (size_t i = 0; s->words.count && i < s->count; i++) {
        if (s->gaps && s->gaps[i])
            continue;
        spelling *one = of_word[(size_t)stored_element(labels, i)];
        if (!one->samples++) {
            one->first_source = s;
            one->first_sample = i;
        }
    }
    return TN_OK;
}

/* All splits share one sorted list, so a class that one of them lacks shifts no index. */
static tn_status list_spellings(class_order *order, region *memory, const source *sources,
                                size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += sources[i].words.count;
    spelling *all = order->spellings = region_alloc(memory, total, sizeof *all);
    if (!all)
        return TN_ERROR_MEMORY;
    for (size_t i = 0, at = 0; i < count; i++)
        for (size_t word = 0; word < sources[i].words.count; word++)
            all[at++] = (spelling){sources[i].words.names[word], .index = -1};
    qsort(all, total, sizeof *all, compare_names);
    for (size_t i = 0; i < total; i++)
        if (!i || strcmp(all[i].word, all[i - 1].word) != 0)
            all[order->spelling_count++] = all[i];
    for (size_t i = 0; i < count; i++)
        TRY(count_samples(order, memory, &sources[i]));
    return TN_OK;
}

static bool is_one_character(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += ((uint8_t)*text & 0xc0) != 0x80;
    return count == 1;
}

/* "Cat" and "cat." give "cat". Single letters, as in a set of handwriting, keep their case. */
static tn_status plain_form(const char **out, region *memory, const char *word) {
    char *plain = text_normalize(memory, word, true);
    if (plain && is_one_character(plain))
        plain = text_normalize(memory, word, false);
    if (!plain)
        return TN_ERROR_MEMORY;
    size_t length = strlen(plain);
    while (length > 1 && strchr(". ", plain[length - 1]))
        plain[--length] = '\0';
    *out = plain + strspn(plain, " ");
    return TN_OK;
}

/* A name goes by its own spelling first, since the model may have both "Aa" and "AA". */
static tn_status match_stored(class_order *order, region *memory, const tn_classes *stored,
                              name_map *known, bool *any) {
    const char *plain;
    for (size_t i = stored->count; i-- > 0;) {
        TRY(plain_form(&plain, memory, stored->names[i]));
        TRY(name_map_put(known, plain, (void *)&stored->names[i]));
        spelling *same = find_spelling(order, stored->names[i]);
        if (same)
            same->index = (int64_t)i;
    }
    for (size_t i = 0; i < order->spelling_count; i++) {
        spelling *one = &order->spellings[i];
        TRY(plain_form(&plain, memory, one->word));
        const char *const *name = name_map_get(known, plain);
        if (name && one->index < 0)
            one->index = name - stored->names;
        *any |= one->index >= 0;
    }
    return TN_OK;
}

/* Negative unless the word is a whole number. */
static int64_t index_in(const char *word) {
    size_t digits = strspn(word, "0123456789");
    return digits && digits <= MOST_INDEX_DIGITS && !word[digits] ? strtoll(word, NULL, 10) : -1;
}

/* A model whose own names are numbers says that numbers are names. */
static bool are_indices(const class_order *order, const tn_classes *stored, int64_t room) {
    bool are = true;
    for (size_t i = 0; are && i < stored->count; i++)
        are = index_in(stored->names[i]) < 0;
    for (size_t i = 0; are && i < order->spelling_count; i++)
        are = index_in(order->spellings[i].word) >= 0 && index_in(order->spellings[i].word) < room;
    return are;
}

/* With a word for each score, a model from torchvision would have them sorted as text. Where that
 * is another order, as "10" comes before "2", the indices are a guess too. */
static tn_status take_as_indices(class_order *order, region *memory, int64_t room) {
    size_t count = order->spelling_count, named = 0;
    const char **names = region_alloc(memory, count, sizeof *names);
    if (!names)
        return TN_ERROR_MEMORY;
    bool is_sorted = order->are_indices = true;
    for (size_t i = 0; i < count; i++) {
        spelling *one = &order->spellings[i];
        one->index = index_in(one->word);
        is_sorted &= (size_t)one->index == i;
        if ((size_t)one->index < count && !names[one->index]) {
            names[one->index] = one->word;
            named++;
        }
    }
    if ((int64_t)named == room && !order->names.count) {
        order->names = (tn_classes){named, names};
        order->is_guessed = !is_sorted;
    }
    return TN_OK;
}

/* Spellings of one word are one class, under the commonest, unless each has a score of its own. */
static tn_status number_sorted(class_order *order, region *memory, int64_t room,
                               name_map *commonest) {
    size_t count = order->spelling_count, classes = 0;
    const char **names = region_alloc(memory, count, sizeof *names);
    const char **keys = region_alloc(memory, count, sizeof *keys);
    if (!names || !keys)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        spelling *one = &order->spellings[i];
        keys[i] = one->word;
        if ((int64_t)count != room)
            TRY(plain_form(&keys[i], memory, one->word));
        const spelling *other = name_map_get(commonest, keys[i]);
        if (!other || one->samples > other->samples)
            TRY(name_map_put(commonest, keys[i], one));
    }
    for (size_t i = 0; i < count; i++)
        if (name_map_get(commonest, keys[i]) == &order->spellings[i]) {
            order->spellings[i].index = (int64_t)classes;
            names[classes++] = order->spellings[i].word;
        }
    for (size_t i = 0; i < count; i++)
        order->spellings[i].index = ((const spelling *)name_map_get(commonest, keys[i]))->index;
    order->names = (tn_classes){classes, names};
    order->is_guessed = true;
    return TN_OK;
}

tn_status classes_order(class_order *order, region *memory, const source *sources, size_t count,
                        const tn_classes *stored, int64_t room) {
    *order = (class_order){*stored};
    TRY(list_spellings(order, memory, sources, count));
    if (!order->spelling_count)
        return TN_OK;
    name_map map = {0};
    bool is_stored = false;
    tn_status status = match_stored(order, memory, stored, &map, &is_stored);
    name_map_release(&map);
    if (status != TN_OK || is_stored)
        return status;
    if (are_indices(order, stored, room))
        return take_as_indices(order, memory, room);
    map = (name_map){0};
    status = number_sorted(order, memory, room, &map);
    name_map_release(&map);
    return status;
}

static tn_status at_spelling(tn_status status, const spelling *one) {
    if (!one->samples)
        return FAIL_WITHIN(status, "%s", one->first_source->path);
    const stored_array *labels = source_find_role(one->first_source, ROLE_LABEL);
    return FAIL_WITHIN(status, "%s",
                       sample_place(one->first_source, labels, one->first_sample).text);
}

/* A slip of the pen is most likely among the rarest classes. */
static tn_status blame_rarest(const class_order *order, int64_t room) {
    const spelling *rarest = NULL;
    for (const spelling *one = order->spellings; one < order->spellings + order->spelling_count;
         one++)
        if (one->word == order->names.names[one->index] &&
            (!rarest || one->samples < rarest->samples))
            rarest = one;
    error_write("\"%.80s\" is the rarest of %zu classes, and the model's output has room for "
                "%" PRId64 ": %s. Mend or remove the odd ones, or give the model more outputs",
                rarest ? rarest->word : "", order->names.count, room,
                list_names(&order->names).text);
    return rarest ? at_spelling(TN_ERROR_MISMATCH, rarest) : TN_ERROR_MISMATCH;
}

tn_status classes_of_words(const int64_t **classes, region *memory, const class_order *order,
                           const source *s, int64_t room) {
    if (order->is_guessed && room && (int64_t)order->names.count > room)
        return blame_rarest(order, room);
    int64_t *of_word = region_alloc(memory, s->words.count, sizeof *of_word);
    if (!of_word)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < s->words.count; i++) {
        const spelling *one = find_spelling(order, s->words.names[i]);
        if (one->index < 0 || (room && one->index >= room)) {
            size_t known = room ? MIN(order->names.count, (size_t)room) : order->names.count;
            error_write("the class \"%.80s\" is not among the model's: %s", one->word,
                        list_names(&(tn_classes){known, order->names.names}).text);
            return at_spelling(TN_ERROR_MISMATCH, one);
        }
        of_word[i] = one->index;
    }
    *classes = of_word;
    return TN_OK;
}
