/* Downloads from a stand-in for a remote sandbox: a second folder, packed as the engine would pack it. */
#include "unit.h"

#include "base/file.h"
#include "base/path.h"
#include "storage/download.h"

#include <sys/sendfile.h>

struct fixture {
    struct arena arena;
    const char *root;
    struct policy policy;
    struct plan plan;
    struct log log;
    struct upload upload;
    size_t failing_part; /* its archive is cut short */
};

static void shell(struct fixture *fixture, const char *script)
{
    /* NOLINTNEXTLINE(cert-env33-c): the scripts are the test's own. */
    assert_int_equal(system(arena_format(&fixture->arena, "set -e; cd %s; %s", fixture->root, script)), 0);
}

static struct upload upload_of(struct fixture *fixture, struct mounts *mounts)
{
    return (struct upload){&fixture->arena, &fixture->plan, mounts, &fixture->log, "id",
                           fixture->root,   .cancel_fd = -1};
}

static void add_bind(struct fixture *fixture, struct mounts *mounts, const char *side, size_t part)
{
    list_add(&fixture->arena, mounts,
             (struct mount){.kind = MOUNT_BIND,
                            .source = arena_format(&fixture->arena, "%s/%s/%zu", fixture->root, side, part),
                            .target = arena_format(&fixture->arena, "/%zu", part),
                            .writable = true});
}

static bool fetch(void *context, size_t part, int fd, uint64_t limit, cordon_error **error)
{
    struct fixture *fixture = context;
    struct mounts mounts = {0};
    add_bind(fixture, &mounts, "far", part);
    struct upload far = upload_of(fixture, &mounts);
    auto_close int archive = upload_pack(&far, error);
    return archive >= 0 &&
           sendfile(fd, archive, &(off_t){0}, part == fixture->failing_part ? 512 : (size_t)(limit >> 10)) > 0;
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    char root[] = "/tmp/cordon-test-XXXXXX";
    assert_non_null(mkdtemp(root));
    fixture->root = fixture->policy.workspace = fixture->plan.workspace = arena_copy(&fixture->arena, root);
    fixture->plan.policy = &fixture->policy;
    fixture->failing_part = SIZE_MAX;
    setenv("XDG_STATE_HOME", path_join(&fixture->arena, root, "state"), 1);
    fixture->policy.caller = caller_capture(&fixture->arena, NULL);
    shell(fixture,
          "mkdir -p near/0/folder near/1; for f in 0/a 0/b 0/folder/c 1/d; do echo old >near/$f; done; cp -a near far");
    add_bind(fixture, &fixture->plan.mounts, "near", 0);
    add_bind(fixture, &fixture->plan.mounts, "near", 1);
    fixture->upload = upload_of(fixture, &fixture->plan.mounts);
    return close(upload_pack(&fixture->upload, NULL));
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    upload_free(&fixture->upload);
    tree_remove(AT_FDCWD, fixture->root);
    arena_free(&fixture->arena);
    free(fixture);
    return 0;
}

static bool download(struct fixture *fixture)
{
    return download_changes(&fixture->upload, NULL, fetch, fixture, NULL);
}

static enum error_cause cause_of_failure(struct fixture *fixture)
{
    auto_error cordon_error *error = NULL;
    assert_false(download_changes(&fixture->upload, NULL, fetch, fixture, &error));
    return error->cause;
}

static void each_download_applies_what_changed_since_the_last(void **state)
{
    static const char *const steps[] = {
        "echo new >a; rm -r folder; ln -s a link; mkdir made; echo 1 >made/e",
        "echo old >a; echo file >folder; ln -sf b link; echo 2 >made/e",
        "true",
        "rm -r made folder link; mkdir link; : >a",
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        shell(*state, arena_format(&((struct fixture *)*state)->arena, "cd far/0; %s", steps[i]));
        assert_true(download(*state));
        shell(*state, "diff -r --no-dereference near far");
    }
}

static void a_download_that_saved_nothing_can_be_repeated(void **state)
{
    struct fixture *fixture = *state;
    shell(fixture, "echo new | tee far/0/a >far/1/d; touch state");
    assert_int_equal(cause_of_failure(fixture), CAUSE_NOT_SAVED);
    shell(fixture, "rm state");
    fixture->failing_part = 1;
    assert_int_equal(cause_of_failure(fixture), CAUSE_NOT_SAVED);
    shell(fixture, "grep -q new near/0/a; grep -q old near/1/d; echo newer >far/0/a; echo mine >near/0/b");
    fixture->failing_part = SIZE_MAX;
    assert_true(download(fixture));
    shell(fixture, "grep -q newer near/0/a; grep -q mine near/0/b; grep -q new near/1/d");
}

static void a_conflict_is_saved_and_does_not_hide_a_part_that_was_not(void **state)
{
    struct fixture *fixture = *state;
    shell(fixture, "echo theirs | tee far/0/a >far/1/d; echo my own >near/0/a");
    fixture->failing_part = 1;
    assert_int_equal(cause_of_failure(fixture), CAUSE_NOT_SAVED);
    fixture->failing_part = SIZE_MAX;
    assert_int_equal(cause_of_failure(fixture), CAUSE_OTHER);
    shell(fixture, "grep -q own near/0/a; grep -q theirs state/cordon/returned/id-0/files/a; grep -q theirs near/1/d");
}

static void changes_to_a_folder_that_the_user_removed_are_saved(void **state)
{
    shell(*state, "echo theirs >far/1/d; rm -r near/1");
    assert_int_equal(cause_of_failure(*state), CAUSE_OTHER);
    shell(*state, "grep -q theirs state/cordon/returned/id-1/files/d");
}

#define DOWNLOAD_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DOWNLOAD_TEST(each_download_applies_what_changed_since_the_last),
        DOWNLOAD_TEST(a_download_that_saved_nothing_can_be_repeated),
        DOWNLOAD_TEST(a_conflict_is_saved_and_does_not_hide_a_part_that_was_not),
        DOWNLOAD_TEST(changes_to_a_folder_that_the_user_removed_are_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
