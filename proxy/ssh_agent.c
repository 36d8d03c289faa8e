/*
 * Each client gets a connection of its own to the agent, because an agent binds a connection to one SSH session.
 * A connection holds one message at a time: a request is read whole and judged before the agent gets a byte of it.
 */
#include "proxy/ssh_agent.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/inside.h"
#include "proxy/journal.h"
#include "proxy/loop.h"
#include "proxy/ssh_message.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/socket.h>

#define CLIENT_LIMIT 64 /* more wait in the listener's backlog */
#define FINGERPRINT_DIGITS 43

enum phase {
    READING_REQUEST,
    SENDING_REQUEST,
    READING_REPLY,
    SENDING_REPLY,
};

struct connection {
    struct inside_wait wait;
    int client, agent;
    enum phase phase;
    struct buffer message;
    char fingerprint[sizeof "SHA256:" + FINGERPRINT_DIGITS]; /* of the key that was asked to sign, or "" */
    int64_t deadline;
    TAILQ_ENTRY(connection) others;
};

static TAILQ_HEAD(, connection) connections = TAILQ_HEAD_INITIALIZER(connections);
static size_t count;
static int listener = -1;

static loop_handler accept_client;

static bool watch_listener(void)
{
    return loop_watch(listener, count < CLIENT_LIMIT ? EPOLLIN : 0, accept_client, NULL);
}

static void end_connection(struct connection *connection)
{
    inside_cancel(&connection->wait);
    loop_close(&connection->client);
    loop_close(&connection->agent);
    buffer_free(&connection->message);
    TAILQ_REMOVE(&connections, connection, others);
    count--;
    free(connection);
    watch_listener();
}

/* As ssh-add -l prints it. */
static bool note_key(struct connection *connection, const struct ssh_request *request)
{
    unsigned char digest[SHA256_DIGEST_LENGTH], digits[2 * SHA256_DIGEST_LENGTH];
    return EVP_Digest(request->key, request->key_length, digest, NULL, EVP_sha256(), NULL) &&
           EVP_EncodeBlock(digits, digest, sizeof digest) &&
           text_format(connection->fingerprint, sizeof connection->fingerprint, "SHA256:%.*s", FINGERPRINT_DIGITS,
                       (const char *)digits);
}

static bool judge_request(struct connection *connection)
{
    struct buffer *message = &connection->message;
    struct ssh_request request = ssh_request_parse(message->bytes, message->length);
    connection->fingerprint[0] = '\0';
    if (request.kind == SSH_REQUEST_REFUSED) {
        journal_note(EVENT_SSH_REFUSAL, &(struct destination){0}, request.refused, 0);
        connection->phase = SENDING_REPLY;
        buffer_clear(message);
        return buffer_append(message, SSH_FAILURE, sizeof SSH_FAILURE - 1);
    }
    connection->phase = SENDING_REQUEST;
    return request.kind != SSH_REQUEST_SIGN || note_key(connection, &request);
}

/* Reads no further than the message's end, so the next request stays in the socket. */
static bool receive(struct connection *connection, int fd)
{
    struct buffer *message = &connection->message;
    size_t size;
    while ((size = ssh_message_size(message->bytes, message->length)) > message->length) {
        char *room = buffer_reserve(message, size - message->length);
        ssize_t got = room ? read(fd, room, size - message->length) : 0;
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        buffer_advance(message, (size_t)got);
    }
    if (size == 0)
        return false;
    if (connection->phase == READING_REQUEST)
        return judge_request(connection);
    if (ssh_reply_is_signature(message->bytes, message->length))
        journal_note(EVENT_SSH_SIGNATURE, &(struct destination){0}, connection->fingerprint, 0);
    connection->phase = SENDING_REPLY;
    return true;
}

static bool transmit(struct connection *connection, int fd)
{
    struct buffer *message = &connection->message;
    ssize_t sent = write(fd, message->bytes, message->length);
    if (sent < 0)
        return errno == EAGAIN;
    buffer_consume(message, (size_t)sent);
    if (message->length == 0)
        connection->phase = connection->phase == SENDING_REQUEST ? READING_REPLY : READING_REQUEST;
    return true;
}

static bool is_reading(const struct connection *connection)
{
    return connection->phase == READING_REQUEST || connection->phase == READING_REPLY;
}

static int current_fd(const struct connection *connection)
{
    return connection->phase == SENDING_REQUEST || connection->phase == READING_REPLY ? connection->agent
                                                                                      : connection->client;
}

static void advance(void *context, int ready, uint32_t events)
{
    (void)ready, (void)events;
    struct connection *connection = context;
    int fd = current_fd(connection);
    connection->deadline = deadline_in(IDLE_TIMEOUT);
    bool is_open = is_reading(connection) ? receive(connection, fd) : transmit(connection, fd);
    if (current_fd(connection) != fd)
        loop_watch(fd, 0, NULL, NULL);
    if (!is_open ||
        !loop_watch(current_fd(connection), is_reading(connection) ? EPOLLIN : EPOLLOUT, advance, connection))
        end_connection(connection);
}

static void join(void *context, int agent)
{
    struct connection *connection = context;
    connection->agent = agent;
    if (agent >= 0)
        advance(connection, -1, 0);
    else
        end_connection(connection);
}

static void accept_client(void *context, int fd, uint32_t events)
{
    (void)context, (void)events;
    auto_close int client = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0 && (errno == EMFILE || errno == ENFILE))
        loop_watch(fd, 0, NULL, NULL); /* until the next sweep */
    struct connection *connection = client >= 0 ? malloc(sizeof *connection) : NULL;
    if (!connection)
        return;
    *connection = (struct connection){
        .wait = {.connected = join, .context = connection, .is_ssh_agent = true},
        .client = take_fd(&client),
        .agent = -1,
        .message = BUFFER_UP_TO(SSH_MESSAGE_LIMIT),
        .deadline = deadline_in(OPENING_TIMEOUT),
    };
    TAILQ_INSERT_TAIL(&connections, connection, others);
    count++;
    watch_listener();
    inside_connect(&connection->wait, &(struct destination){0});
}

bool ssh_agent_open(int fd)
{
    loop_close(&listener);
    listener = fd;
    return fd >= 0 && fd_set_nonblocking(fd) && watch_listener();
}

void ssh_agent_expire(int64_t now)
{
    for (struct connection *connection = TAILQ_FIRST(&connections), *next; connection; connection = next) {
        next = TAILQ_NEXT(connection, others);
        if (loop_has_expired(connection->deadline, now))
            end_connection(connection);
    }
    watch_listener();
}
