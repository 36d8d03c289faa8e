/* Holds and commits, with the real cordon-image and a store in a temporary folder. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "image/store.h"
#include "policy/config.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#undef fail
#include <cmocka.h>

/* One more than a chain may have before it is merged. */
#define CHAIN_LENGTH 33
#define OPAQUE "user.overlay.opaque"

static struct arena arena;
static char top[] = "/tmp/cordon-test-XXXXXX";
static struct policy policy = {.image = "task", .pull = PULL_NEVER};
static struct id_map map;
static cordon_config *config;
static const struct log quiet;
static cordon_error *error;

static void expect(bool has_worked)
{
    assert_string_equal(error ? error->message : "", "");
    assert_true(has_worked);
}

static void put(const char *folder, const char *name, const char *text)
{
    const char *path = path_join(&arena, folder, name);
    assert_true(folder_make(AT_FDCWD, path_parent(&arena, path), 0755));
    assert_true(text ? file_create(AT_FDCWD, path, text, strlen(text), 0644) : mknod(path, S_IFCHR, 0) == 0);
}

static mode_t type_of(const char *folder, const char *name)
{
    struct stat status;
    return lstat(path_join(&arena, folder, name), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

static bool is_opaque(const char *folder, const char *name)
{
    return getxattr(path_join(&arena, folder, name), OPAQUE, NULL, 0) == 1;
}

static int set_up(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(top));
    setenv("XDG_STATE_HOME", top, 1);
    config = cordon_config_new();
    policy.caller = config_caller(config, &arena);
    id_map_find(&arena, &map);
    put(top, "base/etc/mark", "base");
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    cordon_config_free(config);
    arena_free(&arena);
    return !tree_remove(AT_FDCWD, top);
}

static struct held_image hold_new_base(void)
{
    struct held_image image;
    expect(image_import(&policy.caller, path_join(&arena, top, "base"), "task", &quiet, &error));
    expect(image_hold(&image, &arena, &policy, &map, &quiet, -1, &error));
    return image;
}

static void what_is_in_use_outlasts_rm_and_gc(void **state)
{
    (void)state;
    struct held_image image = hold_new_base();
    struct upper upper;
    size_t removed = 0;
    expect(image_upper_make(&upper, &arena, &policy.caller, &map, "id", &error));
    expect(cordon_image_remove(config, "task", &error) && image_collect(&policy.caller, &removed, &error));
    assert_false(image_is_own(&policy.caller, "task"));
    assert_int_equal(type_of(image.layers.items[0], "etc/mark"), S_IFREG);
    assert_int_equal(type_of(upper.folder, "upper"), S_IFDIR);

    image_release(&image);
    close(upper.lock);
    expect(image_collect(&policy.caller, &removed, &error));
    assert_int_equal(removed, 2);
    assert_int_equal(type_of(image.layers.items[0], "."), 0);
    assert_int_equal(type_of(upper.folder, "."), 0);
}

static void change_files(const char *files, int step)
{
    put(files, arena_format(&arena, "step-%d", step), "");
    if (step == 0) {
        put(files, "removed/old", "old");
        put(files, "emptied/old", "old");
        put(files, ".wh.plain", "");
        put(files, "etc", NULL);
    } else if (step == 1) {
        put(files, "removed", NULL);
        put(files, "emptied/new", "new");
        put(files, "etc/new", "new");
        assert_int_equal(setxattr(path_join(&arena, files, "emptied"), OPAQUE, "y", 1, 0), 0);
    }
}

static void a_long_chain_is_merged_and_hides_what_it_hid(void **state)
{
    (void)state;
    struct held_image image = hold_new_base();
    const char *base = image.layers.items[0];
    for (int step = 0; step < CHAIN_LENGTH; step++) {
        struct upper upper;
        expect(image_upper_make(&upper, &arena, &policy.caller, &map, "id", &error));
        change_files(path_join(&arena, upper.folder, "upper"), step);
        expect(image_commit(&image, &upper, step % 4 != 1, "task", &policy.caller, &quiet, &error));
        image_upper_remove(&upper);
        image_release(&image);
        expect(image_hold(&image, &arena, &policy, &map, &quiet, -1, &error));
    }
    assert_int_equal(image.layers.count, 2);
    assert_string_equal(image.layers.items[0], base);
    const char *merged = image.layers.items[1];
    for (int step = 0; step < CHAIN_LENGTH; step++)
        assert_int_equal(type_of(merged, arena_format(&arena, "step-%d", step)), S_IFREG);
    assert_int_equal(type_of(merged, "removed"), S_IFCHR);
    assert_int_equal(type_of(merged, ".wh.plain"), S_IFREG);
    assert_int_equal(type_of(merged, "emptied/old"), 0);
    assert_int_equal(type_of(merged, "emptied/new"), S_IFREG);
    assert_true(is_opaque(merged, "emptied") && is_opaque(merged, "etc"));
    image_release(&image);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_in_use_outlasts_rm_and_gc),
        cmocka_unit_test(a_long_chain_is_merged_and_hides_what_it_hid),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
