/* The merge, with a home and a workspace of the test's own. */
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/config.h"
#include "policy/draft.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>

#undef fail
#include <cmocka.h>

struct bench {
    struct arena arena;
    const char *root, *workspace;
    cordon_config *config;
    struct call_choices call;
    struct policy policy;
};

static const char *at(struct bench *bench, const char *path)
{
    return path_join(&bench->arena, bench->workspace, path);
}

static void write_file(struct bench *bench, const char *path, const char *text)
{
    assert_true(folder_make(AT_FDCWD, path_parent(&bench->arena, at(bench, path)), 0700));
    assert_true(file_replace(AT_FDCWD, at(bench, path), text, strlen(text), 0600));
}

static int set_up(void **state)
{
    char root[] = "/tmp/cordon-test-XXXXXX";
    struct bench *bench = *state = calloc(1, sizeof *bench);
    if (!bench || !mkdtemp(root))
        return -1;
    bench->root = path_resolve(&bench->arena, root);
    bench->workspace = path_join(&bench->arena, bench->root, "workspace");
    bench->config = cordon_config_new();
    return clearenv() || setenv("HOME", at(bench, "../home"), 1) || mkdir(bench->workspace, 0700) ||
           chdir(bench->workspace);
}

static int tear_down(void **state)
{
    struct bench *bench = *state;
    bool removed = tree_remove(AT_FDCWD, bench->root);
    cordon_config_free(bench->config);
    arena_free(&bench->arena);
    free(bench);
    return removed ? 0 : -1;
}

static void set(struct bench *bench, const char *option, const char *value)
{
    auto_error cordon_error *error = NULL;
    if (!cordon_config_set(bench->config, option, value, &error))
        fail_msg("%s", cordon_error_message(error));
}

static const struct policy *resolve(struct bench *bench)
{
    auto_error cordon_error *error = NULL;
    if (!config_resolve(bench->config, &bench->call, &bench->arena, &bench->policy, &error))
        fail_msg("%s", cordon_error_message(error));
    return &bench->policy;
}

static const char *joined(struct bench *bench, const struct rules *rules)
{
    const char *text = "";
    list_each (rule, rules)
        text = arena_format(&bench->arena, "%s%s;", text, rule->text);
    return text;
}

static void the_default_is_readonly_with_no_host(void **state)
{
    const struct policy *policy = resolve(*state);
    struct limits wanted = {2 * GIBIBYTE, 0, 1024, 1024, 512 * MEBIBYTE, 64 * KIBIBYTE, 120 * SECOND, 0, 0};
    assert_string_equal(policy->name, "readonly");
    assert_int_equal(policy->access, WORKSPACE_READ_ONLY);
    assert_memory_equal(&policy->limits, &wanted, sizeof wanted);
    assert_int_equal(policy->network.allow.count, 0);
    assert_int_equal(policy->retries, 2);
    assert_false(policy->full_access || policy->allow_full_access);
}

static void options_outrank_variables_which_outrank_files(void **state)
{
    struct bench *bench = *state;
    write_file(
        bench, "p.json",
        "{\"limits\": {\"memory\": \"1G\", \"timeout\": 1, \"pids\": 7}, \"network\": {\"allow\": [\"a.test\"]}}");
    set(bench, "memory", "3G");
    set(bench, "allow", "c.test");
    setenv("SANDBOX_MEMORY_LIMIT_MB", "2048", 1);
    setenv("SANDBOX_TIMEOUT_SECS", "2\r", 1);
    setenv("SANDBOX_EXTRA_DOMAINS", "b.test, A.test,", 1);
    setenv("SANDBOX_AUTO_PULL", "False", 1);
    setenv("SANDBOX_REAPER_INTERVAL_SECS", "5", 1);
    assert_true(cordon_config_read_environment(bench->config, NULL));
    assert_true(cordon_config_load(bench->config, "p.json", NULL));

    cordon_config *original = bench->config;
    bench->config = cordon_config_copy(original);
    cordon_config_free(original);
    const struct policy *policy = resolve(bench);
    assert_int_equal(policy->limits.memory, 3 * GIBIBYTE);
    assert_int_equal(policy->limits.timeout, 2 * SECOND);
    assert_int_equal(policy->limits.pids, 7);
    assert_int_equal(policy->pull, PULL_NEVER);
    assert_int_equal(policy->reaper_interval, 5 * SECOND);
    assert_int_equal(policy->orphan_threshold, 600 * SECOND);
    assert_string_equal(joined(bench, &policy->network.allow), "a.test;b.test;c.test;");
}

static void what_the_caller_set_outlasts_a_change_of_policy(void **state)
{
    struct bench *bench = *state;
    set(bench, "memory", "1G");
    set(bench, "deny", "a.test");
    assert_false(cordon_config_set(bench->config, "memory", "lots", NULL));
    assert_false(cordon_config_load(bench->config, "missing.json", NULL));
    bench->call.policy = "Workspace_Write";
    const struct policy *policy = resolve(bench);
    assert_int_equal(policy->access, WORKSPACE_READ_WRITE);
    assert_int_equal(policy->limits.memory, GIBIBYTE);
    assert_int_equal(policy->limits.tmp_size, 512 * MEBIBYTE);
    assert_int_equal(policy->limits.timeout, 1800 * SECOND);
    assert_int_equal(policy->limits.pids, 4096);
    assert_string_equal(joined(bench, &policy->network.deny), "a.test;");
}

static void builds_get_half_the_machine_but_at_least_the_floor(void **state)
{
    static const uint64_t cases[][3] = {{1, 2, 1}, {4, 2, 1}, {64, 32, 16}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct policy policy = {0};
        struct draft draft = {.policy = &policy, .memory_percent = 50, .memory_floor = 2 * GIBIBYTE, .tmp_percent = 50};
        draft_settle_limits(&draft, cases[i][0] * GIBIBYTE);
        assert_int_equal(policy.limits.memory, cases[i][1] * GIBIBYTE);
        assert_int_equal(policy.limits.tmp_size, cases[i][2] * GIBIBYTE);
    }
    struct bench *bench = *state;
    bench->call.is_build = true;
    assert_true(resolve(bench)->limits.memory >= 2 * GIBIBYTE);
    assert_string_equal(bench->policy.name, "workspace-write");
}

static void paths_start_at_the_directory_in_flags_and_the_workspace_in_files(void **state)
{
    struct bench *bench = *state;
    write_file(bench, ".git/HEAD", "");
    write_file(bench, "sub/p.json", "{\"filesystem\": {\"hide\": [\"a/\"]}}");
    set(bench, "policy", "p.json");
    set(bench, "hide", "b");
    set(bench, "hide", "~/c");
    set(bench, "directory", "sub");
    bench->call.directory = "..";
    const struct policy *policy = resolve(bench);
    assert_string_equal(policy->workspace, bench->workspace);
    assert_string_equal(policy->directory, bench->workspace);
    assert_string_equal(policy->hide.items[0], at(bench, "a"));
    assert_string_equal(policy->hide.items[1], at(bench, "sub/b"));
    assert_string_equal(policy->hide.items[2], at(bench, "../home/c"));
}

static void a_named_workspace_is_the_directory_for_a_caller_outside_it(void **state)
{
    struct bench *bench = *state;
    write_file(bench, "sub/f", "");
    bench->call.workspace = bench->workspace;
    assert_int_equal(chdir("sub"), 0);
    assert_string_equal(resolve(bench)->directory, at(bench, "sub"));
    assert_int_equal(chdir("/"), 0);
    assert_string_equal(resolve(bench)->directory, bench->workspace);
}

static void a_repository_at_home_or_in_a_shared_folder_is_not_the_workspace(void **state)
{
    struct bench *bench = *state;
    write_file(bench, "../home/.git/HEAD", "");
    write_file(bench, "../home/project/f", "");
    bench->call.directory = "~/project";
    assert_string_equal(resolve(bench)->workspace, at(bench, "../home/project"));

    write_file(bench, ".git/HEAD", "");
    write_file(bench, "project/f", "");
    bench->call.directory = "project";
    assert_string_equal(resolve(bench)->workspace, bench->workspace);
    assert_int_equal(chmod(bench->workspace, 01777), 0);
    assert_string_equal(resolve(bench)->workspace, at(bench, "project"));
}

static void secrets_allow_their_hosts_and_groups_bring_their_header(void **state)
{
    struct bench *bench = *state;
    write_file(bench, "../home/.config/cordon/config.json",
               "{\"version\": 1, \"groups\": {\"packages\": [\"mirror.test\"], \"work\": {\"hosts\": [\"w.test\"], "
               "\"secret\": {\"env\": \"WORK\", \"inject\": \"header:X-Key:Token \"}}}}");
    setenv("TOKEN", "1", 1);
    setenv("WORK", "2", 1);
    set(bench, "secret", "TOKEN=a.test:8443,b.test");
    set(bench, "secret", "TOKEN=c.test");
    set(bench, "secret", "@work");
    bench->call.is_build = true;
    const struct network_policy *network = &resolve(bench)->network;
    assert_string_equal(joined(bench, &network->allow), "mirror.test;a.test:8443;b.test;c.test;w.test;");
    assert_int_equal(network->secrets.count, 2);
    assert_int_equal(network->secrets.items[0].injection, INJECT_NONE);
    assert_int_equal(network->secrets.items[1].injection, INJECT_HEADER);
    assert_string_equal(network->secrets.items[1].name, "X-Key");
    assert_string_equal(network->secrets.items[1].prefix, "Token ");
}

static void built_in_groups_are_well_formed(void **state)
{
    static const char *const groups[] = {"@github", "@openai", "@anthropic", "@nearai"};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        set(*state, "secret", groups[i]);
    set(*state, "allow", "@docs");
    setenv("GITHUB_TOKEN", "1", 1);
    setenv("OPENAI_API_KEY", "1", 1);
    setenv("ANTHROPIC_API_KEY", "1", 1);
    setenv("NEARAI_API_KEY", "1", 1);
    const struct secret *secrets = resolve(*state)->network.secrets.items;
    assert_int_equal(secrets[1].injection, INJECT_BEARER);
    assert_string_equal(secrets[2].name, "x-api-key");
}

static void env_files_take_quotes_comments_and_export(void **state)
{
    struct bench *bench = *state;
    write_file(bench, ".env",
               "# note\nexport A=1\n  B = two words  # note\nC=\"x\\n\\\"y\\\" # "
               "z\"\nD='$HOME\\n\nmore'\nE=\nF=a#b=c\nG=file");
    setenv("G", "outside", 1);
    set(bench, "env-file", ".env");
    set(bench, "env", "G");
    static const char *const wanted[] = {"A=1", "B=two words", "C=x\n\"y\" # z", "D=$HOME\\n\nmore", "E=", "F=a#b=c"};
    const struct policy *policy = resolve(bench);
    assert_int_equal(policy->env.count, COUNT_OF(wanted));
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_string_equal(policy->env.items[i], wanted[i]);
    assert_string_equal(policy->pass_env.items[0], "G");
}

#define ON_BENCH(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BENCH(the_default_is_readonly_with_no_host),
        ON_BENCH(options_outrank_variables_which_outrank_files),
        ON_BENCH(what_the_caller_set_outlasts_a_change_of_policy),
        ON_BENCH(builds_get_half_the_machine_but_at_least_the_floor),
        ON_BENCH(paths_start_at_the_directory_in_flags_and_the_workspace_in_files),
        ON_BENCH(a_named_workspace_is_the_directory_for_a_caller_outside_it),
        ON_BENCH(a_repository_at_home_or_in_a_shared_folder_is_not_the_workspace),
        ON_BENCH(secrets_allow_their_hosts_and_groups_bring_their_header),
        ON_BENCH(built_in_groups_are_well_formed),
        ON_BENCH(env_files_take_quotes_comments_and_export),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
