#include "cli/cli.h"

#include <stdio.h>

static bool drop_caches(const struct invocation *invocation, cordon_error **error)
{
    size_t dropped = 0;
    size_t in_use = 0;
    if (!cordon_gc_caches(&dropped, &in_use, error))
        return false;
    if (invocation->flags[FLAG_QUIET])
        return true;
    printf("dropped the caches of %zu workspace%s\n", dropped, dropped == 1 ? "" : "s");
    if (in_use)
        printf("kept %zu in use\n", in_use);
    return true;
}

static int gc_main(struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon gc takes no arguments");
    cordon_error *error = NULL;
    if (invocation->flags[FLAG_CACHES] && !drop_caches(invocation, &error))
        return refuse(invocation, error);
    size_t removed = 0;
    size_t names = 0;
    if (!cordon_gc_names(&names, &error))
        return refuse(invocation, error);
    cordon_manager *manager = cordon_manager_new(invocation->config, &error);
    bool collected = manager && cordon_gc(manager, &removed, &error);
    cordon_manager_free(manager);
    if (!collected)
        return refuse(invocation, error);
    removed += names;
    if (!invocation->flags[FLAG_QUIET])
        printf("removed %zu leftover%s\n", removed, removed == 1 ? "" : "s");
    return 0;
}

const struct subcommand gc_subcommand = {
    .name = "gc",
    .summary = "remove what killed runs left behind",
    .usage = "  cordon gc [--caches] [--backend kubernetes]\n",
    .examples = "  cordon gc\n  cordon gc --caches\n",
    .flags = WITH_COMMON | WITH(FLAG_CACHES),
    .policy_options = (const char *const[]){"backend", "kube-context", "kube-namespace", NULL},
    .main = gc_main,
};
