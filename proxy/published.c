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

struct visit {
    uint32_t id;
    uint16_t port;
    struct side client, server;
    int64_t deadline;
    TAILQ_ENTRY(visit) others;
};

static TAILQ_HEAD(, visit) visits = TAILQ_HEAD_INITIALIZER(visits);
static size_t count;
static uint32_t last_id;
/* One question at a time, so that neither side can fill the control socket while the other is writing. */
static bool is_asking;

/* Unless it is whole, with a reset, so that neither end takes what was cut short for all. */
static void end_visit(struct visit *visit, bool is_whole)
{
    const struct linger reset = {.l_onoff = !is_whole};
    setsockopt(visit->client.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    setsockopt(visit->server.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    side_close(&visit->client);
    side_close(&visit->server);
    TAILQ_REMOVE(&visits, visit, others);
    count--;
    free(visit);
}

static void carry(void *context, int fd, uint32_t events)
{
    (void)fd, (void)events;
    struct visit *visit = context;
    struct side *client = &visit->client;
    struct side *server = &visit->server;
    visit->deadline = deadline_in(IDLE_TIMEOUT);
    bool is_intact = relay_move(client, server) && relay_move(server, client);
    if (!is_intact || (client->is_shut && server->is_shut))
        end_visit(visit, is_intact);
    else if (!loop_watch(client->fd, relay_interest(client, server), carry, visit) ||
             !loop_watch(server->fd, relay_interest(server, client), carry, visit))
        end_visit(visit, false);
}

static void ask_for_next(void)
{
    for (const struct visit *visit = TAILQ_FIRST(&visits); visit && !is_asking; visit = TAILQ_NEXT(visit, others)) {
        if (visit->server.fd >= 0)
            continue;
        auto_frame struct frame frame = frame_new(PROXY_WANTS_CONNECTION, visit->id);
        frame_add_number(&frame, visit->port);
        is_asking = frame_send(PROXY_CONTROL_FD, &frame, deadline_in(OPENING_TIMEOUT));
        return;
    }
}

void published_open(int client, uint16_t port)
{
    struct visit *visit = malloc(sizeof *visit);
    if (!visit) {
        close(client);
        return;
    }
    *visit = (struct visit){
        .id = ++last_id,
        .port = port,
        .client = {.fd = client, .flow = FLOW_RECEIVED, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .server = {.fd = -1, .flow = FLOW_SENT, .unsent = BUFFER_UP_TO(BODY_WINDOW)},
        .deadline = deadline_in(OPENING_TIMEOUT),
    };
    TAILQ_INSERT_TAIL(&visits, visit, others);
    count++;
    ask_for_next();
}

bool published_join(struct frame *frame)
{
    auto_close int server = frame->fd_count > 0 ? frame_take_fd(frame, 0, S_IFSOCK) : -1;
    struct visit *visit = TAILQ_FIRST(&visits);
    while (visit && visit->id != frame->id)
        visit = TAILQ_NEXT(visit, others);
    if (visit && server >= 0 && fd_set_nonblocking(server)) {
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        visit->server.fd = take_fd(&server);
        carry(visit, -1, 0);
    } else if (visit) {
        end_visit(visit, false);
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
    for (struct visit *visit = TAILQ_FIRST(&visits), *next; visit; visit = next) {
        next = TAILQ_NEXT(visit, others);
        if (now >= visit->deadline)
            end_visit(visit, false);
    }
}
