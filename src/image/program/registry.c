#include "image/program/registry.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/text.h"
#include "engine/engine.h"
#include "image/challenge.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/random.h>

/* Attempts in a row that bring no new byte, and attempts in all, for one request. */
#define FRUITLESS_ATTEMPT_LIMIT 5
#define ATTEMPT_LIMIT 50
#define FIRST_BACKOFF (200 * MILLISECOND)
#define RETRY_AFTER_LIMIT 60
#define TOKEN_REPLY_LIMIT ((size_t)256 << 10)
#define DOCUMENT_TYPES                                                                                                 \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "                            \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                                      \
    "application/vnd.docker.distribution.manifest.v2+json, */*"

struct attempts {
    int all, fruitless;
    uint64_t received;
};

bool registry_open(struct registry *registry, const struct job *job, cordon_error **error)
{
    *registry = (struct registry){.job = job, .scheme = "https", .lock = PTHREAD_MUTEX_INITIALIZER};
    registry->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (registry->stop_fd < 0)
        return fail_errno(error, "cannot make an eventfd");
    registry->curl = libcurl_load(error);
    if (!registry->curl || !reference_parse(&registry->arena, job->name, &registry->reference, error))
        return false;
    auto_http_client struct http_client client = registry_client(registry);
    registry->is_loopback =
        http_is_loopback(&client, arena_format(&client.arena, "https://%s/", registry->reference.host));
    return true;
}

struct http_client registry_client(const struct registry *registry)
{
    return (struct http_client){.curl = registry->curl,
                                .caller = &registry->job->caller,
                                .stop_fd = registry->stop_fd,
                                .allow_loopback = registry->is_loopback};
}

void registry_stop(struct registry *registry)
{
    eventfd_write(registry->stop_fd, 1);
}

void registry_close(struct registry *registry)
{
    close_fd(&registry->stop_fd);
    error_clear(&registry->credentials_error);
    arena_free(&registry->arena);
}

static bool is_success(const struct http_reply *reply)
{
    return reply->status == 200 || reply->status == 206;
}

/* A host that cannot be reached at all is most likely misspelt or down, so that is retried only in mid-pull. */
static bool may_pass(const struct registry *registry, const struct http_reply *reply)
{
    if (reply->status)
        return reply->status == 408 || reply->status == 429 || (reply->status >= 500 && reply->status != 501);
    switch (reply->result) {
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return true;
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_SSL_CONNECT_ERROR:
        return registry->has_answered;
    default:
        return false;
    }
}

static bool fail_unanswered(const struct http_reply *reply, cordon_error **error)
{
    if (reply->result == CURLE_PEER_FAILED_VERIFICATION || reply->result == CURLE_SSL_CACERT_BADFILE)
        return fail_with_hint(error, ERROR_DENIED, "name the file of its CA in SSL_CERT_FILE",
                              "the certificate of %s is not trusted: %s", reply->host, reply->cause);
    const char *hint = reply->result == CURLE_SSL_CONNECT_ERROR
                           ? "a registry must speak HTTPS, unless it is on loopback"
                           : "check the image's name, the network, and HTTPS_PROXY if you need a proxy";
    return fail_with_hint(error, ERROR_UNAVAILABLE, hint, "no whole answer from %s: %s", reply->host, reply->cause);
}

static bool fail_reply(const struct http_reply *reply, cordon_error **error)
{
    if (!reply->status)
        return fail_unanswered(reply, error);
    bool is_denied = reply->status == 401 || reply->status == 403;
    bool is_busy = reply->status == 429 || reply->status >= 500;
    enum error_code code = is_denied              ? ERROR_DENIED
                           : reply->status == 404 ? ERROR_NOT_FOUND
                           : is_busy              ? ERROR_UNAVAILABLE
                                                  : ERROR_PROTOCOL;
    error_set(error, code, "%s answered %ld%s%s", reply->host, reply->status, reply->cause[0] ? ": " : "",
              reply->cause);
    if (is_denied)
        error_hint(error, "check the image's name, and log in to the registry with `docker login`");
    else if (is_busy && reply->retry_after)
        error_hint(error, "try again in %" PRId64 " seconds, as it asks", reply->retry_after);
    else
        error_hint(error, is_busy ? "try again later" : "check the image's name and tag");
    return false;
}

/* The backoff is spread, so that many machines that were turned away together do not come back together. */
static bool wait_to_retry(const struct registry *registry, const struct http_request *request,
                          const struct http_reply *reply, struct attempts *attempts, cordon_error **error)
{
    attempts->fruitless = request->received > attempts->received ? 1 : attempts->fruitless + 1;
    attempts->received = request->received;
    if (!may_pass(registry, reply) || reply->retry_after > RETRY_AFTER_LIMIT ||
        attempts->fruitless == FRUITLESS_ATTEMPT_LIMIT || ++attempts->all == ATTEMPT_LIMIT)
        return fail_reply(reply, error);
    unsigned char spread = 0;
    if (getrandom(&spread, 1, GRND_NONBLOCK) != 1)
        spread = 0;
    int64_t backoff = FIRST_BACKOFF << (attempts->fruitless - 1);
    int64_t pause = MAX(backoff + backoff * spread / 512, reply->retry_after * SECOND);
    return poll(&(struct pollfd){.fd = registry->stop_fd, .events = POLLIN}, 1, (int)(pause / MILLISECOND)) <= 0 ||
           fail(error, ERROR_CANCELLED, "cancelled");
}

static bool keep_bytes(void *context, const char *bytes, size_t length, cordon_error **error)
{
    struct buffer *document = context;
    return buffer_append(document, bytes, length) ||
           fail(error, ERROR_PROTOCOL, "the registry sent more than the %zu bytes that were expected at most",
                document->limit);
}

/* A token or a tag's manifest may differ from one reply to the next, so a cut document starts again. */
static void restart_document(struct http_request *request)
{
    if (request->on_bytes != keep_bytes)
        return;
    buffer_clear(request->context);
    request->received = 0;
}

static const char *basic_authorization(struct arena *arena, const struct credentials *credentials)
{
    if (!credentials->username)
        return NULL;
    const char *password = credentials->password ? credentials->password : "";
    return arena_format(arena, "Basic %s",
                        base64_encode(arena, arena_format(arena, "%s:%s", credentials->username, password)));
}

static struct http_request token_request(const struct registry *registry, struct arena *arena,
                                         const struct challenge *challenge)
{
    const char *scope = challenge->scope && challenge->scope[0]
                            ? challenge->scope
                            : arena_format(arena, "repository:%s:pull", registry->reference.path);
    const char *query = arena_format(arena, "scope=%s", url_escape(arena, scope, ""));
    if (challenge->service)
        query = arena_format(arena, "%s&service=%s", query, url_escape(arena, challenge->service, ""));
    if (registry->credentials.token)
        return (struct http_request){
            .url = challenge->realm,
            .form = arena_format(arena, "grant_type=refresh_token&client_id=cordon&refresh_token=%s&%s",
                                 url_escape(arena, registry->credentials.token, ""), query)};
    return (struct http_request){
        .url = arena_format(arena, "%s%c%s", challenge->realm, strchr(challenge->realm, '?') ? '&' : '?', query),
        .authorization = basic_authorization(arena, &registry->credentials)};
}

static bool is_header_safe(const char *token)
{
    for (const char *each = token; *each; each++)
        if (*each < ' ' || *each > '~')
            return false;
    return token[0] != '\0';
}

static bool fetch_token(struct registry *registry, struct http_client *client, const struct challenge *challenge,
                        cordon_error **error)
{
    auto_buffer struct buffer body = BUFFER_UP_TO(TOKEN_REPLY_LIMIT);
    struct http_request request = token_request(registry, &client->arena, challenge);
    request.on_bytes = keep_bytes;
    request.context = &body;
    struct http_reply reply;
    for (struct attempts attempts = {0};;) {
        if (!http_send(client, &request, &reply, error))
            return false;
        if (is_success(&reply))
            break;
        restart_document(&request);
        if (!wait_to_retry(registry, &request, &reply, &attempts, error))
            return false;
    }
    auto_json json_object *answer = json_parse(buffer_text(&body), body.length);
    const char *token = json_get_text(answer, "token");
    token = token && token[0] ? token : json_get_text(answer, "access_token");
    if (!token || !is_header_safe(token))
        return fail(error, ERROR_PROTOCOL, "the token service at %s gave no usable token", reply.host);
    registry->authorization = arena_format(&registry->arena, "Bearer %s", token);
    return arena_check(&registry->arena, error);
}

/* A public image needs no credentials, so trouble with them counts only if access is then denied. */
static void find_credentials(struct registry *registry)
{
    if (registry->has_looked_for_credentials)
        return;
    registry->has_looked_for_credentials = true;
    const struct job *job = registry->job;
    struct credentials_query query = {&job->caller, registry->reference.registry, job->exposed, registry->stop_fd};
    if (!credentials_find(&registry->arena, &query, &registry->credentials, &registry->credentials_error))
        registry->credentials = (struct credentials){0};
}

static bool answer_challenge(struct registry *registry, struct http_client *client, const struct http_reply *reply,
                             cordon_error **error)
{
    struct challenge challenge = challenge_parse(&client->arena, reply->challenge);
    find_credentials(registry);
    if (challenge.scheme == CHALLENGE_BEARER)
        return fetch_token(registry, client, &challenge, error);
    if (challenge.scheme != CHALLENGE_BASIC || !registry->credentials.username)
        return fail_reply(reply, error);
    registry->authorization = basic_authorization(&registry->arena, &registry->credentials);
    return arena_check(&registry->arena, error);
}

/* Does nothing if another thread has replaced the authorization that was refused. */
static bool authenticate(struct registry *registry, struct http_client *client, const char *refused,
                         const struct http_reply *reply, cordon_error **error)
{
    pthread_mutex_lock(&registry->lock);
    bool ok = registry->authorization != refused || answer_challenge(registry, client, reply, error);
    pthread_mutex_unlock(&registry->lock);
    return ok;
}

static bool send_to_registry(struct registry *registry, struct http_client *client, const char *path,
                             struct http_request *request, struct http_reply *reply, cordon_error **error)
{
    pthread_mutex_lock(&registry->lock);
    request->authorization = registry->authorization;
    pthread_mutex_unlock(&registry->lock);
    request->url = arena_format(&client->arena, "%s://%s/v2/%s/%s", registry->scheme, registry->reference.host,
                                registry->reference.path, path);
    if (!http_send(client, request, reply, error))
        return false;
    if (reply->status || request->received || !reply->is_from_origin)
        registry->has_answered = true;
    return true;
}

/* Only a server that does not speak TLS at all qualifies. A bad certificate has another result. */
static bool may_try_plain_http(const struct registry *registry, const struct http_reply *reply)
{
    return registry->is_loopback && !registry->has_answered && reply->result == CURLE_SSL_CONNECT_ERROR &&
           text_equal(registry->scheme, "https");
}

static bool get_with_retries(struct registry *registry, struct http_client *client, const char *path,
                             struct http_request *request, cordon_error **error)
{
    /* A token may expire at any time, so only a refusal straight after authenticating is final. */
    bool is_fresh = false;
    for (struct attempts attempts = {0};;) {
        struct http_reply reply;
        if (!send_to_registry(registry, client, path, request, &reply, error))
            return false;
        if (is_success(&reply))
            return true;
        restart_document(request);
        bool must_authenticate = reply.status == 401 && reply.is_from_origin && !is_fresh;
        is_fresh = must_authenticate;
        if (may_try_plain_http(registry, &reply))
            registry->scheme = "http";
        else if (must_authenticate ? !authenticate(registry, client, request->authorization, &reply, error)
                                   : !wait_to_retry(registry, request, &reply, &attempts, error))
            return false;
    }
}

bool registry_get(struct registry *registry, struct http_client *client, const char *path, struct http_request *request,
                  cordon_error **error)
{
    auto_error cordon_error *problem = NULL;
    if (get_with_retries(registry, client, path, request, &problem))
        return true;
    pthread_mutex_lock(&registry->lock);
    if (problem->code == ERROR_DENIED && registry->credentials_error) {
        error_copy(error, registry->credentials_error);
        error_prefix(error, "%s", problem->message);
    }
    pthread_mutex_unlock(&registry->lock);
    error_move(error, &problem);
    return false;
}

bool registry_get_document(struct registry *registry, struct http_client *client, const char *path,
                           struct buffer *document, cordon_error **error)
{
    struct http_request request = {.accept = DOCUMENT_TYPES, .on_bytes = keep_bytes, .context = document};
    return registry_get(registry, client, path, &request, error);
}
