#include "proxy/inside.h"

#include "base/fd.h"
#include "base/text.h"
#include "proxy/bounds.h"
#include "wire/messages.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

static TAILQ_HEAD(, inside_wait) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static uint32_t last_id;
/* Only one request is outstanding, so that the proxy and the manager cannot both block on a full control socket. */
static bool is_asking;

bool inside_has_name(const char *name)
{
    return text_equal(name, "localhost") || text_ends_with(name, ".localhost") || text_equal(name, INSIDE_HOSTNAME);
}

bool inside_is_meant(const struct network_policy *policy, const struct destination *destination)
{
    const char *host = destination->host;
    bool is_own = destination->is_address ? text_after(host, "127.") || text_equal(host, "0.0.0.0") ||
                                                text_equal(host, "::1") || text_equal(host, "::")
                                          : inside_has_name(host);
    struct denial denial;
    return is_own && match_destination(policy, destination, &denial) == ACCESS_DENIED;
}

static void ask_for_next(void)
{
    const struct inside_wait *wait = TAILQ_FIRST(&waiting);
    if (!wait || is_asking)
        return;
    auto_frame struct frame frame =
        frame_new(wait->is_ssh_agent ? PROXY_WANTS_SSH_AGENT : PROXY_WANTS_CONNECTION, wait->id);
    frame_add_text(&frame, wait->destination.is_address ? wait->destination.host : "");
    frame_add_number(&frame, wait->destination.port);
    is_asking = frame_send(PROXY_CONTROL_FD, &frame, deadline_in(OPENING_TIMEOUT));
}

void inside_connect(struct inside_wait *wait, const struct destination *destination)
{
    last_id = last_id % UINT32_MAX + 1;
    wait->id = last_id;
    wait->destination = *destination;
    TAILQ_INSERT_TAIL(&waiting, wait, others);
    ask_for_next();
}

void inside_cancel(struct inside_wait *wait)
{
    if (wait->id)
        TAILQ_REMOVE(&waiting, wait, others);
    wait->id = 0;
}

void inside_tune(int fd)
{
    static const char unpaced[] = "reno";
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof unpaced - 1);
}

bool inside_join(struct frame *frame)
{
    auto_close int server = frame->fd_count > 0 ? frame_take_fd(frame, 0, S_IFSOCK) : -1;
    if (server >= 0 && !fd_set_nonblocking(server))
        close_fd(&server);
    if (server >= 0)
        inside_tune(server);
    struct inside_wait *wait = TAILQ_FIRST(&waiting);
    if (wait && wait->id == frame->id) {
        inside_cancel(wait);
        wait->connected(wait->context, take_fd(&server));
    }
    is_asking = false;
    ask_for_next();
    return frame_is_whole(frame);
}
