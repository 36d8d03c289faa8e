#include "image/program/registry_http.h"

#include "base/http.h"
#include "base/json.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/param.h>

#define REDIRECT_LIMIT 10
#define CONNECT_SECONDS 30L
/* A transfer that stays under this many bytes a second for this long counts as cut. */
#define STALL_RATE 256L
#define STALL_SECONDS 60L
#define RECEIVE_SIZE (256L << 10)
#define FAILURE_BODY_LIMIT ((size_t)64 << 10)
#define CHALLENGE_LIMIT ((size_t)16 << 10)

struct origin {
    const char *scheme, *host, *port;
};

/* One request and its reply, with no redirect followed. */
struct exchange {
    struct http_client *client;
    struct http_request *request;
    uint64_t offset; /* that was asked for */
    uint64_t seen;   /* of this reply's body */
    struct buffer failure_body, challenge;
    struct curl_slist *headers;
    cordon_error *error; /* from on_bytes */
    char detail[CURL_ERROR_SIZE];
};

static void exchange_free(struct exchange *exchange)
{
    /* The handle points into the exchange. */
    exchange->client->curl->easy_setopt(exchange->client->handle, CURLOPT_ERRORBUFFER, NULL);
    exchange->client->curl->easy_setopt(exchange->client->handle, CURLOPT_HTTPHEADER, NULL);
    exchange->client->curl->slist_free_all(exchange->headers);
    buffer_free(&exchange->failure_body);
    buffer_free(&exchange->challenge);
    error_clear(&exchange->error);
}

static const char *url_part(struct http_client *client, CURLU *url, CURLUPart part)
{
    char *text = NULL;
    if (client->curl->url_get(url, part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK)
        return NULL;
    const char *copy = arena_copy(&client->arena, text);
    client->curl->free(text);
    return copy;
}

/* libcurl's own parser decides, so that the host which is checked is the host which is reached. */
static bool origin_of(struct http_client *client, const char *text, struct origin *origin)
{
    *origin = (struct origin){0};
    CURLU *url = client->curl->url();
    if (url && client->curl->url_set(url, CURLUPART_URL, text, CURLU_DISALLOW_USER) == CURLUE_OK)
        *origin = (struct origin){url_part(client, url, CURLUPART_SCHEME), url_part(client, url, CURLUPART_HOST),
                                  url_part(client, url, CURLUPART_PORT)};
    client->curl->url_cleanup(url);
    return origin->scheme && origin->host && origin->port && !client->arena.failed;
}

static bool origin_equal(const struct origin *a, const struct origin *b)
{
    return text_equal(a->scheme, b->scheme) && strcasecmp(a->host, b->host) == 0 && text_equal(a->port, b->port);
}

static bool is_loopback(const char *host)
{
    struct in_addr address;
    return strcasecmp(host, "localhost") == 0 || text_equal(host, "[::1]") ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

bool http_is_loopback(struct http_client *client, const char *url)
{
    struct origin origin;
    return origin_of(client, url, &origin) && is_loopback(origin.host);
}

/* A URL's query may hold a signature, so messages leave it out. */
static bool check_url(struct http_client *client, const char *url, struct origin *origin, cordon_error **error)
{
    if (!origin_of(client, url, origin))
        return fail(error, ERROR_PROTOCOL, "\"%.*s\" is not a usable URL", (int)MIN(strcspn(url, "?"), 200), url);
    if (is_loopback(origin->host) && !client->allow_loopback)
        return fail(error, ERROR_DENIED, "the registry pointed to %s, which is this machine", origin->host);
    if (text_equal(origin->scheme, "https") || (text_equal(origin->scheme, "http") && is_loopback(origin->host)))
        return true;
    return fail(error, ERROR_DENIED, "the registry pointed to %s://%s, and only loopback is reached without HTTPS",
                origin->scheme, origin->host);
}

static long status_of(const struct http_client *client)
{
    long status = 0;
    client->curl->easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_header(char *line, size_t size, size_t length, void *context)
{
    struct exchange *exchange = context;
    char value[CHALLENGE_LIMIT];
    if (http_field_copy(line, length, "WWW-Authenticate", value, sizeof value))
        buffer_format(&exchange->challenge, "%s,", value);
    return size * length;
}

static size_t on_body(char *bytes, size_t size, size_t length, void *context)
{
    struct exchange *exchange = context;
    struct http_request *request = exchange->request;
    long status = status_of(exchange->client);
    if (status != 200 && status != 206)
        return buffer_append(&exchange->failure_body, bytes, length) ? length : 0;
    /* A server that ignores the range sends everything again. */
    size_t known =
        status == 200 && exchange->seen < exchange->offset ? (size_t)MIN(length, exchange->offset - exchange->seen) : 0;
    exchange->seen += length;
    request->received += length - known;
    return request->on_bytes(request->context, bytes + known, length - known, &exchange->error) ? size * length : 0;
}

static int on_progress(void *context, curl_off_t total, curl_off_t done, curl_off_t to_send, curl_off_t sent)
{
    (void)total, (void)done, (void)to_send, (void)sent;
    const struct http_client *client = context;
    return poll(&(struct pollfd){.fd = client->stop_fd, .events = POLLIN}, 1, 0) > 0;
}

static bool add_header(struct exchange *exchange, const char *name, const char *value)
{
    if (!value)
        return true;
    struct http_client *client = exchange->client;
    struct curl_slist *longer =
        client->curl->slist_append(exchange->headers, arena_format(&client->arena, "%s: %s", name, value));
    exchange->headers = longer ? longer : exchange->headers;
    return longer != NULL;
}

/* libcurl reads the proxy's variables itself. A proxy's loopback is not this machine's, so that is reached directly. */
static bool set_route(struct http_client *client, const char *url, const struct origin *origin)
{
    __auto_type set = client->curl->easy_setopt;
    CURL *handle = client->handle;
    const char *bundle = caller_ca_bundle(&client->arena, client->caller);
    const char *folder = caller_path(&client->arena, client->caller, caller_variable(client->caller, "SSL_CERT_DIR"));
    return !set(handle, CURLOPT_URL, url) && !set(handle, CURLOPT_PROXY, is_loopback(origin->host) ? "" : NULL) &&
           (!bundle || (!set(handle, CURLOPT_CAINFO, bundle) && !set(handle, CURLOPT_PROXY_CAINFO, bundle))) &&
           (!folder || !folder[0] || !set(handle, CURLOPT_CAPATH, folder)) &&
           !set(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS) && !set(handle, CURLOPT_NOSIGNAL, 1L) &&
           !set(handle, CURLOPT_LOW_SPEED_LIMIT, STALL_RATE) && !set(handle, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS) &&
           !set(handle, CURLOPT_BUFFERSIZE, RECEIVE_SIZE);
}

static bool set_request(struct exchange *exchange, const char *authorization)
{
    struct http_client *client = exchange->client;
    const struct http_request *request = exchange->request;
    __auto_type set = client->curl->easy_setopt;
    CURL *handle = client->handle;
    const char *range = exchange->offset ? arena_format(&client->arena, "bytes=%" PRIu64 "-", exchange->offset) : NULL;
    return add_header(exchange, "Authorization", authorization) && add_header(exchange, "Accept", request->accept) &&
           add_header(exchange, "Range", range) && !set(handle, CURLOPT_HTTPHEADER, exchange->headers) &&
           !(request->form ? set(handle, CURLOPT_POSTFIELDS, request->form) : set(handle, CURLOPT_HTTPGET, 1L)) &&
           !set(handle, CURLOPT_USERAGENT, "cordon/" CORDON_VERSION) &&
           !set(handle, CURLOPT_ERRORBUFFER, exchange->detail) && !set(handle, CURLOPT_HEADERFUNCTION, on_header) &&
           !set(handle, CURLOPT_HEADERDATA, exchange) && !set(handle, CURLOPT_WRITEFUNCTION, on_body) &&
           !set(handle, CURLOPT_WRITEDATA, exchange) && !set(handle, CURLOPT_XFERINFOFUNCTION, on_progress) &&
           !set(handle, CURLOPT_XFERINFODATA, client) && !set(handle, CURLOPT_NOPROGRESS, 0L) && !client->arena.failed;
}

/* Registries list errors, and token services give one text. */
static const char *message_in(struct arena *arena, const struct buffer *body)
{
    auto_json json_object *reply = json_parse(buffer_text(body), body->length);
    json_object *errors = json_get(reply, "errors");
    const char *message = json_length(errors) ? json_get_text(json_object_array_get_idx(errors, 0), "message")
                                              : json_get_text(reply, "details");
    char printable[300];
    text_printable(printable, sizeof printable, message ? message : "");
    return arena_copy(arena, printable);
}

static bool exchange_once(struct http_client *client, struct http_request *request, const char *authorization,
                          struct http_reply *reply, cordon_error **error)
{
    __attribute__((cleanup(exchange_free))) struct exchange exchange = {
        .client = client,
        .request = request,
        .offset = request->received,
        .failure_body = BUFFER_UP_TO(FAILURE_BODY_LIMIT),
        .challenge = BUFFER_UP_TO(CHALLENGE_LIMIT),
    };
    if (!set_request(&exchange, authorization))
        return fail_no_memory(error);
    reply->result = client->curl->easy_perform(client->handle);
    if (exchange.error) {
        error_move(error, &exchange.error);
        return false;
    }
    if (reply->result == CURLE_ABORTED_BY_CALLBACK)
        return fail(error, ERROR_CANCELLED, "cancelled");

    if (reply->result == CURLE_OK || exchange.failure_body.failed) {
        curl_off_t seconds = 0;
        client->curl->easy_getinfo(client->handle, CURLINFO_RETRY_AFTER, &seconds);
        reply->status = status_of(client);
        reply->retry_after = MAX(seconds, 0);
        reply->cause = message_in(&client->arena, &exchange.failure_body);
    } else {
        reply->cause = arena_copy(&client->arena,
                                  exchange.detail[0] ? exchange.detail : client->curl->easy_strerror(reply->result));
    }
    reply->challenge = arena_copy(&client->arena, buffer_text(&exchange.challenge));
    return arena_check(&client->arena, error);
}

bool http_send(struct http_client *client, struct http_request *request, struct http_reply *reply, cordon_error **error)
{
    if (!client->handle && !(client->handle = client->curl->easy_init()))
        return fail_no_memory(error);
    const char *url = request->url;
    struct origin first;
    if (!check_url(client, url, &first, error))
        return false;
    for (int redirects = 0; redirects <= REDIRECT_LIMIT; redirects++) {
        struct origin origin;
        if (!check_url(client, url, &origin, error))
            return false;
        if (!set_route(client, url, &origin))
            return fail_no_memory(error);
        *reply = (struct http_reply){.host = origin.host, .is_from_origin = origin_equal(&first, &origin)};
        if (!exchange_once(client, request, reply->is_from_origin ? request->authorization : NULL, reply, error))
            return false;
        const char *location = NULL;
        client->curl->easy_getinfo(client->handle, CURLINFO_REDIRECT_URL, &location);
        if (reply->status / 100 != 3 || !location || request->form)
            return true;
        url = arena_copy(&client->arena, location);
    }
    return fail(error, ERROR_PROTOCOL, "%s redirected more than %d times", first.host, REDIRECT_LIMIT);
}

void http_client_close(struct http_client *client)
{
    if (client->handle)
        client->curl->easy_cleanup(take(client->handle));
    arena_free(&client->arena);
}
