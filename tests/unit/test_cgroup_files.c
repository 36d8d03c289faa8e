#include "backend/cgroup_files.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

/* Paths and contents in turn. */
static const char *const version_1[] = {"memory/memory.limit_in_bytes",
                                        "1048576\n",
                                        "memory/memory.memsw.limit_in_bytes",
                                        "1048576\n",
                                        "cpu/cpu.cfs_quota_us",
                                        "50000\n",
                                        "cpu/cpu.cfs_period_us",
                                        "100000\n",
                                        "cpu/cpu.shares",
                                        "512\n",
                                        "pids/pids.max",
                                        "64\n",
                                        "cpuacct/cpuacct.usage",
                                        "7000\n",
                                        "memory/memory.max_usage_in_bytes",
                                        "4096\n",
                                        "memory/memory.oom_control",
                                        "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
                                        "pids/pids.events",
                                        "max 3\n",
                                        NULL};
static const char *const version_2[] = {"cgroup.controllers",
                                        "cpu memory pids\n",
                                        "memory.max",
                                        "1048576\n",
                                        "memory.swap.max",
                                        "0\n",
                                        "cpu.max",
                                        "50000 100000\n",
                                        "cpu.weight",
                                        "20\n",
                                        "pids.max",
                                        "64\n",
                                        "cpu.stat",
                                        "usage_usec 7\nuser_usec 5\n",
                                        "memory.peak",
                                        "4096\n",
                                        "memory.events",
                                        "max 9\noom 4\noom_kill 2\noom_group_kill 0\n",
                                        "pids.events",
                                        "max 3\n",
                                        NULL};

static const struct limits wanted = {.memory = 1 << 20, .millicpus = 500, .cpu_shares = 512, .pids = 64};

struct fake {
    const char *const *files;
    const char *changed_path, *changed_content; /* NULL content: the file is missing */
};

static bool read_fake(void *context, const char *path, struct buffer *content)
{
    const struct fake *fake = context;
    if (fake->changed_path && text_equal(path, fake->changed_path))
        return fake->changed_content && buffer_append_text(content, fake->changed_content);
    for (const char *const *file = fake->files; *file; file += 2)
        if (text_equal(file[0], path))
            return buffer_append_text(content, file[1]);
    return false;
}

static struct cgroup_files files_of(struct fake *fake)
{
    struct cgroup_files files = {.read = read_fake, .context = fake};
    files.version = cgroup_version(&files);
    return files;
}

static void both_versions_confirm_and_measure_alike(void **state)
{
    (void)state;
    struct fake fakes[] = {{.files = version_1}, {.files = version_2}};
    for (size_t i = 0; i < COUNT_OF(fakes); i++) {
        struct cgroup_files files = files_of(&fakes[i]);
        struct usage usage = {0};
        assert_int_equal(files.version, i + 1);
        assert_true(cgroup_confirm(&files, &wanted, true, NULL));
        assert_true(cgroup_measure(&files, &usage));
        assert_memory_equal(&usage, (&(struct usage){7000, 4096, 2, 3, 0}), sizeof usage);
    }
}

static void a_loose_missing_or_garbled_limit_is_named(void **state)
{
    (void)state;
    struct {
        struct fake fake;
        const char *named;
    } cases[] = {
        {{version_1, "memory/memory.limit_in_bytes", "9223372036854771712\n"}, "the memory"},
        {{version_1, "memory/memory.memsw.limit_in_bytes", "2097152\n"}, "the swap"},
        {{version_1, "memory/memory.memsw.limit_in_bytes", NULL}, "the swap"},
        {{version_1, "cpu/cpu.cfs_quota_us", "-1\n"}, "the CPU limit"},
        {{version_1, "cpu/cpu.cfs_period_us", "0\n"}, "the CPU limit"},
        {{version_1, "cpu/cpu.shares", "1024\n"}, "the CPU shares"},
        {{version_1, "pids/pids.max", "max\n"}, "the process"},
        {{version_2, "memory.max", "max\n"}, "the memory"},
        {{version_2, "memory.max", ""}, "the memory"},
        {{version_2, "memory.max", "1G\n"}, "the memory"},
        {{version_2, "memory.max", "99999999999999999999999\n"}, "the memory"},
        {{version_2, "memory.swap.max", "4096\n"}, "the swap"},
        {{version_2, "cpu.max", "max 100000\n"}, "the CPU limit"},
        {{version_2, "cpu.max", "50000\n"}, "the CPU limit"},
        {{version_2, "cpu.weight", "100\n"}, "the CPU shares"},
        {{version_2, "pids.max", NULL}, "the process"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct cgroup_files files = files_of(&cases[i].fake);
        auto_error cordon_error *error = NULL;
        assert_false(cgroup_confirm(&files, &wanted, true, &error));
        assert_non_null(text_after(error->message, cases[i].named));
        assert_true(cgroup_confirm(&files, &(struct limits){0}, true, NULL));
    }
}

static void swap_needs_no_limit_on_a_machine_without_any(void **state)
{
    (void)state;
    struct fake fake = {version_2, "memory.swap.max", NULL};
    struct cgroup_files files = files_of(&fake);
    assert_true(cgroup_confirm(&files, &wanted, false, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_versions_confirm_and_measure_alike),
        cmocka_unit_test(a_loose_missing_or_garbled_limit_is_named),
        cmocka_unit_test(swap_needs_no_limit_on_a_machine_without_any),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
