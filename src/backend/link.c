#include "backend/link.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/file_limit.h"
#include "base/text.h"
#include "wire/frame.h"
#include "wire/messages.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* cordon-init shares the sandbox's CPU limit, so a reply can be slow. */
#define REPLY_TIMEOUT (30 * SECOND)
#define REPLY_LIMIT (LINK_READ_LIMIT + 4096)
#define DNS_PORT 53

static bool fail_link(cordon_error **error)
{
    if (errno == EMFILE || errno == ENFILE)
        return fail_errno(error, "cannot take a descriptor from the sandbox");
    if (errno == EPIPE && error && !*error) {
        error_set(error, ERROR_PROTOCOL, "the sandbox ended unexpectedly");
        error_set_cause(error, CAUSE_LINK_CLOSED);
        return false;
    }
    return fail(error, ERROR_PROTOCOL, "lost the link to the sandbox: %s", text_of_errno(errno));
}

bool link_check_whole(const struct frame *frame, cordon_error **error)
{
    return frame_is_whole(frame) || fail(error, ERROR_PROTOCOL, "the sandbox sent a malformed message");
}

static bool queue_exit(struct link *link, struct frame *frame, cordon_error **error)
{
    if (frame->type != MESSAGE_EXITED || link->exit_count == LINK_EXIT_QUEUE_LIMIT)
        return fail(error, ERROR_PROTOCOL, "the sandbox sent a message out of turn");
    struct command_exit *exit = &link->exits[link->exit_count];
    exit->id = frame->id;
    exit->status = (int)(frame_number(frame) & 0xffff);
    exit->timed_out = frame_number(frame) != 0;
    exit->cpu_time = (int64_t)(frame_number(frame) & (INT64_MAX / 2));
    exit->peak_memory = frame_number(frame) & INT64_MAX;
    exit->left_processes = frame_number(frame) != 0;
    exit->refusals = (struct refusals){0};
    for (size_t i = 0; i < WALL_COUNT && !frame_is_whole(frame); i++) {
        uint64_t refusal = frame_number(frame);
        if (refusal >> 16 < WALL_COUNT)
            exit->refusals.last[refusal >> 16] = (uint16_t)refusal;
    }
    if (!link_check_whole(frame, error))
        return false;
    link->exit_count++;
    return true;
}

static bool fail_as_told(struct frame *frame, cordon_error **error)
{
    int number = (int)(frame_number(frame) & 0xfff);
    const char *what = frame_text(frame);
    const char *hint = frame_text(frame);
    errno = number;
    if (number != 0 && !hint[0])
        return fail_errno(error, "%s", what);
    (void)fail_with_cause(error, number, ERROR_UNSUPPORTED, hint, "%s", what);
    /* The sandbox is untrusted, so it may claim no other cause. */
    if (frame_number(frame) == CAUSE_NO_OVERLAY)
        error_set_cause(error, CAUSE_NO_OVERLAY);
    return false;
}

static bool await(struct link *link, uint32_t id, enum message wanted, struct frame *reply, int64_t deadline,
                  cordon_error **error)
{
    for (;;) {
        if (!frame_receive(link->fd, reply, REPLY_LIMIT, deadline))
            return fail_link(error);
        if (reply->id == id && reply->type == wanted)
            return true;
        if (reply->id == id && reply->type == MESSAGE_FAILED)
            return fail_as_told(reply, error);
        if (!queue_exit(link, reply, error))
            return false;
    }
}

bool link_ask(struct link *link, struct frame *frame, enum message wanted, cordon_error **error)
{
    int64_t deadline = deadline_in(REPLY_TIMEOUT);
    if (!frame_send(link->fd, frame, deadline))
        return fail_link(error);
    return await(link, frame->id, wanted, frame, deadline, error);
}

bool link_send(struct link *link, const struct frame *frame, cordon_error **error)
{
    return frame_send(link->fd, frame, deadline_in(REPLY_TIMEOUT)) || fail_link(error);
}

bool link_await(struct link *link, uint32_t id, struct frame *reply, cordon_error **error)
{
    return await(link, id, MESSAGE_DONE, reply, deadline_in(REPLY_TIMEOUT), error);
}

bool link_greet(struct link *link, int fd, int64_t deadline, cordon_error **error)
{
    link->fd = fd;
    auto_frame struct frame hello = {0};
    if (!await(link, 0, MESSAGE_HELLO, &hello, deadline, error))
        return false;
    if (frame_number(&hello) != LINK_VERSION)
        return fail_with_hint(error, ERROR_PROTOCOL, "reinstall cordon, or unset CORDON_LIBEXEC",
                              "cordon-init belongs to another version of cordon");
    link->landlock = (int)(frame_number(&hello) & 0xff);
    return link_check_whole(&hello, error);
}

bool link_start_helper(struct link *link, struct link *helper, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_EXEC_HELPER, ++link->last_id);
    bool asked = frame_send(link->fd, &frame, deadline_in(REPLY_TIMEOUT)) || fail_link(error);
    int fd = asked ? link_await_socket(link, frame.id, error) : -1;
    helper->caller = link->caller;
    return fd >= 0 && link_greet(helper, fd, deadline_in(REPLY_TIMEOUT), error);
}

bool link_release_output(struct link *helper, size_t index)
{
    auto_frame struct frame frame = frame_new(MESSAGE_RELEASE, 0);
    frame_add_number(&frame, index);
    return frame_send(helper->fd, &frame, deadline_in(SECOND));
}

/* cordon-init sees only what listens already, and a sidecar may begin to later. */
static bool accept_pod_wall(struct link *link, uint64_t wall, cordon_error **error)
{
    link->pod_wall = wall <= POD_WALL_SOCKETS ? (enum pod_wall)wall : POD_WALL_NONE;
    return !link->has_sidecar || link->pod_wall == POD_WALL_NAMESPACE ||
           fail_with_hint(error, ERROR_UNSUPPORTED,
                          "turn off the injection of sidecars for cordon's pods, or let them make user namespaces",
                          "cannot build the network wall: the pod allows no network namespace, and a command could "
                          "reach its other container on the loopback device");
}

static bool ask_to_confine(struct link *link, const struct plan *plan, const struct strings *more_scratch,
                           cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings writable = {0};
    struct strings scratch = {0};
    strings_split(&arena, &writable, plan->root.is_writable ? "/" : "/dev /proc", " ");
    list_each (mount, &plan->mounts) {
        if (mount->writable)
            list_add(&arena, &writable, mount->target);
        if (mount->kind == MOUNT_SCRATCH)
            list_add(&arena, &scratch, mount->target);
    }
    list_each (path, more_scratch) {
        list_add(&arena, &writable, *path);
        list_add(&arena, &scratch, *path);
    }
    auto_frame struct frame frame = frame_new(MESSAGE_CONFINE, ++link->last_id);
    frame_add_number(&frame, plan->confinement);
    frame_add_strings(&frame, &writable);
    frame_add_strings(&frame, &scratch);
    frame_add_number(&frame, plan->supervised.memory);
    frame_add_number(&frame, plan->supervised.pids);
    frame_add_number(&frame, plan->supervised.millicpus);
    frame_add_text(&frame, plan->root.directory ? plan->root.directory : "");
    link->asked.confine = arena_check(&arena, error) && link_send(link, &frame, error) ? frame.id : 0;
    return link->asked.confine != 0;
}

bool link_confine(struct link *link, const struct plan *plan, const struct strings *more_scratch, cordon_error **error)
{
    auto_frame struct frame reply = {0};
    return (link->asked.confine || ask_to_confine(link, plan, more_scratch, error)) &&
           link_await(link, link->asked.confine, &reply, error) && accept_pod_wall(link, frame_number(&reply), error);
}

bool link_survey(struct link *link, struct usage *usage, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_SURVEY, ++link->last_id);
    if (!link_ask(link, &frame, MESSAGE_DONE, error))
        return false;
    usage->cpu_time = (int64_t)(frame_number(&frame) & (INT64_MAX / 2));
    usage->peak_memory = frame_number(&frame) & (INT64_MAX / 2);
    usage->memory_kills = frame_number(&frame);
    usage->refused_forks = frame_number(&frame);
    return link_check_whole(&frame, error);
}

struct activity link_read_activity(struct link *link)
{
    auto_frame struct frame frame = frame_new(MESSAGE_ACTIVITY, ++link->last_id);
    struct activity activity = {0};
    if (!link_ask(link, &frame, MESSAGE_DONE, NULL))
        return activity;
    activity.mark = frame_number(&frame);
    activity.is_empty = frame_number(&frame) != 0;
    return frame_is_whole(&frame) ? activity : (struct activity){0};
}

bool link_freeze(struct link *link, enum freeze_level level, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_FREEZE, ++link->last_id);
    frame_add_number(&frame, level);
    return link_ask(link, &frame, MESSAGE_DONE, error);
}

static uint32_t ask_to_listen(struct link *link, const char *address, uint16_t port, int type, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_LISTEN, ++link->last_id);
    frame_add_text(&frame, address);
    frame_add_number(&frame, port);
    frame_add_number(&frame, (uint64_t)type);
    return frame_send(link->fd, &frame, deadline_in(REPLY_TIMEOUT)) || fail_link(error) ? frame.id : 0;
}

bool link_ask_for_proxy(struct link *link, const struct plan *plan, cordon_error **error)
{
    if (!link->asked.proxy)
        link->asked.proxy = ask_to_listen(link, "127.0.0.1", plan->policy->network.proxy_port, SOCK_STREAM, error);
    if (link->asked.proxy && !link->asked.stub)
        link->asked.stub = ask_to_listen(link, INSIDE_NAME_SERVER, DNS_PORT, SOCK_DGRAM, error);
    return link->asked.stub != 0;
}

void link_ask_ahead(struct link *link, const struct plan *plan)
{
    if (ask_to_confine(link, plan, &(struct strings){0}, NULL) && plan->has_proxy)
        link_ask_for_proxy(link, plan, NULL);
}

int link_await_socket(struct link *link, uint32_t id, cordon_error **error)
{
    auto_frame struct frame frame = {0};
    if (!await(link, id, MESSAGE_DONE, &frame, deadline_in(REPLY_TIMEOUT), error))
        return -1;
    auto_close int fd = frame_take_fd(&frame, 0, S_IFSOCK);
    return link_check_whole(&frame, error) ? take_fd(&fd) : -1;
}

int link_listen(struct link *link, const char *address, uint16_t port, int type, cordon_error **error)
{
    uint32_t id = ask_to_listen(link, address, port, type, error);
    return id ? link_await_socket(link, id, error) : -1;
}

int link_connect(struct link *link, const char *address, uint16_t port, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_CONNECT, ++link->last_id);
    frame_add_text(&frame, address);
    frame_add_number(&frame, port);
    bool asked = frame_send(link->fd, &frame, deadline_in(REPLY_TIMEOUT)) || fail_link(error);
    return asked ? link_await_socket(link, frame.id, error) : -1;
}

bool link_ask_for_file(struct link *link, const char *path, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_READ, ++link->last_id);
    frame_add_text(&frame, path);
    return link_send(link, &frame, error);
}

bool link_await_file(struct link *link, uint32_t id, const char *path, struct buffer *content, cordon_error **error)
{
    auto_frame struct frame frame = {0};
    if (!link_await(link, id, &frame, error))
        return false;
    size_t length = 0;
    const char *bytes = frame_bytes(&frame, &length);
    return link_check_whole(&frame, error) &&
           (buffer_append(content, bytes, length) || fail(error, ERROR_PROTOCOL, "%s is too large", path));
}

bool link_read_file(struct link *link, const char *path, struct buffer *content, cordon_error **error)
{
    return link_ask_for_file(link, path, error) && link_await_file(link, link->last_id, path, content, error);
}

bool link_write_file(struct link *link, const char *path, const void *bytes, size_t length, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_WRITE, ++link->last_id);
    frame_add_text(&frame, path);
    frame_add_bytes(&frame, bytes, length);
    return link_ask(link, &frame, MESSAGE_DONE, error);
}

/* On a link that emulates descriptors, a terminal arrives as pipes. */
static bool is_terminal_end(const struct frame *frame, size_t index)
{
    return index < frame->fd_count && isatty(frame->fds[index]);
}

/* The streams arrive only once the command runs, which is too late to refuse it. */
static bool has_room_for_streams(const struct link *link)
{
    auto_close int in = fcntl(link->fd, F_DUPFD_CLOEXEC, 0);
    auto_close int out = fcntl(link->fd, F_DUPFD_CLOEXEC, 0);
    auto_close int err = fcntl(link->fd, F_DUPFD_CLOEXEC, 0);
    return (in >= 0 && out >= 0 && err >= 0) || errno != EMFILE;
}

bool link_spawn(struct link *link, const struct spawn *spawn, struct command *command, cordon_error **error)
{
    *command = (struct command){.id = ++link->last_id, .stdio = {-1, -1, -1}};
    auto_frame struct frame frame = frame_new(MESSAGE_SPAWN, command->id);
    frame_add_number(&frame, spawn->flags | (spawn->user ? SPAWN_USER : 0U));
    frame_add_number(&frame, (uint64_t)spawn->timeout);
    frame_add_number(&frame, (uint64_t)file_limit_for_commands() << 32 | caller_umask(link->caller));
    frame_add_text(&frame, spawn->directory);
    frame_add_strings(&frame, spawn->argv);
    frame_add_strings(&frame, spawn->env);
    if (spawn->flags & SPAWN_INHERIT_ENVIRONMENT)
        frame_add_strings(&frame, spawn->image_wins);
    if (spawn->flags & SPAWN_TERMINAL)
        frame_add_number(&frame, spawn->terminal_size);
    if (spawn->user)
        frame_add_text(&frame, spawn->user);
    if (frame.payload.failed)
        return fail_with_hint(error, ERROR_INVALID, "pass large input through stdin or a file",
                              "the arguments and environment take more than 16 MiB");
    if (!has_room_for_streams(link))
        return fail_errno(error, "cannot open the command's streams");
    if (!link_ask(link, &frame, MESSAGE_STARTED, error)) {
        /* Another thread may have taken that room. The command has started then, so a retry would run it twice. */
        if (frame.type == MESSAGE_STARTED)
            error_mark_final(error);
        return false;
    }

    command->exec_errno = (int)(frame_number(&frame) & 0xfff);
    if (!frame_is_whole(&frame)) {
        command->helper.pid = frame_number(&frame);
        command->helper.cpu_time = (int64_t)(frame_number(&frame) & (INT64_MAX / 2));
        command->pid = (uint32_t)(frame_number(&frame) & INT32_MAX);
    }
    for (size_t i = 0; i < 3; i++)
        command->stdio[i] = (spawn->flags & SPAWN_TERMINAL) && is_terminal_end(&frame, i)
                                ? frame_take_fd(&frame, i, S_IFCHR)
                                : frame_take_fd(&frame, i, S_IFIFO);
    if (link_check_whole(&frame, error))
        return true;
    for (size_t i = 0; i < 3; i++)
        close_fd(&command->stdio[i]);
    return false;
}

bool link_signal(struct link *link, uint32_t id, int signal_number)
{
    auto_frame struct frame frame = frame_new(MESSAGE_SIGNAL, id);
    frame_add_number(&frame, (uint64_t)signal_number);
    return frame_send(link->fd, &frame, deadline_in(SECOND));
}

bool link_resize(struct link *link, uint32_t id, uint32_t terminal_size)
{
    auto_frame struct frame frame = frame_new(MESSAGE_RESIZE, id);
    frame_add_number(&frame, terminal_size);
    return frame_send(link->fd, &frame, deadline_in(SECOND));
}

bool link_kill(struct link *link, uint32_t id)
{
    auto_frame struct frame frame = frame_new(MESSAGE_KILL, id);
    return frame_send(link->fd, &frame, deadline_in(SECOND));
}

bool link_wait(struct link *link, struct command_exit *exit, cordon_error **error)
{
    if (link->exit_count == 0) {
        auto_frame struct frame frame = {0};
        if (!frame_receive(link->fd, &frame, REPLY_LIMIT, deadline_in(REPLY_TIMEOUT)))
            return fail_link(error);
        if (!queue_exit(link, &frame, error))
            return false;
    }
    *exit = link->exits[0];
    memmove(link->exits, link->exits + 1, --link->exit_count * sizeof *exit);
    return true;
}

bool link_was_lost(const struct link *link, cordon_error **error)
{
    return error && *error && (*error)->code == ERROR_PROTOCOL && link->fd >= 0 && fd_wait(link->fd, POLLRDHUP, -1, 0);
}

void link_close(struct link *link)
{
    /* A child that the host program has forked may hold a copy, which would keep a merely closed link open. */
    if (link->fd >= 0)
        shutdown(link->fd, SHUT_RDWR);
    close_fd(&link->fd);
}
