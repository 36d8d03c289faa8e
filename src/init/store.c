#include "init/store.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "init/store_files.h"
#include "wire/bridge.h"
#include "wire/store.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/un.h>

#define READY_MARK "ready"
#define READY_TIMEOUT (30 * SECOND)
#define READY_INTERVAL_MILLISECONDS 2
#define LAST_CALL (10 * SECOND) /* for a caller to ask for the changes, once the sandbox has gone */

static const struct sockaddr_un address = {AF_UNIX, "\0cordon-store"};

void store_hold(void)
{
    int held = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (held >= 0 && connect(held, (const struct sockaddr *)&address, sizeof address) != 0)
        close(held);
}

static bool make_node(char *node, cordon_error **error)
{
    unsigned long numbers[3];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        numbers[i] = strtoul(node, &node, i ? 10 : 8);
        if (*node++ != ':')
            return fail(error, ERROR_INVALID, "cannot read the list of mount points");
    }
    return store_make_node(node, (mode_t)numbers[0], (uid_t)numbers[1], (gid_t)numbers[2]) ||
           fail_errno(error, "cannot make %s", node);
}

static void quit(int signal_number)
{
    (void)signal_number;
    _exit(0);
}

/* A transfer says with SIGUSR1 that it goes on. */
static void outlast_sandbox(int *listener, const sigset_t *transfer)
{
    auto_close int sandbox =
        fd_wait(*listener, POLLIN, -1, deadline_in(POD_PATIENCE)) ? accept4(*listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    close_fd(listener);
    if (sandbox < 0)
        return;
    fd_wait(sandbox, POLLIN, -1, NO_DEADLINE);
    sigtimedwait(transfer, NULL, &(struct timespec){0});
    struct timespec wait = {.tv_sec = LAST_CALL / SECOND};
    while (sigtimedwait(transfer, NULL, &wait) > 0)
        wait.tv_sec = POD_PATIENCE / SECOND;
}

static bool keep(char **nodes, cordon_error **error)
{
    sigset_t transfer;
    sigemptyset(&transfer);
    sigaddset(&transfer, SIGUSR1);
    sigprocmask(SIG_BLOCK, &transfer, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = quit}, NULL);
    auto_close int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (const struct sockaddr *)&address, sizeof address) != 0 || listen(listener, 1))
        return fail_errno(error, "cannot listen for the sandbox");
    for (; *nodes; nodes++)
        if (!make_node(*nodes, error))
            return false;
    if (!file_create(AT_FDCWD, READY_MARK, "", 0, 0600))
        return fail_errno(error, "cannot write in " STORE_FOLDER);
    outlast_sandbox(&listener, &transfer);
    return true;
}

static bool await_ready(cordon_error **error)
{
    for (int64_t deadline = deadline_in(READY_TIMEOUT); access(READY_MARK, F_OK) != 0;) {
        if (clock_now() >= deadline)
            return fail(error, ERROR_UNAVAILABLE, "the mount points were not made");
        poll(NULL, 0, READY_INTERVAL_MILLISECONDS);
    }
    return true;
}

static void report_progress(int signal_number)
{
    (void)signal_number;
    int saved = errno;
    if (store_has_progressed())
        kill(1, SIGUSR1);
    errno = saved;
}

/* The signal goes to PID 1, so it must be the store's. */
static bool pack(const char *part, cordon_error **error)
{
    if (access(READY_MARK, F_OK) != 0)
        return fail_errno(error, "this is not a pod's store");
    kill(1, SIGUSR1);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = report_progress, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{.tv_sec = 1}, {.tv_sec = 1}}, NULL);
    return store_pack(part, error);
}

static bool finish_transfer(uint64_t length)
{
    char text[TAR_BLOCK];
    text_format(text, sizeof text, STORE_TRAILER_FORMAT, length);
    fd_write_all(STDOUT_FILENO, text, STORE_TRAILER_LENGTH);
    int64_t deadline = deadline_in(POD_PATIENCE);
    while (fd_wait(STDIN_FILENO, POLLIN, -1, deadline) && read(STDIN_FILENO, text, sizeof text) > 0)
        continue;
    return true;
}

bool store_is_mode(const char *mode)
{
    return text_equal(mode, INIT_MODE_STORE) || text_equal(mode, INIT_MODE_STORE_WAIT) ||
           text_equal(mode, INIT_MODE_UNPACK) || text_equal(mode, INIT_MODE_PACK);
}

bool store_run(char **arguments, cordon_error **error)
{
    umask(0);
    if (chdir(STORE_FOLDER) != 0)
        return fail_errno(error, "cannot enter " STORE_FOLDER);
    if (text_equal(arguments[0], INIT_MODE_STORE))
        return keep(arguments + 1, error);
    if (text_equal(arguments[0], INIT_MODE_STORE_WAIT))
        return await_ready(error);
    if (text_equal(arguments[0], INIT_MODE_UNPACK))
        return store_unpack(error) && finish_transfer(0);
    return pack(arguments[1] ? arguments[1] : "", error) && finish_transfer(tar_bytes_written());
}
