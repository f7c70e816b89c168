/* The quota of a control group, from trees like those of Docker, Kubernetes and systemd. */
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/cores.h"
#include "support/testing.h"

static void write_file(const char *root, const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        (void)mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    CHECK(file, "cannot write %s", path);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

/* `files` has names and contents in turn. */
static int quota_in(const char *const *files) {
    char root[] = "/tmp/thinnet-cores-XXXXXX";
    assert_non_null(mkdtemp(root));
    for (; *files; files += 2)
        write_file(root, files[0], files[1]);
    int quota = cores_in_quota(root);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH), 0);
    return quota;
}

#define QUOTA_IN(...) quota_in((const char *[]){__VA_ARGS__, NULL})
#define GROUPS "proc/self/cgroup"

TEST(a_quota_is_rounded_up_to_whole_cores) {
    assert_int_equal(QUOTA_IN(GROUPS, "0::/\n", "sys/fs/cgroup/cpu.max", "200000 100000\n"), 2);
    assert_int_equal(QUOTA_IN(GROUPS, "0::/\n", "sys/fs/cgroup/cpu.max", "250000 100000\n"), 3);
    assert_int_equal(QUOTA_IN(GROUPS, "0::/\n", "sys/fs/cgroup/cpu.max", "10000 100000\n"), 1);
}

TEST(the_least_quota_above_the_process_counts) {
    assert_int_equal(QUOTA_IN(GROUPS, "0::/pods/one/app\n", "sys/fs/cgroup/pods/cpu.max",
                              "800000 100000\n", "sys/fs/cgroup/pods/one/cpu.max",
                              "300000 100000\n", "sys/fs/cgroup/pods/one/app/cpu.max",
                              "max 100000\n", "sys/fs/cgroup/pods/two/cpu.max", "100000 100000\n"),
                     3);
}

TEST(a_version_1_container_sees_its_group_at_the_top) {
    assert_int_equal(QUOTA_IN(GROUPS, "5:cpuset:/docker/1f\n4:cpuacct,cpu:/docker/1f\n",
                              "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n",
                              "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
                     4);
}

TEST(without_a_quota_there_is_no_limit) {
    assert_int_equal(QUOTA_IN("other", ""), INT_MAX);
    assert_int_equal(QUOTA_IN(GROUPS, "nonsense\n\n0:\n"), INT_MAX);
    assert_int_equal(QUOTA_IN(GROUPS, "0::/\n", "sys/fs/cgroup/cpu.max", "max 100000\n"), INT_MAX);
    assert_int_equal(QUOTA_IN(GROUPS, "1:cpu:/\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n",
                              "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
                     INT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quota_is_rounded_up_to_whole_cores),
        cmocka_unit_test(the_least_quota_above_the_process_counts),
        cmocka_unit_test(a_version_1_container_sees_its_group_at_the_top),
        cmocka_unit_test(without_a_quota_there_is_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
