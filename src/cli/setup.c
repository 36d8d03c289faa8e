/* cordon setup. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static void show(const struct invocation *invocation, const cordon_answer *answer)
{
    if (invocation->flags[FLAG_JSON])
        puts(cordon_answer_json(answer));
    else
        printf("%s", cordon_answer_text(answer));
    (void)fflush(stdout);
}

static bool confirm(void *context, const cordon_answer *answer)
{
    const struct invocation *invocation = context;
    char reply[16] = "";
    show(invocation, answer);
    if (invocation->flags[FLAG_YES])
        return true;
    (void)fputs("cordon: let builds reach these hosts, with these settings? [y/N] ", stderr);
    if (!fgets(reply, sizeof reply, stdin))
        return false;
    reply[strcspn(reply, " \r\n")] = '\0';
    return strcasecmp(reply, "y") == 0 || strcasecmp(reply, "yes") == 0;
}

static int setup_main(struct invocation *invocation)
{
    if (!invocation->flags[FLAG_YES] && (!isatty(STDIN_FILENO) || invocation->flags[FLAG_JSON]))
        return refuse_usage(invocation, "setup cannot ask before it saves; run the same command with --yes");
    cordon_error *error = NULL;
    cordon_manager *manager = cordon_manager_new(invocation->config, &error);
    const char *const *names = (const char *const *)invocation->operands;
    cordon_answer *answer = manager ? cordon_setup(manager, names, confirm, invocation, &error) : NULL;
    cordon_manager_free(manager);
    if (!answer)
        return refuse(invocation, error);
    bool is_saved = cordon_answer_is_positive(answer);
    if (!is_saved) {
        show(invocation, answer);
        say("no package manager answered, so nothing was saved");
    } else if (!invocation->flags[FLAG_QUIET]) {
        say("saved as @packages, which 'cordon build' allows");
    }
    cordon_answer_free(answer);
    return is_saved ? 0 : EXIT_REFUSED;
}

const struct subcommand setup_subcommand = {
    .name = "setup",
    .summary = "find the registries that your package managers use, and let builds reach them",
    .usage = "  cordon setup [--yes] [OPTIONS] [MANAGER...]\n",
    .examples = "  cordon setup\n"
                "  cordon setup --yes pip cargo\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON) | WITH(FLAG_YES),
    .takes_policy = true,
    .main = setup_main,
};
