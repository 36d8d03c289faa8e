#include "proxy/connect.h"

#include "base/http.h"
#include "base/text.h"
#include "proxy/bounds.h"
#include "proxy/scrub.h"

#include <microhttpd.h>

bool connect_send_request(int fd, const struct route *route)
{
    char authority[AUTHORITY_SIZE];
    destination_format(&route->destination, 0, authority);
    auto_arena struct arena arena = {0};
    auto_buffer struct buffer request = BUFFER_UP_TO(HEADER_LIMIT);
    buffer_format(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    const char *credentials = route->hop->credentials;
    if (*credentials)
        buffer_format(&request, "Proxy-Authorization: Basic %s\r\n", base64_encode(&arena, credentials));
    buffer_append_text(&request, "\r\n");
    return !request.failed && send(fd, request.bytes, request.length, MSG_NOSIGNAL) == (ssize_t)request.length;
}

/* The upstream proxy's own message is left out, because it may quote the credentials. */
unsigned connect_explain(struct route *route, long status)
{
    const struct destination *proxy = &route->hop->destination;
    const char *remedy = "";
    if (status == MHD_HTTP_PROXY_AUTHENTICATION_REQUIRED)
        remedy = *route->hop->credentials ? "; it does not accept the user and password in its URL"
                                          : "; put USER:PASSWORD@ in its URL";
    text_format(route->explanation, sizeof route->explanation,
                "the upstream proxy %s port %u answered %ld %s for %s port %u%s", proxy->host, proxy->port, status,
                MHD_get_reason_phrase_for((unsigned)status), route->destination.host, route->destination.port, remedy);
    return status == MHD_HTTP_GATEWAY_TIMEOUT ? 504 : 502;
}

static enum connect_state give_up(struct route *route, const char *why)
{
    route->status = 502;
    text_format(route->explanation, sizeof route->explanation, "the upstream proxy %s port %u %s",
                route->hop->destination.host, route->hop->destination.port, why);
    return CONNECT_FAILED;
}

enum connect_state connect_read_reply(int fd, struct buffer *head, struct route *route)
{
    enum http_head_state state = http_head_receive(fd, head);
    if (state == HTTP_HEAD_PARTIAL)
        return CONNECT_WAITING;
    if (state != HTTP_HEAD_WHOLE)
        return give_up(route, state == HTTP_HEAD_CLOSED ? "closed the connection without an answer"
                                                        : "sent too long an answer");
    unsigned status = http_status(head->bytes, head->length);
    buffer_free(head);
    if (status == 0)
        return give_up(route, "does not answer in HTTP");
    if (status < 200)
        return CONNECT_WAITING;
    if (status < 300)
        return CONNECT_OPEN;
    route->status = connect_explain(route, status);
    return CONNECT_FAILED;
}
