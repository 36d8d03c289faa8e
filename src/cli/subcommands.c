#include "cli/cli.h"

#include <string.h>

const struct subcommand *const subcommands[] = {
    &run_subcommand,    &build_subcommand,  &shell_subcommand,    &agent_subcommand,   &start_subcommand,
    &exec_subcommand,   &cp_subcommand,     &ls_subcommand,       &stop_subcommand,    &ps_subcommand,
    &kill_subcommand,   &logs_subcommand,   &allow_subcommand,    &deny_subcommand,    &publish_subcommand,
    &pause_subcommand,  &resume_subcommand, &snapshot_subcommand, &explain_subcommand, &doctor_subcommand,
    &setup_subcommand,  &learn_subcommand,  &diff_subcommand,     &apply_subcommand,   &discard_subcommand,
    &stages_subcommand, &image_subcommand,  &home_subcommand,     &mcp_subcommand,     &serve_subcommand,
    &code_subcommand,   &wasm_subcommand,   &trust_subcommand,    &gc_subcommand,      NULL};

const struct subcommand *find_subcommand(const char *name)
{
    for (const struct subcommand *const *each = subcommands; name && *each; each++)
        if (strcmp((*each)->name, name) == 0)
            return *each;
    return NULL;
}

static bool share_a_section(const cordon_option *a, const cordon_option *b)
{
    return strcmp(a->section, b->section) == 0;
}

/* After the last of its section, or else at the end. */
static void insert(struct option_list *list, const cordon_option *option)
{
    size_t place = list->count;
    while (place > 0 && !share_a_section(list->items[place - 1], option))
        place--;
    place = place ? place : list->count;
    memmove(&list->items[place + 1], &list->items[place], (list->count++ - place) * sizeof *list->items);
    list->items[place] = option;
}

struct option_list list_options(const struct subcommand *subcommand)
{
    struct option_list list = {0};
    for (size_t i = 0; subcommand->takes_server && cordon_serve_option_at(i); i++)
        insert(&list, cordon_serve_option_at(i));
    for (size_t i = 0; list.count < OPTION_LIMIT - FLAG_COUNT && cordon_option_at(i); i++)
        if (lists_option(subcommand, cordon_option_at(i)))
            insert(&list, cordon_option_at(i));
    for (unsigned flag = 0; flag < FLAG_COUNT; flag++)
        if (subcommand->flags & WITH(flag))
            insert(&list, &flag_options[flag]);
    return list;
}

bool opens_section(const struct option_list *list, size_t index)
{
    return index == 0 || !share_a_section(list->items[index - 1], list->items[index]);
}
