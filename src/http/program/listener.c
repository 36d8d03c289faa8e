#include "http/program/listener.h"

#include "http/program/counters.h"
#include "http/program/router.h"
#include "http/program/settings.h"
#include "http/program/tls.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <string.h>
#include <sys/queue.h>

/* It holds a request's headers, and then pieces of its body. */
#define CONNECTION_MEMORY ((size_t)96 << 10)
/* Room beyond --max-connections for strangers, which have shown no key or token yet. */
#define SPARE_CONNECTIONS 256
/* libmicrohttpd accepts about ten connections at a time, and closes none meanwhile. */
#define CLOSING_CONNECTIONS 32
/* Seconds of silence that end a connection, before and after it has shown a key or a token. */
#define STRANGER_TIMEOUT 15U
#define CLIENT_TIMEOUT 620U

struct client {
    char *target; /* of the request that is being read */
    bool is_counted, is_stranger;
    int socket;
    TAILQ_ENTRY(client) others;
};

static struct MHD_Daemon *http;
static struct fd_watch http_watch;
static TAILQ_HEAD(, client) strangers = TAILQ_HEAD_INITIALIZER(strangers); /* oldest first */
static uint64_t stranger_count;
static bool is_closed;

static struct client *client_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void forget_stranger(struct client *client)
{
    if (!client->is_stranger)
        return;
    client->is_stranger = false;
    TAILQ_REMOVE(&strangers, client, others);
    stranger_count--;
}

/* The oldest stranger makes way, or anyone could keep the clients out by holding connections open. */
static struct client *greet(struct MHD_Connection *connection)
{
    struct client *oldest = TAILQ_FIRST(&strangers);
    if (oldest && counters.clients + stranger_count >= settings.max_connections + SPARE_CONNECTIONS) {
        shutdown(oldest->socket, SHUT_RDWR);
        forget_stranger(oldest);
    }
    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return NULL;
    client->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    client->is_stranger = true;
    TAILQ_INSERT_TAIL(&strangers, client, others);
    stranger_count++;
    return client;
}

static void connection_changed(void *unused, struct MHD_Connection *connection, void **context,
                               enum MHD_ConnectionNotificationCode change)
{
    (void)unused;
    struct client *client = *context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = greet(connection);
    } else if (client) {
        forget_stranger(client);
        counters.clients -= client->is_counted;
        free(client->target);
        free(client);
    }
}

/* This callback is the only one that sees the target before it is decoded. */
static void *keep_target(void *unused, const char *target, struct MHD_Connection *connection)
{
    (void)unused;
    struct client *client = client_of(connection);
    if (client) {
        free(client->target);
        client->target = strdup(target ? target : "");
    }
    return NULL;
}

static void admit(struct http_request *request)
{
    struct client *client = client_of(request->connection);
    if (is_closed || (!client->is_counted && counters.clients >= settings.max_connections)) {
        reply_header(request, MHD_HTTP_HEADER_CONNECTION, "close");
        if (is_closed)
            reply_error(request, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
        else
            reply_error(request, MHD_HTTP_TOO_MANY_REQUESTS,
                        "%" PRIu64 " connections are open, which is the server's --max-connections", counters.clients);
        return;
    }
    router_route(request);
    if (!request->key)
        return;
    forget_stranger(client);
    counters.clients += !client->is_counted;
    client->is_counted = true;
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, CLIENT_TIMEOUT);
}

static enum MHD_Result handle(void *unused, struct MHD_Connection *connection, const char *path, const char *method,
                              const char *version, const char *upload, size_t *length, void **context)
{
    (void)unused, (void)version;
    if (*context)
        return request_continue(*context, upload, length) ? MHD_YES : MHD_NO;
    const struct client *client = client_of(connection);
    if (client && client->target)
        *context = request_begin(connection, method, client->target, path, admit);
    return *context ? MHD_YES : MHD_NO;
}

static void request_ended(void *unused, struct MHD_Connection *connection, void **context,
                          enum MHD_RequestTerminationCode why)
{
    (void)unused, (void)connection, (void)why;
    if (*context)
        request_close(take(*context));
}

static void run(void *unused)
{
    (void)unused;
    MHD_UNSIGNED_LONG_LONG timeout = 0;
    timer_set(&http_timer, NO_DEADLINE);
    MHD_run(http);
    if (http_timer.deadline == NO_DEADLINE && MHD_get_timeout(http, &timeout) == MHD_YES)
        timer_set(&http_timer, deadline_in((int64_t)timeout * MILLISECOND));
}

static void run_when_ready(void *unused, uint32_t events)
{
    (void)events;
    run(unused);
}

static int listen_on_address(cordon_error **error)
{
    struct sockaddr_storage address = settings.address;
    socklen_t length = address.ss_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    auto_close int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(fd, (struct sockaddr *)&address, length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &length) != 0) {
        error_set_errno(error, "cannot listen on %s:%u", settings.host, settings.port);
        error_hint(error, "choose another address or port with --listen");
        return -1;
    }
    /* The port lies at the same place in both kinds of address. */
    settings.port = ntohs(((struct sockaddr_in *)&address)->sin_port);
    if (!settings.domain)
        settings.domain = arena_format(&settings.arena, "localhost:%u", settings.port);
    return take_fd(&fd);
}

bool listener_open(cordon_error **error)
{
    bool has_tls = settings.tls_certificate;
    char *certificate = NULL, *key = NULL;
    int fd = !has_tls || tls_load(&certificate, &key, error) ? listen_on_address(error) : -1;
    if (fd < 0)
        return false;
    uint64_t most_connections = settings.max_connections + SPARE_CONNECTIONS + CLOSING_CONNECTIONS;
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)keep_target, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)request_ended, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)connection_changed, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)most_connections, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, STRANGER_TIMEOUT, NULL},
        {has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE | (has_tls ? MHD_USE_TLS : 0);
    http = MHD_start_daemon(flags, 0, NULL, NULL, handle, NULL, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!http && has_tls)
        return fail_with_hint(error, ERROR_INVALID, "give a certificate chain and its private key, both in PEM",
                              "cannot serve TLS with %s and %s", settings.tls_certificate, settings.tls_key);
    if (!http)
        return fail(error, ERROR_SYSTEM, "libmicrohttpd cannot start");
    http_timer.on_expiry = run;
    http_watch = (struct fd_watch){MHD_get_daemon_info(http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, run_when_ready,
                                   .context = NULL};
    return watch_set(&http_watch, EPOLLIN) || fail_errno(error, "cannot watch the connections");
}

void listener_close(void)
{
    is_closed = true;
    close_fd(&(int){MHD_quiesce_daemon(http)});
}
