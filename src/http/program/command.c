/*
 * The library moves a command's streams to and from sockets, whose near ends the loop reads and writes. So output can
 * be held while signals and input still pass.
 */
#include "http/program/command.h"

#include "base/buffer.h"
#include "base/text.h"
#include "http/program/launch.h"
#include "http/program/settings.h"
#include "sandbox/request.h"

#include <sys/socket.h>

#define CHUNK_SIZE ((size_t)48 << 10)
#define NOTICES_SIZE ((size_t)16 << 10)

struct channel {
    struct fd_watch near;
    int far;
    struct guest_command *command;
};

struct guest_command {
    struct tenant tenant;
    struct guest *guest;
    const struct command_callbacks *callbacks;
    void *context;
    cordon_request *request;
    struct channel channels[3]; /* by descriptor number */
    struct buffer input;
    size_t input_start;
    bool is_input_closed, is_held, is_evicted, has_started, has_finished;
    struct fd_watch progress;
    struct job job;
    cordon_error *error;

    /* A job's own while one runs. */
    cordon_sandbox *sandbox;
    cordon_exec *exec;
    struct launched launched;
    cordon_result *result;
    struct buffer notices;
};

static const char command_kind;

static void close_near(struct channel *channel)
{
    watch_set(&channel->near, 0);
    close_fd(&channel->near.fd);
}

static void free_command(struct guest_command *command)
{
    for (size_t i = 0; i < COUNT_OF(command->channels); i++) {
        close_near(&command->channels[i]);
        close_fd(&command->channels[i].far);
    }
    buffer_free(&command->input);
    buffer_free(&command->notices);
    cordon_request_free(command->request);
    cordon_result_free(command->result);
    error_clear(&command->error);
    free(command);
}

static void end_if_delivered(struct guest_command *command)
{
    if (!command->has_finished || command->channels[STDOUT_FILENO].near.fd >= 0 ||
        command->channels[STDERR_FILENO].near.fd >= 0)
        return;
    command->is_input_closed = true;
    command->callbacks->on_end(command->context, command->error ? NULL : command->result, command->error);
    guest_leave(command->guest, &command->tenant);
    free_command(command);
}

static void give_up(struct guest_command *command)
{
    error_set_errno(&command->error, "the server cannot watch the command");
    cordon_request_cancel(command->request);
}

static void watch_output(struct guest_command *command)
{
    for (size_t i = STDOUT_FILENO; command->has_started && i <= STDERR_FILENO; i++) {
        struct channel *channel = &command->channels[i];
        if (channel->near.fd >= 0 && !watch_set(&channel->near, command->is_held && !command->is_evicted ? 0 : EPOLLIN))
            give_up(command);
    }
}

static void read_output(void *context, uint32_t events)
{
    (void)events;
    struct channel *channel = context;
    struct guest_command *command = channel->command;
    char chunk[CHUNK_SIZE];
    ssize_t length = recv(channel->near.fd, chunk, sizeof chunk, MSG_DONTWAIT);
    if (length > 0 && !command->is_held && command->callbacks->on_output)
        command->callbacks->on_output(command->context, (cordon_stream)(channel - command->channels), chunk,
                                      (size_t)length);
    if (length > 0 || (length < 0 && errno == EAGAIN))
        return;
    close_near(channel);
    end_if_delivered(command);
}

static void write_input(void *context, uint32_t events)
{
    (void)events;
    struct channel *channel = context;
    struct guest_command *command = channel->command;
    ssize_t length = send(channel->near.fd, buffer_text(&command->input) + command->input_start,
                          command_backlog(command), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (length < 0 && errno == EAGAIN)
        return;
    command->input_start = length < 0 ? command->input.length : command->input_start + (size_t)length;
    if (2 * command->input_start >= command->input.length) {
        buffer_consume(&command->input, command->input_start);
        command->input_start = 0;
    }
    if (command->input.length > 0)
        return;
    buffer_free(&command->input);
    command->input = BUFFER_UP_TO(2 * settings.max_buffered);
    watch_set(&channel->near, 0);
    if (command->is_input_closed)
        close_near(channel);
    if (command->callbacks->on_input_taken)
        command->callbacks->on_input_taken(command->context);
}

static bool finish_exec(void *context, cordon_error **error)
{
    struct guest_command *command = context;
    command->result = cordon_exec_finish(command->exec, error);
    return command->result;
}

static void note_finished(void *context, const cordon_error *error)
{
    struct guest_command *command = context;
    command->has_finished = true;
    error_copy(&command->error, error);
    if (!command->has_started && command->result)
        error_copy(&command->error, cordon_result_error(command->result));
    if (!command->has_started)
        error_set(&command->error, ERROR_CANCELLED, "the command was cancelled before it started");
    for (size_t i = STDOUT_FILENO; i <= STDERR_FILENO; i++) {
        close_fd(&command->channels[i].far);
        if (command->error)
            close_near(&command->channels[i]);
    }
    end_if_delivered(command);
}

static void finish(struct guest_command *command)
{
    watch_set(&command->progress, 0);
    command->job = (struct job){finish_exec, note_finished, .context = command, .group = command->guest};
    job_submit(&command->job, JOB_QUICK);
}

static void advance(void *context, uint32_t events)
{
    (void)events;
    struct guest_command *command = context;
    if (cordon_exec_poll(command->exec))
        finish(command);
}

static bool start_exec(void *context, cordon_error **error)
{
    struct guest_command *command = context;
    command->exec = launch_command(command->sandbox, command->request, &command->launched, error);
    return command->exec;
}

static void note_started(void *context, const cordon_error *error)
{
    struct guest_command *command = context;
    if (error) {
        note_finished(command, error);
        return;
    }
    command->progress = (struct fd_watch){cordon_exec_fd(command->exec, &command->error), advance, .context = command};
    if (command->progress.fd < 0 || !watch_set(&command->progress, EPOLLIN)) {
        give_up(command);
        finish(command);
        return;
    }
    command->has_started = command->launched.has_started;
    watch_output(command);
    if (command->has_started && command->callbacks->on_start)
        command->callbacks->on_start(command->context);
}

static void evict(struct tenant *tenant)
{
    struct guest_command *command = (struct guest_command *)tenant;
    command->is_evicted = true;
    cordon_request_cancel(command->request);
    watch_output(command);
}

/* Warnings are about the host, and so are for the operator. */
static void keep_notice(void *context, cordon_log_level level, const char *line)
{
    if (level == CORDON_LOG_NOTICE)
        buffer_format(context, "cordon: %s\n", line);
}

static void fill_in(cordon_request *request, const struct guest *guest)
{
    const struct guest_template *template = &guest->spec.template;
    struct arena *arena = &request->arena;
    struct call_choices *choices = &request->choices;
    struct strings env = {0};
    variables_set(arena, &env, "E2B_SANDBOX", "true");
    variables_set(arena, &env, "E2B_SANDBOX_ID", guest->id);
    variables_set(arena, &env, "E2B_TEMPLATE_ID", template->id);
    const struct strings *layers[] = {&template->env, &guest->spec.env, &choices->env};
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        list_each (assignment, layers[i])
            strings_add(arena, &env, *assignment);
    choices->env = env;
    request->timeout_name = "its 'timeout'";
    choices->user = guest_user(guest, choices->user);
    /* The default user's home is no place for another user to start in. */
    bool starts_at_home = choices->user && template->user && !text_equal(choices->user, template->user) &&
                          template->directory && text_equal(template->directory, GUEST_HOME);
    if (!choices->directory && template->directory && !starts_at_home)
        choices->directory = arena_copy(arena, template->directory);
}

static bool open_channels(struct guest_command *command, bool has_input, cordon_error **error)
{
    struct channel *channels = command->channels;
    for (size_t i = has_input ? STDIN_FILENO : STDOUT_FILENO; i <= STDERR_FILENO; i++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
            return fail_errno(error, "cannot open the command's streams");
        channels[i].near.fd = ends[0];
        channels[i].far = ends[1];
    }
    cordon_request_set_stdin_fd(command->request, channels[STDIN_FILENO].far);
    cordon_request_set_output_fds(command->request, channels[STDOUT_FILENO].far, channels[STDERR_FILENO].far);
    return true;
}

static bool has_room(const struct guest *guest, cordon_error **error)
{
    size_t count = 0;
    const struct tenant *tenant;
    LIST_FOREACH(tenant, &guest->tenants, others)
    count += tenant->kind == &command_kind;
    return count < GUEST_COMMAND_LIMIT ||
           fail_with_hint(error, ERROR_EXCEEDED, "wait for one of them, or kill it",
                          "the sandbox already runs %d commands, which is the most", GUEST_COMMAND_LIMIT);
}

struct guest_command *command_start(struct guest *guest, cordon_request *request, bool has_input,
                                    const struct command_callbacks *callbacks, void *context, cordon_error **error)
{
    struct guest_command *command = malloc(sizeof *command);
    if (!command) {
        cordon_request_free(request);
        error_set_no_memory(error);
        return NULL;
    }
    *command = (struct guest_command){.tenant = {&command_kind, .on_end = evict},
                                      .guest = guest,
                                      .callbacks = callbacks,
                                      .context = context,
                                      .request = request,
                                      .input = BUFFER_UP_TO(2 * settings.max_buffered),
                                      .is_input_closed = !has_input,
                                      .job = {start_exec, note_started, .context = command, .group = guest},
                                      .sandbox = guest->sandbox,
                                      .notices = BUFFER_UP_TO(NOTICES_SIZE)};
    for (size_t i = 0; i < COUNT_OF(command->channels); i++) {
        struct channel *channel = &command->channels[i];
        *channel = (struct channel){{-1, i ? read_output : write_input, .context = channel}, -1, command};
    }
    request->notice_log = (struct log){keep_notice, .context = &command->notices};
    fill_in(request, guest);
    if (!has_room(guest, error) || !open_channels(command, has_input, error) ||
        !(guest_join(guest, &command->tenant) || fail(error, ERROR_UNAVAILABLE, "The sandbox was not found"))) {
        free_command(command);
        return NULL;
    }
    job_submit(&command->job, JOB_QUICK);
    return command;
}

cordon_request *command_request(struct guest_command *command)
{
    return command->request;
}

uint32_t command_pid(const struct guest_command *command)
{
    return command->launched.pid;
}

int command_exec_errno(const struct guest_command *command)
{
    return command->launched.exec_errno;
}

const char *command_notices(const struct guest_command *command)
{
    return buffer_text(&command->notices);
}

bool command_is_evicted(const struct guest_command *command)
{
    return command->is_evicted;
}

bool command_write(struct guest_command *command, const void *bytes, size_t length)
{
    return !command->is_input_closed && command_backlog(command) + length <= settings.max_buffered &&
           watch_set(&command->channels[STDIN_FILENO].near, EPOLLOUT) && buffer_append(&command->input, bytes, length);
}

size_t command_backlog(const struct guest_command *command)
{
    return command->input.length - command->input_start;
}

void command_close_input(struct guest_command *command)
{
    command->is_input_closed = true;
    if (!command->channels[STDIN_FILENO].near.events)
        close_near(&command->channels[STDIN_FILENO]);
}

void command_hold_output(struct guest_command *command, bool is_held)
{
    command->is_held = is_held;
    watch_output(command);
}
