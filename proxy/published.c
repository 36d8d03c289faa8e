#include "proxy/published.h"

#include "proxy/bounds.h"
#include "proxy/inside.h"
#include "proxy/loop.h"
#include "proxy/relay.h"

#include <sys/queue.h>
#include <sys/socket.h>

struct connection {
    struct inside_wait wait;
    struct side client, server;
    int64_t deadline;
    TAILQ_ENTRY(connection) others;
};

static TAILQ_HEAD(, connection) connections = TAILQ_HEAD_INITIALIZER(connections);
static size_t count;

/* A broken connection ends with a reset, so that neither end mistakes truncated data for complete. */
static void end_connection(struct connection *connection, bool is_whole)
{
    const struct linger reset = {.l_onoff = !is_whole};
    setsockopt(connection->client.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    setsockopt(connection->server.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    inside_cancel(&connection->wait);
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

static void join(void *context, int server)
{
    struct connection *connection = context;
    connection->server.fd = server;
    if (server >= 0)
        relay(connection, -1, 0);
    else
        end_connection(connection, false);
}

void published_open(int client, uint16_t port)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(client);
        return;
    }
    *connection = (struct connection){
        .wait = {.connected = join, .context = connection},
        .client = {.fd = client, .flow = FLOW_RECEIVED, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .server = {.fd = -1, .flow = FLOW_SENT, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .deadline = deadline_in(OPENING_TIMEOUT),
    };
    TAILQ_INSERT_TAIL(&connections, connection, others);
    count++;
    inside_connect(&connection->wait, &(struct destination){.port = port});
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
