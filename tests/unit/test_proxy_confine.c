/* Each deed is done in two child processes: a free one, in which it must work, and one confined as the proxy is. */
#include "base/landlock.h"
#include "proxy/confine.h"
#include "proxy/privileges.h"
#include "unit.h"

#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

static char folder[] = "/tmp/cordon-test-XXXXXX";

typedef bool deed(void);

static bool works(deed *attempt, bool is_confined, const char *root_folder)
{
    pid_t child = fork();
    if (child == 0) {
        if (chdir(folder) != 0 || (is_confined && !(privileges_drop(NULL) && confine_proxy(root_folder, NULL))))
            syscall(SYS_exit_group, 2);
        syscall(SYS_exit_group, attempt() ? 0 : 1);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_in_range(WEXITSTATUS(status), 0, 1);
    return WEXITSTATUS(status) == 0;
}

static void assert_stopped(deed *attempt)
{
    assert_true(works(attempt, false, ""));
    assert_false(works(attempt, true, ""));
}

static bool write_file(void)
{
    return open("file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600) >= 0;
}

static bool read_file(void)
{
    return open("file", O_RDONLY | O_CLOEXEC) >= 0;
}

static bool run_program(void)
{
    return execl("/bin/true", "true", NULL) == 0;
}

static bool start_process(void)
{
    return fork() >= 0;
}

static bool signal_parent(void)
{
    return kill(getppid(), 0) == 0;
}

static bool become_dumpable(void)
{
    return prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0;
}

static bool connect_to_socket(void)
{
    struct sockaddr_un address = {AF_UNIX, "socket"};
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) == 0;
}

static void *look_up(void *name)
{
    struct addrinfo *answers = NULL;
    return getaddrinfo(name, NULL, NULL, &answers) == 0 ? answers : NULL;
}

static bool resolve_in_thread(void)
{
    static char name[] = "localhost";
    pthread_t thread;
    void *answers = NULL;
    return pthread_create(&thread, NULL, look_up, name) == 0 && pthread_join(thread, &answers) == 0 && answers;
}

static bool splice_bytes(void)
{
    int pair[2];
    int ends[2];
    return socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && pipe2(ends, O_CLOEXEC) == 0 &&
           write(pair[0], "x", 1) == 1 && splice(pair[1], NULL, ends[1], NULL, 1, 0) == 1;
}

static void it_cannot_write_run_fork_signal_or_be_dumped(void **state)
{
    (void)state;
    deed *const deeds[] = {write_file, run_program, start_process, signal_parent, become_dumpable};
    for (size_t i = 0; i < COUNT_OF(deeds); i++)
        assert_stopped(deeds[i]);
}

static void it_reads_its_certificates_but_not_the_users_files(void **state)
{
    (void)state;
    if (landlock_version() < LANDLOCK_USABLE_VERSION)
        skip();
    assert_true(works(write_file, false, ""));
    assert_stopped(read_file);
    assert_true(works(read_file, true, folder));
}

static void it_cannot_reach_the_users_sockets(void **state)
{
    (void)state;
    if (landlock_version() < LANDLOCK_SOCKET_VERSION)
        skip();
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 4), 0);
    assert_stopped(connect_to_socket);
    close(listener);
}

static void it_still_resolves_names_and_moves_bytes(void **state)
{
    (void)state;
    assert_true(works(resolve_in_thread, true, ""));
    assert_true(works(splice_bytes, true, ""));
}

static int make_folder(void **state)
{
    (void)state;
    return mkdtemp(folder) ? 0 : -1;
}

static int remove_folder(void **state)
{
    (void)state;
    int fd = open(folder, O_PATH | O_CLOEXEC);
    unlinkat(fd, "file", 0);
    unlinkat(fd, "socket", 0);
    close(fd);
    return rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_cannot_write_run_fork_signal_or_be_dumped),
        cmocka_unit_test(it_reads_its_certificates_but_not_the_users_files),
        cmocka_unit_test(it_cannot_reach_the_users_sockets),
        cmocka_unit_test(it_still_resolves_names_and_moves_bytes),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
