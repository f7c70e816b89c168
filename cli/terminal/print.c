#include "terminal/print.h"

#include "system/memory.h"
#include <stdio.h>
#include <stdlib.h>

static void print_buffer(text_buffer *b) {
    char *text = text_of(b);
    fputs(text, stdout);
    free(text);
}

void print_line(const char *format, ...) {
    text_buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vadd_line(&line, format, arguments);
    va_end(arguments);
    print_buffer(&line);
}

void print_gap(void) {
    putchar('\n');
}

void table_print(text_table *rows) {
    text_buffer lines = {0};
    buffer_add_table(&lines, rows);
    print_buffer(&lines);
}

void result_print(json_t *result) {
    text_buffer lines = {0};
    buffer_add_json(&lines, result);
    print_buffer(&lines);
}

static void *allocate_bytes(size_t bytes) {
    return allocate(bytes, 1);
}

json_t *result_new(void) {
    json_set_alloc_funcs(allocate_bytes, free);
    return json_object();
}
