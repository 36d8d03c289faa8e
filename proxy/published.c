#include "proxy/published.h"

#include "base/fd.h"
#include "proxy/bounds.h"
#include "proxy/loop.h"
#include "proxy/relay.h"
#include "wire/proxy_messages.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/queue.h>
#include <sys/stat.h>

struct connection {
    uint32_t id;
    uint16_t port;
    struct side client, server;
    int64_t deadline;
    TAILQ_ENTRY(connection) others;
};

static TAILQ_HEAD(, connection) connections = TAILQ_HEAD_INITIALIZER(connections);
static size_t count;
static uint32_t last_id;
/* Only one request is outstanding, so that the proxy and the manager cannot both block on a full control socket. */
static bool is_asking;

/* A broken connection ends with a reset, so that neither end mistakes truncated data for complete. */
static void end_connection(struct connection *connection, bool is_whole)
{
    const struct linger reset = {.l_onoff = !is_whole};
    setsockopt(connection->client.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    setsockopt(connection->server.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    side_close(&connection->client);
    side_close(&connection->server);
    TAILQ_REMOVE(&connections, connection, others);
    count--;
    free(connection);
}

static void relay(void *context, int fd, uint32_t events)
{
    (void)fd, (void)events;
    struct connection *connection = context;
    struct side *client = &connection->client;
    struct side *server = &connection->server;
    connection->deadline = deadline_in(IDLE_TIMEOUT);
    bool is_intact = relay_move(client, server) && relay_move(server, client);
    if (!is_intact || (client->is_shut && server->is_shut))
        end_connection(connection, is_intact);
    else if (!loop_watch(client->fd, relay_interest(client, server), relay, connection) ||
             !loop_watch(server->fd, relay_interest(server, client), relay, connection))
        end_connection(connection, false);
}

static void ask_for_next(void)
{
    for (const struct connection *connection = TAILQ_FIRST(&connections); connection && !is_asking;
         connection = TAILQ_NEXT(connection, others)) {
        if (connection->server.fd >= 0)
            continue;
        auto_frame struct frame frame = frame_new(PROXY_WANTS_CONNECTION, connection->id);
        frame_add_number(&frame, connection->port);
        is_asking = frame_send(PROXY_CONTROL_FD, &frame, deadline_in(OPENING_TIMEOUT));
        return;
    }
}

void published_open(int client, uint16_t port)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(client);
        return;
    }
    *connection = (struct connection){
        .id = ++last_id,
        .port = port,
        .client = {.fd = client, .flow = FLOW_RECEIVED, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .server = {.fd = -1, .flow = FLOW_SENT, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .deadline = deadline_in(OPENING_TIMEOUT),
    };
    TAILQ_INSERT_TAIL(&connections, connection, others);
    count++;
    ask_for_next();
}

bool published_join(struct frame *frame)
{
    auto_close int server = frame->fd_count > 0 ? frame_take_fd(frame, 0, S_IFSOCK) : -1;
    struct connection *connection = TAILQ_FIRST(&connections);
    while (connection && connection->id != frame->id)
        connection = TAILQ_NEXT(connection, others);
    if (connection && server >= 0 && fd_set_nonblocking(server)) {
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        connection->server.fd = take_fd(&server);
        relay(connection, -1, 0);
    } else if (connection) {
        end_connection(connection, false);
    }
    is_asking = false;
    ask_for_next();
    return frame_is_whole(frame);
}

size_t published_count(void)
{
    return count;
}

void published_expire(int64_t now)
{
    for (struct connection *connection = TAILQ_FIRST(&connections), *next; connection; connection = next) {
        next = TAILQ_NEXT(connection, others);
        if (loop_has_expired(connection->deadline, now))
            end_connection(connection, false);
    }
}
