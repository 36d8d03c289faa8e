#include "backend/kubernetes/pod_link.h"

#include "backend/kubernetes/pod_spec.h"
#include "base/fd.h"
#include "base/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define GREETING_TIMEOUT (30 * SECOND)

static int receive(void *context, struct buffer *arrived)
{
    struct pod_link *stream = context;
    int outcome = stream->exec.carrier.receive(stream->exec.carrier.context, arrived);
    stream->was_cut |= outcome < 0;
    return outcome;
}

static ssize_t transmit(void *context, const char *bytes, size_t length)
{
    struct pod_link *stream = context;
    ssize_t count = stream->exec.carrier.send(stream->exec.carrier.context, bytes, length);
    stream->was_cut |= count < 0;
    return count;
}

static void *run_bridge(void *context)
{
    struct pod_link *stream = context;
    stream->fell_silent = bridge_run_watched(stream->end, &stream->carrier, stream->folder);
    return NULL;
}

/* Returns the link, or -1. */
static int start_bridge(struct pod_link *stream, const char *folder, cordon_error **error)
{
    int ends[2];
    auto_close int private = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (private < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        error_set_errno(error, "cannot make the link");
        return -1;
    }
    auto_close int near = ends[0];
    stream->end = ends[1];
    stream->folder = take_fd(&private);
    stream->carrier = stream->exec.carrier;
    stream->carrier.context = stream;
    stream->carrier.receive = receive;
    stream->carrier.send = transmit;
    stream->is_running = thread_start(&stream->thread, run_bridge, stream);
    if (stream->is_running)
        return take_fd(&near);
    error_set_errno(error, "cannot start the stream link's thread");
    close_fd(&stream->end);
    close_fd(&stream->folder);
    return -1;
}

static void stop_bridge(struct pod_link *stream)
{
    if (!stream->is_running)
        return;
    shutdown(stream->end, SHUT_RDWR);
    pthread_join(stream->thread, NULL);
    close_fd(&stream->end);
    close_fd(&stream->folder);
    stream->is_running = false;
}

bool pod_link_open(struct pod_link *stream, struct kube *kube, const char *pod, const char *folder, struct link *link,
                   cordon_error **error)
{
    const char *const relay[] = {POD_INIT, INIT_MODE_RELAY, NULL};
    if (!kube_exec_open(&stream->exec, kube, pod, POD_CONTAINER, relay, error))
        return false;
    int fd = start_bridge(stream, folder, error);
    if (fd < 0)
        return false;
    auto_error cordon_error *cause = NULL;
    if (link_greet(link, fd, deadline_in(GREETING_TIMEOUT), &cause))
        return true;
    stop_bridge(stream);
    /* Anything else is cordon-init's own refusal. */
    if (cause && cause->code == ERROR_PROTOCOL) {
        char *said = stream->exec.stderr_text[0] ? stream->exec.stderr_text : stream->exec.message;
        said[strcspn(said, "\n")] = '\0';
        error_prefix(&cause, "cordon-init did not start%s%s", said[0] ? ": " : "", said);
        error_hint(&cause, "run it again; the limits must leave room to start");
        if (!stream->exec.stderr_text[0])
            error_mark_retryable(&cause);
    }
    error_move(error, &cause);
    return false;
}

bool pod_link_is_lost(struct pod_link *stream)
{
    struct pollfd end = {.fd = stream->end, .events = POLLRDHUP};
    if (stream->is_running && poll(&end, 1, 0) <= 0)
        return false;
    stop_bridge(stream);
    return stream->was_cut || stream->fell_silent;
}

void pod_link_close(struct pod_link *stream)
{
    stop_bridge(stream);
    kube_exec_close(&stream->exec);
}
