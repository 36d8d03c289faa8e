/*
 * A connection that does not start with CONNECT goes to the HTTP server unread. Of one that does, only the head is
 * read here; the destination and the socket then go to tunnel.c.
 */
#include "proxy/acceptor.h"

#include "base/fd.h"
#include "base/http.h"
#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/inside.h"
#include "proxy/listeners.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "proxy/published.h"
#include "proxy/server.h"
#include "proxy/tunnel.h"

#include <sys/queue.h>
#include <sys/socket.h>

#define CONNECT_WORD "CONNECT "
#define CONNECT_LENGTH (sizeof CONNECT_WORD - 1)
#define CONNECT_HEAD_LIMIT ((size_t)16 << 10)

struct client {
    int fd;
    bool is_connect;
    bool has_low_water;
    struct buffer head;
    int64_t deadline;
    LIST_ENTRY(client) others;
};

static int listener = -1;
static LIST_HEAD(, client) clients;
static size_t client_count;
static bool is_out_of_descriptors;

static void set_low_water(struct client *client, int bytes)
{
    setsockopt(client->fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
    client->has_low_water = bytes > 1;
}

/* Frees the client, and returns its socket. */
static int release(struct client *client)
{
    int fd = client->fd;
    loop_watch(fd, 0, NULL, NULL);
    LIST_REMOVE(client, others);
    client_count--;
    buffer_free(&client->head);
    free(client);
    return fd;
}

static void answer_connect(struct client *client)
{
    const char *authority = buffer_text(&client->head) + CONNECT_LENGTH;
    size_t length = strcspn(authority, " \r\n");
    struct destination destination;
    if (text_after(authority + length, " HTTP/1.") && destination_parse(authority, length, 0, &destination))
        tunnel_open(release(client), &destination);
    else
        tunnel_refuse(release(client), 400, "CONNECT needs a host name or address, and a port");
}

static void client_ready(void *context, int fd, uint32_t events)
{
    struct client *client = context;
    if (!client->is_connect) {
        char start[CONNECT_LENGTH];
        ssize_t seen = recv(fd, start, sizeof start, MSG_PEEK);
        if (seen < 0 && errno == EAGAIN)
            return;
        bool may_connect = seen > 0 && memcmp(start, CONNECT_WORD, (size_t)seen) == 0;
        bool is_partial = may_connect && (size_t)seen < sizeof start;
        if (seen <= 0 || (is_partial && events & EPOLLRDHUP)) {
            close(release(client));
            return;
        }
        /* The low-water mark keeps bytes that were only peeked at from waking the loop again and again. */
        if (is_partial || client->has_low_water)
            set_low_water(client, is_partial ? (int)sizeof start : 1);
        if (is_partial)
            return;
        if (!may_connect) {
            server_adopt(release(client), NULL, false);
            return;
        }
        client->is_connect = true;
    }
    enum http_head_state state = http_head_receive(fd, &client->head);
    if (state == HTTP_HEAD_WHOLE)
        answer_connect(client);
    else if (state == HTTP_HEAD_TOO_LARGE)
        tunnel_refuse(release(client), 431, "the headers of CONNECT are too large");
    else if (state == HTTP_HEAD_CLOSED)
        close(release(client));
}

static void accept_client(void *context, int listening, uint32_t events)
{
    (void)context, (void)events;
    auto_close int fd = accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    is_out_of_descriptors = fd < 0 && (errno == EMFILE || errno == ENFILE);
    struct client *client = fd >= 0 ? malloc(sizeof *client) : NULL;
    if (!client)
        return;
    meter_note_activity();
    inside_tune(fd);
    *client = (struct client){
        .fd = take_fd(&fd), .head = BUFFER_UP_TO(CONNECT_HEAD_LIMIT), .deadline = deadline_in(OPENING_TIMEOUT)};
    LIST_INSERT_HEAD(&clients, client, others);
    client_count++;
    if (!loop_watch(client->fd, EPOLLIN | EPOLLRDHUP, client_ready, client))
        close(release(client));
}

bool acceptor_open(int given_listener)
{
    loop_close(&listener);
    listener = given_listener;
    return fd_set_nonblocking(listener);
}

void acceptor_update_watch(void)
{
    bool has_room = client_count + tunnel_count() + server_connection_count() + published_count() < CONNECTION_LIMIT;
    listeners_update_watch(has_room);
    loop_watch(listener, has_room && !is_out_of_descriptors ? EPOLLIN : 0, accept_client, NULL);
}

void acceptor_expire(int64_t now)
{
    is_out_of_descriptors = false;
    for (struct client *client = LIST_FIRST(&clients), *next; client; client = next) {
        next = LIST_NEXT(client, others);
        if (loop_has_expired(client->deadline, now))
            close(release(client));
    }
}
