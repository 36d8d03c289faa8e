/* A server that is a child process. One thread reads it and hands each answer to the caller that waits for it. */
#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "base/thread.h"
#include "mcp/transport.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define UNSENT_LIMIT ((size_t)64 << 20)
#define STDERR_TAIL_LIMIT 400
#define EXIT_TIMEOUT (500 * MILLISECOND)

/*
 * Leaves a watcher in the server's process group, which ends the group once descriptor 3 closes. So a server that
 * ignores the end of its input does not outlive an owner that was killed. It also keeps the group's id from reuse.
 */
static const char launcher[] =
    "( (trap '' TERM; read -r _ <&3; command -p sleep 1; kill -TERM 0; command -p sleep 1; kill -KILL 0)"
    " </dev/null >/dev/null 2>&1 & ); cd -- \"$1\" && shift && unset OLDPWD && exec \"$@\" 3<&-";

enum channel {
    INPUT,
    OUTPUT,
    ERRORS,
    LIFELINE,
    CHANNEL_COUNT
};

struct waiter {
    struct mcp_exchange *exchange;
    bool is_done;
    struct waiter *next;
};

struct child {
    struct process process;
    int fds[CHANNEL_COUNT]; /* sockets, which can be written without SIGPIPE */
    int wake_fd;
    pthread_t reader;
    struct mcp_lines lines;
    struct buffer stderr_tail;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct buffer unsent;
    struct waiter *waiters;
    bool is_dead, is_closing;
};

/* Under the lock, as are the next two. */
static void flush(struct child *child)
{
    ssize_t sent = send(child->fds[INPUT], child->unsent.bytes, child->unsent.length, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0)
        buffer_consume(&child->unsent, (size_t)sent);
    else if (sent < 0 && errno != EAGAIN && errno != EINTR)
        child->is_dead = true;
    if (child->unsent.length > 0 && child->is_dead)
        buffer_clear(&child->unsent);
}

static bool post(struct child *child, const char *text)
{
    if (!text || !buffer_reserve(&child->unsent, strlen(text) + 1)) {
        child->unsent.failed = false;
        return false;
    }
    buffer_append_text(&child->unsent, text);
    buffer_append_text(&child->unsent, "\n");
    flush(child);
    if (child->unsent.length > 0)
        eventfd_write(child->wake_fd, 1);
    return true;
}

static void fail_waiters(struct child *child, const char *cause)
{
    for (struct waiter *waiter = child->waiters; waiter; waiter = waiter->next) {
        if (!waiter->is_done)
            mcp_exchange_fail(waiter->exchange, MCP_BROKEN, "%s", cause);
        waiter->is_done = true;
    }
}

static void on_line(void *context, const char *line, size_t length)
{
    struct child *child = context;
    auto_json json_object *value = line ? mcp_parse(line, length) : NULL;
    struct mcp_message message = mcp_classify(value);
    pthread_mutex_lock(&child->lock);
    /* Other bad lines are stray output. These are responses that cannot be matched to a request. */
    if (!line)
        fail_waiters(child, "sent a message of more than 96 MiB");
    else if (!value && line[0] == '{' && strstr(line, "\"jsonrpc\""))
        fail_waiters(child, "sent a message that is not JSON in UTF-8, at most 200 levels deep");
    if (message.kind == MCP_REQUEST) {
        auto_json json_object *reply = mcp_reply_to(&message);
        post(child, reply ? json_text(reply) : NULL);
    }
    for (struct waiter *waiter = child->waiters; value && waiter; waiter = waiter->next) {
        if (message.kind == MCP_RESPONSE && !waiter->is_done && waiter->exchange->id == json_get_number(value, "id")) {
            waiter->exchange->response = take(value);
            waiter->is_done = true;
        }
    }
    pthread_cond_broadcast(&child->changed);
    pthread_mutex_unlock(&child->lock);
}

/* False at the channel's end. */
static bool receive(struct child *child, enum channel channel)
{
    char bytes[1 << 16];
    ssize_t count = recv(child->fds[channel], bytes, sizeof bytes, MSG_DONTWAIT);
    if (count <= 0)
        return count < 0 && (errno == EAGAIN || errno == EINTR);
    if (channel == OUTPUT) {
        mcp_lines_feed(&child->lines, bytes, (size_t)count, on_line, child);
        return true;
    }
    buffer_append(&child->stderr_tail, bytes, (size_t)count);
    if (child->stderr_tail.length > STDERR_TAIL_LIMIT)
        buffer_consume(&child->stderr_tail, child->stderr_tail.length - STDERR_TAIL_LIMIT);
    return true;
}

static void *read_child(void *context)
{
    struct child *child = context;
    struct pollfd watched[] = {{child->fds[OUTPUT], POLLIN, 0},
                               {child->fds[ERRORS], POLLIN, 0},
                               {child->process.pidfd, POLLIN, 0},
                               {child->wake_fd, POLLIN, 0},
                               {-1, POLLOUT, 0}};
    for (bool is_over = false; !is_over;) {
        is_over = poll(watched, COUNT_OF(watched), -1) < 0 && errno != EINTR;
        if (watched[1].revents && !receive(child, ERRORS))
            watched[1].fd = -1;
        /* What it wrote before it ended is read first. */
        is_over |= watched[0].revents ? !receive(child, OUTPUT) : watched[2].revents != 0;
        if (watched[3].revents)
            eventfd_read(child->wake_fd, &(eventfd_t){0});
        pthread_mutex_lock(&child->lock);
        if (child->unsent.length > 0)
            flush(child);
        watched[4].fd = child->unsent.length > 0 ? child->fds[INPUT] : -1;
        is_over |= child->is_closing;
        child->is_dead |= is_over;
        if (is_over)
            pthread_cond_broadcast(&child->changed);
        pthread_mutex_unlock(&child->lock);
    }
    return NULL;
}

static void stdio_exchange(void *link, struct mcp_exchange *exchange)
{
    struct child *child = link;
    const char *text = json_text(exchange->message);
    pthread_mutex_lock(&child->lock);
    struct waiter waiter = {exchange, exchange->id == 0, child->waiters};
    child->waiters = &waiter;
    if (!post(child, text))
        mcp_exchange_fail(exchange, MCP_BROKEN, "has not read the 64 MiB that were sent before");
    while (!waiter.is_done && exchange->outcome == MCP_ANSWERED) {
        if (child->is_dead)
            mcp_exchange_fail(exchange, MCP_DEAD, "ended before it answered");
        else if (mcp_exchange_may_wait(exchange))
            mcp_exchange_wait(exchange, &child->changed, &child->lock);
    }
    struct waiter **place = &child->waiters;
    while (*place != &waiter)
        place = &(*place)->next;
    *place = waiter.next;
    pthread_mutex_unlock(&child->lock);
}

static bool stdio_is_alive(void *link)
{
    struct child *child = link;
    pthread_mutex_lock(&child->lock);
    bool is_alive = !child->is_dead;
    pthread_mutex_unlock(&child->lock);
    return is_alive;
}

/* The end of its input, then SIGTERM, then SIGKILL, which also takes whatever it started. */
static void end_process(struct child *child)
{
    if (child->process.pidfd < 0)
        return;
    shutdown(child->fds[INPUT], SHUT_WR);
    if (!fd_wait(child->process.pidfd, POLLIN, -1, deadline_in(EXIT_TIMEOUT))) {
        kill(-child->process.pid, SIGTERM);
        fd_wait(child->process.pidfd, POLLIN, -1, deadline_in(EXIT_TIMEOUT));
    }
    kill(-child->process.pid, SIGKILL);
}

static void child_free(struct child *child)
{
    process_finish(&child->process, clock_now());
    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        close_fd(&child->fds[i]);
    close_fd(&child->wake_fd);
    buffer_free(&child->lines.partial);
    buffer_free(&child->stderr_tail);
    buffer_free(&child->unsent);
    free(child);
}

static void stdio_close(void *link, const struct mcp_revision *revision, struct buffer *stderr_tail)
{
    (void)revision;
    struct child *child = link;
    end_process(child);
    pthread_mutex_lock(&child->lock);
    child->is_closing = true;
    pthread_mutex_unlock(&child->lock);
    eventfd_write(child->wake_fd, 1);
    pthread_join(child->reader, NULL);
    receive(child, ERRORS);
    if (stderr_tail)
        buffer_append_text(stderr_tail, buffer_text(&child->stderr_tail));
    child_free(child);
}

static bool launch(struct child *child, const struct mcp_endpoint *endpoint, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings argv = {0};
    const char *const start[] = {"/bin/sh", "-c", launcher, "cordon-mcp-server", endpoint->folder};
    for (size_t i = 0; i < COUNT_OF(start); i++)
        strings_add(&arena, &argv, start[i]);
    list_each (word, &endpoint->argv)
        strings_add(&arena, &argv, *word);

    int theirs[CHANNEL_COUNT];
    bool is_ready = child->wake_fd >= 0;
    for (size_t i = 0; i < CHANNEL_COUNT; i++) {
        int pair[2] = {-1, -1};
        is_ready = is_ready && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0;
        child->fds[i] = pair[0];
        theirs[i] = pair[1];
    }
    is_ready = (is_ready || fail_errno(error, "cannot make its streams")) && arena_check(&arena, error) &&
               process_start_external(&child->process, argv.items, endpoint->env.items, theirs, CHANNEL_COUNT, error);
    for (size_t i = 0; i < CHANNEL_COUNT; i++)
        close_fd(&theirs[i]);
    return is_ready;
}

static void *stdio_open(const struct mcp_endpoint *endpoint, cordon_error **error)
{
    struct child *child = malloc(sizeof *child);
    if (!child) {
        error_set_no_memory(error);
        return NULL;
    }
    *child = (struct child){.process = NO_PROCESS,
                            .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .lines = {.partial = BUFFER_UP_TO(MCP_ANSWER_LIMIT)},
                            .stderr_tail = BUFFER_UP_TO(1 << 17),
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .unsent = BUFFER_UP_TO(UNSENT_LIMIT)};
    condition_init(&child->changed);
    if (launch(child, endpoint, error)) {
        if (thread_start(&child->reader, read_child, child))
            return child;
        error_set(error, ERROR_SYSTEM, "cannot start a thread: %s", text_of_errno(errno));
    }
    end_process(child);
    child_free(child);
    return NULL;
}

const struct mcp_transport mcp_stdio_transport = {stdio_open, stdio_exchange, stdio_is_alive, stdio_close};
