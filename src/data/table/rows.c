#include "data/table/rows.h"

#include <csv.h>

#include "base/memory.h"
#include "data/table/cell.h"

enum {
    MOST_COLUMNS = 1 << 20,
    MOST_CELL_BYTES = 1 << 20,
    SAMPLED_ROWS = 100,
    PARSER_BLOCK = 1 << 16
};

/* A comma comes late, because it may be a decimal mark. */
static const char DELIMITERS[] = "\t;|, ";

typedef struct walk {
    row_visitor *visit;
    void *payload;
    char delimiter;
    tn_status status;
    size_t line, empty_rows;
    byte_buffer text; /* The row's cells so far, each with its NUL. */
    const char **cells;
    size_t count, capacity;
} walk;

static tn_status add_cell(walk *w, const char *text, size_t length) {
    for (; length && *text == ' '; length--) /* libcsv trims only outside quotes. */
        text++;
    while (length && text[length - 1] == ' ')
        length--;
    if (!length && w->delimiter == ' ')
        return TN_OK;
    if (++w->count > MOST_COLUMNS)
        return FAIL(TN_ERROR_UNSUPPORTED, "line %zu has more than %d cells", w->line, MOST_COLUMNS);
    size_t start = w->text.size;
    TRY(buffer_resize(&w->text, start + length + 1));
    if (length)
        memcpy(w->text.data + start, text, length);
    w->text.data[start + length] = '\0';
    return TN_OK;
}

static tn_status end_row(walk *w) {
    TRY(mem_reserve(&w->cells, &w->capacity, w->count, sizeof *w->cells));
    table_row row = {w->line, 0, w->cells, w->empty_rows};
    const char *cell = (const char *)w->text.data;
    for (size_t i = 0; i < w->count; i++, cell += strlen(cell) + 1) {
        w->cells[i] = cell;
        if (*cell)
            row.width = i + 1;
    }
    w->empty_rows = row.width ? 0 : w->empty_rows + (w->count > 0);
    w->count = w->text.size = 0;
    return row.width ? w->visit(&row, w->payload) : TN_OK;
}

static void on_cell(void *text, size_t length, void *payload) {
    walk *w = payload;
    if (w->status == TN_OK)
        w->status = add_cell(w, text, length);
}

static void on_row(int terminator, void *payload) {
    (void)terminator;
    walk *w = payload;
    if (w->status == TN_OK)
        w->status = end_row(w);
}

static bool ends_line(uint8_t byte) {
    return byte == '\n' || byte == '\r';
}

/* A line with its end: LF, CR or both. A long one comes in pieces, since libcsv cannot be stopped
 * within what it is given. */
static size_t piece_length(byte_span text) {
    size_t length = 0;
    while (length < text.size && length < PARSER_BLOCK && !ends_line(text.data[length]))
        length++;
    length += length < text.size && text.data[length] == '\r';
    return length + (length < text.size && text.data[length] == '\n');
}

static tn_status parse_lines(struct csv_parser *parser, byte_span text, walk *w) {
    for (bool is_new_line = true; text.size && w->status == TN_OK;) {
        size_t length = piece_length(text);
        w->line += is_new_line;
        is_new_line = ends_line(text.data[length - 1]);
        if (csv_parse(parser, text.data, length, on_cell, on_row, w) != length)
            return csv_error(parser) == CSV_EPARSE
                       ? FAIL(TN_ERROR_FORMAT, "line %zu has a stray quotation mark", w->line)
                       : FAIL(TN_ERROR_MEMORY, "out of memory at line %zu", w->line);
        if (csv_get_buffer_size(parser) > MOST_CELL_BYTES)
            return FAIL(TN_ERROR_UNSUPPORTED,
                        "line %zu has a cell of over 1 MiB, or a quotation mark before it is never "
                        "closed",
                        w->line);
        text = (byte_span){text.data + length, text.size - length};
    }
    if (w->status == TN_OK && csv_fini(parser, on_cell, on_row, w) != 0)
        return FAIL(TN_ERROR_FORMAT, "a quotation mark is never closed");
    return w->status;
}

tn_status rows_walk(byte_span text, const table_dialect *dialect, row_visitor *visit,
                    void *payload) {
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser, (unsigned char)dialect->delimiter);
    if (dialect->has_no_quoting)
        csv_set_quote(&parser, '\0'); /* Text has no NUL. */
    csv_set_blk_size(&parser, PARSER_BLOCK);
    walk w = {visit, payload, dialect->delimiter};
    tn_status status = parse_lines(&parser, text, &w);
    csv_free(&parser);
    mem_free(w.text.data);
    mem_free(w.cells);
    return status;
}

typedef struct row_sample {
    size_t count;
    size_t widths[SAMPLED_ROWS], numbers[SAMPLED_ROWS];
} row_sample;

static tn_status sample_row(const table_row *row, void *payload) {
    row_sample *sample = payload;
    sample->widths[sample->count] = row->width;
    for (size_t i = 0; i < row->width; i++) {
        cell_kind kind = cell_examine(row->cells[i]).kind;
        sample->numbers[sample->count] += kind == CELL_NUMBER || kind == CELL_TRUTH;
    }
    return ++sample->count == SAMPLED_ROWS ? TN_END : TN_OK;
}

static size_t numbers_at_width(const row_sample *sample, size_t width) {
    size_t numbers = 0;
    for (size_t i = 0; i < sample->count; i++)
        numbers += sample->widths[i] == width ? sample->numbers[i] : 0;
    return numbers;
}

tn_status rows_guess_dialect(byte_span text, table_dialect *dialect) {
    *dialect = (table_dialect){','};
    size_t best = 0;
    for (const char *delimiter = DELIMITERS; *delimiter; delimiter++) {
        row_sample sample = {0};
        if (rows_walk(text, &(table_dialect){*delimiter}, sample_row, &sample) == TN_ERROR_MEMORY)
            return TN_ERROR_MEMORY;
        for (size_t i = 0; i < sample.count; i++) {
            size_t numbers = numbers_at_width(&sample, sample.widths[i]);
            if (numbers > best) {
                best = numbers;
                *dialect = (table_dialect){*delimiter, sample.widths[i]};
            }
        }
    }
    return TN_OK;
}
