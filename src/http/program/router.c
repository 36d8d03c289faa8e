#include "http/program/router.h"

#include "base/text.h"
#include "base/units.h"
#include "http/e2b/routes.h"
#include "http/program/operations.h"
#include "http/program/pause.h"
#include "http/program/ports.h"
#include "http/program/settings.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <strings.h>

static const struct http_route *const tables[] = {
    operation_routes, sandbox_routes,     pausing_routes, snapshot_routes,   template_routes, build_routes,
    process_routes,   interpreter_routes, file_routes,    filesystem_routes, watcher_routes,
};

/* The target is split before it is decoded, so that an argument may hold a slash. */
static bool match_path(struct http_request *request, const char *pattern)
{
    const char *at = request->target;
    for (size_t count = 0; *pattern; pattern++) {
        if (*pattern != '*') {
            if (*at++ != *pattern)
                return false;
            continue;
        }
        size_t length = strcspn(at, "/?");
        char *argument = arena_alloc(&request->arena, length + 1);
        if (!argument || length == 0)
            return false;
        MHD_http_unescape(memcpy(argument, at, length));
        request->arguments[count++] = argument;
        at += length;
    }
    return !*at || *at == '?';
}

static const struct http_route *find_route(struct http_request *request)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct http_route *route = tables[i]; route->path; route++)
            if (route->port == request->port && text_equal(route->method, request->method) &&
                match_path(request, route->path))
                return route;
    return NULL;
}

/* The id of the guest that a host name PORT-ID.DOMAIN names, or else the SDK's headers; or NULL. Sets the port. */
static const char *find_addressee(struct http_request *request)
{
    const char *id = request_header(request, "E2b-Sandbox-Id");
    const char *port = request_header(request, "E2b-Sandbox-Port");
    const char *host = request_header(request, "Host");
    size_t digits = host ? strspn(host, "0123456789") : 0;
    if (digits > 0 && host[digits] == '-' && strcspn(host + digits + 1, ".") == GUEST_ID_SIZE - 1) {
        id = arena_copy_bytes(&request->arena, host + digits + 1, GUEST_ID_SIZE - 1);
        port = arena_copy_bytes(&request->arena, host, digits);
    }
    uint64_t number = ENVD_PORT;
    if (id && (!port || (units_parse_number(port, 1, &number) && number <= UINT16_MAX)))
        request->port = (uint16_t)number;
    return id;
}

/* The traffic token is for handing to a port's visitors, so it does not open envd. */
static bool may_enter(struct http_request *request, const struct guest *guest)
{
    return request->key == guest->owner || token_matches(request_header(request, "X-Access-Token"), guest->token) ||
           (request->port != ENVD_PORT &&
            token_matches(request_header(request, "E2B-Traffic-Access-Token"), guest->traffic_token));
}

/* The SDK knows a sandbox that is gone by this status and these words. */
static void refuse_absent(struct http_request *request, const char *id)
{
    reply_error(request, request->port ? MHD_HTTP_BAD_GATEWAY : MHD_HTTP_NOT_FOUND, "The sandbox was not found: %s",
                id);
}

static void route_again(void *context, const struct change_outcome *outcome, const cordon_error *error)
{
    struct http_request *request = context;
    if (!outcome && error->code == ERROR_NOT_FOUND) {
        refuse_absent(request, find_addressee(request));
    } else if (!outcome) {
        reply_failure(request, error);
    } else if (request->connection) {
        request->is_streamed = false;
        router_route(request);
        request_consume(request, 0);
        if (request->on_body && (request->has_body_ended || (request->is_streamed && request->body.length > 0)))
            request->on_body(request);
    }
    request_release(request);
}

/* Its body waits meanwhile, as a streamed one does. */
static void wake(struct http_request *request, struct guest *guest)
{
    request->is_streamed = true;
    request->key = guest->owner;
    guest_resume(guest, true, guest->spec.life, route_again, request_hold(request));
}

static bool authorize(struct http_request *request, enum route_access access, const char *id)
{
    if (!request->key && (access == ACCESS_KEY || access == ACCESS_OWNER || (access == ACCESS_TOKEN && !id))) {
        reply_error(request, MHD_HTTP_UNAUTHORIZED, "the API key is missing or wrong; set E2B_API_KEY");
        return false;
    }
    if (access == ACCESS_OWNER)
        id = request->arguments[0];
    if (!id)
        return true;
    struct guest *guest = guest_find(id);
    if (guest && access != ACCESS_OWNER && guest->state == GUEST_PAUSED && guest->spec.resumes_on_traffic &&
        may_enter(request, guest)) {
        wake(request, guest);
        return false;
    }
    if (!guest || (access == ACCESS_OWNER ? guest->owner != request->key : guest->state != GUEST_RUNNING)) {
        refuse_absent(request, id);
        return false;
    }
    if (may_enter(request, guest)) {
        request->guest = guest_hold(guest);
        request->key = guest->owner;
    } else if (access != ACCESS_HANDLER) {
        reply_error(request, MHD_HTTP_UNAUTHORIZED, "the sandbox's access token is missing or wrong");
        return false;
    }
    return true;
}

/* A page that is served from inside sends its Origin, and that is for the program inside to judge. */
static void route_to_port(struct http_request *request, const char *id)
{
    struct guest *guest = guest_find(id);
    bool may_visit =
        guest && (may_enter(request, guest) || (settings.has_public_ports && guest->spec.allows_public_traffic));
    if (may_visit && guest->state == GUEST_PAUSED && guest->spec.resumes_on_traffic) {
        wake(request, guest);
    } else if (!guest || guest->state != GUEST_RUNNING) {
        refuse_absent(request, id);
    } else if (may_visit) {
        request->guest = guest_hold(guest);
        request->key = guest->owner;
        ports_forward(request);
    } else {
        reply_error(request, MHD_HTTP_FORBIDDEN,
                    "the sandbox's ports are not public; send its traffic access token in the header "
                    "E2B-Traffic-Access-Token, or %s",
                    guest->spec.allows_public_traffic
                        ? "start the server with --public-ports"
                        : "make it with allow_public_traffic, on a server with --public-ports");
    }
}

static void handle_whole(struct http_request *request)
{
    const struct buffer *body = &request->body;
    if (request->route->body == BODY_JSON)
        request->json = body->length ? json_parse(body->bytes, body->length) : json_object_new_object();
    if (request->guest && request->guest->state == GUEST_ENDED)
        refuse_absent(request, request->guest->id);
    else if (request->route->body == BODY_JSON && holds_nul(body->bytes, body->length))
        reply_error(request, MHD_HTTP_BAD_REQUEST, "the body holds a NUL character");
    else if (request->route->body == BODY_JSON && !json_object_is_type(request->json, json_type_object))
        reply_error(request, MHD_HTTP_BAD_REQUEST, "the body is not a JSON object");
    else
        request->route->handle(request);
}

/* domain may end in a port. */
static bool is_within(const char *name, size_t length, const char *domain)
{
    size_t size = strcspn(domain, ":");
    return length >= size && strncasecmp(name + length - size, domain, size) == 0 &&
           (length == size || name[length - size - 1] == '.');
}

/* A page's own name may be made to resolve to loopback. With TLS, the certificate stops that. */
static bool is_rebound(struct http_request *request)
{
    const char *host = request_header(request, "Host");
    if (!host || host[0] == '[' || !settings.is_loopback || settings.tls_key || settings.allow_plain_http)
        return false;
    size_t length = strcspn(host, ":");
    length -= length > 0 && host[length - 1] == '.';
    return inet_pton(AF_INET, arena_copy_bytes(&request->arena, host, length), &(struct in_addr){0}) != 1 &&
           !is_within(host, length, "localhost") && !is_within(host, length, settings.domain);
}

void router_route(struct http_request *request)
{
    const char *id = find_addressee(request);
    request->key = key_find(request_header(request, "X-API-Key"));
    const struct http_route *route = request->route = find_route(request);
    if (is_rebound(request)) {
        reply_error(request, MHD_HTTP_FORBIDDEN, "the server is not known by this Host; its operator sets --domain");
    } else if (id && !request->port) {
        reply_error(request, MHD_HTTP_BAD_REQUEST, "the sandbox's port is not a number from 1 to 65535");
    } else if (id && request->port != ENVD_PORT && request->port != INTERPRETER_PORT) {
        route_to_port(request, id);
    } else if (request_header(request, "Origin")) {
        reply_error(request, MHD_HTTP_FORBIDDEN, "the server takes no requests from web pages");
    } else if (strstr(request->target, "%00")) {
        reply_error(request, MHD_HTTP_BAD_REQUEST, "the URL holds a NUL");
    } else if (!route) {
        if (authorize(request, id ? ACCESS_TOKEN : ACCESS_KEY, id))
            reply_error(request, MHD_HTTP_NOT_IMPLEMENTED, "cordon does not serve %s %s", request->method,
                        request->path);
    } else if (authorize(request, route->access, id)) {
        request->is_streamed = route->body == BODY_STREAMED;
        if (request->is_streamed)
            route->handle(request);
        else
            request->on_body = handle_whole;
    }
}
