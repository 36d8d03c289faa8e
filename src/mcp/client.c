#include "mcp/client.h"

#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "mcp/restrictions.h"

#include <stdatomic.h>

/* Some older servers never answer a method that they do not know. */
#define PROBE_TIMEOUT (3 * SECOND)

/* A connection that has been replaced is freed only when the last call on it has returned. */
struct mcp_connection {
    void *link;
    const struct mcp_revision *revision;
    bool has_tools;
    atomic_int_least64_t last_id;
    atomic_uint holders;
};

static void send_message(const struct mcp_client *client, struct mcp_connection *connection, const char *method,
                         json_object *params, struct mcp_exchange *exchange)
{
    bool failed = false;
    auto_json json_object *message = mcp_new_notification(&failed, method);
    exchange->id = text_after(method, "notifications/") ? 0 : ++connection->last_id;
    if (exchange->id)
        json_put_number(&failed, message, "id", exchange->id);
    params = json_put(&failed, message, "params", params ? json_object_get(params) : json_object_new_object());
    if (exchange->id && connection->revision && connection->revision->is_stateless) {
        json_object *meta = json_put_object(&failed, params, "_meta");
        json_put_text(&failed, meta, MCP_META("protocolVersion"), connection->revision->name);
        json_put_object(&failed, meta, MCP_META("clientCapabilities"));
        mcp_put_identity(&failed, meta, MCP_META("clientInfo"));
    }
    json_object_put(take(exchange->response));
    exchange->outcome = MCP_ANSWERED;
    exchange->revision = connection->revision;
    exchange->message = message;
    if (failed)
        mcp_exchange_fail(exchange, MCP_NO_MEMORY, "was not called: out of memory");
    else
        client->transport->exchange(connection->link, exchange);
    exchange->message = NULL;
}

/* The result, which lasts as long as the response; or NULL, with the outcome saying why. */
static json_object *result_of(const struct mcp_client *client, const char *method, struct mcp_exchange *exchange)
{
    if (exchange->outcome != MCP_ANSWERED)
        return NULL;
    json_object *result = json_get(exchange->response, "result");
    if (json_object_is_type(result, json_type_object))
        return result;
    auto_arena struct arena arena = {0};
    const char *message = json_get_text(json_get(exchange->response, "error"), "message");
    mcp_exchange_fail(exchange, MCP_BROKEN, "failed %s: %s", method,
                      message ? mcp_redact(&arena, client->endpoint, message) : "there is no result");
    return NULL;
}

static bool discover(const struct mcp_client *client, struct mcp_connection *connection, struct mcp_exchange *exchange)
{
    connection->revision = mcp_revision_at(0);
    send_message(client, connection, "server/discover", NULL, exchange);
    json_object *result = result_of(client, "server/discover", exchange);
    json_object *names = json_get(result, "supportedVersions");
    connection->has_tools = json_get(json_get(result, "capabilities"), "tools") != NULL;
    for (size_t i = 0; i < json_length(names); i++)
        if (mcp_revision_named(json_object_get_string(json_object_array_get_idx(names, i))) == connection->revision)
            return true;
    if (result)
        mcp_exchange_fail(exchange, MCP_BROKEN, "speaks no revision of MCP that cordon knows");
    return false;
}

static bool shake_hands(const struct mcp_client *client, struct mcp_connection *connection,
                        struct mcp_exchange *exchange)
{
    bool failed = false;
    auto_json json_object *params = json_object_new_object();
    json_put_text(&failed, params, "protocolVersion", mcp_revision_with_handshake()->name);
    json_put_object(&failed, params, "capabilities");
    mcp_put_identity(&failed, params, "clientInfo");
    connection->revision = NULL;
    send_message(client, connection, "initialize", params, exchange);
    /* A stateless server that answered the probe too late has already settled on the probe's revision. */
    if (json_get_number(json_get(exchange->response, "error"), "code") == MCP_UNSUPPORTED_REVISION)
        return discover(client, connection, exchange);
    json_object *result = result_of(client, "initialize", exchange);
    if (!result)
        return false;
    connection->has_tools = json_get(json_get(result, "capabilities"), "tools") != NULL;
    connection->revision = mcp_revision_named(mcp_get_name(result, "protocolVersion"));
    if (connection->revision)
        send_message(client, connection, "notifications/initialized", NULL, exchange);
    else
        mcp_exchange_fail(exchange, MCP_BROKEN, "speaks no revision of MCP that cordon knows");
    return exchange->outcome == MCP_ANSWERED;
}

static void release(const struct mcp_client *client, struct mcp_connection *connection, struct buffer *stderr_tail)
{
    if (!connection || --connection->holders > 0)
        return;
    if (connection->link)
        client->transport->close(connection->link, connection->revision, stderr_tail);
    free(connection);
}

static bool agree(struct mcp_client *client, struct mcp_connection *connection, struct mcp_exchange *exchange,
                  cordon_error **error)
{
    int64_t deadline = exchange->deadline;
    if (!client->needs_handshake) {
        exchange->deadline = deadline_in(earlier(PROBE_TIMEOUT, client->endpoint->start_timeout / 2));
        bool is_current = discover(client, connection, exchange);
        exchange->deadline = deadline;
        if (is_current)
            return true;
        /* Some older servers crash on the probe. */
        if (exchange->outcome == MCP_DEAD) {
            client->transport->close(connection->link, NULL, NULL);
            connection->link = client->transport->open(client->endpoint, error);
        }
    }
    return connection->link && shake_hands(client, connection, exchange);
}

/* The exchange says why it failed, for a worker; error and stderr_tail add what only the user may see. */
static struct mcp_connection *connect_anew(struct mcp_client *client, struct mcp_exchange *exchange,
                                           struct buffer *stderr_tail, cordon_error **error)
{
    struct mcp_connection *connection = calloc(1, sizeof *connection);
    mcp_exchange_fail(exchange, MCP_DEAD, "cannot be started");
    if (!connection)
        return NULL;
    connection->holders = 1;
    connection->link = client->transport->open(client->endpoint, error);
    if (connection->link && agree(client, connection, exchange, error)) {
        client->needs_handshake = !connection->revision->is_stateless;
        return connection;
    }
    release(client, connection, stderr_tail);
    return NULL;
}

/* One caller reconnects while the others wait. It ignores its call's deadline, so a slow server can start. */
static struct mcp_connection *acquire(struct mcp_client *client, struct mcp_exchange *exchange)
{
    pthread_mutex_lock(&client->lock);
    while (client->is_connecting && mcp_exchange_may_wait(exchange))
        mcp_exchange_wait(exchange, &client->changed, &client->lock);
    if (!client->is_connecting && (!client->connection || !client->transport->is_alive(client->connection->link))) {
        struct mcp_connection *old = take(client->connection);
        client->is_connecting = true;
        pthread_mutex_unlock(&client->lock);
        release(client, old, NULL);
        struct mcp_exchange start = {.deadline = deadline_in(client->endpoint->start_timeout)};
        struct mcp_connection *fresh = connect_anew(client, &start, NULL, NULL);
        json_object_put(start.response);
        if (!fresh)
            mcp_exchange_fail(exchange, MCP_DEAD, "is down: it %s", start.cause);
        exchange->deadline = deadline_in(client->endpoint->timeout);
        pthread_mutex_lock(&client->lock);
        client->connection = fresh;
        client->is_connecting = false;
        pthread_cond_broadcast(&client->changed);
    }
    struct mcp_connection *connection = client->connection;
    if (connection)
        connection->holders++;
    pthread_mutex_unlock(&client->lock);
    return connection;
}

static void withdraw(const struct mcp_client *client, struct mcp_connection *connection, int64_t id)
{
    /* Over stateless HTTP, closing the request's stream has already cancelled it. */
    if (client->endpoint->url && connection->revision->is_stateless)
        return;
    bool failed = false;
    auto_json json_object *params = json_object_new_object();
    json_put_number(&failed, params, "requestId", id);
    send_message(client, connection, "notifications/cancelled", params,
                 &(struct mcp_exchange){.deadline = deadline_in(250 * MILLISECOND)});
}

/* Once an open circuit's time is over, one call goes through as a trial. */
static bool admit(struct mcp_client *client, bool *is_trial, struct mcp_exchange *exchange)
{
    pthread_mutex_lock(&client->lock);
    unsigned limit = client->endpoint->failure_limit;
    bool is_open = limit > 0 && client->failures >= limit;
    int64_t left = client->open_until - clock_now();
    *is_trial = is_open && left <= 0 && !client->is_on_trial;
    client->is_on_trial |= *is_trial;
    if (is_open && !*is_trial)
        mcp_exchange_fail(exchange, MCP_CIRCUIT_OPEN, "failed %u times in a row; try again in %lld s", client->failures,
                          left > 0 ? (long long)(left / SECOND) + 1 : 1);
    pthread_mutex_unlock(&client->lock);
    return !is_open || *is_trial;
}

static void record(struct mcp_client *client, bool is_trial, enum mcp_outcome outcome)
{
    pthread_mutex_lock(&client->lock);
    client->is_on_trial &= !is_trial;
    if (outcome == MCP_ANSWERED) {
        client->failures = 0;
    } else if (outcome == MCP_TIMED_OUT || outcome == MCP_DEAD || outcome == MCP_BROKEN) {
        client->failures++;
        client->open_until = deadline_in(client->endpoint->recovery_time);
    }
    pthread_mutex_unlock(&client->lock);
}

void mcp_client_request(struct mcp_client *client, const char *method, json_object *params,
                        struct mcp_exchange *exchange)
{
    bool is_trial = false;
    if (!admit(client, &is_trial, exchange))
        return;
    exchange->deadline = deadline_in(client->endpoint->timeout);
    /* A call that may have had an effect is never sent twice. */
    for (int attempt = 0; attempt == 0 || (attempt == 1 && exchange->outcome == MCP_SESSION_LOST); attempt++) {
        struct mcp_connection *connection = acquire(client, exchange);
        if (connection && mcp_exchange_may_wait(exchange)) {
            send_message(client, connection, method, params, exchange);
            if (exchange->outcome == MCP_TIMED_OUT || exchange->outcome == MCP_ABANDONED)
                withdraw(client, connection, exchange->id);
        }
        release(client, connection, NULL);
    }
    char time[UNITS_TEXT_SIZE];
    if (exchange->outcome == MCP_TIMED_OUT)
        mcp_exchange_fail(exchange, MCP_TIMED_OUT, "did not answer within %s",
                          units_format_time(time, client->endpoint->timeout));
    record(client, is_trial, exchange->outcome);
}

/* Keeps the page's allowed tools, and returns whether it named any tool that is not in seen. */
static bool keep_tools(bool *failed, struct mcp_client *client, json_object *tools, json_object *seen)
{
    bool has_news = false;
    for (size_t i = 0; i < json_length(tools); i++) {
        json_object *tool = json_object_array_get_idx(tools, i);
        const char *name = mcp_get_name(tool, "name");
        if (!name || !name[0])
            continue;
        has_news |= !json_get(seen, name);
        json_put_bool(failed, seen, name, true);
        auto_arena struct arena arena = {0};
        if (mcp_tool_is_allowed(&arena, client->endpoint, name))
            json_put(failed, client->tools, name, json_object_get(tool));
    }
    return has_news;
}

/*
 * In MCP an empty cursor is a cursor like any other, but some servers end their list with one. So it is followed, and
 * the list ends if that fails or brings nothing new.
 */
static bool list_tools(struct mcp_client *client, struct mcp_exchange *exchange)
{
    bool failed = false;
    size_t size = 0;
    auto_json json_object *params = json_object_new_object();
    auto_json json_object *seen = json_object_new_object();
    bool is_cursor_empty = false;
    for (size_t page = 0; page < MCP_PAGE_LIMIT && !failed; page++) {
        send_message(client, client->connection, "tools/list", params, exchange);
        json_object *result = result_of(client, "tools/list", exchange);
        if (!result)
            return is_cursor_empty;
        if (!keep_tools(&failed, client, json_get(result, "tools"), seen) && is_cursor_empty && !failed)
            return true;
        const char *text = json_text(result);
        size += text ? strlen(text) : 0;
        if (size > MCP_LIST_LIMIT || json_object_object_length(client->tools) > MCP_TOOL_LIMIT)
            break;
        const char *cursor = json_get_text(result, "nextCursor");
        if (!failed && !cursor)
            return true;
        is_cursor_empty = cursor && !cursor[0];
        json_put_text(&failed, params, "cursor", cursor);
    }
    mcp_exchange_fail(exchange, MCP_BROKEN, "lists more than %d tools, %d pages or %zu MiB", MCP_TOOL_LIMIT,
                      MCP_PAGE_LIMIT, MCP_LIST_LIMIT >> 20);
    return false;
}

bool mcp_client_start(struct mcp_client *client, const struct mcp_endpoint *endpoint, cordon_error **error)
{
    *client = (struct mcp_client){.endpoint = endpoint,
                                  .transport = endpoint->url ? &mcp_http_transport : &mcp_stdio_transport,
                                  .tools = json_object_new_object(),
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    condition_init(&client->changed);
    if (!client->tools)
        return fail_no_memory(error);
    auto_buffer struct buffer words = BUFFER_UP_TO(ERROR_TEXT_LIMIT);
    struct mcp_exchange exchange = {.deadline = deadline_in(endpoint->start_timeout)};
    client->connection = connect_anew(client, &exchange, &words, error);
    bool is_ready = client->connection && (!client->connection->has_tools || list_tools(client, &exchange));
    json_object_put(exchange.response);
    if (is_ready)
        return true;
    release(client, take(client->connection), &words);
    while (words.length > 0 && words.bytes[words.length - 1] == '\n')
        words.bytes[--words.length] = '\0';
    error_set(error, ERROR_UNAVAILABLE, "it %s%s%s", exchange.cause, words.length ? "; its stderr ends: " : "",
              buffer_text(&words));
    error_hint(error, "%s, or give it \"disabled\": true",
               exchange.outcome == MCP_TIMED_OUT ? "raise its \"start_timeout\"" : "mend its entry");
    return false;
}

void mcp_client_stop(struct mcp_client *client)
{
    release(client, take(client->connection), NULL);
    json_object_put(take(client->tools));
}
