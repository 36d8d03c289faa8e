#include "http/program/operations.h"

#include "base/text.h"
#include "http/program/counters.h"
#include "http/program/guest.h"
#include "http/program/settings.h"

#include <inttypes.h>

#define METRICS_LIMIT ((size_t)64 << 10)

static void check_health(struct http_request *request)
{
    reply_bytes(request, 200, "text/plain", "ok\n", strlen("ok\n"));
}

static void describe(struct buffer *text, const char *name, const char *type, const char *help)
{
    buffer_format(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add_gauge(struct buffer *text, const char *name, const char *help, uint64_t value)
{
    describe(text, name, "gauge", help);
    buffer_format(text, "%s %" PRIu64 "\n", name, value);
}

static void add_sandboxes(struct buffer *text, const char *name, enum guest_state state)
{
    size_t count = 0;
    for (const struct guest *guest = TAILQ_FIRST(&guests); guest; guest = TAILQ_NEXT(guest, others))
        count += guest->state == state;
    buffer_format(text, "cordon_sandboxes{state=\"%s\"} %zu\n", name, count);
}

/* Prometheus sends its key as a bearer token. */
static void give_metrics(struct http_request *request)
{
    const char *authorization = request_header(request, "Authorization");
    if (!request->key && !(authorization && key_find(text_after(authorization, "Bearer ")))) {
        reply_error(request, 401, "the API key is missing or wrong; send it as a bearer token or as X-API-Key");
        return;
    }
    auto_buffer struct buffer text = BUFFER_UP_TO(METRICS_LIMIT);
    describe(&text, "cordon_sandboxes", "gauge", "Sandboxes, by state.");
    add_sandboxes(&text, "opening", GUEST_OPENING);
    add_sandboxes(&text, "running", GUEST_RUNNING);
    add_sandboxes(&text, "paused", GUEST_PAUSED);
    add_gauge(&text, "cordon_max_sandboxes", "The cap on sandboxes.", settings.max_sandboxes);
    add_gauge(&text, "cordon_connections", "Connections that have shown a key or a token.", counters.clients);
    add_gauge(&text, "cordon_max_connections", "The cap on those connections.", settings.max_connections);
    describe(&text, "cordon_http_responses_total", "counter", "Replies, by status.");
    for (unsigned status = 0; status < STATUS_LIMIT; status++)
        if (counters.replies[status])
            buffer_format(&text, "cordon_http_responses_total{code=\"%u\"} %" PRIu64 "\n", status,
                          counters.replies[status]);
    reply_bytes(request, 200, "text/plain; version=0.0.4", text.bytes, text.length);
}

const struct http_route operation_routes[] = {
    {0, "GET", "/health", ACCESS_HANDLER, BODY_WHOLE, check_health},
    {0, "GET", "/metrics", ACCESS_HANDLER, BODY_WHOLE, give_metrics},
    {0},
};
