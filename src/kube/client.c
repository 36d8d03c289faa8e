#include "kube/client.h"

#include "base/fd.h"
#include "base/http.h"
#include "base/text.h"
#include "kube/connection.h"
#include "kube/credentials.h"

#include <poll.h>

/* A pod's managedFields nest more deeply than other JSON that cordon reads. */
#define REPLY_DEPTH_LIMIT 64
#define RETRY_AFTER_LIMIT 3600
#define JITTER (250 * MILLISECOND)

struct transfer {
    struct kube_connection connection;
    struct kube_call *call;
    char retry_after[16];
    bool has_seen_enough;
};

bool kube_connect(struct kube *kube, cordon_error **error)
{
    return kube_config_load(kube->arena, &kube->choice, &kube->config, error) && (kube->curl = libcurl_load(error));
}

bool kube_connect_like(struct kube *kube, const struct kube *other, cordon_error **error)
{
    const struct kube_credentials *known = &other->credentials;
    kube->choice = other->choice;
    kube->config = other->config;
    kube->curl = other->curl;
    if (known->is_known && !kube_credentials_set(&kube->credentials, buffer_text(&known->token),
                                                 buffer_text(&known->certificate), buffer_text(&known->key), error))
        return false;
    kube->credentials.expiry = known->expiry;
    return true;
}

void kube_close(struct kube *kube)
{
    kube_credentials_free(&kube->credentials);
}

static size_t on_header(char *line, size_t size, size_t length, void *context)
{
    struct transfer *transfer = context;
    const struct kube_connection *connection = &transfer->connection;
    http_field_copy(line, length, "Retry-After", transfer->retry_after, sizeof transfer->retry_after);
    if (length <= 2)
        connection->curl->easy_getinfo(connection->handle, CURLINFO_RESPONSE_CODE, &transfer->call->status);
    return size * length;
}

static size_t on_body(char *bytes, size_t size, size_t length, void *context)
{
    struct transfer *transfer = context;
    struct kube_call *call = transfer->call;
    if (!buffer_append(&call->body, bytes, length))
        return 0;
    bool has_events = call->on_event && call->status == 200 && memchr(bytes, '\n', length);
    for (const char *end; has_events && (end = memchr(call->body.bytes, '\n', call->body.length));) {
        size_t line_length = (size_t)(end - call->body.bytes);
        auto_json json_object *event = json_parse_to_depth(call->body.bytes, line_length, REPLY_DEPTH_LIMIT);
        buffer_consume(&call->body, line_length + 1);
        transfer->has_seen_enough = event && !call->on_event(call->context, event);
        if (transfer->has_seen_enough)
            return 0;
    }
    return size * length;
}

static bool set_request(struct transfer *transfer)
{
    struct kube_connection *connection = &transfer->connection;
    const struct kube_call *call = transfer->call;
    __auto_type set = connection->curl->easy_setopt;
    CURL *handle = connection->handle;
    if (call->json) {
        const char *body = json_text(call->json);
        const char *type = text_equal(call->method, "PATCH") ? "Content-Type: application/merge-patch+json"
                                                             : "Content-Type: application/json";
        if (!body || !kube_connection_add_header(connection, type) ||
            !kube_connection_add_header(connection, "Expect:") || set(handle, CURLOPT_POSTFIELDS, body))
            return false;
    }
    const char *accept =
        arena_format(&connection->arena, "Accept: %s", call->accept ? call->accept : "application/json");
    return kube_connection_add_header(connection, accept) && !set(handle, CURLOPT_HTTPHEADER, connection->headers) &&
           !set(handle, CURLOPT_CUSTOMREQUEST, call->method) && !set(handle, CURLOPT_HEADERFUNCTION, on_header) &&
           !set(handle, CURLOPT_HEADERDATA, transfer) && !set(handle, CURLOPT_WRITEFUNCTION, on_body) &&
           !set(handle, CURLOPT_WRITEDATA, transfer);
}

static bool request(struct kube *kube, struct kube_call *call, int64_t deadline, long *retry_after,
                    cordon_error **error)
{
    struct transfer transfer = {.call = call};
    struct kube_connection *connection = &transfer.connection;
    bool ok = kube_connection_prepare(connection, kube, call->path, error) &&
              (set_request(&transfer) || fail_no_memory(error)) &&
              kube_connection_run(connection, kube, call, deadline, error);
    bool watch_is_over = call->on_event && call->status == 200 && connection->result == CURLE_OPERATION_TIMEDOUT;
    if (ok && call->body.failed)
        ok = fail(error, ERROR_PROTOCOL, "cannot %s: the reply of the Kubernetes API server is over %zu MiB",
                  call->purpose, KUBE_REPLY_LIMIT >> 20);
    else if (ok && connection->result != CURLE_OK && !transfer.has_seen_enough && !watch_is_over)
        ok = kube_connection_fail(connection, kube, call->purpose, error);
    kube_connection_close(connection);
    *retry_after = strtol(transfer.retry_after, NULL, 10);
    return ok;
}

/* Clients that were turned away together must not come back together. */
static int64_t time_to_return(long retry_after)
{
    int64_t seconds = retry_after < 1 ? 1 : earlier(retry_after, RETRY_AFTER_LIMIT);
    return deadline_in(seconds * SECOND + clock_now() % MILLISECOND * (JITTER / MILLISECOND));
}

bool kube_repeat(struct kube *kube, struct kube_call *call, kube_attempt *attempt, cordon_error **error)
{
    bool may_renew = kube->config.plugin.command.count || kube->config.token_file;
    int64_t deadline = deadline_in(call->timeout ? call->timeout : KUBE_TIMEOUT);
    for (;;) {
        long retry_after = 0;
        kube_call_free(call);
        call->body = BUFFER_UP_TO(KUBE_REPLY_LIMIT);
        call->status = 0;
        /* A login does not count against the call's time. */
        int64_t before = clock_now();
        if (!kube_credentials_renew(kube, error))
            return false;
        deadline += clock_now() - before;
        if (!attempt(kube, call, deadline, &retry_after, error))
            return false;
        call->reply = json_parse_to_depth(buffer_text(&call->body), call->body.length, REPLY_DEPTH_LIMIT);
        if (call->status == 401 && may_renew) {
            may_renew = kube->credentials.is_known = false;
            continue;
        }
        int64_t later = time_to_return(retry_after);
        if (call->status != 429 || later >= deadline)
            return true;
        /* A call with a grace cleans up after a caller that has given up, so it waits that long too. */
        if (fd_wait(kube->cancel_fd, POLLIN, -1, later)) {
            if (later > deadline_in(call->grace))
                return fail(error, ERROR_CANCELLED, "cancelled while waiting to %s", call->purpose);
            deadline = earlier(deadline, deadline_in(call->grace));
            fd_wait(-1, POLLIN, -1, later);
        }
    }
}

bool kube_call(struct kube *kube, struct kube_call *call, cordon_error **error)
{
    return kube_repeat(kube, call, request, error);
}

const char *kube_call_message(const struct kube_call *call)
{
    const char *message = json_get_text(call->reply, "message");
    return message ? message : buffer_text(&call->body);
}

const char *kube_call_reason(const struct kube_call *call)
{
    const char *reason = json_get_text(call->reply, "reason");
    return reason ? reason : "";
}

bool kube_call_succeeded(const struct kube_call *call, cordon_error **error)
{
    long status = call->status;
    if (status >= 200 && status < 300)
        return true;
    enum error_code code = status == 401 || status == 403 ? ERROR_DENIED
                           : status == 404                ? ERROR_NOT_FOUND
                                                          : ERROR_ENGINE;
    error_set(error, code, "cannot %s: the Kubernetes API server answered %ld: %s", call->purpose, status,
              kube_call_message(call));
    if (status == 401)
        error_hint(error,
                   "the cluster does not accept the credentials: log in again, or renew the token or certificate");
    if (status == 429)
        error_hint(error, "the cluster is overloaded: try again later, or start fewer sandboxes at once");
    if (status == 429 || (status >= 500 && status != 501))
        error_mark_retryable(error);
    return false;
}

void kube_call_free(struct kube_call *call)
{
    json_object_put(take(call->reply));
    buffer_free(&call->body);
}
