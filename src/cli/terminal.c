#include "cli/terminal.h"

#include "cli/screen.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static _Atomic(cordon_request *) target;
static atomic_bool is_raw;
static struct termios original, raw;
static pid_t guardian;
static int guardian_pipe = -1;

static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

static struct winsize window_size(void)
{
    struct winsize size;
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
            return size;
    return (struct winsize){.ws_row = 24, .ws_col = 80};
}

/* Modes that are no longer cordon's belong to whoever has taken the terminal since. */
static void restore_modes(void)
{
    struct termios now;
    if (tcgetattr(STDIN_FILENO, &now) == 0 && now.c_lflag == raw.c_lflag && now.c_oflag == raw.c_oflag)
        tcsetattr(STDIN_FILENO, TCSANOW, &original);
}

static void on_signal(int number)
{
    int saved = errno;
    if (number == SIGTSTP) {
        if (is_raw)
            restore_modes();
        (void)raise(SIGSTOP);
    }
    if (number == SIGCONT && is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    cordon_request *request = target;
    struct winsize size = window_size();
    if (request)
        cordon_request_resize(request, size.ws_row, size.ws_col);
    errno = saved;
}

/* No handler sees SIGKILL. So a process in a session of its own waits for this one to end, however it does. */
static bool start_guardian(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    guardian = fork();
    if (guardian == 0) {
        setsid();
        close(ends[1]);
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        char byte;
        while (read(ends[0], &byte, 1) < 0 && errno == EINTR)
            continue;
        screen_reset();
        restore_modes();
        _exit(0);
    }
    close(ends[0]);
    guardian_pipe = ends[1];
    return guardian > 0;
}

/* Not sooner, so that Ctrl-C still interrupts a download. */
static void enter_raw_mode(void *context)
{
    (void)context;
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

static bool is_wanted(const struct invocation *invocation)
{
    if (invocation->flags[FLAG_TTY] || invocation->flags[FLAG_NO_TTY])
        return invocation->flags[FLAG_TTY];
    return !invocation->flags[FLAG_JSON] && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO) &&
           !is_in_background();
}

bool terminal_offer(const struct invocation *invocation, cordon_request *request, cordon_error **error)
{
    if (invocation->flags[FLAG_TTY] && invocation->flags[FLAG_NO_TTY]) {
        set_usage_error(error, "both --tty and --no-tty were given; choose one");
        return false;
    }
    if (!invocation->flags[FLAG_JSON] && !screen_watch(request)) {
        set_usage_error(error, "cannot keep track of the terminal's modes; try --json");
        return false;
    }
    if (!is_wanted(invocation))
        return true;
    if (tcgetattr(STDIN_FILENO, &original) == 0 && !is_in_background()) {
        raw = original;
        cfmakeraw(&raw);
        if (!start_guardian()) {
            set_usage_error(error, "cannot start the process that restores the terminal; try --no-tty");
            return false;
        }
        cordon_request_set_start_callback(request, enter_raw_mode, NULL);
    }
    target = request;
    static const int handled[] = {SIGWINCH, SIGTSTP, SIGCONT};
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        sigaction(handled[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    struct winsize size = window_size();
    cordon_request_set_terminal(request, size.ws_row, size.ws_col);
    return true;
}

void terminal_restore(bool was_cut_short)
{
    target = NULL;
    if (was_cut_short)
        screen_reset();
    if (atomic_exchange(&is_raw, false))
        restore_modes();
    if (guardian <= 0)
        return;
    kill(guardian, SIGKILL);
    waitpid(guardian, NULL, 0);
    close(guardian_pipe);
    guardian = 0;
}

bool terminal_is_raw(void)
{
    return is_raw;
}
