/* Fails one allocation at each call site in turn. The linker sends the library's calls through the
 * wrappers here. `test_allocation FRAMES NETWORK.onnx` tells sites apart by more of their callers,
 * and works on another network: see jobs.h. */
#include <execinfo.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include <jansson.h>

#include "base/checked.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/region.h"
#include "jobs/jobs.h"
#include "support/testing.h"

enum {
    MOST_FRAMES = 32,
    SITE_SLOTS = 1 << 18,
    FEWEST_SITES = 500
};

/* The loader's threads allocate too. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int frames;
    const char *network;
    uint64_t tried[SITE_SLOTS];
    size_t site_count;
    bool armed, in_jansson;
    size_t calls, known_calls; /* Those before the last failure are not worth a backtrace. */
    void *stack[MOST_FRAMES];
    int depth;
} fault = {.frames = 5};
static atomic_long live_blocks;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names for the program's bounds. */
extern const char __executable_start[], etext[];

static bool is_new_site(void) {
    fault.depth = backtrace(fault.stack, MOST_FRAMES);
    uint64_t site = 0;
    for (int i = 0, own = 0; i < fault.depth && own < fault.frames + 1; i++) {
        uintptr_t at = (uintptr_t)fault.stack[i], start = (uintptr_t)__executable_start;
        if (at >= start && at < (uintptr_t)etext) {
            site = random_bits(site, at - start);
            own++;
        }
    }
    size_t slot = site % SITE_SLOTS;
    while (fault.tried[slot] && fault.tried[slot] != site)
        slot = (slot + 1) % SITE_SLOTS;
    if (fault.tried[slot])
        return false;
    fault.tried[slot] = site;
    return true;
}

static bool fails_now(void) {
    pthread_mutex_lock(&lock);
    bool fails = fault.armed && ++fault.calls > fault.known_calls && is_new_site();
    if (fails) {
        fault.armed = false;
        fault.known_calls = fault.calls;
        fault.site_count++;
    }
    pthread_mutex_unlock(&lock);
    return fails;
}

static void *counted(void *block) {
    live_blocks += block != NULL;
    return block;
}

/* Leaves the library's own message. */
static void *refusal(void) {
    return mem_alloc(SIZE_MAX, SIZE_MAX);
}

#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

WRAP(void *, calloc, (size_t count, size_t size)) {
    return fails_now() ? NULL : counted(__real_calloc(count, size));
}

/* Clang makes this of a realloc() of NULL. */
WRAP(void *, malloc, (size_t size)) {
    return fails_now() ? NULL : counted(__real_malloc(size));
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t size)) {
    return fails_now() ? NULL : counted(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, (void *old, size_t size)) {
    if (fails_now())
        return NULL;
    live_blocks += !old;
    return __real_realloc(old, size);
}

WRAP(void, free, (void *block)) {
    live_blocks -= block != NULL;
    __real_free(block);
}

/* A region takes few blocks, but any call may be the one that needs another. */
WRAP(void *, region_alloc, (region * r, size_t count, size_t size)) {
    return fails_now() ? refusal() : __real_region_alloc(r, count, size);
}

WRAP(void *, region_copy, (region * r, const void *items, size_t count, size_t size)) {
    return fails_now() ? refusal() : __real_region_copy(r, items, count, size);
}

WRAP(char *, region_copy_text, (region * r, const char *text)) {
    return fails_now() ? refusal() : __real_region_copy_text(r, text);
}

PRINTF_LIKE(2) char *__wrap_region_format(region *r, const char *format, ...);
char *__wrap_region_format(region *r, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return fails_now() ? refusal() : __real_region_copy_text(r, text);
}

/* Thousands of files would wait for the disk. */
WRAP(int, fsync, (int descriptor)) {
    (void)descriptor;
    return 0;
}

static void *allocate_for_jansson(size_t bytes) {
    if (!fails_now())
        return counted(__real_calloc(1, bytes));
    fault.in_jansson = true;
    return NULL;
}

/* NULL if all is well. A job may do without what it could not get, if its files are the same. */
static const char *judge(const job *j, const workshop *shop, tn_status status, uint64_t digest) {
    bool names_the_cause = status == TN_ERROR_MEMORY && strstr(tn_last_error(), "memory");
    /* Jansson does not tell its caller why it failed. */
    if (status != TN_OK && !names_the_cause && !fault.in_jansson)
        return "gave another error";
    if (live_blocks)
        return "leaked";
    return workshop_digest(shop, j) == digest ? NULL : "changed its files";
}

static size_t fail_each_site(const job *j, const workshop *shop) {
    ASSERT_OK(workshop_run(shop, j, NULL));
    uint64_t digest = workshop_digest(shop, j);
    size_t wrong = 0;
    for (fault.known_calls = 0; !fault.armed;) {
        live_blocks = 0;
        fault.calls = 0;
        fault.in_jansson = false;
        fault.armed = true;
        tn_status status = workshop_run(shop, j, NULL);
        const char *problem = judge(j, shop, status, digest);
        if (!problem)
            continue;
        print_error("\"%s\" %s, with status %d and \"%s\", after a failure at:\n", j->name, problem,
                    status, status ? tn_last_error() : "");
        backtrace_symbols_fd(fault.stack, MIN(fault.depth, 10), 2);
        wrong++;
        bool armed = fault.armed;
        fault.armed = false;
        ASSERT_OK(workshop_run(shop, j, NULL));
        fault.armed = armed;
    }
    fault.armed = false;
    return wrong;
}

TEST(a_failed_allocation_gives_an_error_and_loses_nothing) {
    json_set_alloc_funcs(allocate_for_jansson, __wrap_free);
    workshop shop;
    workshop_open(&shop);
    shop.network = fault.network;
    size_t wrong = 0;
    for (const job *j = JOBS; j->name; j++)
        wrong += fail_each_site(j, &shop);
    print_message("%zu sites\n", fault.site_count);
    workshop_close(&shop);
    assert_int_equal(wrong, 0);
    assert_true(fault.site_count > FEWEST_SITES);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        fault.frames = (int)strtol(argv[1], NULL, 10);
        fault.network = argv[2];
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failed_allocation_gives_an_error_and_loses_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
