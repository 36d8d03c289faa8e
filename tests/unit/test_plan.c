/* The planner, on made-up facts. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"
#include "wire/wasm_messages.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define WORKSPACE "/tmp/a/work"

struct world {
    struct arena arena;
    struct policy policy;
    struct facts facts;
    struct plan plan;
    cordon_error *error;
};

static struct location place(struct world *world, enum location_kind kind, const char *path)
{
    return (struct location){kind, path, path, .folder = path_parent(&world->arena, path)};
}

static void add(struct world *world, struct locations *list, enum location_kind kind, const char *path)
{
    list_add(&world->arena, list, place(world, kind, path));
}

static int set_up(void **state)
{
    struct world *world = *state = test_calloc(1, sizeof *world);
    world->policy = (struct policy){.workspace = WORKSPACE, .directory = WORKSPACE, .access = WORKSPACE_READ_WRITE};
    world->facts.features = (struct features){
        .is_isolated = true, .memory = LEVEL_ENFORCED, .cpus = LEVEL_ENFORCED, .landlock = 99, .cpu_count = 2};
    world->facts.identity = (struct identity){1000, 1000, "user", "user", true};
    add(world, &world->facts.system, LOCATION_FOLDER, "/usr");
    add(world, &world->facts.system, LOCATION_FOLDER, "/etc");
    static const char *const files[ETC_FILE_COUNT] = {"/etc/passwd",      "/etc/group",    "/etc/hosts",
                                                      "/etc/resolv.conf", "/etc/hostname", "/etc/profile"};
    for (size_t i = 0; i < ETC_FILE_COUNT; i++)
        world->facts.etc_files[i] = place(world, LOCATION_FILE, files[i]);
    return 0;
}

static int tear_down(void **state)
{
    struct world *world = *state;
    error_clear(&world->error);
    arena_free(&world->arena);
    test_free(world);
    return 0;
}

static bool make(struct world *world)
{
    error_clear(&world->error);
    return plan_make(&world->arena, &world->policy, &world->facts, &world->plan, &world->error);
}

static void assert_refused(struct world *world, const char *words)
{
    assert_false(make(world));
    assert_non_null(strstr(world->error->message, words));
    assert_true(world->error->hint[0]);
}

static const struct mount *at(const struct world *world, const char *path)
{
    const struct mount *mount = mount_covering(&world->plan.mounts, path);
    assert_non_null(mount);
    return mount;
}

static const char *level_of(const struct world *world, const char *name)
{
    list_each (guarantee, &world->plan.guarantees)
        if (text_equal(guarantee->name, name))
            return level_name(guarantee->level);
    return "absent";
}

static void folders_above_the_workspace_are_read_only_in_scratch_space(void **state)
{
    struct world *world = *state;
    assert_true(make(world));
    assert_int_equal(at(world, "/tmp/a/out")->kind, MOUNT_EMPTY);
    assert_int_equal(at(world, "/tmp/b")->kind, MOUNT_SCRATCH);
    assert_true(at(world, WORKSPACE)->writable);
    assert_int_equal(world->plan.watches.count, 0);
}

static void a_path_is_hidden_in_every_place_that_shows_it(void **state)
{
    struct world *world = *state;
    world->policy.mount_at = "/workspace";
    add(world, &world->facts.read, LOCATION_FOLDER, "/tmp/a");
    add(world, &world->facts.hide, LOCATION_FILE, WORKSPACE "/.env");
    assert_true(make(world));
    assert_int_equal(at(world, "/workspace/.env")->kind, MOUNT_HIDDEN);
    assert_int_equal(at(world, WORKSPACE "/.env")->kind, MOUNT_HIDDEN);
    assert_string_equal(world->plan.directory, "/workspace");
    assert_string_equal(level_of(world, "protected_paths"), "supervised");
}

static void a_linked_resolv_conf_is_written_where_it_leads(void **state)
{
    struct world *world = *state;
    world->facts.etc_files[ETC_RESOLV] = place(world, LOCATION_MISSING, "/run/resolver/stub.conf");
    world->facts.etc_files[ETC_HOSTS].kind = LOCATION_MISSING;
    assert_true(make(world));
    assert_int_equal(at(world, "/run/resolver/stub.conf")->kind, MOUNT_FILE);
    assert_string_equal(at(world, "/etc/hosts")->target, "/etc");
}

static void a_home_in_a_system_folder_is_not_shown(void **state)
{
    struct world *world = *state;
    world->facts.home_in_system = "/usr/home/me";
    add(world, &world->facts.read, LOCATION_FOLDER, "/usr/home/me/data");
    assert_true(make(world));
    assert_int_equal(at(world, "/usr/home/me/.ssh")->kind, MOUNT_EMPTY);
    assert_int_equal(at(world, "/usr/home/me/data")->kind, MOUNT_BIND);
}

static void an_image_keeps_its_own_path_variable(void **state)
{
    struct world *world = *state;
    strings_add(&world->arena, &world->facts.environment, "PATH=/usr/special:/home/me/bin");
    assert_true(make(world));
    assert_non_null(text_after(variables_get(&world->plan.env, "PATH"), "/usr/special:/usr/local/bin"));
    world->policy.image = "example.com/builder";
    assert_true(make(world));
    assert_null(variables_get(&world->plan.env, "PATH"));
    assert_true(world->plan.inherits_environment);
}

static void trust_is_set_up_only_when_the_proxy_intercepts(void **state)
{
    struct world *world = *state;
    world->policy.network = (struct network_policy){.enabled = true, .proxy_port = 1234};
    list_add(&world->arena, &world->policy.network.allow, (struct rule){.host = "example.com"});
    assert_true(make(world));
    assert_string_equal(variables_get(&world->plan.env, "https_proxy"), "http://127.0.0.1:1234");
    assert_null(variables_get(&world->plan.env, "SSL_CERT_FILE"));
    assert_null(mount_covering(&world->plan.mounts, INSIDE_TRUST));
    assert_string_equal(level_of(world, "address_check"), "mediated");

    list_add(&world->arena, &world->policy.network.deny, (struct rule){.host = "example.com", .path = "/admin"});
    world->policy.network.upstream_proxy = "http://proxy.test";
    assert_true(make(world));
    assert_string_equal(variables_get(&world->plan.env, "SSL_CERT_FILE"), INSIDE_CA_BUNDLE);
    assert_int_equal(at(world, INSIDE_CA)->kind, MOUNT_SCRATCH);
    assert_string_equal(level_of(world, "address_check"), "unsupported");
    world->policy.strict = true;
    assert_refused(world, "address_check");
}

static void limits_are_clamped_conceded_or_refused(void **state)
{
    struct world *world = *state;
    world->policy.limits = (struct limits){.memory = 1 << 30, .millicpus = 8000, .cpu_shares = 1024};
    world->policy.strict = true;
    assert_true(make(world));
    assert_int_equal(world->plan.limits.millicpus, 2000);
    assert_string_equal(level_of(world, "memory"), "enforced");
    assert_string_equal(level_of(world, "cpu_shares"), "absent");
    assert_string_equal(level_of(world, "timeout"), "absent");

    world->facts.features.memory = LEVEL_SUPERVISED;
    assert_refused(world, "memory would be supervised");
    world->policy.strict = false;
    assert_true(make(world));
    assert_string_equal(level_of(world, "memory"), "supervised");
    world->policy.limits.pids = 10;
    assert_refused(world, "pids");
}

static void a_host_run_claims_no_wall_and_refuses_what_it_cannot_honour(void **state)
{
    struct world *world = *state;
    world->facts.features = (struct features){.is_isolated = false};
    world->policy.network.enabled = true;
    world->policy.limits = (struct limits){.memory = 1 << 30, .timeout = 1};
    strings_split(&world->arena, &world->facts.environment, "ANY=1 SANDBOX_ALLOW_FULL_ACCESS=1", " ");
    strings_add(&world->arena, &world->policy.env, "MORE=2");
    assert_refused(world, "memory");
    world->policy.limits.memory = 0;
    assert_true(make(world));
    assert_int_equal(world->plan.mounts.count + world->plan.limits.memory, 0);
    assert_int_equal(world->plan.env.count, 2);
    assert_null(variables_get(&world->plan.env, "SANDBOX_ALLOW_FULL_ACCESS"));
    assert_string_equal(level_of(world, "filesystem"), "unsupported");
    assert_string_equal(level_of(world, "timeout"), "supervised");

    strings_add(&world->arena, &world->policy.hide, WORKSPACE "/.env");
    assert_refused(world, "hide");
    list_add(&world->arena, &world->policy.network.deny, (struct rule){.host = "example.com"});
    assert_refused(world, "deny");
    list_add(&world->arena, &world->policy.network.secrets, (struct secret){.variable = "TOKEN"});
    assert_refused(world, "secret");
}

static const char *random_path(struct world *world, unsigned *seed, int least_depth)
{
    const char *path = WORKSPACE;
    for (int depth = least_depth + rand_r(seed) % 3; depth > 0; depth--)
        path = path_join(&world->arena, path, rand_r(seed) % 2 ? "x" : "x-y");
    return path;
}

static void assert_held_in_place(struct world *world, const char *path)
{
    for (path = at(world, path)->target; path_within(path, WORKSPACE); path = path_parent(&world->arena, path))
        assert_true(!at(world, path)->writable || text_equal(at(world, path)->target, path));
}

static void restrictions_hold_in_any_mix_of_flags(void **state)
{
    struct world *world = *state;
    struct facts *facts = &world->facts;
    struct locations *lists[] = {&facts->read, &facts->write, &facts->hide, &facts->protect};
    unsigned seed = 1;
    for (int round = 0; round < 1000; round++) {
        world->policy.access = round % 2 ? WORKSPACE_READ_WRITE : WORKSPACE_READ_ONLY;
        for (size_t i = 0; i < COUNT_OF(lists); i++) {
            *lists[i] = (struct locations){0};
            for (int count = rand_r(&seed) % 3; count > 0; count--)
                add(world, lists[i], LOCATION_FOLDER, random_path(world, &seed, lists[i] == &facts->hide ? 2 : 1));
        }
        assert_true(make(world));
        list_each (mount, &world->plan.mounts) {
            const struct mount *above = mount_above(&world->plan.mounts, mount->target);
            assert_true(!above || (above < mount && above->kind != MOUNT_HIDDEN));
            list_each (protected, &facts->protect)
                assert_false(mount->writable && path_within(mount->target, protected->path));
        }
        list_each (hidden, &facts->hide) {
            assert_int_equal(at(world, hidden->path)->kind, MOUNT_HIDDEN);
            assert_held_in_place(world, hidden->path);
        }
        list_each (protected, &facts->protect) {
            assert_false(at(world, protected->path)->writable);
            assert_held_in_place(world, protected->path);
        }
    }
}

static void a_stage_leaves_no_way_to_write_the_real_workspace(void **state)
{
    struct world *world = *state;
    world->policy.mount_at = "/workspace";
    add(world, &world->facts.write, LOCATION_FOLDER, "/tmp/a");
    add(world, &world->facts.write, LOCATION_FOLDER, "/srv/out");
    add(world, &world->facts.protect, LOCATION_FILE, WORKSPACE "/sub/kept");
    assert_true(make(world));
    assert_true(at(world, WORKSPACE)->writable);
    assert_string_equal(at(world, "/workspace/sub")->target, "/workspace/sub");

    world->facts.stage = (struct stage_facts){WORKSPACE, "/state/layer", "/state/work"};
    assert_true(make(world));
    assert_string_equal(at(world, "/workspace/sub")->upper, "/state/layer");
    assert_string_equal(at(world, "/workspace")->work, "/state/work");
    assert_false(at(world, WORKSPACE)->writable);
    assert_false(at(world, "/workspace/sub/kept")->writable);
    assert_true(at(world, "/srv/out")->writable);
    assert_true(strings_contain(&world->plan.warnings, "/tmp/a is read-only in a staged run"));
    assert_true(strings_contain(&world->plan.stage_protected, "sub/kept"));

    world->facts.stage = (struct stage_facts){.source = "/state/layer"};
    assert_true(make(world));
    assert_null(at(world, "/workspace")->upper);
    assert_string_equal(at(world, "/workspace")->source, "/state/layer");
    assert_string_equal(at(world, "/workspace/sub")->source, "/state/layer/sub");
}

static const char *access_to(const struct world *world, const char *folder)
{
    list_each (preopen, &world->plan.preopens)
        if (text_equal(preopen->path, folder))
            return preopen->writable ? "write" : "read";
    return "none";
}

static void a_module_gets_its_runtime_and_only_granted_folders(void **state)
{
    struct world *world = *state;
    const struct wasm_facts wasm = {"/lib/helper", "/lib/wasmtime.so", "/srv/a.wasm", .has_fuel = true};
    world->facts.wasm = &wasm;
    add(world, &world->facts.read, LOCATION_FOLDER, "/data");
    assert_true(make(world));
    assert_string_equal(at(world, INSIDE_WASM_LIBRARY)->source, "/lib/wasmtime.so");
    assert_string_equal(at(world, INSIDE_WASM_MODULE)->source, "/srv/a.wasm");
    assert_string_equal(access_to(world, "."), "write");
    assert_string_equal(access_to(world, "/data"), "read");
    assert_string_equal(access_to(world, "/usr"), "none");
    assert_string_equal(level_of(world, "fuel"), "supervised");

    add(world, &world->facts.read, LOCATION_FILE, "/srv/alone.txt");
    assert_refused(world, "the single file /srv/alone.txt");
    world->facts.features.is_remote = true;
    assert_refused(world, "remote engine");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(folders_above_the_workspace_are_read_only_in_scratch_space),
        TEST(a_path_is_hidden_in_every_place_that_shows_it),
        TEST(a_linked_resolv_conf_is_written_where_it_leads),
        TEST(a_home_in_a_system_folder_is_not_shown),
        TEST(an_image_keeps_its_own_path_variable),
        TEST(trust_is_set_up_only_when_the_proxy_intercepts),
        TEST(limits_are_clamped_conceded_or_refused),
        TEST(a_host_run_claims_no_wall_and_refuses_what_it_cannot_honour),
        TEST(restrictions_hold_in_any_mix_of_flags),
        TEST(a_stage_leaves_no_way_to_write_the_real_workspace),
        TEST(a_module_gets_its_runtime_and_only_granted_folders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
