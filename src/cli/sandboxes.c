/* cordon start, stop and ls. */
#include "cli/listing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Prints its entry of `cordon ls --json`. */
static bool print_started(const char *name, cordon_error **error)
{
    char *json = cordon_sandbox_list(error);
    json_object *document = json ? json_tokener_parse(json) : NULL;
    json_object *list = json_object_object_get(document, "sandboxes");
    bool is_listed = false;
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        if (strcmp(text_of(entry, "name"), name) != 0)
            continue;
        json_object_object_add(entry, "version", json_object_get(json_object_object_get(document, "version")));
        puts(json_object_to_json_string_ext(entry, JSON_C_TO_STRING_NOSLASHESCAPE));
        is_listed = true;
    }
    json_object_put(document);
    free(json);
    if (!is_listed)
        set_usage_error(error, "the sandbox ended as soon as it had started; 'cordon logs %s' says why", name);
    return is_listed;
}

static int start_main(struct invocation *invocation)
{
    if (invocation->operand_count != 1)
        return refuse_usage(invocation, "cordon start takes one name; run commands with 'cordon exec NAME -- PROGRAM'");
    cordon_error *error = NULL;
    const char *name = invocation->operands[0];
    bool has_started = cordon_sandbox_start(name, invocation->config, &error) &&
                       (!invocation->flags[FLAG_JSON] || print_started(name, &error));
    return has_started ? 0 : refuse(invocation, error);
}

const struct subcommand start_subcommand = {
    .name = "start",
    .summary = "start a named sandbox that stays up between commands",
    .usage = "  cordon start NAME [OPTIONS]\n",
    .examples = "  cordon start dev --policy workspace-write --idle 2h\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON),
    .takes_policy = true,
    .main = start_main,
};

static int stop_main(struct invocation *invocation)
{
    if (invocation->operand_count == 0)
        return refuse_usage(invocation, "say which sandbox to stop; 'cordon ls' lists them");
    int status = 0;
    for (char **name = invocation->operands; *name; name++) {
        cordon_error *error = NULL;
        cordon_result *result = cordon_sandbox_stop_with_result(*name, invocation->config, &error);
        if (!result) {
            status = refuse(invocation, error);
            continue;
        }
        if (cordon_result_error(result)) {
            say_error(cordon_result_error(result));
            status = EXIT_REFUSED;
        }
        if (invocation->flags[FLAG_JSON])
            puts(cordon_result_json(result));
        cordon_result_free(result);
    }
    return status;
}

const struct subcommand stop_subcommand = {
    .name = "stop",
    .summary = "end a named sandbox and everything in it",
    .usage = "  cordon stop [--json] NAME...\n",
    .examples = "  cordon stop dev\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON),
    .main = stop_main,
};

static const struct {
    const char *key, *heading;
} columns[] = {{"name", "NAME"}, {"backend", "BACKEND"}, {"policy", "POLICY"},      {"started", "STARTED"},
               {"pid", "PID"},   {"state", "STATE"},     {"directory", "DIRECTORY"}};

/* Row 0 is the headings. */
static const char *cell(json_object *list, size_t row, size_t column)
{
    if (row == 0)
        return columns[column].heading;
    return text_of(json_object_array_get_idx(list, row - 1), columns[column].key);
}

static void print_table(json_object *document)
{
    json_object *list = json_object_object_get(document, "sandboxes");
    size_t rows = json_object_array_length(list) + 1;
    size_t widths[COUNT_OF(columns)] = {0};
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column + 1 < COUNT_OF(columns); column++)
            if (widths[column] < strlen(cell(list, row, column)) + 2)
                widths[column] = strlen(cell(list, row, column)) + 2;
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < COUNT_OF(columns); column++) {
            const char *text = cell(list, row, column);
            for (size_t i = 0, length = strlen(text); i < length || i < widths[column]; i++)
                putchar(i >= length ? ' ' : (unsigned char)text[i] < ' ' ? '?' : text[i]);
        }
        putchar('\n');
    }
}

static int ls_main(struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon ls takes no arguments");
    cordon_error *error = NULL;
    return print_listing(invocation, cordon_sandbox_list(&error), print_table, &error) ? 0 : refuse(invocation, error);
}

const struct subcommand ls_subcommand = {
    .name = "ls",
    .summary = "list your named sandboxes",
    .usage = "  cordon ls [--json]\n",
    .examples = "  cordon ls\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON),
    .main = ls_main,
};
