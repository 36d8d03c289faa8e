#include "proxy/server.h"

#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/exchange.h"
#include "proxy/inject.h"
#include "proxy/loop.h"
#include "proxy/upload.h"
#include "proxy/upstream.h"
#include "proxy/websocket.h"

#include <poll.h>
#include <sys/param.h>

/* libmicrohttpd keeps a request's headers, and then its reply's, in this much. */
#define CONNECTION_MEMORY (2 * HEADER_LIMIT + ((size_t)32 << 10))
#define BLOCK_SIZE ((size_t)64 << 10)
/* A reply cannot start until the upload has ended, so this much of an early one is held. */
#define DOWNLOAD_LIMIT ((size_t)4 << 20)
/* A half-closed client may still want its reply. After this long with no progress, it counts as disconnected. */
#define HANGUP_TIMEOUT (5 * SECOND)

static const struct settings *settings;
static struct patterns secret_patterns;
static struct MHD_Daemon *http;
static struct origin origins[FD_LIMIT]; /* by descriptor */
static int client_sockets[FD_LIMIT];    /* likewise: the socket that faces the client, or -1 */
static LIST_HEAD(, exchange) exchanges;
static size_t plain_count;

static void route_found(void *context)
{
    struct exchange *exchange = context;
    exchange->deadline = deadline_in(IDLE_TIMEOUT);
    if (exchange->route.count > 0) {
        upstream_begin(exchange);
    } else {
        exchange->failure = exchange->route.status;
        exchange->is_over = true;
        exchange_wake(exchange);
    }
}

/* This callback is the only one that sees the target before it is decoded. */
static void *new_exchange(void *unused, const char *target, struct MHD_Connection *connection)
{
    (void)unused;
    struct exchange *exchange = malloc(sizeof *exchange);
    if (!exchange)
        return NULL;
    *exchange = (struct exchange){
        .connection = connection,
        .connected = websocket_begin,
        .inside_socket = -1,
        .route = {.found = route_found, .context = exchange},
        .upload = BUFFER_UP_TO(2 * BODY_WINDOW + CONNECTION_MEMORY),
        .download = BUFFER_UP_TO(DOWNLOAD_LIMIT),
        .deadline = deadline_in(OPENING_TIMEOUT),
    };
    exchange->request.target = arena_copy(&exchange->arena, target ? target : "");
    scrubber_start(&exchange->scrubber, &exchange->patterns);
    LIST_INSERT_HEAD(&exchanges, exchange, others);
    return exchange;
}

static void free_exchange(struct exchange *exchange)
{
    approval_cancel(&exchange->approval);
    refresh_cancel(&exchange->refresh);
    route_cancel(&exchange->route);
    inside_cancel(&exchange->inside);
    close_fd(&exchange->inside_socket);
    upstream_end(exchange);
    websocket_free(exchange);
    scrubber_free(&exchange->scrubber);
    decoder_free(&exchange->decoder);
    upload_filter_free(&exchange->filter);
    buffer_free(&exchange->upload);
    buffer_free(&exchange->download);
    arena_free(&exchange->arena);
    LIST_REMOVE(exchange, others);
    free(exchange);
    if (LIST_EMPTY(&exchanges))
        refresh_collect();
}

static void request_ended(void *unused, struct MHD_Connection *connection, void **context,
                          enum MHD_RequestTerminationCode why)
{
    (void)unused, (void)connection, (void)why;
    if (*context)
        free_exchange(take(*context));
}

static void connection_changed(void *unused, struct MHD_Connection *connection, void **is_counted,
                               enum MHD_ConnectionNotificationCode change)
{
    (void)unused;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *is_counted = origins[connection_socket(connection)].is_secure ? NULL : connection;
        plain_count += *is_counted != NULL;
        return;
    }
    plain_count -= *is_counted != NULL;
    /* A request that libmicrohttpd refused by itself has not been reported as ended. */
    for (struct exchange *exchange = LIST_FIRST(&exchanges), *next; exchange; exchange = next) {
        next = LIST_NEXT(exchange, others);
        if (exchange->connection == connection)
            free_exchange(exchange);
    }
}

static enum MHD_Result copy_header(void *context, enum MHD_ValueKind kind, const char *name, size_t name_length,
                                   const char *value, size_t value_length)
{
    (void)kind;
    struct exchange *exchange = context;
    headers_add(&exchange->arena, &exchange->request.headers, name, name_length, value ? value : "", value_length);
    return MHD_YES;
}

static void add_secrets(struct exchange *exchange)
{
    struct arena *arena = &exchange->arena;
    list_each (pattern, &secret_patterns)
        list_add(arena, &exchange->patterns, *pattern);
    refresh_add_patterns(arena, &exchange->patterns);
    upload_start(exchange, &settings->credentials);
    inject_credentials(arena, &settings->credentials, &exchange->request, &exchange->patterns);
    headers_set(arena, &exchange->request.headers, "Accept-Encoding", "identity");
}

/* A reply that is under way may yet quote the new value. */
static void scrub_new_value(const struct patterns *patterns)
{
    struct exchange *exchange;
    LIST_FOREACH(exchange, &exchanges, others)
    {
        if (exchange->patterns.count)
            list_each (pattern, patterns)
                list_add(&exchange->arena, &exchange->patterns, *pattern);
    }
}

/* Does nothing while the head depends on a body that is not whole yet. */
static void find_route(struct exchange *exchange)
{
    if (exchange->is_over || (exchange->filter.is_held && !exchange->upload_is_whole))
        return;
    if (exchange->filter.is_held)
        exchange->deadline = deadline_in(OPENING_TIMEOUT);
    upload_settle_head(exchange);
    if (exchange->arena.failed)
        exchange_fail(exchange, 431, "the request's headers are too large");
    else if (route_find(&exchange->route))
        route_found(exchange);
}

static void authorize(void *context)
{
    struct exchange *exchange = context;
    struct request *request = &exchange->request;
    struct denial denial = {.reason = "the request's Host is not the host that CONNECT named"};
    if (request->names_other_host ||
        !match_request(&settings->policy, &request->destination, request->method, request->target, &denial)) {
        char explanation[EXPLANATION_SIZE];
        events_denied(&request->destination, &denial);
        denial_explain(&request->destination, &denial, explanation, sizeof explanation);
        exchange_fail(exchange, 403, "%s", explanation);
        return;
    }
    exchange->refresh.resume = authorize;
    exchange->refresh.context = exchange;
    if (refresh_await(&exchange->refresh, request))
        return;
    exchange->judged_target = request->target;
    inject_note_placeholders(&settings->credentials, request);
    if (match_any_secret(&settings->policy, &request->destination))
        add_secrets(exchange);
    exchange->route.destination = request->destination;
    exchange->route.is_plain_http = !request->is_secure && !request->wants_websocket;
    find_route(exchange);
}

static void send_outward(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    exchange->approval = (struct approval_wait){.decided = authorize, .context = exchange};
    if (!request->names_other_host && approval_await(&exchange->approval, &request->destination))
        exchange->deadline = deadline_in(IDLE_TIMEOUT);
    else
        authorize(exchange);
}

/* If no server inside listens there, the client may have meant the host's, and the rules decide. */
static void entered(void *context, int server)
{
    struct exchange *exchange = context;
    exchange->inside_socket = server;
    if (exchange->is_over)
        return;
    if (server < 0) {
        send_outward(exchange);
        return;
    }
    exchange->is_inside = true;
    exchange->route.destination = exchange->request.destination;
    exchange->route.addresses[exchange->route.count++] = INSIDE_LOOPBACK;
    route_found(exchange);
}

/* False if the request is malformed, so that nothing after its headers can be trusted. */
static bool begin(struct exchange *exchange, const char *method)
{
    struct request *request = &exchange->request;
    exchange->is_begun = true;
    request->method = arena_copy(&exchange->arena, method);
    MHD_get_connection_values_n(exchange->connection, MHD_HEADER_KIND, copy_header, exchange);
    const char *problem =
        request_interpret(&exchange->arena, request, &origins[connection_socket(exchange->connection)]);
    if (problem) {
        exchange_fail(exchange, 400, "the request is refused: %s", problem);
        return false;
    }

    exchange->inside = (struct inside_wait){.connected = entered, .context = exchange};
    if (!request->is_secure && !request->names_other_host && inside_is_meant(&settings->policy, &request->destination))
        inside_connect(&exchange->inside, &request->destination);
    else
        send_outward(exchange);
    return true;
}

/* If *size stays unchanged, libmicrohttpd offers the bytes again. They are dropped once the exchange is over. */
static void take_upload(struct exchange *exchange, const char *bytes, size_t *size)
{
    struct buffer *upload = &exchange->upload;
    if (!exchange->is_over && !exchange->filter.is_held && upload->length - exchange->upload_position >= BODY_WINDOW) {
        exchange_suspend(exchange);
        return;
    }
    if (exchange->upload_position >= BODY_WINDOW) {
        buffer_consume(upload, exchange->upload_position);
        exchange->upload_position = 0;
        exchange->upload_was_cut = true;
    }
    upload_take(exchange, bytes, *size, false);
    *size = 0;
    upstream_continue(exchange);
}

/*
 * For an HTTP/1.0 client, the end of the connection is the end of the body, so only a reset says that it is broken.
 * SO_LINGER would come too late, because libmicrohttpd shuts a socket down before it closes it.
 */
static ssize_t break_off(const struct exchange *exchange)
{
    static const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    if (!exchange->knows_chunks && exchange->reply.length == LENGTH_UNKNOWN)
        (void)connect(client_sockets[connection_socket(exchange->connection)], &nowhere, sizeof nowhere);
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

static ssize_t give_download(void *context, uint64_t position, char *out, size_t room)
{
    (void)position;
    struct exchange *exchange = context;
    struct buffer *download = &exchange->download;
    if (download->length == 0)
        upstream_continue(exchange);
    size_t count = MIN(room, download->length);
    if (count > 0) {
        memcpy(out, download->bytes, count);
        buffer_consume(download, count);
        return (ssize_t)count;
    }
    if (exchange->is_over)
        return exchange->failure ? break_off(exchange) : MHD_CONTENT_READER_END_OF_STREAM;
    exchange_suspend(exchange);
    return 0;
}

static struct MHD_Response *failure_response(struct exchange *exchange)
{
    /* libcurl's messages may quote what the server sent. */
    auto_buffer struct buffer body = BUFFER_UP_TO(BODY_WINDOW);
    const char *explanation = exchange->route.explanation;
    buffer_clear(&exchange->scrubber.held);
    buffer_append_text(&body, "cordon: ");
    scrubber_feed(&exchange->scrubber, explanation, strlen(explanation), true, &body);
    buffer_append_text(&body, "\n");
    struct MHD_Response *response = MHD_create_response_from_buffer(body.length, body.bytes, MHD_RESPMEM_MUST_COPY);
    if (response)
        MHD_add_response_header(response, "Content-Type", "text/plain");
    return response;
}

static struct MHD_Response *upstream_response(struct exchange *exchange)
{
    const struct reply *reply = &exchange->reply;
    if (reply->status == MHD_HTTP_SWITCHING_PROTOCOLS)
        return websocket_response(exchange);
    struct buffer *download = &exchange->download;
    bool is_head = text_equal(exchange->request.method, "HEAD");
    bool has_no_body = is_head || reply->status == 304 || reply->status == 204;
    /* libmicrohttpd would end a reply of unknown length with a chunk, even one that has no body. */
    int64_t length = has_no_body && !is_head && reply->length == LENGTH_UNKNOWN ? 0 : reply->length;

    struct MHD_Response *response =
        exchange->is_over && !has_no_body
            ? MHD_create_response_from_buffer(download->length, download->bytes, MHD_RESPMEM_PERSISTENT)
            : MHD_create_response_from_callback(length == LENGTH_UNKNOWN ? MHD_SIZE_UNKNOWN : (uint64_t)length,
                                                BLOCK_SIZE, give_download, exchange, NULL);
    if (!response)
        return NULL;
    if (is_head && length == LENGTH_UNKNOWN)
        MHD_set_response_options(response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
    /* libmicrohttpd refuses an empty value; a space means the same. */
    list_each (header, &reply->headers)
        MHD_add_response_header(response, header->name, *header->value ? header->value : " ");
    return response;
}

static enum MHD_Result answer(struct exchange *exchange)
{
    struct MHD_Response *response = exchange->failure ? failure_response(exchange) : upstream_response(exchange);
    if (!response)
        return MHD_NO;
    unsigned status = exchange->failure ? exchange->failure : exchange->reply.status;
    enum MHD_Result queued = MHD_queue_response(exchange->connection, status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Called once for the headers, then for each piece of the body, then with no piece until a reply is queued. */
static enum MHD_Result handle(void *unused, struct MHD_Connection *connection, const char *decoded_path,
                              const char *method, const char *version, const char *piece, size_t *piece_size,
                              void **context)
{
    (void)unused, (void)connection, (void)decoded_path;
    struct exchange *exchange = *context;
    if (!exchange)
        return MHD_NO;
    if (!exchange->is_begun) {
        exchange->knows_chunks = !text_equal(version, MHD_HTTP_VERSION_1_0);
        /* A reply at this point leaves the body unread and closes the connection. */
        bool is_sound = begin(exchange, method);
        return !is_sound || (exchange->failure && exchange->request.expects_continue) ? answer(exchange) : MHD_YES;
    }
    if (*piece_size > 0) {
        take_upload(exchange, piece, piece_size);
        return MHD_YES;
    }
    if (!exchange->upload_is_whole) {
        exchange->upload_is_whole = true;
        upload_take(exchange, "", 0, true);
        if (exchange->filter.is_held)
            find_route(exchange);
        upstream_continue(exchange);
    }
    if (exchange->is_over || exchange->reply.has_head)
        return answer(exchange);
    exchange_suspend(exchange);
    return MHD_YES;
}

static void note_work(void *context, int fd, uint32_t events)
{
    (void)context, (void)fd, (void)events;
    exchanges_note_work();
}

bool server_start(struct arena *arena, const struct settings *given_settings, cordon_error **error)
{
    settings = given_settings;
    list_each (credential, &settings->credentials)
        inject_add_patterns(arena, credential, &secret_patterns);
    refresh_start(&settings->credentials, scrub_new_value);

    struct MHD_OptionItem options[] = {
        {MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)new_exchange, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)request_ended, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)connection_changed, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)2 * CONNECTION_LIMIT, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT / SECOND, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    http = MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE, 0,
                            NULL, NULL, handle, NULL, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!http || !loop_watch(MHD_get_daemon_info(http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, EPOLLIN, note_work, NULL))
        return fail(error, ERROR_SYSTEM, "libmicrohttpd cannot start");
    return arena_check(arena, error);
}

void server_adopt(int fd, const struct destination *destination, bool is_secure)
{
    origins[fd] = (struct origin){.is_fixed = destination != NULL, .is_secure = is_secure};
    client_sockets[fd] = fd;
    if (destination)
        origins[fd].destination = *destination;
    const struct sockaddr_in client = {.sin_family = AF_INET};
    MHD_add_connection(http, fd, (const struct sockaddr *)&client, sizeof client);
    exchanges_note_work();
}

void server_adopt_decrypted(int fd, const struct destination *destination, int client)
{
    server_adopt(fd, destination, true);
    client_sockets[fd] = client;
}

void server_forget_client(int fd, int client)
{
    if (client_sockets[fd] == client)
        client_sockets[fd] = -1;
}

size_t server_connection_count(void)
{
    return plain_count;
}

int64_t server_deadline(void)
{
    MHD_UNSIGNED_LONG_LONG wait;
    bool has_timeout = MHD_get_timeout(http, &wait) == MHD_YES;
    if (has_timeout && wait == 0)
        exchanges_note_work();
    if (exchanges_have_work())
        return 0;
    return has_timeout ? deadline_in((int64_t)wait * MILLISECOND) : NO_DEADLINE;
}

void server_run(void)
{
    if (exchanges_have_work())
        exchanges_run(http);
}

/* A client that is still there is watched until exchange_wake, so that its hanging up brings another sweep. */
static bool has_hung_up(const struct exchange *exchange, int64_t now)
{
    struct pollfd client = {.fd = connection_socket(exchange->connection), .events = POLLRDHUP};
    int64_t last_progress = exchange->deadline - IDLE_TIMEOUT;
    if (poll(&client, 1, 0) == 1)
        return !exchange->route.is_waiting && loop_has_expired(last_progress + HANGUP_TIMEOUT, now);
    loop_watch(client.fd, EPOLLRDHUP, loop_unwatch, NULL);
    return false;
}

/* libmicrohttpd notices neither a time-out nor a disconnect while a connection is suspended. */
void server_expire(int64_t now)
{
    exchanges_run(http);
    struct exchange *exchange;
    LIST_FOREACH(exchange, &exchanges, others)
    {
        if (exchange->websocket && loop_has_expired(exchange->deadline, now))
            websocket_close(exchange);
        if (!exchange->is_suspended || (!loop_has_expired(exchange->deadline, now) && !has_hung_up(exchange, now)))
            continue;
        exchange_fail(exchange, 504, "%s %s took too long",
                      exchange->route.is_waiting ? "the look-up of" : "the reply from",
                      exchange->route.destination.host);
        approval_cancel(&exchange->approval);
        refresh_cancel(&exchange->refresh);
        route_cancel(&exchange->route);
        upstream_end(exchange);
    }
}

void server_review(void)
{
    struct exchange *exchange;
    LIST_FOREACH(exchange, &exchanges, others)
    {
        const struct request *request = &exchange->request;
        struct denial denial;
        bool is_under_way = exchange->transfer || exchange->route.is_waiting || exchange->filter.is_held;
        if (!is_under_way || exchange->is_inside ||
            (match_request(&settings->policy, &request->destination, request->method, exchange->judged_target,
                           &denial) &&
             route_is_allowed(&exchange->route, &denial)))
            continue;
        char explanation[EXPLANATION_SIZE];
        events_denied(&request->destination, &denial);
        denial_explain(&request->destination, &denial, explanation, sizeof explanation);
        exchange_fail(exchange, 403, "%s", explanation);
        websocket_close(exchange);
        route_cancel(&exchange->route);
        upstream_end(exchange);
    }
}
