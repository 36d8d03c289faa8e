#include "sandbox/request.h"

#include "base/clock.h"
#include "base/units.h"
#include "policy/image_options.h"
#include "policy/transfer.h"

#include <string.h>
#include <sys/eventfd.h>

#define HIGHEST_SIGNAL 64
#define LONGEST_TIMEOUT_SECONDS 1e9

cordon_request *cordon_request_new(const char *const *argv, cordon_error **error)
{
    if (!argv || !argv[0] || !argv[0][0]) {
        error_set(error, ERROR_INVALID, "there is no program to run");
        return NULL;
    }
    cordon_request *request = calloc(1, sizeof *request);
    if (!request) {
        error_set_no_memory(error);
        return NULL;
    }
    request->stdin_fd = request->output_fds[0] = request->output_fds[1] = -1;
    request->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (request->wake_fd < 0) {
        error_set_errno(error, "cannot make a request");
        free(request);
        return NULL;
    }
    for (; *argv; argv++)
        strings_add(&request->arena, &request->argv, *argv);
    return request;
}

cordon_request *cordon_request_new_shell(const char *shell_line, cordon_error **error)
{
    const char *argv[] = {"/bin/sh", "-c", shell_line, NULL};
    return cordon_request_new(shell_line ? argv : NULL, error);
}

cordon_request *cordon_request_new_wasm(const char *const *argv, uint64_t fuel, cordon_error **error)
{
    cordon_request *request = cordon_request_new(argv, error);
    if (request) {
        request->is_wasm = true;
        request->fuel = fuel;
    }
    return request;
}

static const char *copy(cordon_request *request, const char *text)
{
    return text ? arena_copy(&request->arena, text) : NULL;
}

void cordon_request_set_workspace(cordon_request *request, const char *workspace)
{
    request->choices.workspace = copy(request, workspace);
}

void cordon_request_set_directory(cordon_request *request, const char *directory)
{
    request->choices.directory = copy(request, directory);
}

void cordon_request_set_user(cordon_request *request, const char *user)
{
    request->choices.user = copy(request, user);
}

void cordon_request_set_policy(cordon_request *request, const char *name_or_path)
{
    request->choices.policy = copy(request, name_or_path);
}

void cordon_request_set_build(cordon_request *request, bool is_build)
{
    request->choices.is_build = is_build;
}

void cordon_request_add_env(cordon_request *request, const char *assignment)
{
    strings_add(&request->arena, &request->choices.env, assignment);
}

void cordon_request_set_timeout(cordon_request *request, double seconds)
{
    request->has_timeout = true;
    request->only_shortens = false;
    request->timeout = seconds >= 0 && seconds <= LONGEST_TIMEOUT_SECONDS ? (int64_t)(seconds * (double)SECOND) : -1;
    if (seconds > 0 && request->timeout == 0)
        request->timeout = 1;
}

void cordon_request_shorten_timeout(cordon_request *request, double seconds)
{
    cordon_request_set_timeout(request, seconds > LONGEST_TIMEOUT_SECONDS ? 0 : seconds);
    request->has_timeout = request->timeout != 0;
    request->only_shortens = true;
}

int64_t request_timeout(const cordon_request *request, int64_t of_policy)
{
    bool is_longer = of_policy > 0 && (request->timeout == 0 || request->timeout > of_policy);
    return !request->has_timeout || (request->only_shortens && is_longer) ? of_policy : request->timeout;
}

void cordon_request_set_stdin(cordon_request *request, const void *bytes, size_t length)
{
    request->stdin_bytes = arena_copy_bytes(&request->arena, bytes, length);
    request->stdin_length = length;
    request->stdin_fd = -1;
}

void cordon_request_set_stdin_fd(cordon_request *request, int fd)
{
    request->stdin_length = 0;
    request->stdin_fd = fd;
}

void cordon_request_set_output_callback(cordon_request *request, cordon_output_callback *callback, void *context)
{
    request->on_output = callback;
    request->output_context = context;
}

void cordon_request_set_output_fds(cordon_request *request, int stdout_fd, int stderr_fd)
{
    request->output_fds[0] = stdout_fd;
    request->output_fds[1] = stderr_fd;
}

static void wake(cordon_request *request)
{
    int saved = errno;
    eventfd_write(request->wake_fd, 1);
    errno = saved;
}

void cordon_request_signal(cordon_request *request, int signal_number)
{
    if (signal_number < 1 || signal_number > HIGHEST_SIGNAL)
        return;
    request->last_signal = signal_number;
    request->pending_signals |= 1ULL << (signal_number - 1);
    wake(request);
}

void cordon_request_cancel(cordon_request *request)
{
    request->is_cancelled = true;
    wake(request);
}

void cordon_request_set_terminal(cordon_request *request, uint16_t rows, uint16_t columns)
{
    request->has_terminal = true;
    request->terminal_size = (unsigned)rows << 16 | columns;
}

void cordon_request_resize(cordon_request *request, uint16_t rows, uint16_t columns)
{
    request->terminal_size = (unsigned)rows << 16 | columns;
    request->is_resized = true;
    if (request->is_running)
        wake(request);
}

void cordon_request_set_start_callback(cordon_request *request, cordon_start_callback *callback, void *context)
{
    request->on_start = callback;
    request->start_context = context;
}

void request_set_running(cordon_request *request, bool is_running)
{
    request->is_running = is_running;
    if (is_running && request->is_resized)
        wake(request);
}

bool cordon_request_configure(cordon_request *request, const cordon_config *config, cordon_error **error)
{
    request->log = *config_log(config);
    const char *directory = cordon_config_get(config, "directory");
    if (directory)
        cordon_request_set_directory(request, directory);
    const char *user = cordon_config_get(config, "user");
    if (user)
        cordon_request_set_user(request, user);
    const char *timeout = cordon_config_get(config, "timeout");
    request->has_timeout |= timeout != NULL;
    return (!timeout || units_parse_time(timeout, &request->timeout, error)) &&
           config_variables(config, &request->arena, &request->choices.env, error);
}

uint64_t request_take_signals(cordon_request *request)
{
    eventfd_t count;
    eventfd_read(request->wake_fd, &count);
    return atomic_exchange(&request->pending_signals, 0);
}

bool request_check(const cordon_request *request, cordon_error **error)
{
    if (request->timeout < 0)
        return fail(error, ERROR_INVALID, "the time-out is not a number of seconds from 0 to a billion");
    list_each (assignment, &request->choices.env)
        if (!request->arena.failed && ((*assignment)[0] == '=' || !strchr(*assignment, '=')))
            return fail(error, ERROR_INVALID, "an environment entry is not of the form NAME=VALUE");
    return arena_check(&request->arena, error) && (!request->choices.user || user_check(request->choices.user, error));
}

void cordon_request_free(cordon_request *request)
{
    if (!request)
        return;
    close_fd(&request->wake_fd);
    arena_free(&request->arena);
    free(request);
}
