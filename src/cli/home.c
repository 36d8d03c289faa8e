#include "cli/listing.h"

#include <stdio.h>
#include <string.h>

static void print_table(json_object *homes)
{
    int width = name_width(homes);
    printf("%-*s  %s\n", width, "NAME", "USED");
    for (size_t i = 0; i < json_object_array_length(homes); i++) {
        json_object *home = json_object_array_get_idx(homes, i);
        bool is_in_use = json_object_get_boolean(json_object_object_get(home, "in_use"));
        printf("%-*s  %s\n", width, text_of(home, "name"), is_in_use ? "now" : text_of(home, "used"));
    }
}

static int list(const struct invocation *invocation)
{
    cordon_error *error = NULL;
    char *json = cordon_home_list(invocation->config, &error);
    return print_listing(invocation, json, print_table, &error) ? 0 : refuse(invocation, error);
}

/* Goes on after a failure, as rm does. */
static int remove_all(const struct invocation *invocation)
{
    int status = 0;
    for (char **name = invocation->operands + 1; *name; name++) {
        cordon_error *error = NULL;
        if (!cordon_home_remove(invocation->config, *name, &error))
            status = refuse(invocation, error);
    }
    return status;
}

static int home_main(struct invocation *invocation)
{
    if (invocation->operand_count == 1 && strcmp(invocation->operands[0], "ls") == 0)
        return list(invocation);
    if (invocation->operand_count > 1 && strcmp(invocation->operands[0], "rm") == 0 && !invocation->flags[FLAG_JSON])
        return remove_all(invocation);
    return refuse_usage(invocation, "usage: cordon home ls [--json], or cordon home rm NAME...");
}

const struct subcommand home_subcommand = {
    .name = "home",
    .summary = "list and remove the homes that --home keeps",
    .usage = "  cordon home ls [--json]\n"
             "  cordon home rm NAME...\n",
    .examples = "  cordon home ls\n"
                "  cordon home rm claude\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON),
    .main = home_main,
};
