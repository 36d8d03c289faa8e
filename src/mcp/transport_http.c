/* Streamable HTTP. Each message is a POST on its caller's thread, answered by JSON or by a stream of events. */
#include "base/base64.h"
#include "base/http.h"
#include "base/libcurl.h"
#include "base/text.h"
#include "mcp/transport.h"

#include <poll.h>
#include <strings.h>

#define IDLE_LIMIT 8
#define SESSION_SIZE 1024
#define QUESTION_LIMIT 16
#define BEST_EFFORT_TIMEOUT SECOND        /* for a message whose delivery does not affect any result */
#define STREAM_END_TIME (2 * MILLISECOND) /* a stream that ends leaves its connection for the next call */

struct connection {
    CURLM *multi;     /* keeps it open */
    curl_socket_t fd; /* libcurl's; -1 if it is not known */
};

struct remote {
    const struct mcp_endpoint *endpoint;
    const struct libcurl *curl;
    pthread_mutex_t lock;
    char session[SESSION_SIZE];
    bool is_lost;
    struct connection idle[IDLE_LIMIT];
    size_t idle_count;
};

struct transfer {
    struct remote *remote;
    struct mcp_exchange *exchange;
    CURL *easy;
    struct arena arena;
    struct strings headers;
    bool has_session, is_stream, follows_return;
    struct buffer line, body; /* in a stream, body is the data of one event */
    json_object *replies[QUESTION_LIMIT];
    size_t reply_count;
};

static void http_exchange(void *link, struct mcp_exchange *exchange);

/* A value that a header cannot carry as it is goes in base64. */
static void add_header(struct transfer *transfer, const char *name, const char *value)
{
    size_t length = strlen(value);
    bool is_plain = length > 0 && value[0] != ' ' && value[length - 1] != ' ' && !text_after(value, "=?base64?");
    for (size_t i = 0; i < length; i++)
        is_plain &= value[i] >= ' ' && value[i] <= '~';
    if (!is_plain)
        value = arena_format(&transfer->arena, "=?base64?%s?=", base64_encode(&transfer->arena, value));
    strings_add(&transfer->arena, &transfer->headers, arena_format(&transfer->arena, "%s: %s", name, value));
}

/* A schema may ask for arguments to be repeated as headers. */
static void mirror_arguments(struct transfer *transfer, json_object *schema, json_object *value)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~";
    const char *name = mcp_get_name(schema, "x-mcp-header");
    json_object *properties = json_get(schema, "properties");
    if (!value || json_object_is_type(value, json_type_array))
        return;
    if (name && !name[strspn(name, plain)] && !json_object_is_type(value, json_type_object))
        add_header(transfer, arena_format(&transfer->arena, "Mcp-Param-%s", name), json_object_get_string(value));
    if (!json_object_is_type(properties, json_type_object))
        return;
    json_object_iter property;
    json_object_object_foreachC(properties, property)
    {
        mirror_arguments(transfer, property.val, json_get(value, property.key));
    }
}

static void gather_headers(struct transfer *transfer)
{
    struct remote *remote = transfer->remote;
    const struct mcp_exchange *exchange = transfer->exchange;
    list_each (header, &remote->endpoint->headers)
        strings_add(&transfer->arena, &transfer->headers, *header);
    strings_add(&transfer->arena, &transfer->headers, "Expect:");
    add_header(transfer, "Content-Type", "application/json");
    add_header(transfer, "Accept", "application/json, text/event-stream");
    if (!exchange->revision)
        return;
    add_header(transfer, "MCP-Protocol-Version", exchange->revision->name);
    pthread_mutex_lock(&remote->lock);
    transfer->has_session = remote->session[0] != '\0';
    if (transfer->has_session)
        add_header(transfer, "Mcp-Session-Id", remote->session);
    pthread_mutex_unlock(&remote->lock);

    const char *method = json_get_text(exchange->message, "method");
    if (!exchange->revision->is_stateless || !method)
        return;
    json_object *params = json_get(exchange->message, "params");
    const char *name = json_get_text(params, json_get(params, "uri") ? "uri" : "name");
    add_header(transfer, "Mcp-Method", method);
    if (name)
        add_header(transfer, "Mcp-Name", name);
    mirror_arguments(transfer, exchange->schema, json_get(params, "arguments"));
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    char value[SESSION_SIZE];
    if (http_field_copy(bytes, size * count, "Content-Type", value, sizeof value))
        transfer->is_stream = strcasestr(value, "text/event-stream") != NULL;
    /* Only initialize, which goes without a revision, begins a session. */
    if (http_field_copy(bytes, size * count, "Mcp-Session-Id", value, sizeof value) && !transfer->exchange->revision) {
        pthread_mutex_lock(&transfer->remote->lock);
        text_format(transfer->remote->session, SESSION_SIZE, "%s", value);
        pthread_mutex_unlock(&transfer->remote->lock);
    }
    return size * count;
}

static void take_message(struct transfer *transfer)
{
    struct mcp_exchange *exchange = transfer->exchange;
    if (transfer->body.length == 0 || transfer->body.failed || exchange->id == 0)
        return;
    auto_json json_object *value = mcp_parse(transfer->body.bytes, transfer->body.length);
    struct mcp_message message = mcp_classify(value);
    if (message.kind == MCP_REQUEST && transfer->reply_count < QUESTION_LIMIT)
        transfer->replies[transfer->reply_count++] = mcp_reply_to(&message);
    bool is_ours = json_get_number(value, "id") == exchange->id || (!transfer->is_stream && json_get(value, "error"));
    if (message.kind == MCP_RESPONSE && is_ours && !exchange->response)
        exchange->response = take(value);
    buffer_clear(&transfer->body);
}

static void take_event_line(struct transfer *transfer)
{
    const char *data = text_after(buffer_text(&transfer->line), "data:");
    if (transfer->line.length == 0)
        take_message(transfer);
    else if (data && buffer_append_text(&transfer->body, data))
        buffer_append_text(&transfer->body, "\n");
    buffer_clear(&transfer->line);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct transfer *transfer = context;
    size_t length = size * count;
    if (!transfer->is_stream)
        return buffer_append(&transfer->body, bytes, length) ? length : 0;
    /* Lines end with CR, LF or both. */
    for (size_t at = 0, start = 0; at <= length; at++) {
        if (at < length && bytes[at] != '\r' && bytes[at] != '\n')
            continue;
        if (!buffer_append(&transfer->line, bytes + start, at - start) || transfer->body.failed)
            return 0;
        transfer->follows_return &= at == start;
        if (at == length)
            break;
        if (bytes[at] == '\r' || !transfer->follows_return)
            take_event_line(transfer);
        transfer->follows_return = bytes[at] == '\r';
        start = at + 1;
    }
    return length;
}

static bool is_loopback(const char *url)
{
    static const char *const hosts[] = {"localhost", "127.0.0.1", "[::1]"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        const char *rest = text_after(strstr(url, "://") + 3, hosts[i]);
        if (rest && strchr(":/?", *rest))
            return true;
    }
    return false;
}

static bool was_sent(const struct transfer *transfer)
{
    long size = 0;
    transfer->remote->curl->easy_getinfo(transfer->easy, CURLINFO_REQUEST_SIZE, &size);
    return size > 0;
}

/* When a reused connection closes with no reply, libcurl would send the call again on a new one. */
static curl_socket_t open_socket(void *transfer, curlsocktype purpose, struct curl_sockaddr *wanted)
{
    (void)purpose;
    if (was_sent(transfer))
        return CURL_SOCKET_BAD;
    return socket(wanted->family, wanted->socktype | SOCK_CLOEXEC, wanted->protocol);
}

/* Redirects are not followed, since the headers hold credentials. With no message, it ends the session. */
static bool prepare(struct transfer *transfer, CURL *easy, struct curl_slist **headers)
{
    const struct libcurl *curl = transfer->remote->curl;
    const char *url = transfer->remote->endpoint->url;
    json_object *message = transfer->exchange->message;
    const char *body = message ? json_text(message) : "";
    gather_headers(transfer);
    list_each (header, &transfer->headers) {
        struct curl_slist *longer = curl->slist_append(*headers, *header);
        if (!longer)
            return false;
        *headers = longer;
    }
    return body && !transfer->arena.failed && !curl->easy_setopt(easy, CURLOPT_URL, url) &&
           !curl->easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) && !curl->easy_setopt(easy, CURLOPT_HTTPHEADER, *headers) &&
           !curl->easy_setopt(easy, CURLOPT_USERAGENT, "cordon/" CORDON_VERSION) &&
           !curl->easy_setopt(easy, CURLOPT_PROXY, is_loopback(url) ? "" : NULL) &&
           !curl->easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket) &&
           !curl->easy_setopt(easy, CURLOPT_OPENSOCKETDATA, transfer) &&
           !curl->easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl->easy_setopt(easy, CURLOPT_HEADERDATA, transfer) &&
           !curl->easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body) &&
           !curl->easy_setopt(easy, CURLOPT_WRITEDATA, transfer) &&
           !(message ? curl->easy_setopt(easy, CURLOPT_POSTFIELDS, body)
                     : curl->easy_setopt(easy, CURLOPT_CUSTOMREQUEST, "DELETE"));
}

static void send_replies(struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->reply_count; i++) {
        struct mcp_exchange reply = {.deadline =
                                         earlier(transfer->exchange->deadline, deadline_in(BEST_EFFORT_TIMEOUT)),
                                     .revision = transfer->exchange->revision,
                                     .message = transfer->replies[i]};
        if (reply.message)
            http_exchange(transfer->remote, &reply);
        json_object_put(reply.message);
    }
    transfer->reply_count = 0;
}

static CURLcode drive(struct transfer *transfer, CURLM *multi)
{
    const struct libcurl *curl = transfer->remote->curl;
    struct mcp_exchange *exchange = transfer->exchange;
    for (int64_t linger = NO_DEADLINE;;) {
        int count = 0;
        if (curl->multi_perform(multi, &count) != CURLM_OK)
            return CURLE_FAILED_INIT;
        send_replies(transfer);
        CURLMsg *done = curl->multi_info_read(multi, &count);
        if (done)
            return done->data.result;
        if (exchange->response)
            linger = earlier(linger, deadline_in(STREAM_END_TIME));
        if (exchange->response ? clock_now() >= linger : !mcp_exchange_may_wait(exchange))
            return CURLE_OK;
        int64_t until = earlier(earlier(linger, exchange->deadline), deadline_in(MCP_ABANDON_CHECK));
        curl->multi_poll(multi, NULL, 0, deadline_timeout(until), NULL);
    }
}

static void judge(struct transfer *transfer, CURLcode code, long status)
{
    struct mcp_exchange *exchange = transfer->exchange;
    if (exchange->outcome != MCP_ANSWERED)
        return;
    if (!transfer->is_stream && code == CURLE_OK)
        take_message(transfer);
    if (status == 404 && transfer->has_session)
        mcp_exchange_fail(exchange, MCP_SESSION_LOST, "has forgotten its session");
    else if (status == 429)
        mcp_exchange_fail(exchange, MCP_THROTTLED, "asks for fewer calls (HTTP 429)");
    else if (status == 401 || status == 403)
        mcp_exchange_fail(exchange, MCP_REFUSED, "refused the credentials in 'headers' (HTTP %ld)", status);
    else if (exchange->response)
        return;
    else if (transfer->body.failed || transfer->line.failed)
        mcp_exchange_fail(exchange, MCP_BROKEN, "sent a message of more than 96 MiB");
    else if (code != CURLE_OK && was_sent(transfer))
        mcp_exchange_fail(exchange, MCP_DEAD, "broke off before it had answered; the call may have taken effect");
    else if (code != CURLE_OK)
        mcp_exchange_fail(exchange, MCP_DEAD, "cannot be reached: %s", transfer->remote->curl->easy_strerror(code));
    else if (status >= 300)
        mcp_exchange_fail(exchange, status >= 500 ? MCP_BROKEN : MCP_REFUSED, "answered with HTTP %ld%s", status,
                          status < 400 ? ", a redirect, which is not followed" : "");
    else if (exchange->id != 0)
        mcp_exchange_fail(exchange, MCP_BROKEN, "ended its reply without a JSON-RPC answer");
}

/* Some versions of libcurl take a connection for alive when TLS's closing alert waits on it, so it is checked here. */
static CURLM *take_connection(struct remote *remote)
{
    struct connection kept = {.fd = -1};
    pthread_mutex_lock(&remote->lock);
    if (remote->idle_count > 0)
        kept = remote->idle[--remote->idle_count];
    pthread_mutex_unlock(&remote->lock);
    if (kept.multi && poll(&(struct pollfd){.fd = kept.fd, .events = POLLIN}, 1, 0) != 0)
        remote->curl->multi_cleanup(take(kept.multi));
    return kept.multi ? kept.multi : remote->curl->multi_init();
}

static void http_exchange(void *link, struct mcp_exchange *exchange)
{
    struct remote *remote = link;
    const struct libcurl *curl = remote->curl;
    struct transfer transfer = {.remote = remote,
                                .exchange = exchange,
                                .line = BUFFER_UP_TO(MCP_ANSWER_LIMIT),
                                .body = BUFFER_UP_TO(MCP_ANSWER_LIMIT)};
    CURLM *multi = take_connection(remote);
    CURL *easy = transfer.easy = curl->easy_init();
    curl_socket_t fd = CURL_SOCKET_BAD;
    struct curl_slist *headers = NULL;
    if (multi && easy && prepare(&transfer, easy, &headers) && curl->multi_add_handle(multi, easy) == CURLM_OK) {
        CURLcode code = drive(&transfer, multi);
        long status = 0;
        curl->easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
        curl->easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &fd);
        judge(&transfer, code, status);
        curl->multi_remove_handle(multi, easy);
    } else {
        mcp_exchange_fail(exchange, MCP_NO_MEMORY, "was not called: out of memory");
    }
    curl->easy_cleanup(easy);
    curl->slist_free_all(headers);
    buffer_free(&transfer.line);
    buffer_free(&transfer.body);
    arena_free(&transfer.arena);

    pthread_mutex_lock(&remote->lock);
    remote->is_lost |= exchange->outcome == MCP_SESSION_LOST || exchange->outcome == MCP_DEAD;
    if (multi && remote->idle_count < IDLE_LIMIT)
        remote->idle[remote->idle_count++] = (struct connection){take(multi), fd};
    pthread_mutex_unlock(&remote->lock);
    if (multi)
        curl->multi_cleanup(multi);
}

static bool http_is_alive(void *link)
{
    struct remote *remote = link;
    pthread_mutex_lock(&remote->lock);
    bool is_alive = !remote->is_lost;
    pthread_mutex_unlock(&remote->lock);
    return is_alive;
}

static void http_close(void *link, const struct mcp_revision *revision, struct buffer *stderr_tail)
{
    (void)stderr_tail;
    struct remote *remote = link;
    if (remote->session[0] && revision && !remote->is_lost)
        http_exchange(remote,
                      &(struct mcp_exchange){.deadline = deadline_in(BEST_EFFORT_TIMEOUT), .revision = revision});
    while (remote->idle_count > 0)
        remote->curl->multi_cleanup(remote->idle[--remote->idle_count].multi);
    free(remote);
}

static void *http_open(const struct mcp_endpoint *endpoint, cordon_error **error)
{
    const struct libcurl *curl = libcurl_load(error);
    struct remote *remote = curl ? malloc(sizeof *remote) : NULL;
    if (remote)
        *remote = (struct remote){.endpoint = endpoint, .curl = curl, .lock = PTHREAD_MUTEX_INITIALIZER};
    else
        error_set_no_memory(error);
    return remote;
}

const struct mcp_transport mcp_http_transport = {http_open, http_exchange, http_is_alive, http_close};
