#include "train/available_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/checked.h"

/* The names in a version of cgroups. */
typedef struct controller {
    const char *tag; /* In its line of /proc/self/cgroup, ahead of the path. */
    const char *mount, *limit, *usage, *active_cache, *inactive_cache;
} controller;

static const controller CONTROLLERS[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "}};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

/* The number on the first line that starts with `key`. */
static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t fallback) {
    FILE *file = open_in(folder, name);
    if (!file)
        return fallback;
    char line[256];
    uint64_t number = fallback;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) {
            char *start = line + strlen(key), *end;
            uint64_t parsed = strtoull(start, &end, 10);
            number = end > start ? parsed : fallback;
            break;
        }
    (void)fclose(file);
    return number;
}

static void tighten(available_memory *room, uint64_t limit, uint64_t used, const char *name) {
    uint64_t left = limit - MIN(used, limit);
    if (limit != UINT64_MAX && left < room->bytes)
        *room = (available_memory){left, name};
}

/* Every ancestor's limit holds too. Cached files do not count, as they can be dropped. */
static void tighten_by_cgroup(available_memory *room, const char *root, const controller *c,
                              const char *path) {
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s%s%s", root, c->mount, path);
    size_t top = strlen(root) + strlen(c->mount);
    for (char *cut = folder + strlen(folder); cut && (size_t)(cut - folder) >= top;
         cut = strrchr(folder, '/')) {
        *cut = '\0';
        uint64_t used = read_number(folder, c->usage, "", 0);
        uint64_t cached = read_number(folder, "memory.stat", c->active_cache, 0) +
                          read_number(folder, "memory.stat", c->inactive_cache, 0);
        tighten(room, read_number(folder, c->limit, "", UINT64_MAX), used - MIN(cached, used),
                "the cgroup");
    }
}

static void tighten_by_cgroups(available_memory *room, const char *root) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        for (const controller *c = CONTROLLERS; c < CONTROLLERS + COUNT_OF(CONTROLLERS); c++) {
            const char *tag = strstr(line, c->tag);
            if (tag)
                tighten_by_cgroup(room, root, c, tag + strlen(c->tag));
        }
    }
    (void)fclose(file);
}

available_memory measure_available_memory(const char *root) {
    available_memory room = {UINT64_MAX, "the machine"};
    uint64_t kibibytes = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    if (kibibytes < UINT64_MAX / 1024)
        room.bytes = kibibytes * 1024;
    tighten_by_cgroups(&room, root);
    struct rlimit addresses;
    if (getrlimit(RLIMIT_AS, &addresses) == 0 && addresses.rlim_cur != RLIM_INFINITY)
        tighten(&room, addresses.rlim_cur,
                read_number(root, "proc/self/status", "VmSize:", 0) * 1024,
                "the limit on address space");
    return room;
}
