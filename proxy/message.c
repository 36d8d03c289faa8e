#include "proxy/message.h"

#include "base/text.h"

#include <strings.h>

#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_!#$%&'*+.^`|~"
#define HEADER_COUNT_LIMIT 1024
#define CONNECTION_OPTION_LIMIT 32
#define LENGTH_DIGIT_LIMIT 18

static const char *const hop_headers[] = {
    "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authorization", "Proxy-Authenticate", "TE",
    "Trailer",    "Upgrade",          "Expect",     "Transfer-Encoding",   "Content-Length",
};

static bool is_named(const struct header *header, const char *name)
{
    return strcasecmp(header->name, name) == 0;
}

const char *headers_get(const struct headers *headers, const char *name)
{
    list_each (header, headers)
        if (is_named(header, name))
            return header->value;
    return NULL;
}

bool headers_name_websocket(const struct headers *headers)
{
    const char *protocol = headers_get(headers, "Upgrade");
    return protocol && strcasecmp(protocol, "websocket") == 0;
}

static size_t headers_count(const struct headers *headers, const char *name)
{
    size_t count = 0;
    list_each (header, headers)
        count += is_named(header, name);
    return count;
}

void headers_remove(struct headers *headers, const char *name)
{
    size_t kept = 0;
    list_each (header, headers)
        if (!is_named(header, name))
            headers->items[kept++] = *header;
    headers->count = kept;
}

void headers_set(struct arena *arena, struct headers *headers, const char *name, const char *value)
{
    headers_remove(headers, name);
    list_add(arena, headers, {name, value});
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t';
}

void headers_add(struct arena *arena, struct headers *headers, const char *name, size_t name_length, const char *value,
                 size_t value_length)
{
    for (; value_length > 0 && is_blank(*value); value_length--)
        value++;
    while (value_length > 0 && is_blank(value[value_length - 1]))
        value_length--;
    list_add(arena, headers,
             {arena_copy_bytes(arena, name, name_length), arena_copy_bytes(arena, value, value_length)});
}

static bool is_token(const char *text)
{
    return *text && text[strspn(text, TOKEN_CHARACTERS)] == '\0';
}

const char *headers_check(const struct headers *headers)
{
    if (headers->count > HEADER_COUNT_LIMIT)
        return "there are too many headers";
    list_each (header, headers) {
        if (!is_token(header->name))
            return "a header's name is malformed";
        if (strpbrk(header->value, "\r\n"))
            return "a header holds a line break";
    }
    return NULL;
}

const char *headers_framing(const struct headers *headers, int64_t *length, bool *is_chunked)
{
    const char *coding = headers_get(headers, "Transfer-Encoding");
    const char *digits = headers_get(headers, "Content-Length");
    *length = LENGTH_UNKNOWN;
    *is_chunked = coding != NULL;
    if (coding && digits)
        return "it has both Transfer-Encoding and Content-Length";
    if (coding && (strcasecmp(coding, "chunked") != 0 || headers_count(headers, "Transfer-Encoding") > 1))
        return "its Transfer-Encoding is not just chunked";
    if (!digits)
        return NULL;

    size_t count = strspn(digits, "0123456789");
    if (count == 0 || count > LENGTH_DIGIT_LIMIT || digits[count] != '\0')
        return "its Content-Length is not a number";
    list_each (header, headers)
        if (is_named(header, "Content-Length") && !text_equal(header->value, digits))
            return "its Content-Length headers differ";
    *length = strtoll(digits, NULL, 10);
    return NULL;
}

void headers_drop_hop(struct arena *arena, struct headers *headers)
{
    struct strings options = {0};
    list_each (header, headers)
        if (is_named(header, "Connection"))
            strings_split(arena, &options, header->value, ", \t");
    /* A reply's Content-Encoding must stay, because the scrubber needs to know of compression. */
    for (size_t i = 0; i < options.count && i < CONNECTION_OPTION_LIMIT; i++)
        if (strcasecmp(options.items[i], "Content-Encoding") != 0)
            headers_remove(headers, options.items[i]);
    for (size_t i = 0; i < COUNT_OF(hop_headers); i++)
        headers_remove(headers, hop_headers[i]);
}

static const char *after_scheme(const char *target, const char *scheme)
{
    return strncasecmp(target, scheme, strlen(scheme)) == 0 ? target + strlen(scheme) : NULL;
}

static bool same_destination(const struct destination *a, const struct destination *b)
{
    return a->port == b->port && text_equal(a->host, b->host);
}

/* Finds the destination, and returns the authority as the client spelled it; or NULL. */
static const char *read_target(struct arena *arena, struct request *request, const struct origin *origin)
{
    const char *secure = after_scheme(request->target, "https://");
    const char *authority = secure ? secure : after_scheme(request->target, "http://");
    request->is_secure = origin->is_fixed ? origin->is_secure : secure != NULL;
    if (authority) {
        const char *path = authority + strcspn(authority, "/?");
        request->target = *path == '/' ? path : arena_format(arena, "/%s", path);
        authority = arena_copy_bytes(arena, authority, (size_t)(path - authority));
    } else if (origin->is_fixed && (request->target[0] == '/' || text_equal(request->target, "*"))) {
        authority = headers_get(&request->headers, "Host");
    }
    uint16_t usual_port = request->is_secure ? 443 : 80;
    uint16_t port = origin->is_fixed ? origin->destination.port : usual_port;
    return authority && destination_parse(authority, strlen(authority), port, &request->destination) ? authority : NULL;
}

static const char *check_request_line(const struct request *request)
{
    if (!is_token(request->method))
        return "its method is malformed";
    if (strcasecmp(request->method, "CONNECT") == 0)
        return "CONNECT must be the first request on its connection";
    for (const char *at = request->target; *at; at++)
        if ((unsigned char)*at <= ' ' || *at == 0x7f || *at == '#')
            return "its target holds a space, a control character or a fragment";
    return NULL;
}

const char *request_interpret(struct arena *arena, struct request *request, const struct origin *origin)
{
    struct headers *headers = &request->headers;
    bool is_chunked = false;
    const char *problem = check_request_line(request);
    problem = problem ? problem : headers_check(headers);
    problem = problem ? problem : headers_framing(headers, &request->length, &is_chunked);
    if (problem)
        return problem;
    if (headers_count(headers, "Host") > 1)
        return "it has more than one Host header";
    const char *authority = read_target(arena, request, origin);
    if (!authority)
        return origin->is_fixed ? "it names no valid host" : "a proxy needs a whole http:// or https:// URL";

    if (origin->is_fixed) {
        request->names_other_host = !same_destination(&request->destination, &origin->destination);
        request->destination = origin->destination;
    }
    request->has_body = is_chunked || request->length != LENGTH_UNKNOWN;
    request->expects_continue = headers_get(headers, "Expect") != NULL;
    request->wants_websocket =
        text_equal(request->method, "GET") && !is_chunked && request->length <= 0 && headers_name_websocket(headers);
    headers_drop_hop(arena, headers);
    /* The server must see the host that the rules were checked against, whatever Host said beside a whole URL. */
    headers_set(arena, headers, "Host", authority);
    return NULL;
}
