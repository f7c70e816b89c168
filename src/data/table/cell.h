/* What a table's cell holds, whatever the locale of its writer or of this process. */
#ifndef DATA_TABLE_CELL_H
#define DATA_TABLE_CELL_H

#include <stdbool.h>

typedef enum cell_kind {
    CELL_EMPTY,
    CELL_MISSING,  /* Such as "NA". */
    CELL_ERROR,    /* Such as "#DIV/0!". */
    CELL_TRUTH,    /* "true" or "false". */
    CELL_NUMBER,   /* With or without the sign of a currency. */
    CELL_QUANTITY, /* Text that starts like a number, such as "12 kg" or a date. */
    CELL_TEXT,
    CELL_KIND_COUNT
} cell_kind;

typedef struct cell_form {
    cell_kind kind;
    char mark;     /* The decimal mark that the spelling shows, '.' or ','; else 0. */
    bool doubtful; /* As in "1,234", the mark may just as well set off thousands. */
} cell_form;

cell_form cell_examine(const char *text);
/* Of a number or a truth value. Separators other than the decimal `mark` are ignored. */
double cell_value(const char *text, char mark);

#endif
