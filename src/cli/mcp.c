#include "cli/cli.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int mcp_main(struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon mcp takes only options; commands come from the client");
    if (cordon_config_get(invocation->config, "idle"))
        say("warning: --idle is for cordon start; cordon mcp ends when its client does");
    int stop_fd = watch_stop_signals();
    if (stop_fd < 0)
        return refuse_usage(invocation, "cannot make an eventfd: %s", strerror(errno));
    if (isatty(STDIN_FILENO) && !invocation->flags[FLAG_QUIET])
        say("waiting for an MCP client on stdin; 'cordon mcp --help' shows how to add one");

    cordon_error *error = NULL;
    if (!cordon_mcp_serve_with_servers(invocation->config, invocation->flags[FLAG_SERVERS], STDIN_FILENO, STDOUT_FILENO,
                                       stop_fd, &error))
        return refuse(invocation, error);
    return stop_signal() ? 128 + stop_signal() : 0;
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
