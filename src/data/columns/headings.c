#include "data/columns/headings.h"

#include <stdlib.h>

#include "base/name_map.h"
#include "data/text.h"

enum {
    MOST_INDEX_COLUMNS = 8
};

/* A column that has not been given to a name yet. */
typedef struct vacancy {
    struct vacancy *next; /* With the same key. */
    bool is_taken;
} vacancy;

static tn_status key_of(const char **key, region *memory, const char *name, bool exact) {
    *key = name;
    if (exact)
        return TN_OK;
    char *plain = text_normalize(memory, name, true), *end = plain;
    if (!plain)
        return TN_ERROR_MEMORY;
    for (const char *at = plain; *at; at++)
        if (!strchr(" _.\n", *at))
            *end++ = *at;
    *end = '\0';
    *key = plain;
    return TN_OK;
}

typedef struct matching {
    const data_table *table;
    const tn_classes *names;
    size_t *columns;
    vacancy *vacancies; /* By column. */
    region memory;
} matching;

static tn_status match_keys(matching *m, bool exact, name_map *first) {
    const char *key;
    for (size_t i = m->table->width; i-- > 0;) {
        const table_column *c = &m->table->columns[i];
        if (m->vacancies[i].is_taken || c->is_blank ||
            (!*c->heading && is_index_column(m->table, i)))
            continue;
        TRY(key_of(&key, &m->memory, c->heading, exact));
        m->vacancies[i].next = name_map_get(first, key);
        TRY(name_map_put(first, key, &m->vacancies[i]));
    }
    for (size_t i = 0; i < m->names->count; i++) {
        if (m->columns[i] != NO_COLUMN)
            continue;
        TRY(key_of(&key, &m->memory, m->names->names[i], exact));
        vacancy *found = name_map_get(first, key);
        if (!found)
            continue;
        found->is_taken = true;
        m->columns[i] = (size_t)(found - m->vacancies);
        TRY(name_map_put(first, key, found->next));
    }
    return TN_OK;
}

tn_status find_headings(const data_table *t, const tn_classes *names, size_t *columns) {
    for (size_t i = 0; i < names->count; i++)
        columns[i] = NO_COLUMN;
    matching m = {t, names, columns};
    m.vacancies = region_alloc(&m.memory, t->width, sizeof *m.vacancies);
    tn_status status = m.vacancies ? TN_OK : TN_ERROR_MEMORY;
    for (int pass = 0; status == TN_OK && pass < 2; pass++) {
        name_map first = {0};
        status = match_keys(&m, pass == 0, &first);
        name_map_release(&first);
    }
    region_release(&m.memory);
    return status;
}

tn_status find_column(const data_table *t, const char *name, size_t *column) {
    *column = NO_COLUMN;
    if (!*name)
        return TN_OK;
    TRY(find_headings(t, &(tn_classes){1, &name}, column));
    if (*column == NO_COLUMN && !name[strspn(name, "0123456789")] &&
        strtoull(name, NULL, 10) < t->width)
        *column = strtoull(name, NULL, 10);
    return TN_OK;
}

static bool is_index_heading(const char *heading) {
    return !*heading || strncmp(heading, "Unnamed: ", 9) == 0 ||
           is_one_of(heading, "id index rowid rownames");
}

bool is_index_column(const data_table *t, size_t column) {
    bool is_index = column < MOST_INDEX_COLUMNS && column + 1 < t->width, has_header = false;
    for (size_t i = 0; is_index && i <= column; i++)
        is_index = is_index_heading(t->columns[i].heading);
    for (size_t i = 0; is_index && !has_header && i < t->width; i++)
        has_header = *t->columns[i].heading != '\0';
    return is_index && has_header;
}

tn_status name_columns(tn_classes *names, region *memory, const data_table *t,
                       const size_t *columns, size_t count) {
    const char **list = region_alloc(memory, count, sizeof *list);
    if (!list)
        return TN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *heading = t->columns[columns[i]].heading;
        if (!(list[i] = *heading ? heading : region_format(memory, "%zu", columns[i])))
            return TN_ERROR_MEMORY;
    }
    *names = (tn_classes){count, list};
    return TN_OK;
}
