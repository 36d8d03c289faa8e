#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

#define OPTION_WIDTH 32

void print_overview(void)
{
    puts(OVERVIEW "\n\nUsage: cordon COMMAND [OPTIONS]\n\nCommands:");
    for (const struct subcommand *const *each = subcommands; *each; each++)
        printf("  %-9s %s\n", (*each)->name, (*each)->summary);
    puts("\nExamples:\n"
         "  cordon build -- make test\n"
         "  cordon run --allow example.com -- curl https://example.com/\n\n"
         "'cordon COMMAND --help' lists a command's options.");
}

static void print_option(const struct subcommand *subcommand, const cordon_option *option)
{
    int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    width += printf("--%s %s", option->name, option->argument ? option->argument : "");
    if (width >= OPTION_WIDTH) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", OPTION_WIDTH - width, "", describe_option(subcommand, option).line);
}

void print_help(const struct subcommand *subcommand)
{
    printf("cordon %s: %s\n\nUsage:\n%s\nExamples:\n%s", subcommand->name, subcommand->summary, subcommand->usage,
           subcommand->examples);
    struct option_list list = list_options(subcommand);
    for (size_t i = 0; i < list.count; i++) {
        if (opens_section(&list, i))
            printf("\n%s:\n", list.items[i]->section);
        print_option(subcommand, list.items[i]);
    }
    for (size_t i = 0; i < list.count; i++)
        if (strcmp(list.items[i]->name, "policy") == 0 && subcommand != &setup_subcommand &&
            subcommand != &serve_subcommand)
            printf("\nThe default policy is %s, with a trusted cordon.json on top.\n",
                   describe_option(subcommand, list.items[i]).by_default);
    if (subcommand->takes_program)
        puts("\nExit status: " EXIT_STATUSES);
}
