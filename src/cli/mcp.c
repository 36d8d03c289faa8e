#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};

static int stop_fd = -1;
static volatile sig_atomic_t stopped_by;

static void stop(int number)
{
    int saved = errno;
    stopped_by = number;
    eventfd_write(stop_fd, 1);
    errno = saved;
}

static int mcp_main(struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon mcp takes only options; commands come from the client");
    if (cordon_config_get(invocation->config, "idle"))
        say("warning: --idle is for cordon start; cordon mcp ends when its client does");
    stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (stop_fd < 0)
        return refuse_usage(invocation, "cannot make an eventfd: %s", strerror(errno));
    /* A second signal of the same kind ends cordon at once. */
    for (size_t i = 0; i < COUNT_OF(stopping); i++)
        sigaction(stopping[i], &(struct sigaction){.sa_handler = stop, .sa_flags = (int)SA_RESETHAND}, NULL);
    /* A client that has gone takes stderr with it, and the sandbox must still be cleaned up. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    if (isatty(STDIN_FILENO) && !invocation->flags[FLAG_QUIET])
        say("waiting for an MCP client on stdin; 'cordon mcp --help' shows how to add one");

    cordon_error *error = NULL;
    if (!cordon_mcp_serve_with_servers(invocation->config, invocation->flags[FLAG_SERVERS], STDIN_FILENO, STDOUT_FILENO,
                                       stop_fd, &error))
        return refuse(invocation, error);
    return stopped_by ? 128 + stopped_by : 0;
}

const struct subcommand mcp_subcommand = {
    .name = "mcp",
    .summary = "offer a sandbox to an agent, as an MCP server on stdio",
    .usage = "  cordon mcp [OPTIONS]\n",
    .examples = "  claude mcp add --transport stdio cordon -- cordon mcp --policy workspace-write\n"
                "  codex mcp add cordon -- cordon mcp --stage agent --allow example.com\n"
                "  cordon mcp --servers ~/.config/cordon/servers.json\n",
    .flags = WITH_COMMON | WITH(FLAG_SERVERS),
    .takes_policy = true,
    .main = mcp_main,
};
