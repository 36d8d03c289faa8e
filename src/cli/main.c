#include "cli/cli.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Otherwise a descriptor of cordon's own could become the command's stdin or receive its output. */
static bool fill_standard_fds(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

/* What users of Docker and Podman type from habit. */
static const char *equivalent_of(const char *word)
{
    static const struct {
        const char *typed, *meant;
    } habits[] = {
        {"images", "image ls"}, {"pull", "image pull"}, {"import", "image import"}, {"load", "image import"},
        {"save", "image save"}, {"rmi", "image rm"},    {"commit", "snapshot"},     {"unpause", "resume"},
    };
    for (size_t i = 0; word && i < COUNT_OF(habits); i++)
        if (strcmp(word, habits[i].typed) == 0)
            return habits[i].meant;
    return NULL;
}

static int run_without_subcommand(char **argv)
{
    const char *word = argv[0];
    if (word && (strcmp(word, "--version") == 0 || strcmp(word, "version") == 0)) {
        printf("cordon %s\n", cordon_version());
        return 0;
    }
    if (word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)) {
        if (find_subcommand(argv[1]))
            print_help(find_subcommand(argv[1]));
        else
            print_overview();
        return 0;
    }
    if (equivalent_of(word))
        say("unknown command '%s'; did you mean 'cordon %s'?", word, equivalent_of(word));
    else if (word)
        say("unknown command '%s'; try 'cordon run -- PROGRAM', or see 'cordon --help'", word);
    else
        say("no command given; try 'cordon run -- PROGRAM', or see 'cordon --help'");
    return EXIT_REFUSED;
}

static int invoke(struct invocation *invocation, char **argv)
{
    if (!parse_arguments(invocation, argv))
        return EXIT_REFUSED;
    if (invocation->flags[FLAG_HELP]) {
        print_help(invocation->subcommand);
        return 0;
    }
    connect_messages(invocation);
    cordon_error *error = NULL;
    if (!cordon_config_read_environment(invocation->config, &error))
        return refuse(invocation, error);
    const char *pool = cordon_config_get(invocation->config, "pool");
    if (pool && pool[strspn(pool, "0")] && invocation->subcommand != &mcp_subcommand &&
        invocation->subcommand != &serve_subcommand)
        return refuse_usage(invocation,
                            "--pool keeps sandboxes ready in a process that stays, such as cordon serve, cordon mcp or "
                            "a manager; for quick commands from a shell, use 'cordon start' and 'cordon exec'");
    return invocation->subcommand->main(invocation);
}

int main(int argc, char **argv)
{
    if (argc < 1 || !fill_standard_fds())
        return EXIT_REFUSED;
    struct invocation invocation = {.subcommand = find_subcommand(argv[1])};
    if (!invocation.subcommand)
        return finish_output(run_without_subcommand(argv + 1));

    cordon_raise_file_limit();
    invocation.config = cordon_config_new();
    if (!invocation.config) {
        say("out of memory");
        return EXIT_REFUSED;
    }
    int status = invoke(&invocation, argv + 2);
    cordon_config_free(invocation.config);
    for (size_t i = 0; i < invocation.server_option_count; i++)
        free(invocation.server_options[i]);
    free(invocation.server_options);
    return finish_output(status);
}
