/* Who may use /files: the holder of a token, or of a signed URL. */
#include "http/e2b/files.h"

#include "base/base64.h"
#include "base/text.h"
#include "http/e2b/routes.h"
#include "http/program/guest.h"

#include <openssl/sha.h>

static const char *query_or_empty(struct http_request *request, const char *name)
{
    const char *value = request_query(request, name);
    return value ? value : "";
}

static bool is_signed_by(struct http_request *request, const char *operation, const struct guest *guest)
{
    auto_arena struct arena arena = {0};
    const char *expiry = request_query(request, "signature_expiration");
    const char *text =
        arena_format(&arena, "%s:%s:%s:%s%s%s", query_or_empty(request, "path"), operation,
                     query_or_empty(request, "username"), guest->token, expiry ? ":" : "", expiry ? expiry : "");
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const unsigned char *)text, strlen(text), digest))
        return false;
    const char *encoded = base64_encode_bytes(&arena, (const char *)digest, sizeof digest);
    const char *wanted = arena_format(&arena, "v1_%.*s", (int)strcspn(encoded, "="), encoded);
    return !arena.failed && token_matches(request_query(request, "signature"), wanted);
}

/* With E2B_SANDBOX_URL a signed URL names no sandbox, and then any may be meant. */
static bool may_be_meant(struct http_request *request, const struct guest *guest)
{
    const char *id = request_header(request, "E2b-Sandbox-Id");
    const char *host = request_header(request, "Host");
    return !request->port || (id ? text_equal(id, guest->id) : host && strstr(host, guest->id));
}

static bool refuse(struct http_request *request, const char *why)
{
    reply_error(request, 401, "%s", why);
    return false;
}

static bool authorize(struct http_request *request, const char *operation)
{
    if (request->guest)
        return true;
    if (!request_query(request, "signature"))
        return refuse(request, "the sandbox's access token is missing or wrong, and the URL is not signed");
    struct guest *guest;
    TAILQ_FOREACH(guest, &guests, others)
    if (guest->state == GUEST_RUNNING && may_be_meant(request, guest) && is_signed_by(request, operation, guest))
        break;
    if (!guest)
        return refuse(request, "invalid signature: the URL was changed, or its sandbox is not running");
    const char *expiry = request_query(request, "signature_expiration");
    if (expiry && strtoll(expiry, NULL, 10) < time(NULL))
        return refuse(request, "signature is already expired");
    request->guest = guest_hold(guest);
    request->key = guest->owner;
    return true;
}

static void get_file(struct http_request *request)
{
    if (authorize(request, "read"))
        download_start(request);
}

static void post_files(struct http_request *request)
{
    if (authorize(request, "write"))
        upload_start(request);
}

const struct http_route file_routes[] = {
    {ENVD_PORT, "GET", "/files", ACCESS_HANDLER, BODY_WHOLE, get_file},
    {ENVD_PORT, "POST", "/files", ACCESS_HANDLER, BODY_STREAMED, post_files},
    {0, "GET", "/files", ACCESS_HANDLER, BODY_WHOLE, get_file},
    {0, "POST", "/files", ACCESS_HANDLER, BODY_STREAMED, post_files},
    {0},
};
