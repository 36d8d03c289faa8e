#include "cli/listing.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SHORT_ID_LENGTH 12

static void print_table(json_object *images)
{
    int width = name_width(images);
    printf("%-*s  %-*s  %9s  %s\n", width, "NAME", SHORT_ID_LENGTH, "ID", "SIZE", "STORED");
    for (size_t i = 0; i < json_object_array_length(images); i++) {
        json_object *image = json_object_array_get_idx(images, i);
        const char *id = text_of(image, "id");
        double size = json_object_get_double(json_object_object_get(image, "size")) / (1 << 20);
        printf("%-*s  %.*s  %8.1fM  %s\n", width, text_of(image, "name"), SHORT_ID_LENGTH,
               strchr(id, ':') ? strchr(id, ':') + 1 : id, size, text_of(image, "stored"));
    }
}

static bool list(const struct invocation *invocation, char **operands, cordon_error **error)
{
    (void)operands;
    return print_listing(invocation, cordon_image_list(invocation->config, error), print_table, error);
}

static bool pull(const struct invocation *invocation, char **operands, cordon_error **error)
{
    return cordon_image_pull(invocation->config, operands[0], error);
}

static bool import(const struct invocation *invocation, char **operands, cordon_error **error)
{
    return cordon_image_import(invocation->config, operands[0], operands[1], error);
}

static bool save(const struct invocation *invocation, char **operands, cordon_error **error)
{
    if (strcmp(operands[1], "-") != 0 || !isatty(STDOUT_FILENO))
        return cordon_image_save(invocation->config, operands[0], operands[1], error);
    set_usage_error(error, "an archive is not for a terminal; name a file, or redirect the output");
    return false;
}

/* Goes on after a failure, as rm does. */
static bool remove_all(const struct invocation *invocation, char **operands, cordon_error **error)
{
    for (char **name = operands; *name; name++) {
        cordon_error *failure = NULL;
        if (cordon_image_remove(invocation->config, *name, &failure))
            continue;
        if (*error)
            say_error(*error);
        cordon_error_free(*error);
        *error = failure;
    }
    return !*error;
}

static const struct action {
    const char *name, *operands;
    size_t least, most;
    bool (*run)(const struct invocation *invocation, char **operands, cordon_error **error);
} actions[] = {
    {"pull", "REF", 1, 1, pull},    {"import", "SOURCE NAME", 2, 2, import},    {"save", "NAME FILE", 2, 2, save},
    {"ls", "[--json]", 0, 0, list}, {"rm", "NAME...", 1, SIZE_MAX, remove_all},
};

static int image_main(struct invocation *invocation)
{
    for (size_t i = 0; invocation->operand_count > 0 && i < COUNT_OF(actions); i++) {
        const struct action *action = &actions[i];
        size_t count = invocation->operand_count - 1;
        if (strcmp(action->name, invocation->operands[0]) != 0)
            continue;
        if (count < action->least || count > action->most || (invocation->flags[FLAG_JSON] && action->run != list))
            return refuse_usage(invocation, "usage: cordon image %s %s", action->name, action->operands);
        cordon_error *error = NULL;
        return action->run(invocation, invocation->operands + 1, &error) ? 0 : refuse(invocation, error);
    }
    return refuse_usage(invocation, "cordon image takes pull, import, save, ls or rm; see 'cordon image --help'");
}

const struct subcommand image_subcommand = {
    .name = "image",
    .summary = "pull, import, save, list and remove images",
    .usage = "  cordon image pull REF\n"
             "  cordon image import SOURCE NAME\n"
             "  cordon image save NAME FILE\n"
             "  cordon image ls [--json]\n"
             "  cordon image rm NAME...\n",
    .examples = "  cordon image pull registry.example.com/team/task:1\n"
                "  cordon image import rootfs.tar task\n"
                "  cordon image import docker:task:latest task\n"
                "  cordon image save task task.tar\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON),
    .main = image_main,
};
