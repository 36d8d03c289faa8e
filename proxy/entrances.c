#include "proxy/entrances.h"

#include "base/fd.h"
#include "base/text.h"
#include "proxy/loop.h"
#include "proxy/published.h"
#include "proxy/stub.h"
#include "proxy/tunnel.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

struct entrance {
    int listener;
    bool leads_in; /* it is on the host, and only the destination's port counts */
    struct destination destination;
};

static struct entrance entrances[PROXY_DIRECT_LISTENER_LIMIT];
static size_t count;
static size_t watched_count; /* the first so many are accepting */
static bool is_out_of_descriptors;

static void accept_client(void *context, int listener, uint32_t events)
{
    (void)events;
    const struct entrance *entrance = context;
    int client = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0) {
        is_out_of_descriptors |= errno == EMFILE || errno == ENFILE;
        return;
    }
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (entrance->leads_in)
        published_open(client, entrance->destination.port);
    else
        tunnel_open_direct(client, &entrance->destination);
}

static bool add_entrance(struct frame *frame)
{
    struct entrance entrance = {.leads_in = frame->type == PROXY_PUBLISHED};
    const char *authority = frame_text(frame);
    auto_close int listener = frame_take_fd(frame, 0, S_IFSOCK);
    if (!frame_is_whole(frame) || count == PROXY_DIRECT_LISTENER_LIMIT || !fd_set_nonblocking(listener) ||
        !destination_parse(authority, strlen(authority), 0, &entrance.destination))
        return false;
    entrance.listener = take_fd(&listener);
    entrances[count++] = entrance;
    return true;
}

bool entrances_hear(struct frame *frame, const struct network_policy *policy)
{
    switch (frame->type) {
    case PROXY_STUB:
        return stub_open(frame_take_fd(frame, 0, S_IFSOCK), policy);
    case PROXY_NAMED:
        return stub_learn(frame);
    case PROXY_DIRECT_LISTENER:
    case PROXY_PUBLISHED:
        return add_entrance(frame);
    case PROXY_CONNECTED:
        return published_join(frame);
    default:
        return false;
    }
}

void entrances_regulate(bool has_room)
{
    size_t wanted = has_room && !is_out_of_descriptors ? count : 0;
    while (watched_count > wanted)
        loop_watch(entrances[--watched_count].listener, 0, NULL, NULL);
    while (watched_count < wanted &&
           loop_watch(entrances[watched_count].listener, EPOLLIN, accept_client, &entrances[watched_count]))
        watched_count++;
}

void entrances_expire(int64_t now)
{
    is_out_of_descriptors = false;
    published_expire(now);
}
