/* The bridge is a thread of PID 1, so no command can signal it, trace it or open its descriptors. */
#include "init/stream.h"

#include "base/fd.h"
#include "base/thread.h"
#include "init/reply.h"
#include "wire/channel.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define CHUNK ((size_t)64 << 10)

static struct {
    int link;
    struct carrier carrier;
    struct bridge *bridge;
    pthread_t thread;
    atomic_bool must_stop;
} stream;

static int receive(void *context, struct buffer *arrived)
{
    const struct carrier *carrier = context;
    char *room = buffer_reserve(arrived, CHUNK);
    ssize_t count = room ? read(carrier->in, room, CHUNK) : 0;
    if (count > 0)
        buffer_advance(arrived, (size_t)count);
    return count > 0 || (count < 0 && errno == EAGAIN) ? 0 : -1;
}

static ssize_t transmit(void *context, const char *bytes, size_t length)
{
    const struct carrier *carrier = context;
    ssize_t count = write(carrier->out, bytes, length);
    return count < 0 && errno == EAGAIN ? 0 : count;
}

static void *run_bridge(void *unused)
{
    while (bridge_step(stream.bridge))
        if (stream.must_stop)
            return unused;
    shutdown(stream.link, SHUT_RDWR);
    return stream.bridge = NULL;
}

static int move_aside(int fd)
{
    auto_close int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    auto_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    return moved >= 0 && null >= 0 && dup2(null, fd) == fd && fd_set_nonblocking(moved) ? take_fd(&moved) : -1;
}

bool stream_enter(struct init *init, int64_t patience, cordon_error **error)
{
    int ends[2];
    stream.carrier =
        (struct carrier){move_aside(STDIN_FILENO), move_aside(STDOUT_FILENO), &stream.carrier, receive, transmit};
    if (stream.carrier.in < 0 || stream.carrier.out < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno(error, "cannot take over the container's streams");
    stream.link = ends[0];
    stream.bridge = bridge_new(stream.link, &stream.carrier, -1);
    if (stream.bridge && patience)
        bridge_keep_watch(stream.bridge, patience);
    if (!stream.bridge || !thread_start(&stream.thread, run_bridge, NULL))
        return fail_errno(error, "cannot start the stream link's thread");
    init->link = ends[1];
    init->has_stream = true;
    return true;
}

void stream_finish(struct init *init)
{
    shutdown(init->link, SHUT_WR);
    pthread_join(stream.thread, NULL);
}

void stream_restart_thread(struct init *init, const struct frame *frame)
{
    stream.must_stop = true;
    reply(init, frame);
    pthread_join(stream.thread, NULL);
    stream.must_stop = false;
    if (!stream.bridge || !thread_start(&stream.thread, run_bridge, NULL))
        shutdown(init->link, SHUT_RDWR);
}

/* An engine's filter may not know close_range. New descriptors take the lowest number, so none lies further up. */
void stream_close_copies(int kept)
{
    for (int fd = STDERR_FILENO + 1; fd < 2 * CHANNEL_LIMIT; fd++)
        if (fd != kept)
            close(fd);
}
