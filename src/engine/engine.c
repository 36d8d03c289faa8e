#include "engine/engine.h"

#include "base/fd.h"
#include "base/http.h"
#include "base/text.h"

/* 1.40 brought binds that leave out submounts. */
#define OLDEST_VERSION 40
#define PING_TIMEOUT (10 * SECOND)

const char *url_escape(struct arena *arena, const char *text, const char *keep)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~";
    char *escaped = arena_alloc(arena, strlen(text) * 3 + 1);
    if (!escaped)
        return "";
    for (char *out = escaped; *text; text++) {
        if (strchr(plain, *text) || strchr(keep, *text)) {
            *out++ = *text;
        } else {
            text_format(out, 4, "%%%02X", (unsigned char)*text);
            out += 3;
        }
    }
    return escaped;
}

static size_t on_header(char *line, size_t size, size_t length, void *context)
{
    struct call *call = context;
    http_field_copy(line, length, "Api-Version", call->api_version, sizeof call->api_version);
    http_field_copy(line, length, "Server", call->server, sizeof call->server);
    if (length <= 2)
        call->engine->curl->easy_getinfo(call->handle, CURLINFO_RESPONSE_CODE, &call->status);
    return size * length;
}

static size_t on_body(char *bytes, size_t size, size_t length, void *context)
{
    struct call *call = context;
    call->last_activity = clock_now();
    if (call->file && call->status == 200 && text_equal(call->method, "GET")) {
        call->file->done += length;
        return call->file->done <= call->file->limit && fd_write_all(call->file->fd, bytes, length) ? length : 0;
    }
    if (!buffer_append(&call->body, bytes, length))
        return 0;
    while (call->on_line && call->status == 200) {
        const char *end = memchr(call->body.bytes, '\n', call->body.length);
        if (!end)
            break;
        size_t line_length = (size_t)(end - call->body.bytes);
        call->on_line(call->context, call->body.bytes, line_length);
        buffer_consume(&call->body, line_length + 1);
    }
    return size * length;
}

static bool add_header(struct call *call, const char *header)
{
    struct curl_slist *longer = call->engine->curl->slist_append(call->headers, header);
    call->headers = longer ? longer : call->headers;
    return longer != NULL;
}

static bool set_route(struct engine *engine, struct call *call, cordon_error **error)
{
    const char *prefix = engine->version ? arena_format(engine->arena, "/v1.%u", engine->version) : "";
    const char *url = arena_format(engine->arena, "%s%s%s", engine->route.base, prefix, call->path);
    return route_apply(&engine->route, engine->curl, call->handle, &call->dial, error) &&
           !engine->curl->easy_setopt(call->handle, CURLOPT_URL, url) && !engine->arena->failed;
}

static size_t on_upload(char *bytes, size_t size, size_t length, void *context)
{
    struct call *call = context;
    call->last_activity = clock_now();
    ssize_t count = pread(call->file->fd, bytes, size * length, (off_t)call->file->done);
    call->file->done += count < 0 ? 0 : (size_t)count;
    return count < 0 ? CURL_READFUNC_ABORT : (size_t)count;
}

static bool set_upload(struct engine *engine, struct call *call)
{
    __auto_type set = engine->curl->easy_setopt;
    return add_header(call, "Content-Type: application/x-tar") && add_header(call, "Expect:") &&
           !set(call->handle, CURLOPT_UPLOAD, 1L) && !set(call->handle, CURLOPT_READFUNCTION, on_upload) &&
           !set(call->handle, CURLOPT_READDATA, call) &&
           !set(call->handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)call->file->limit);
}

static bool set_body(struct engine *engine, struct call *call)
{
    if (text_equal(call->method, "PUT"))
        return set_upload(engine, call);
    if (!text_equal(call->method, "POST"))
        return true;
    const char *bytes = call->archive ? buffer_text(call->archive) : call->json ? json_text(call->json) : "";
    if (!bytes)
        return false;
    size_t length = call->archive ? call->archive->length : strlen(bytes);
    __auto_type set = engine->curl->easy_setopt;
    return add_header(call, call->archive ? "Content-Type: application/x-tar" : "Content-Type: application/json") &&
           add_header(call, "Expect:") && !set(call->handle, CURLOPT_POSTFIELDSIZE, (long)length) &&
           !set(call->handle, CURLOPT_POSTFIELDS, bytes);
}

/* No connection is used twice, because libcurl silently repeats a request when a reused one breaks. */
static bool send_request(struct engine *engine, struct call *call, cordon_error **error)
{
    __auto_type set = engine->curl->easy_setopt;
    CURL *handle = engine->curl->easy_init();
    call->engine = engine;
    call->handle = handle;
    call->body = BUFFER_UP_TO(ENGINE_REPLY_LIMIT);
    call->last_activity = clock_now();
    bool ok = handle && set_route(engine, call, error) && set_body(engine, call) &&
              (!call->header || add_header(call, call->header)) && !set(handle, CURLOPT_HTTPHEADER, call->headers) &&
              !set(handle, CURLOPT_CUSTOMREQUEST, call->method) && !set(handle, CURLOPT_FORBID_REUSE, 1L) &&
              !set(handle, CURLOPT_PATH_AS_IS, 1L) && !set(handle, CURLOPT_USERAGENT, "cordon/" CORDON_VERSION) &&
              !set(handle, CURLOPT_PRIVATE, call) && !set(handle, CURLOPT_HEADERFUNCTION, on_header) &&
              !set(handle, CURLOPT_HEADERDATA, call) && !set(handle, CURLOPT_WRITEFUNCTION, on_body) &&
              !set(handle, CURLOPT_WRITEDATA, call) && !engine->curl->multi_add_handle(engine->transfers, handle);
    return ok || fail_no_memory(error);
}

static bool advance(struct engine *engine)
{
    int count;
    if (engine->curl->multi_perform(engine->transfers, &count) != CURLM_OK)
        return false;
    for (const CURLMsg *message; (message = engine->curl->multi_info_read(engine->transfers, &count));) {
        struct call *call = NULL;
        engine->curl->easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
        call->finished = true;
        call->result = message->data.result;
    }
    return true;
}

static bool fail_unanswered(const struct call *call, const char *cause, cordon_error **error)
{
    const struct engine_address *address = &call->engine->address;
    error_set(error, ERROR_UNAVAILABLE, "cannot %s: the Docker engine at %s does not answer (%s)", call->purpose,
              address->url, cause);
    error_hint(error, "start the engine%s%s", address->origin ? ", or correct " : "",
               address->origin ? address->origin : "");
    error_mark_retryable(error);
    return false;
}

/* Under TLS 1.3, an engine refuses a client's certificate only after the handshake, so the first call breaks off. */
static bool is_refusal_of_tls(const struct call *call)
{
    CURLcode result = call->result;
    return result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CERTPROBLEM ||
           result == CURLE_SSL_CACERT_BADFILE || result == CURLE_SSL_CONNECT_ERROR ||
           (!call->engine->version &&
            (result == CURLE_RECV_ERROR || result == CURLE_SEND_ERROR || result == CURLE_GOT_NOTHING));
}

static bool check_transport(const struct call *call, cordon_error **error)
{
    if (call->result == CURLE_OK)
        return true;
    if (call->body.failed)
        return fail(error, ERROR_PROTOCOL, "cannot %s: the engine's reply is over %zu MiB", call->purpose,
                    ENGINE_REPLY_LIMIT >> 20);
    if (call->file && call->result == CURLE_WRITE_ERROR)
        return fail(error, ERROR_SYSTEM, "cannot %s: %s", call->purpose,
                    call->file->done > call->file->limit ? "they have grown too large" : "the state folder is full");
    const char *ssh_error = dial_error_line(&call->dial, call->engine->arena);
    if (ssh_error)
        return fail_with_hint(error, ERROR_UNAVAILABLE, "`ssh HOST docker version` must work without a prompt",
                              "cannot %s: the way to %s failed: %s", call->purpose, call->engine->address.url,
                              ssh_error);
    if (call->engine->route.has_tls && is_refusal_of_tls(call))
        return fail_with_hint(error, ERROR_DENIED,
                              "check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH or the context",
                              "cannot %s: TLS with the engine at %s failed (%s)", call->purpose,
                              call->engine->address.url, call->engine->curl->easy_strerror(call->result));
    long number = 0;
    call->engine->curl->easy_getinfo(call->handle, CURLINFO_OS_ERRNO, &number);
    if (call->engine->route.socket && (number == EACCES || number == EPERM))
        return fail_with_hint(error, ERROR_DENIED,
                              "join the group that owns it (usually docker) and log in again, or use a rootless engine",
                              "permission denied on the Docker engine's socket %s", call->engine->route.socket);
    /* libcurl gives no errno when it cannot make its socket. */
    auto_close int spare = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (spare < 0)
        return fail_errno(error, "cannot %s", call->purpose);
    const char *cause = number ? text_of_errno((int)number) : call->engine->curl->easy_strerror(call->result);
    return fail_unanswered(call, cause, error);
}

/* Runs every call until this one has ended, or has its headers if those are enough, or fd is readable. */
static bool await(struct call *call, bool headers_suffice, int fd, cordon_error **error)
{
    struct engine *engine = call->engine;
    int64_t abandon = NO_DEADLINE;
    for (;;) {
        if (!advance(engine))
            return fail_no_memory(error);
        if (!dial_answer(&call->dial, &engine->route, error))
            return false;
        if (call->finished || (headers_suffice && call->status == 200))
            return true;
        int64_t deadline = call->last_activity + (call->timeout ? call->timeout : ENGINE_TIMEOUT);
        if (clock_now() >= abandon)
            return fail(error, ERROR_CANCELLED, "cancelled while waiting to %s", call->purpose);
        if (clock_now() >= deadline)
            return fail_unanswered(call, "timed out", error);

        struct curl_waitfd others[] = {{fd, CURL_WAIT_POLLIN, 0},
                                       {abandon == NO_DEADLINE ? engine->cancel_fd : -1, CURL_WAIT_POLLIN, 0}};
        int timeout = deadline_timeout(earlier(deadline, abandon));
        if (engine->curl->multi_poll(engine->transfers, others, COUNT_OF(others), timeout, NULL) != CURLM_OK)
            return fail(error, ERROR_SYSTEM, "cannot wait for the Docker engine");
        if (others[1].revents)
            abandon = deadline_in(call->grace);
        else if (others[0].revents)
            return true;
    }
}

static bool exchange(struct engine *engine, struct call *call, bool headers_suffice, cordon_error **error)
{
    if (!send_request(engine, call, error) || !await(call, headers_suffice, -1, error) || !check_transport(call, error))
        return false;
    if (call->finished)
        call->reply = json_parse(buffer_text(&call->body), call->body.length);
    return true;
}

bool engine_call(struct engine *engine, struct call *call, cordon_error **error)
{
    return exchange(engine, call, false, error);
}

bool engine_begin(struct engine *engine, struct call *call, cordon_error **error)
{
    return exchange(engine, call, true, error);
}

bool engine_watch(struct call *call, int fd, cordon_error **error)
{
    call->last_activity = clock_now();
    return await(call, false, fd, error);
}

const char *call_message(const struct call *call)
{
    const char *message = json_get_text(call->reply, "message");
    return message ? message : buffer_text(&call->body);
}

/* Engines answer 500 to many permanent failures too, so the message is checked as well as the status. */
bool failure_may_pass(long status, const char *message)
{
    static const char *const lasting[] = {
        "no such file",
        "not a directory",
        "permission denied",
        "not permitted",
        "read-only file system",
        "invalid",
        "exec format error",
        "unknown runtime",
        "not supported",
        "no space left",
        "unauthorized",
        "denied",
        "not found",
        "manifest unknown",
        "no basic auth",
        "x509",
        "no such host",
        "no matching manifest",
        "minimum memory",
        "limit too low",
    };
    for (size_t i = 0; i < COUNT_OF(lasting); i++)
        if (strcasestr(message, lasting[i]))
            return false;
    return (status >= 500 && status != 501) || status == 408 || status == 409 || status == 429;
}

enum error_cause failure_cause(const char *message)
{
    if (strcasestr(message, "source path does not exist") || strcasestr(message, "mounts denied"))
        return CAUSE_NOT_LOCAL;
    return strstr(message, "upperdir=") ? CAUSE_NO_OVERLAY : CAUSE_OTHER;
}

bool call_succeeded(const struct call *call, cordon_error **error)
{
    if (call->status >= 200 && call->status < 300)
        return true;
    error_set(error, ERROR_ENGINE, "cannot %s: the engine answered %ld: %s", call->purpose, call->status,
              call_message(call));
    error_set_cause(error, failure_cause(call_message(call)));
    if (failure_may_pass(call->status, call_message(call)))
        error_mark_retryable(error);
    return false;
}

void call_free(struct call *call)
{
    if (call->handle) {
        call->engine->curl->multi_remove_handle(call->engine->transfers, call->handle);
        call->engine->curl->easy_cleanup(take(call->handle));
        call->engine->curl->slist_free_all(take(call->headers));
    }
    dial_end(&call->dial);
    json_object_put(take(call->reply));
    buffer_free(&call->body);
}

/* The N of "1.N", or 0. */
static unsigned minor_version(const char *text)
{
    const char *digits = text ? text_after(text, "1.") : NULL;
    size_t count = digits ? strspn(digits, "0123456789") : 0;
    return count > 0 && count < 5 && !digits[count] ? (unsigned)strtoul(digits, NULL, 10) : 0;
}

/* Uses the engine's highest API version: asking for its lowest is slow, and every version has the fields used here. */
static bool negotiate(struct engine *engine, cordon_error **error)
{
    auto_call struct call ping = {.purpose = "connect", .method = "GET", .path = "/_ping", .timeout = PING_TIMEOUT};
    if (!engine_call(engine, &ping, error) || !call_succeeded(&ping, error))
        return false;
    unsigned highest = minor_version(ping.api_version);
    if (highest < OLDEST_VERSION)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use Docker 19.03 or later",
                              "the engine at %s offers API version \"%s\", and cordon needs 1.%d or later",
                              engine->address.url, ping.api_version, OLDEST_VERSION);
    engine->version = highest;
    engine->server = arena_copy(engine->arena, ping.server);
    return true;
}

bool engine_connect(struct engine *engine, cordon_error **error)
{
    if (!route_choose(engine->arena, &engine->address, &engine->route, error))
        return false;
    engine->curl = libcurl_load(error);
    if (!engine->curl)
        return false;
    engine->transfers = engine->curl->multi_init();
    return engine->transfers ? negotiate(engine, error) : fail_no_memory(error);
}

bool engine_connect_like(struct engine *engine, const struct engine *other, cordon_error **error)
{
    engine->address = other->address;
    engine->route = other->route;
    engine->version = other->version;
    engine->curl = other->curl;
    engine->transfers = engine->curl->multi_init();
    return engine->transfers || fail_no_memory(error);
}

void engine_close(struct engine *engine)
{
    if (engine->transfers)
        engine->curl->multi_cleanup(take(engine->transfers));
}
