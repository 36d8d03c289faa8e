/*
 * cordon-proxy: the only way out of one sandbox. One thread runs one event loop; only name look-ups have their own.
 *
 *   acceptor ──CONNECT──► tunnel ──open──────────────────────► relay ──► the server
 *         │                  │ inspected: TLS is terminated
 *         └──plain HTTP──► server ──► request ──► upstream ──────────► the server
 *                            ▲       (+ secrets)     │
 *                            └──── reply, scrub ◄────┘
 */
#include "proxy/acceptor.h"
#include "proxy/amend.h"
#include "proxy/approval.h"
#include "proxy/authority.h"
#include "proxy/bounds.h"
#include "proxy/confine.h"
#include "proxy/journal.h"
#include "proxy/listeners.h"
#include "proxy/loop.h"
#include "proxy/meter.h"
#include "proxy/privileges.h"
#include "proxy/refresh.h"
#include "proxy/route.h"
#include "proxy/server.h"
#include "proxy/ssh_agent.h"
#include "proxy/tls.h"
#include "proxy/tunnel.h"
#include "proxy/upstream.h"
#include "wire/proxy_messages.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#define MANAGER_TIMEOUT (10 * SECOND)
#define CERTIFICATE_LIMIT ((size_t)8 << 10)

/* Static, because pointers into them are used until the process exits. */
static struct arena arena;
static struct frame configuration;
static struct settings settings;
static bool is_stopping;

static bool tell_manager(uint16_t type, const char *text)
{
    auto_frame struct frame frame = frame_new(type, 0);
    frame_add_text(&frame, text);
    return frame_send(PROXY_CONTROL_FD, &frame, deadline_in(MANAGER_TIMEOUT));
}

static bool start_watching(struct frame *frame)
{
    if (frame_number(frame))
        journal_start();
    approvals_start(&arena, &settings.policy, (int64_t)frame_number(frame));
    return frame_is_whole(frame);
}

static bool meet_owner(struct frame *frame)
{
    events_serve_owner(arena_copy(&arena, frame_text(frame)));
    approvals_ask_owner(&settings.policy, (int64_t)frame_number(frame));
    return frame_is_whole(frame);
}

static bool start_intercepting(void)
{
    auto_buffer struct buffer certificate = BUFFER_UP_TO(CERTIFICATE_LIMIT);
    if (settings.intercepts || !authority_start(&certificate))
        return false;
    settings.intercepts = true;
    return tell_manager(PROXY_READY, buffer_text(&certificate));
}

static bool handle_frame(struct frame *frame)
{
    if (frame->type >= PROXY_STUB && frame->type <= PROXY_CONNECTED)
        return listeners_handle_frame(frame, &settings.policy);
    if (frame->type == PROXY_SSH_LISTENER)
        return ssh_agent_open(frame_take_fd(frame, 0, S_IFSOCK));
    if (frame->type == PROXY_WATCH)
        return start_watching(frame);
    if (frame->type == PROXY_CATCH_UP)
        return events_catch_up(PROXY_CONTROL_FD);
    if (frame->type == PROXY_OWNER)
        return meet_owner(frame);
    if (frame->type == PROXY_RULE || frame->type == PROXY_RULES_END)
        return amend_handle_frame(frame, &settings.policy);
    if (frame->type == PROXY_INTERCEPT)
        return start_intercepting();
    if (frame->type == PROXY_SECRET_SOURCE)
        return refresh_take_source(frame);
    if (frame->type == PROXY_ANSWER)
        return approvals_take_answer(frame);
    return frame->type == PROXY_LISTENER && acceptor_open(frame_take_fd(frame, 0, S_IFSOCK));
}

static void read_control(void *context, int fd, uint32_t events)
{
    (void)context, (void)events;
    auto_frame struct frame frame = frame_new(0, 0);
    is_stopping = !frame_receive(fd, &frame, FRAME_LIMIT, deadline_in(MANAGER_TIMEOUT)) || !handle_frame(&frame);
}

static bool start(cordon_error **error)
{
    if (!privileges_drop(error))
        return false;
    if (!frame_receive(PROXY_CONTROL_FD, &configuration, FRAME_LIMIT, deadline_in(MANAGER_TIMEOUT)))
        return fail_errno(error, "cannot read its settings");
    if (!settings_read(&arena, &configuration, &settings, error) || !confine_proxy(settings.root_folder, error))
        return false;

    auto_buffer struct buffer certificate = BUFFER_UP_TO(CERTIFICATE_LIMIT);
    if (settings.intercepts && !authority_start(&certificate))
        return fail(error, ERROR_SYSTEM, "OpenSSL cannot make a certificate authority");
    /* The sandbox waits for this; the rest is done while its command starts. */
    if (!tell_manager(PROXY_READY, buffer_text(&certificate)))
        return fail_errno(error, "cannot answer the manager");

    meter_start(&settings.policy);
    tls_start(&settings);
    if (settings.intercepts)
        tls_warm_up();
    tunnels_start(&settings.policy);
    if (!loop_start() || !routes_start(&settings.policy) || !loop_watch(PROXY_CONTROL_FD, EPOLLIN, read_control, NULL))
        return fail_errno(error, "cannot start its event loop");
    return upstream_start(error) && server_start(&arena, &settings, error);
}

static void serve(void)
{
    int64_t next_sweep = NO_DEADLINE;
    while (!is_stopping) {
        acceptor_update_watch();
        loop_iterate(earlier(next_sweep, earlier(upstream_deadline(), server_deadline())));
        upstream_run();
        server_run();

        int64_t now = clock_now();
        next_sweep = earlier(next_sweep, now + SECOND);
        if (now < next_sweep)
            continue;
        refresh_expire(now);
        server_expire(now);
        approvals_expire(now);
        acceptor_expire(now);
        listeners_expire(now);
        ssh_agent_expire(now);
        tunnels_expire(now);
        events_flush(PROXY_CONTROL_FD, false);
        meter_flush(PROXY_CONTROL_FD, false);
        int64_t expiry = loop_take_expiry();
        next_sweep = MAX(expiry, now + SECOND);
    }
    approvals_expire(NO_DEADLINE);
    meter_flush(PROXY_CONTROL_FD, true);
    events_flush(PROXY_CONTROL_FD, true);
}

int main(void)
{
    struct stat control;
    if (fstat(PROXY_CONTROL_FD, &control) != 0 || !S_ISSOCK(control.st_mode)) {
        (void)fputs("cordon-proxy: only cordon starts this program\n", stderr);
        return 2;
    }
    (void)signal(SIGPIPE, SIG_IGN);
#ifdef __GLIBC__
    /* Without these, the heap would shrink and grow again with every few requests. */
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
    mallopt(M_MXFAST, 0);
#endif

    auto_error cordon_error *error = NULL;
    if (!start(&error)) {
        tell_manager(PROXY_FAILED, error ? error->message : "cannot start");
        return 1;
    }
    serve();
    /* The run waits for this exit, and the libraries' clean-up would only delay it. */
    _exit(0);
}
