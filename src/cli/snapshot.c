/* cordon snapshot, pause and resume. */
#include "cli/cli.h"

static int stop_to_image(struct invocation *invocation, const char *name, const char *image)
{
    cordon_error *error = NULL;
    cordon_result *result = cordon_sandbox_stop_to_image(name, image, invocation->config, &error);
    if (!result)
        return refuse(invocation, error);
    int status = cordon_result_error(result) ? EXIT_REFUSED : 0;
    if (status)
        say_error(cordon_result_error(result));
    cordon_result_free(result);
    return status;
}

static int snapshot_main(struct invocation *invocation)
{
    if (invocation->operand_count != 2)
        return refuse_usage(invocation, "cordon snapshot takes the name of a sandbox, and a name for the image");
    const char *name = invocation->operands[0], *image = invocation->operands[1];
    if (invocation->flags[FLAG_STOP])
        return stop_to_image(invocation, name, image);
    cordon_error *error = NULL;
    cordon_sandbox *sandbox = cordon_sandbox_attach(name, &error);
    bool is_stored = sandbox && cordon_sandbox_snapshot(sandbox, image, &error);
    cordon_sandbox_close(sandbox);
    return is_stored ? 0 : refuse(invocation, error);
}

const struct subcommand snapshot_subcommand = {
    .name = "snapshot",
    .summary = "store a named sandbox's writable root as an image",
    .usage = "  cordon snapshot SANDBOX IMAGE [--stop]\n",
    .examples = "  cordon snapshot setup my-task --stop\n",
    .flags = WITH_COMMON | WITH(FLAG_STOP),
    .main = snapshot_main,
};

static int call_each(struct invocation *invocation, bool (*call)(cordon_sandbox *, cordon_error **))
{
    if (invocation->operand_count == 0)
        return refuse_usage(invocation, "say which sandbox to %s; 'cordon ls' lists them",
                            invocation->subcommand->name);
    int status = 0;
    for (char **name = invocation->operands; *name; name++) {
        cordon_error *error = NULL;
        cordon_sandbox *sandbox = cordon_sandbox_attach(*name, &error);
        if (!sandbox || !call(sandbox, &error))
            status = refuse(invocation, error);
        cordon_sandbox_close(sandbox);
    }
    return status;
}

static int pause_main(struct invocation *invocation)
{
    return call_each(invocation, cordon_sandbox_pause);
}

const struct subcommand pause_subcommand = {
    .name = "pause",
    .summary = "suspend every process of a named sandbox",
    .usage = "  cordon pause NAME...\n",
    .examples = "  cordon pause dev\n",
    .flags = WITH_COMMON,
    .main = pause_main,
};

static int resume_main(struct invocation *invocation)
{
    return call_each(invocation, cordon_sandbox_resume);
}

const struct subcommand resume_subcommand = {
    .name = "resume",
    .summary = "let a paused sandbox go on",
    .usage = "  cordon resume NAME...\n",
    .examples = "  cordon resume dev\n",
    .flags = WITH_COMMON,
    .main = resume_main,
};
