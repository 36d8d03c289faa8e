#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/file_limit.h"
#include "base/helper.h"
#include "base/libcurl.h"
#include "base/path.h"
#include "base/places.h"
#include "base/poller.h"
#include "base/process.h"
#include "base/text.h"
#include "unit.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

static char scratch[] = "/tmp/cordon-unit-XXXXXX";

static int enter_scratch(void **state __attribute__((unused)))
{
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int leave_scratch(void **state __attribute__((unused)))
{
    return tree_remove(AT_FDCWD, scratch) ? 0 : -1;
}

static unsigned mode_of(const char *path)
{
    struct stat status = {0};
    assert_int_equal(lstat(path, &status), 0);
    return status.st_mode & 07777;
}

UNIT_CASE(a_file_is_created_once_with_its_exact_mode_and_replaced_whole)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(16);
    assert_true(file_create(AT_FDCWD, "file", "old", 3, 0666));
    assert_int_equal(mode_of("file"), 0666);
    assert_fails_with(file_create(AT_FDCWD, "file", "", 0, 0600), EEXIST);
    auto_close int earlier_reader = open("file", O_RDONLY | O_CLOEXEC);
    assert_true(file_replace(AT_FDCWD, "file", "new", 3, 0600));
    assert_true(file_read_fd(earlier_reader, &content) && file_read(AT_FDCWD, "file", &content));
    assert_string_equal(buffer_text(&content), "oldnew");
}

UNIT_CASE(a_failed_replacement_leaves_no_draft)
{
    assert_true(folder_make(AT_FDCWD, "drafts/folder", 0700));
    assert_fails_with(file_replace(AT_FDCWD, "drafts/folder", "x", 1, 0600), EISDIR);
    assert_int_equal(rmdir("drafts/folder"), 0);
    assert_int_equal(rmdir("drafts"), 0);
}

UNIT_CASE(reading_refuses_a_fifo_a_folder_and_too_much)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(4);
    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_true(file_create(AT_FDCWD, "large", "12345", 5, 0600));
    assert_fails_with(file_read(AT_FDCWD, "fifo", &content), EINVAL);
    assert_fails_with(file_read(AT_FDCWD, ".", &content), EISDIR);
    assert_fails_with(file_read(AT_FDCWD, "large", &content), EFBIG);
}

UNIT_CASE(removing_a_tree_follows_no_link_and_empties_read_only_folders)
{
    assert_true(folder_make(AT_FDCWD, "tree/a/b", 0700) && folder_make(AT_FDCWD, "kept/inner", 0700));
    assert_int_equal(symlink("../../kept", "tree/a/link"), 0);
    assert_int_equal(chmod("tree/a", 0500), 0);
    assert_true(tree_remove(AT_FDCWD, "tree"));
    assert_fails_with(access("tree", F_OK) == 0, ENOENT);
    assert_int_equal(access("kept/inner", F_OK), 0);
    assert_true(tree_remove(AT_FDCWD, "tree"));
}

UNIT_CASE(a_wait_ends_with_an_event_the_deadline_or_cancellation)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_fails_with(fd_wait(ends[0], POLLIN, -1, deadline_in(MILLISECOND)), ETIMEDOUT);
    assert_true(fd_write_all(ends[1], "x", 1));
    assert_true(fd_wait(ends[0], POLLIN, -1, NO_DEADLINE));
    assert_fails_with(fd_wait(ends[1], POLLOUT, ends[0], NO_DEADLINE), ECANCELED);
    close(ends[0]);
    close(ends[1]);
}

UNIT_CASE(a_child_gets_only_the_descriptors_and_variables_given)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    setenv("UNGIVEN", "leaked", 1);
    const char *argv[] = {"/bin/sh", "-c", "echo $GIVEN$UNGIVEN; ls /proc/$$/fd; exit 3", NULL};
    struct process child;
    assert_true(process_start(&child, argv, (const char *[]){"GIVEN=yes", NULL}, (int[]){-1, ends[1], -1}, 3, NULL));
    close(ends[1]);
    auto_buffer struct buffer output = BUFFER_UP_TO(256);
    assert_true(file_read_fd(ends[0], &output));
    close(ends[0]);
    assert_string_equal(buffer_text(&output), "yes\n0\n1\n2\n");
    assert_int_equal(process_finish(&child, NO_DEADLINE), 3);
}

UNIT_CASE(a_late_child_is_killed_and_a_missing_program_is_named)
{
    struct process child;
    auto_error cordon_error *error = NULL;
    assert_true(process_start(&child, (const char *[]){"/bin/sleep", "30", NULL}, NULL, (int[]){-1, -1, -1}, 3, NULL));
    assert_int_equal(process_finish(&child, deadline_in(MILLISECOND)), -1);
    assert_false(process_start(&child, (const char *[]){"/no/such", NULL}, NULL, NULL, 0, &error));
    assert_non_null(text_after(cordon_error_message(error), "cannot start /no/such"));
}

UNIT_CASE(places_follow_absolute_variables_and_ignore_relative_ones)
{
    auto_arena struct arena arena = {0};
    setenv("HOME", "/home//user/", 1);
    setenv("XDG_CONFIG_HOME", "relative", 1);
    setenv("XDG_STATE_HOME", scratch, 1);
    const struct caller caller = caller_capture(&arena, NULL);
    assert_string_equal(place_config(&arena, &caller), "/home/user/.config/cordon");
    assert_non_null(place_make_state(&arena, &caller, "runs", NULL));
    assert_int_equal(mode_of("cordon/runs"), 0700);
}

UNIT_CASE(a_helper_that_anyone_could_replace_is_refused)
{
    static const struct {
        mode_t folder, file;
        bool accepted;
    } cases[] = {{0755, 0755, true}, {0755, 0757, false}, {0777, 0755, false}, {01777, 0755, true}};
    auto_arena struct arena arena = {0};
    assert_true(folder_make(AT_FDCWD, "libexec", 0755) && file_create(AT_FDCWD, "libexec/helper", "", 0, 0755));
    setenv("CORDON_LIBEXEC", path_join(&arena, scratch, "libexec"), 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(chmod("libexec", cases[i].folder) | chmod("libexec/helper", cases[i].file), 0);
        assert_int_equal(helper_find(&arena, "helper", NULL) != NULL, cases[i].accepted);
    }
    setenv("CORDON_LIBEXEC", "libexec", 1);
    assert_null(helper_find(&arena, "helper", NULL));
}

static void a_poller_waits_in_both_directions_on_one_descriptor(void **state __attribute__((unused)))
{
    int ends[2];
    struct poller poller;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    const struct pollfd awaited[] = {{.fd = ends[0], .events = POLLIN}, {.fd = ends[0], .events = POLLOUT}};
    assert_true(poller_open(&poller) && poller_arm(&poller, awaited, 1, NO_DEADLINE));
    assert_false(fd_wait(poller.fd, POLLIN, -1, 0));
    assert_true(poller_arm(&poller, awaited, 2, NO_DEADLINE));
    assert_true(fd_wait(poller.fd, POLLIN, -1, 0));
    poller_close(&poller);
    close(ends[0]);
    close(ends[1]);
}

static void libcurl_loads_once_there_are_descriptors_again(void **state __attribute__((unused)))
{
    auto_error cordon_error *error = NULL;
    uint32_t limit = file_limit_set(0);
    const struct libcurl *first = libcurl_load(&error);
    file_limit_set(limit);
    assert_null(first);
    assert_true(error->number == EMFILE && error->retryable);
    assert_non_null(libcurl_load(NULL));
}

static void an_external_program_gets_the_callers_limit_on_open_files(void **state __attribute__((unused)))
{
    struct process child;
    const char *const argv[] = {"/bin/sh", "-c", "exit $(ulimit -Sn)", NULL};
    file_limit_set(99);
    cordon_raise_file_limit();
    assert_true(process_start_external(&child, argv, NULL, (const int[]){-1, -1, -1}, 3, NULL));
    assert_int_equal(process_finish(&child, deadline_in(30 * SECOND)), 99);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_created_once_with_its_exact_mode_and_replaced_whole),
        cmocka_unit_test(a_failed_replacement_leaves_no_draft),
        cmocka_unit_test(reading_refuses_a_fifo_a_folder_and_too_much),
        cmocka_unit_test(removing_a_tree_follows_no_link_and_empties_read_only_folders),
        cmocka_unit_test(a_wait_ends_with_an_event_the_deadline_or_cancellation),
        cmocka_unit_test(a_child_gets_only_the_descriptors_and_variables_given),
        cmocka_unit_test(a_late_child_is_killed_and_a_missing_program_is_named),
        cmocka_unit_test(places_follow_absolute_variables_and_ignore_relative_ones),
        cmocka_unit_test(a_helper_that_anyone_could_replace_is_refused),
        cmocka_unit_test(a_poller_waits_in_both_directions_on_one_descriptor),
        cmocka_unit_test(libcurl_loads_once_there_are_descriptors_again),
        cmocka_unit_test(an_external_program_gets_the_callers_limit_on_open_files),
    };
    return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
