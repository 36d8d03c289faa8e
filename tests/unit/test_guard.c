/* The guard, in a real folder. The test plays both the host and the command, so the order of events is exact. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "guard/guard.h"

#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include <cmocka.h>

#define FIRST "[core]\npager = mine\n"
#define PLANTED "[core] editor = a \\\nb\n"

struct scene {
    struct arena arena;
    const char *root;
    struct policy policy;
    struct plan plan;
    struct log log;
    struct facts facts;
    struct planted planted;
    struct instance instance;
    struct guard *guard;
    unsigned covers;
    bool is_frozen;
};

/* The sandbox always runs during a call. */
static struct activity read_activity(struct instance *instance)
{
    (void)instance;
    return (struct activity){0};
}

static void freeze(struct instance *instance, bool is_frozen)
{
    ((struct scene *)instance->state)->is_frozen = is_frozen;
}

static bool cover(struct instance *instance, const char *target, bool hides)
{
    ((struct scene *)instance->state)->covers += text_equal(target, "/inside") && !hides;
    return true;
}

static void put(const char *path, const char *text)
{
    assert_true(file_create(AT_FDCWD, "draft", text, strlen(text), 0644));
    assert_int_equal(rename("draft", path), 0);
}

static void assert_holds(const char *pattern, const char *text)
{
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    auto_buffer struct buffer content = BUFFER_UP_TO(1000);
    assert_true(file_read(AT_FDCWD, found.gl_pathv[0], &content));
    assert_string_equal(buffer_text(&content), text);
    globfree(&found);
}

static int set_up(void **state)
{
    struct scene *scene = *state = test_calloc(1, sizeof *scene);
    char name[] = "/tmp/cordon-guard-XXXXXX";
    assert_non_null(mkdtemp(name));
    scene->root = path_resolve(&scene->arena, name);
    assert_int_equal(chdir(name), 0);
    put("config", FIRST);
    scene->policy.workspace = scene->root;
    scene->plan.policy = &scene->policy;
    scene->instance.state = scene;
    struct watch config = {WATCH_MOUNT, path_join(&scene->arena, scene->root, "config"), scene->root, .is_config = true,
                           .writable = true};
    strings_add(&scene->arena, &config.targets, "/inside");
    list_add(&scene->arena, &scene->plan.watches, config);
    list_add(&scene->arena, &scene->plan.watches,
             (struct watch){WATCH_ABSENT, path_join(&scene->arena, scene->root, "a/b"), scene->root, .writable = true});
    struct guard_setup setup = {
        &scene->plan,    &scene->facts,    &scene->log, &scene->instance, {read_activity, freeze, cover},
        &scene->planted, .is_shared = true};
    assert_true(guard_open(&scene->guard, &setup, NULL));
    guard_begin_call(scene->guard);
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    guard_close(scene->guard);
    arena_free(&scene->planted.arena);
    assert_true(tree_remove(AT_FDCWD, scene->root));
    arena_free(&scene->arena);
    test_free(scene);
    return 0;
}

static void a_harmless_save_is_covered_again(void **state)
{
    struct scene *scene = *state;
    put("config", FIRST "[user]\nname = x\n");
    assert_true(guard_serve(scene->guard, NULL));
    assert_int_equal(scene->covers, 1);
    assert_false(scene->is_frozen);
    assert_int_equal(scene->planted.files.count, 0);
    assert_holds("config", FIRST "[user]\nname = x\n");
}

static void anything_stays_that_came_while_nothing_ran(void **state)
{
    struct scene *scene = *state;
    guard_end_call(scene->guard, false);
    put("config", PLANTED);
    assert_int_equal(mkdir("a", 0755), 0);
    put("a/b", "the host's");
    guard_begin_call(scene->guard);
    assert_true(guard_serve(scene->guard, NULL));
    guard_close(take(scene->guard));
    assert_holds("config", PLANTED);
    assert_holds("a/b", "the host's");
}

static void only_the_new_setting_that_runs_a_program_is_disabled(void **state)
{
    struct scene *scene = *state;
    put("config", FIRST PLANTED "[remote \"a\"] url = b\n");
    assert_false(guard_serve(scene->guard, NULL));
    assert_true(scene->is_frozen);
    guard_close(take(scene->guard));
    assert_holds("config",
                 FIRST "[core] # disabled by cordon: editor = a \\\n# disabled by cordon: b\n[remote \"a\"] url = b\n");
    assert_holds("config.blocked-*", FIRST PLANTED "[remote \"a\"] url = b\n");
    assert_int_equal(scene->planted.files.count, 1);
}

static void a_draft_that_is_held_open_is_still_judged(void **state)
{
    struct scene *scene = *state;
    auto_close int held = open("config.lock", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    assert_int_equal(rename("config.lock", "config"), 0);
    assert_true(guard_serve(scene->guard, NULL));
    assert_int_equal(write(held, PLANTED, strlen(PLANTED)), strlen(PLANTED));
    assert_false(guard_serve(scene->guard, NULL));
}

static void a_draft_that_outlasts_the_command_is_still_judged(void **state)
{
    struct scene *scene = *state;
    put("config.lock", PLANTED);
    guard_end_call(scene->guard, false);
    assert_int_equal(rename("config.lock", "config"), 0);
    assert_false(guard_serve(scene->guard, NULL));
}

static void a_write_through_another_name_is_judged(void **state)
{
    struct scene *scene = *state;
    put("config", FIRST);
    assert_int_equal(link("config", "other"), 0);
    assert_true(guard_serve(scene->guard, NULL));
    assert_true(file_write_text(AT_FDCWD, "other", PLANTED));
    assert_false(guard_catch_up(scene->guard, NULL));
}

static void a_link_on_the_way_is_moved_and_not_followed(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(mkdir("elsewhere", 0755), 0);
    put("elsewhere/b", "the user's");
    assert_int_equal(symlink("elsewhere", "a"), 0);
    assert_true(guard_serve(scene->guard, NULL));
    assert_int_equal(access("a", F_OK), -1);
    assert_holds("elsewhere/b", "the user's");
}

static void a_file_in_a_locked_folder_is_found_at_the_end(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(mkdir("a", 0755), 0);
    put("a/b", "planted");
    assert_int_equal(chmod("a", 0), 0);
    guard_close(take(scene->guard));
    assert_int_equal(access("a/b", F_OK), -1);
    assert_holds("a/b.blocked-*", "planted");
}

static void planting_again_and_again_stops_the_run(void **state)
{
    struct scene *scene = *state;
    assert_int_equal(mkdir("a", 0755), 0);
    int rounds = 0;
    do
        put("a/b", "planted");
    while (++rounds < 100 && guard_serve(scene->guard, NULL));
    assert_int_equal(rounds, 8);
    assert_int_equal(access("a/b", F_OK), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_harmless_save_is_covered_again),
        TEST(anything_stays_that_came_while_nothing_ran),
        TEST(only_the_new_setting_that_runs_a_program_is_disabled),
        TEST(a_draft_that_is_held_open_is_still_judged),
        TEST(a_draft_that_outlasts_the_command_is_still_judged),
        TEST(a_write_through_another_name_is_judged),
        TEST(a_link_on_the_way_is_moved_and_not_followed),
        TEST(a_file_in_a_locked_folder_is_found_at_the_end),
        TEST(planting_again_and_again_stops_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
