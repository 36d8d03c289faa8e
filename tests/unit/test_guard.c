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

struct scene {
    struct arena arena;
    const char *root;
    struct plan plan;
    struct log log;
    struct guard *guard;
};

static void put(const char *path, const char *text)
{
    assert_true(file_create(AT_FDCWD, "draft", text, strlen(text), 0644));
    assert_int_equal(rename("draft", path), 0);
}

static void assert_holds(const char *pattern, const char *text)
{
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    auto_buffer struct buffer content = BUFFER_UP_TO(100);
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
    put("config", "first");
    list_add(
        &scene->arena, &scene->plan.watches,
        (struct watch){WATCH_MOUNT, path_join(&scene->arena, scene->root, "config"), scene->root, .writable = true});
    list_add(&scene->arena, &scene->plan.watches,
             (struct watch){WATCH_ABSENT, path_join(&scene->arena, scene->root, "a/b"), scene->root, .writable = true});
    assert_true(guard_open(&scene->guard, &scene->plan, &scene->log, true, NULL));
    return 0;
}

static int tear_down(void **state)
{
    struct scene *scene = *state;
    guard_close(scene->guard);
    assert_true(tree_remove(AT_FDCWD, scene->root));
    arena_free(&scene->arena);
    test_free(scene);
    return 0;
}

static void the_hosts_own_save_stops_the_run_and_stays(void **state)
{
    struct scene *scene = *state;
    assert_true(file_write_text(AT_FDCWD, "config", "in place"));
    assert_true(guard_serve(scene->guard, NULL));
    put("config", "host");
    assert_false(guard_serve(scene->guard, NULL));
    guard_close(take(scene->guard));
    assert_holds("config", "host");
}

static void a_write_that_beats_the_guard_is_undone(void **state)
{
    struct scene *scene = *state;
    put("config", "host");
    assert_true(file_write_text(AT_FDCWD, "config", "planted"));
    assert_false(guard_serve(scene->guard, NULL));
    guard_close(take(scene->guard));
    assert_holds("config", "first");
    assert_holds("config.blocked-*", "planted");
}

static void a_write_through_another_name_is_undone(void **state)
{
    struct scene *scene = *state;
    put("config", "host");
    assert_int_equal(link("config", "other"), 0);
    assert_true(file_write_text(AT_FDCWD, "other", "planted"));
    assert_int_equal(unlink("other"), 0);
    assert_false(guard_serve(scene->guard, NULL));
    guard_close(take(scene->guard));
    assert_holds("config", "first");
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
        TEST(the_hosts_own_save_stops_the_run_and_stays),    TEST(a_write_that_beats_the_guard_is_undone),
        TEST(a_write_through_another_name_is_undone),        TEST(a_link_on_the_way_is_moved_and_not_followed),
        TEST(a_file_in_a_locked_folder_is_found_at_the_end), TEST(planting_again_and_again_stops_the_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
