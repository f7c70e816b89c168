#include "arguments/shell_quoting.h"

#include <stdlib.h>
#include <string.h>

static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                            "_-+=.,:/@%";

static bool is_printable(const char *word) {
    char *printable = text_printable(word, false);
    bool same = strcmp(printable, word) == 0;
    free(printable);
    return same;
}

static void add_word(text_buffer *line, const char *word) {
    if (*word && !word[strspn(word, PLAIN)]) {
        buffer_add(line, " %s", word);
        return;
    }
    bool is_spelt_out = !is_printable(word);
    buffer_add(line, is_spelt_out ? " $'" : " '");
    for (const unsigned char *at = (const unsigned char *)word; *at; at++) {
        if (is_spelt_out && (*at < ' ' || *at > '~' || *at == '\'' || *at == '\\'))
            buffer_add(line, "\\%03o", *at);
        else if (*at == '\'')
            buffer_add(line, "'\\''");
        else
            buffer_add(line, "%c", *at);
    }
    buffer_add(line, "'");
}

char *shell_command(const command_line *c, int threads) {
    text_buffer line = {0};
    buffer_add(&line, "thinnet %s", c->command->name);
    /* The results depend on this, whose default is the machine's. */
    if (!given(c, FLAG_THREADS))
        buffer_add(&line, " --threads %d", threads);
    for (size_t i = 0; i < c->word_count; i++)
        add_word(&line, c->words[i]);
    return text_of(&line);
}
