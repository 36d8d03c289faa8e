#include "init/dns_relay.h"

#include "base/scope.h"
#include "init/low_ports.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define CLIENT_LIMIT 128 /* open at once; one more displaces another */
#define LENGTH_SIZE 2
#define MESSAGE_LIMIT 512
#define LISTENER UINT32_MAX

struct client {
    bool is_open;
    int stream, datagrams;
    size_t held;
    unsigned char query[LENGTH_SIZE + MESSAGE_LIMIT];
};

static int poller = -1;
static int listener = -1;
static struct sockaddr_in stub_address;
static struct client clients[CLIENT_LIMIT];
static uint32_t displaced;

static bool watch(int fd, uint32_t slot)
{
    return epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN, .data.u32 = slot}) == 0;
}

/* A child that has not yet closed its copy would keep the socket in the poller. */
static void forget(int *fd)
{
    epoll_ctl(poller, EPOLL_CTL_DEL, *fd, NULL);
    close_fd(fd);
}

static void drop(struct client *client)
{
    if (client->is_open) {
        forget(&client->stream);
        forget(&client->datagrams);
    }
    client->is_open = false;
}

static void accept_client(const struct init *init)
{
    int stream = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (stream < 0)
        return;
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    uint32_t slot = 0;
    while (slot < CLIENT_LIMIT && clients[slot].is_open)
        slot++;
    if (slot == CLIENT_LIMIT)
        slot = displaced++ % CLIENT_LIMIT;
    struct client *client = &clients[slot];
    drop(client);
    *client = (struct client){.is_open = true, .stream = stream};
    client->datagrams = filter_socket(&init->filter, AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    if (connect(client->datagrams, (struct sockaddr *)&stub_address, sizeof stub_address) != 0 ||
        !watch(stream, slot) || !watch(client->datagrams, slot))
        drop(client);
}

static size_t length_of(const struct client *client)
{
    return client->held < LENGTH_SIZE ? 0 : (size_t)client->query[0] << 8 | client->query[1];
}

/* Reads no further than the end of one query. */
static bool pass_query(struct client *client)
{
    if (length_of(client) > MESSAGE_LIMIT)
        return false;
    ssize_t count = read(client->stream, client->query + client->held, LENGTH_SIZE + length_of(client) - client->held);
    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    client->held += (size_t)count;
    size_t length = length_of(client);
    if (client->held < LENGTH_SIZE + length)
        return true;
    client->held = 0;
    return length > 0 && send(client->datagrams, client->query + LENGTH_SIZE, length, 0) > 0;
}

static bool pass_answer(const struct client *client)
{
    unsigned char answer[LENGTH_SIZE + MESSAGE_LIMIT];
    ssize_t length = read(client->datagrams, answer + LENGTH_SIZE, MESSAGE_LIMIT);
    if (length < 0)
        return errno == EAGAIN;
    answer[0] = (unsigned char)(length >> 8);
    answer[1] = (unsigned char)length;
    return send(client->stream, answer, LENGTH_SIZE + (size_t)length, MSG_NOSIGNAL) == LENGTH_SIZE + length;
}

bool dns_relay_start(const struct init *init, int stub)
{
    struct sockaddr *address = (struct sockaddr *)&stub_address;
    close_fd(&poller);
    close_fd(&listener);
    poller = epoll_create1(EPOLL_CLOEXEC);
    listener = filter_socket(&init->filter, AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    return getsockname(stub, address, &(socklen_t){sizeof stub_address}) == 0 &&
           low_ports_bind(&init->filter, listener, address, sizeof stub_address) == 0 &&
           listen(listener, SOMAXCONN) == 0 && watch(listener, LISTENER);
}

int dns_relay_awaited(const struct init *init)
{
    return init->is_helper ? -1 : poller;
}

void dns_relay_step(const struct init *init)
{
    struct epoll_event event;
    if (epoll_wait(poller, &event, 1, 0) != 1)
        return;
    if (event.data.u32 == LISTENER)
        accept_client(init);
    else if (!pass_answer(&clients[event.data.u32]) || !pass_query(&clients[event.data.u32]))
        drop(&clients[event.data.u32]);
}
