#include "session/tokenizer.h"

#include "system/memory.h"
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The last answer, which the library's tn_tokens point into. */
static int32_t *answer;

static void write_field(FILE *request, const char *text) {
    fputs(text, request);
    fputc('\0', request);
}

static bool write_request(FILE *request, const char *path, const char *const *texts,
                          const char *const *pairs, size_t count, size_t most_tokens) {
    write_field(request, path);
    fprintf(request, "%zu%c", most_tokens, '\0');
    for (size_t i = 0; i < count; i++) {
        write_field(request, pairs[i] ? "2" : "1");
        write_field(request, texts[i]);
        if (pairs[i])
            write_field(request, pairs[i]);
    }
    return !ferror(request) && fseek(request, 0, SEEK_SET) == 0;
}

static bool run_command(const char *command, FILE *request, FILE *reply) {
    posix_spawn_file_actions_t actions;
    char *arguments[] = {"sh", "-c", (char *)command, NULL};
    pid_t child;
    if (posix_spawn_file_actions_init(&actions) != 0)
        return false;
    bool started = !posix_spawn_file_actions_adddup2(&actions, fileno(request), STDIN_FILENO) &&
                   !posix_spawn_file_actions_adddup2(&actions, fileno(reply), STDOUT_FILENO) &&
                   !posix_spawn(&child, "/bin/sh", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    int ending = 1;
    while (started && waitpid(child, &ending, 0) < 0 && errno == EINTR)
        continue;
    return ending == 0;
}

static bool read_reply(FILE *reply, size_t count, tn_tokens *results) {
    long bytes = fseek(reply, 0, SEEK_END) == 0 ? ftell(reply) : -1;
    if (bytes <= 0 || fseek(reply, 0, SEEK_SET) != 0)
        return false;
    size_t numbers = (size_t)bytes / sizeof *answer, at = 0;
    answer = reallocate(answer, numbers + 1, sizeof *answer);
    if (fread(answer, sizeof *answer, numbers, reply) != numbers)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (at == numbers || answer[at] < 0 || (size_t)answer[at] > (numbers - at - 1) / 2)
            return false;
        size_t length = (size_t)answer[at++];
        results[i] = (tn_tokens){length, answer + at, answer + at + length};
        at += 2 * length;
    }
    return at == numbers;
}

/* Files in place of pipes, so that neither side can wait for the other. */
static tn_status tokenize(const char *path, const char *const *texts, const char *const *pairs,
                          size_t count, size_t most_tokens, tn_tokens *results, void *command) {
    FILE *request = tmpfile(), *reply = tmpfile();
    tn_status status =
        !request || !reply || !write_request(request, path, texts, pairs, count, most_tokens)
            ? TN_ERROR_IO
        : run_command(command, request, reply) && read_reply(reply, count, results)
            ? TN_OK
            : TN_ERROR_FORMAT;
    if (request)
        fclose(request);
    if (reply)
        fclose(reply);
    return status;
}

void tokenizer_attach(tn_dataset_options *options) {
    options->tokenize_payload = getenv("THINNET_TOKENIZE");
    options->tokenize = options->tokenize_payload ? tokenize : NULL;
}

void tokenizer_release(void) {
    free(answer);
    answer = NULL;
}
