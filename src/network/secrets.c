#include "network/secrets.h"

#include "base/text.h"
#include "base/thread.h"
#include "wire/proxy_messages.h"

#include <sys/socket.h>

#define SEND_TIMEOUT (10 * SECOND)

bool secrets_check(const struct policy *policy, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    list_each (secret, &policy->network.secrets) {
        struct secret_source source;
        auto_secret_value struct secret_value value = {0};
        if (!secret_source_prepare(&arena, policy, NULL, secret, &source, error) ||
            (!secret->command.count && !secret_value_read(&source, -1, &value, error)))
            return false;
    }
    return true;
}

bool secrets_open(struct arena *arena, const struct plan *plan, int cancel_fd, struct secret_supplies *supplies,
                  cordon_error **error)
{
    list_each (secret, &plan->policy->network.secrets) {
        struct secret_source source;
        if (!secret_source_prepare(arena, plan->policy, plan, secret, &source, error))
            return false;
        list_add(arena, supplies, {.source = source, .socket = -1});
    }
    if (!arena_check(arena, error))
        return false;
    list_each (supply, supplies)
        if (!secret_value_read(&supply->source, cancel_fd, &supply->first, error))
            return false;
    return true;
}

/* A warning goes by way of the proxy, so that the log's callback runs in the thread that serves the sandbox. */
static bool answer(const struct secret_supply *supply)
{
    auto_error cordon_error *error = NULL;
    auto_secret_value struct secret_value value = {0};
    /* The proxy sends nothing while it waits, so the socket becomes readable only when it is shut. */
    bool is_read = secret_value_read(&supply->source, supply->socket, &value, &error);
    auto_frame struct frame frame = frame_new(is_read ? PROXY_VALUE : PROXY_WARNING, 0);
    buffer_reserve(&frame.payload, 4 * PROXY_SECRET_LIMIT);
    if (is_read) {
        secret_value_add(&frame, &value);
    } else {
        char warning[1024];
        text_format(warning, sizeof warning, "%s keeps its last value, since it cannot be refreshed: %s",
                    supply->source.secret->variable, error ? error->message : "out of memory");
        frame_add_text(&frame, warning);
    }
    bool is_sent = frame_send(supply->socket, &frame, deadline_in(SEND_TIMEOUT));
    wipe_buffer(&frame.payload);
    return is_sent;
}

static void *serve(void *argument)
{
    const struct secret_supply *supply = argument;
    for (;;) {
        auto_frame struct frame frame = frame_new(0, 0);
        if (!frame_receive(supply->socket, &frame, 0, NO_DEADLINE) || frame.type != PROXY_WANTS_VALUE ||
            !answer(supply))
            break;
    }
    shutdown(supply->socket, SHUT_RDWR);
    return NULL;
}

static bool start_refreshing(struct secret_supply *supply, size_t place, int control, int64_t deadline)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return false;
    supply->socket = pair[0];
    auto_close int far_end = pair[1];
    auto_frame struct frame frame = frame_new(PROXY_SECRET_SOURCE, 0);
    frame_add_number(&frame, place);
    frame_add_number(&frame, (uint64_t)supply->source.secret->refresh);
    frame_add_fd(&frame, far_end);
    supply->has_thread = frame_send(control, &frame, deadline) && thread_start(&supply->thread, serve, supply);
    return supply->has_thread;
}

bool secrets_serve(struct secret_supplies *supplies, int control, int64_t deadline, cordon_error **error)
{
    list_each (supply, supplies) {
        const struct secret *secret = supply->source.secret;
        secret_value_wipe(&supply->first);
        if (secret->refresh && !start_refreshing(supply, (size_t)(supply - supplies->items), control, deadline))
            return fail_errno(error, "cannot prepare to refresh the secret %s", secret->variable);
    }
    return true;
}

void secrets_close(struct secret_supplies *supplies)
{
    list_each (supply, supplies) {
        if (supply->has_thread) {
            shutdown(supply->socket, SHUT_RDWR);
            pthread_join(supply->thread, NULL);
        }
        close_fd(&supply->socket);
        secret_value_wipe(&supply->first);
    }
    supplies->count = 0;
}
