/* cordon allow, deny and publish. */
#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef bool rules_call(cordon_sandbox *sandbox, const char *const *rules, char **notes, cordon_error **error);

static int change_rules(struct invocation *invocation, rules_call *call)
{
    if (invocation->operand_count < 2)
        return refuse_usage(invocation, "cordon %s takes the name of a sandbox, and rules such as example.com",
                            invocation->subcommand->name);
    cordon_error *error = NULL;
    char *notes = NULL;
    cordon_sandbox *sandbox = cordon_sandbox_attach(invocation->operands[0], &error);
    bool is_done = sandbox && call(sandbox, (const char *const *)invocation->operands + 1, &notes, &error);
    cordon_sandbox_close(sandbox);
    for (char *rest = notes, *line; (line = strsep(&rest, "\n")) && *line;)
        say("%s", line);
    free(notes);
    return is_done ? 0 : refuse(invocation, error);
}

static int allow_main(struct invocation *invocation)
{
    return change_rules(invocation, cordon_sandbox_allow);
}

const struct subcommand allow_subcommand = {
    .name = "allow",
    .summary = "let a running sandbox reach more hosts",
    .usage = "  cordon allow NAME RULE...\n",
    .examples = "  cordon allow dev example.com @github\n"
                "  cordon allow dev 'GET api.example.com/v1/*'\n",
    .flags = WITH_COMMON,
    .main = allow_main,
};

static int deny_main(struct invocation *invocation)
{
    return change_rules(invocation, cordon_sandbox_deny);
}

const struct subcommand deny_subcommand = {
    .name = "deny",
    .summary = "cut a running sandbox off from hosts, open connections too",
    .usage = "  cordon deny NAME RULE...\n",
    .examples = "  cordon deny dev example.com\n"
                "  cordon deny dev '*'\n",
    .flags = WITH_COMMON,
    .main = deny_main,
};

static int publish_main(struct invocation *invocation)
{
    if (invocation->operand_count != 2)
        return refuse_usage(invocation, "cordon publish takes the name of a sandbox, and [HOST_PORT:]PORT");
    cordon_error *error = NULL;
    cordon_sandbox *sandbox = cordon_sandbox_attach(invocation->operands[0], &error);
    uint16_t port = sandbox ? cordon_sandbox_publish(sandbox, invocation->operands[1], &error) : 0;
    cordon_sandbox_close(sandbox);
    if (!port)
        return refuse(invocation, error);
    printf("127.0.0.1:%u\n", port);
    return 0;
}

const struct subcommand publish_subcommand = {
    .name = "publish",
    .summary = "let the host reach a server in a running sandbox",
    .usage = "  cordon publish NAME [HOST_PORT:]PORT\n",
    .examples = "  cordon publish dev 3000\n"
                "  cordon publish dev 0:3000\n",
    .flags = WITH_COMMON,
    .main = publish_main,
};
