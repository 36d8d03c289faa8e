#include "scripts/describe/describe.h"

#include <ctype.h>
#include <string.h>

static bool takes_path(const cordon_option *option)
{
    return strstr(option->argument, "FILE") || strstr(option->argument, "DIR") || strstr(option->argument, "PATH");
}

/* The words that it takes, with a bar between them; or NULL. */
static const char *choices_of(const cordon_option *option)
{
    if (strcmp(option->name, "policy") == 0)
        return "readonly|workspace-write|container|full-access|plugin";
    return islower((unsigned char)option->argument[0]) ? option->argument : NULL;
}

static void print_choices(const char *before, const cordon_option *option, const char *after)
{
    fputs(before, stdout);
    print_escaped(choices_of(option), (const char *const[]){"| ", NULL});
    fputs(after, stdout);
}

static void print_bash_case(const struct subcommand *subcommand)
{
    struct option_list list = list_options(subcommand);
    printf("    %s)\n        case $3 in\n", subcommand->name);
    for (size_t i = 0; i < list.count; i++) {
        if (!list.items[i]->argument || !choices_of(list.items[i]))
            continue;
        printf("        --%s)", list.items[i]->name);
        print_choices(" words='", list.items[i], "' ;;\n");
    }
    fputs("        *) [[ $2 != -* ]] || words='", stdout);
    for (size_t i = 0; i < list.count; i++)
        printf(" --%s", list.items[i]->name);
    puts("' ;;\n        esac\n        ;;");
}

void print_bash(void)
{
    fputs(
        "_cordon() {\n    local words=\n"
        "    if [[ $3 == -- ]]; then\n        mapfile -t COMPREPLY < <(compgen -c -- \"$2\")\n        return\n    fi\n"
        "    [[ \" ${COMP_WORDS[*]:0:COMP_CWORD} \" != *' -- '* ]] || return\n"
        "    ((COMP_CWORD > 1)) || words='",
        stdout);
    for (const struct subcommand *const *each = subcommands; *each; each++)
        printf(" %s", (*each)->name);
    puts("'\n    ((COMP_CWORD == 1)) || case ${COMP_WORDS[1]} in");
    for (const struct subcommand *const *each = subcommands; *each; each++)
        print_bash_case(*each);
    puts("    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
         "complete -o default -F _cordon cordon");
}

static void print_zsh_text(const char *text)
{
    print_escaped(text, (const char *const[]){"''\\''", "[\\[", "]\\]", ":\\:", NULL});
}

static void print_zsh_option(const struct subcommand *subcommand, const cordon_option *option)
{
    printf(" \\\n        '*--%s%s[", option->name, option->argument ? "=" : "");
    print_zsh_text(describe_option(subcommand, option).line);
    putchar(']');
    if (option->argument && takes_path(option) && choices_of(option))
        print_choices(":value:{compadd ", option, "; _files}");
    else if (option->argument && choices_of(option))
        print_choices(":value:(", option, ")");
    else if (option->argument)
        fputs(takes_path(option) ? ":path:_files" : ":value: ", stdout);
    putchar('\'');
}

void print_zsh(void)
{
    puts("#compdef cordon\nif ((CURRENT == 2)); then\n    local -a names=(");
    for (const struct subcommand *const *each = subcommands; *each; each++) {
        printf("        '%s:", (*each)->name);
        print_zsh_text((*each)->summary);
        puts("'");
    }
    puts("    )\n    _describe command names\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
    for (const struct subcommand *const *each = subcommands; *each; each++) {
        struct option_list list = list_options(*each);
        printf("%s)\n    _arguments -S", (*each)->name);
        for (size_t i = 0; i < list.count; i++)
            print_zsh_option(*each, list.items[i]);
        printf(" \\\n        '%s'\n    ;;\n", (*each)->takes_program ? "*::program:_normal" : "*:file:_files");
    }
    puts("esac");
}

static void print_fish_description(const char *text)
{
    fputs(" -d '", stdout);
    print_escaped(text, (const char *const[]){"'\\'", "\\\\\\", NULL});
    puts("'");
}

void print_fish(void)
{
    puts("function __cordon_uses\n    set -l words (commandline -opc)\n"
         "    test \"$words[2]\" = $argv[1]; and not contains -- -- $words\nend");
    for (const struct subcommand *const *each = subcommands; *each; each++) {
        printf("complete -c cordon -f -n __fish_use_subcommand -a %s", (*each)->name);
        print_fish_description((*each)->summary);
        struct option_list list = list_options(*each);
        for (size_t i = 0; i < list.count; i++) {
            const cordon_option *option = list.items[i];
            printf("complete -c cordon -n '__cordon_uses %s' -l %s", (*each)->name, option->name);
            if (option->letter)
                printf(" -s %c", option->letter);
            if (option->argument)
                fputs(takes_path(option) ? " -r" : " -x", stdout);
            if (option->argument && choices_of(option))
                print_choices(" -a '", option, "'");
            print_fish_description(describe_option(*each, option).line);
        }
    }
}
