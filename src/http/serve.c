/* The server runs in a helper program, so that nothing else loads libmicrohttpd. */
#include "base/file_limit.h"
#include "base/helper.h"
#include "base/process.h"
#include "http/helper.h"
#include "policy/config.h"
#include "policy/transfer.h"

#include <poll.h>
#include <sys/socket.h>

// clang-format off
static const cordon_option options[] = {
    {"listen", "ADDRESS:PORT", "Server", "where to listen; port 0 picks a free one (default: 127.0.0.1:7878)", 0},
    {"key-file", "FILE", "Server", "the API keys, one a line (default: one key that cordon makes and keeps)", 0},
    {"template", "NAME=IMAGE", "Server", "offer this image as a template (default: 'base' is this machine's programs)", 0},
    {"allow-image", "GLOB", "Server", "let templates be built from these images, besides those of --template", 0},
    {"tls-cert", "FILE", "Server", "serve HTTPS with this certificate chain", 0},
    {"tls-key", "FILE", "Server", "the private key of that certificate", 0},
    {"allow-plain-http", NULL, "Server", "listen beyond loopback without TLS, as behind a proxy that has it", 0},
    {"domain", "NAME[:PORT]", "Server", "the name beneath which clients find api. and PORT-ID. (default: localhost:PORT)", 0},
    {"public-ports", NULL, "Server", "let anyone visit a sandbox's ports, unless it was made without public traffic", 0},
    {"state", "NAME", "Server", "keep the key, templates and paused sandboxes under this name (default: default)", 0},
    {"max-sandboxes", "N", "Server", "sandboxes at once (default: 1000)", 0},
    {"max-memory", "SIZE", "Server", "the sum of their memory limits (default: the machine's memory)", 0},
    {"max-life", "TIME", "Server", "the longest time-out that a sandbox may ask for (default: 24h)", 0},
    {"max-connections", "N", "Server", "connections at once (default: 4096)", 0},
    {"max-body", "SIZE", "Server", "one upload (default: 10G)", 0},
    {"max-buffered", "SIZE", "Server", "output that may wait for one slow client (default: 8M)", 0},
    {"max-stored", "SIZE", "Server", "snapshots, templates and paused files for each key (default: 100G)", 0},
};
// clang-format on

const cordon_option *cordon_serve_option_at(size_t index)
{
    return index < COUNT_OF(options) ? &options[index] : NULL;
}

static bool relay(int helper, int stop_fd, const struct log *log, cordon_error **error)
{
    auto_answer struct answer answer = answer_new();
    auto_error cordon_error *cause = NULL;
    struct pollfd awaited[] = {{.fd = helper, .events = POLLIN}, {.fd = stop_fd, .events = POLLIN}};
    while (answer.frame.type != KEEPER_DONE) {
        if (poll(awaited, COUNT_OF(awaited), -1) <= 0)
            continue;
        if (awaited[1].revents) {
            shutdown(helper, SHUT_WR);
            awaited[1].fd = -1;
        }
        if (awaited[0].revents && !keeper_receive(helper, &answer, log, deadline_in(KEEPER_TIMEOUT), &cause))
            break;
    }
    if (cause && cause->cause == CAUSE_NO_KEEPER)
        return fail_with_hint(error, ERROR_PROTOCOL, "start it again; its templates and paused sandboxes are kept",
                              "the server was killed, and its sandboxes have ended");
    bool has_stopped = !cause;
    error_move(error, &cause);
    return has_stopped;
}

bool cordon_serve(const cordon_config *config, const char *const *server_options, int output_fd, int stop_fd,
                  cordon_error **error)
{
    auto_arena struct arena arena = {0};
    if (!config)
        return fail(error, ERROR_INVALID, "there is no configuration to serve");
    const struct log *log = config_log(config);
    if (log->on_event || log->on_approval)
        return fail_with_hint(error, ERROR_INVALID, "use the option audit",
                              "the server runs in another process, so it takes no event or approval callback");
    struct strings list = {0};
    for (size_t i = 0; server_options && server_options[i]; i++)
        strings_add(&arena, &list, server_options[i]);
    const char *const *environment = caller_capture(&arena, NULL).environment.items;
    const char *program = helper_find(&arena, SERVER_PROGRAM, error);
    int ends[2];
    if (!program || !arena_check(&arena, error))
        return false;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, "cannot make a socket");

    int near = ends[0];
    struct process helper = NO_PROCESS;
    bool ok = process_start(&helper, (const char *[]){program, NULL}, environment,
                            (int[]){-1, output_fd, -1, [SERVER_CALLER_FD] = ends[1]}, SERVER_CALLER_FD + 1, error);
    close(ends[1]);
    auto_frame struct frame frame = keeper_frame(KEEPER_START);
    frame_add_number(&frame, file_limit_for_commands());
    frame_add_strings(&frame, &list);
    config_pack(config, &frame);
    ok = ok && keeper_send(near, &frame, error) && relay(near, stop_fd, log, error);
    close_fd(&near);
    process_finish(&helper, deadline_in(KEEPER_TIMEOUT));
    return ok;
}
