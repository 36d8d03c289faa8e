#include "http/program/port_heads.h"

#include "base/http.h"
#include "base/text.h"
#include "http/program/guest.h"
#include "http/program/settings.h"

#include <strings.h>

/* Each of the two connections has its own. */
static const char hop_names[] =
    "Connection,Keep-Alive,Proxy-Connection,Proxy-Authorization,TE,Trailer,Transfer-Encoding,"
    "Content-Length,Upgrade,Expect,Alt-Svc";
static const char server_names[] = "Host,E2b-Sandbox-Id,E2b-Sandbox-Port,E2B-Traffic-Access-Token";
/* A program inside may have keys of its own under these names. */
static const char shared_names[] = "X-API-Key,X-Access-Token,Authorization";

static bool is_listed(const char *list, const char *word)
{
    for (size_t length; list && *(list += strspn(list, ", \t")); list += length) {
        length = strcspn(list, ", \t");
        if (length == strlen(word) && strncasecmp(list, word, length) == 0)
            return true;
    }
    return false;
}

/* The name of each field that passes is compared with this, so it is gathered once. */
static const char *hop_names_of(struct arena *arena, const struct http_pairs *fields)
{
    list_each (field, fields)
        if (strcasecmp(field->name, "Connection") == 0)
            return arena_format(arena, "%s,%.1024s", hop_names, field->value);
    return hop_names;
}

static bool is_credential(const char *value)
{
    if (strncasecmp(value, "Bearer ", strlen("Bearer ")) == 0)
        value += strlen("Bearer ");
    bool is_known = key_find(value);
    struct guest *guest;
    TAILQ_FOREACH(guest, &guests, others)
    is_known |= token_matches(value, guest->token) || token_matches(value, guest->traffic_token);
    return is_known;
}

static const char *host_inside(struct http_request *request)
{
    const char *mask = request->guest->spec.host_mask, *host = request_header(request, "Host");
    if (!mask)
        return host ? host : "localhost";
    const char *port = strstr(mask, "${PORT}");
    return port ? arena_format(&request->arena, "%.*s%u%s", (int)(port - mask), mask, request->port,
                               port + strlen("${PORT}"))
                : mask;
}

static void add_line(struct arena *arena, struct strings *lines, const char *name, const char *value)
{
    const char *line = arena_format(arena, "%s: %s", name, value);
    if (http_field_parse(line, strlen(line), &(struct http_field){0}))
        list_add(arena, lines, line);
}

struct strings port_request_lines(struct http_request *request)
{
    struct arena *arena = &request->arena;
    struct strings lines = {0};
    const char *own = hop_names_of(arena, request_headers(request)), *host = request_header(request, "Host");
    add_line(arena, &lines, "Host", host_inside(request));
    list_each (header, request_headers(request))
        if (!is_listed(own, header->name) && !is_listed(server_names, header->name) &&
            !(is_listed(shared_names, header->name) && is_credential(header->value)))
            add_line(arena, &lines, header->name, header->value);
    if (!request_header(request, "X-Forwarded-Proto"))
        add_line(arena, &lines, "X-Forwarded-Proto", settings.tls_key ? "https" : "http");
    if (host && request->guest->spec.host_mask && !request_header(request, "X-Forwarded-Host"))
        add_line(arena, &lines, "X-Forwarded-Host", host);
    return lines;
}

/* After any other upgrade, such as to HTTP/2, later requests would go inside with their keys. */
bool port_wants_websocket(struct http_request *request)
{
    return text_equal(request->method, "GET") && is_listed(request_header(request, "Upgrade"), "websocket") &&
           is_listed(request_header(request, "Connection"), "upgrade");
}

struct http_pairs port_reply_fields(const struct port_reply *reply, struct arena *arena)
{
    const char *own = hop_names_of(arena, &reply->fields);
    struct http_pairs fields = {0};
    list_each (field, &reply->fields)
        if (!is_listed(own, field->name))
            list_add(arena, &fields, *field);
    return fields;
}
