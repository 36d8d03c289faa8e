#include "proxy/listeners.h"

#include "base/fd.h"
#include "base/text.h"
#include "proxy/inside.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "proxy/published.h"
#include "proxy/stub.h"
#include "proxy/tunnel.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

struct listener {
    int fd;
    bool is_published; /* it listens on the host, and only the destination's port is used */
    struct destination destination;
};

static struct listener listeners[PROXY_DIRECT_LISTENER_LIMIT];
static size_t count;
static size_t watched_count; /* this many listeners, from the first, are accepting */
static bool is_out_of_descriptors;

static void accept_client(void *context, int fd, uint32_t events)
{
    (void)events;
    const struct listener *listener = context;
    int client = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0) {
        is_out_of_descriptors |= errno == EMFILE || errno == ENFILE;
        return;
    }
    meter_note_activity();
    if (listener->is_published) {
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        published_open(client, listener->destination.port);
    } else {
        inside_tune(client);
        tunnel_open_direct(client, &listener->destination);
    }
}

static bool add_listener(struct frame *frame)
{
    struct listener listener = {.is_published = frame->type == PROXY_PUBLISHED};
    const char *authority = frame_text(frame);
    auto_close int fd = frame_take_fd(frame, 0, S_IFSOCK);
    if (!frame_is_whole(frame) || count == PROXY_DIRECT_LISTENER_LIMIT || !fd_set_nonblocking(fd) ||
        !destination_parse(authority, strlen(authority), 0, &listener.destination))
        return false;
    listener.fd = take_fd(&fd);
    listeners[count++] = listener;
    return true;
}

bool listeners_handle_frame(struct frame *frame, const struct network_policy *policy)
{
    switch (frame->type) {
    case PROXY_STUB:
        return stub_open(frame_take_fd(frame, 0, S_IFSOCK), policy);
    case PROXY_NAMED:
        return stub_add_name(frame);
    case PROXY_DIRECT_LISTENER:
    case PROXY_PUBLISHED:
        return add_listener(frame);
    case PROXY_CONNECTED:
        return inside_join(frame);
    default:
        return false;
    }
}

void listeners_update_watch(bool has_room)
{
    size_t wanted = has_room && !is_out_of_descriptors ? count : 0;
    while (watched_count > wanted)
        loop_watch(listeners[--watched_count].fd, 0, NULL, NULL);
    while (watched_count < wanted &&
           loop_watch(listeners[watched_count].fd, EPOLLIN, accept_client, &listeners[watched_count]))
        watched_count++;
}

void listeners_expire(int64_t now)
{
    is_out_of_descriptors = false;
    published_expire(now);
}
