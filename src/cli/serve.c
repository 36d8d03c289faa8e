#include "cli/cli.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static int serve_main(struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon serve takes only options; commands come from its clients");
    int stop_fd = watch_stop_signals();
    if (stop_fd < 0)
        return refuse_usage(invocation, "cannot make an eventfd: %s", strerror(errno));
    cordon_error *error = NULL;
    const char *const *options = (const char *const *)invocation->server_options;
    return cordon_serve(invocation->config, options, STDOUT_FILENO, stop_fd, &error) ? 0 : refuse(invocation, error);
}

const struct subcommand serve_subcommand = {
    .name = "serve",
    .summary = "offer sandboxes over HTTP, to E2B's SDKs",
    .usage = "  cordon serve [OPTIONS]\n",
    .examples = "  cordon serve --allow example.com\n"
                "  cordon serve --template base=python:3.12 --key-file keys --memory 2G\n",
    .flags = WITH_COMMON,
    .takes_policy = true,
    .takes_server = true,
    .main = serve_main,
};
