#include "scripts/describe/describe.h"

#include "base/text.h"
#include "policy/environment.h"
#include "policy/options.h"

static const char introduction[] =
    "# Options\n\n"
    "<!-- `make docs` writes this page from the option tables. Do not edit it. -->\n\n"
    "`cordon COMMAND --help` lists the options of one command, with its defaults. This page lists them all.\n\n"
    "- A flag overrides a variable, and a variable overrides a key of a [policy file](policies.md).\n"
    "- A variable that ends in `_SECS` or `_MB` takes a bare number. `SANDBOX_AUTO_PULL` is true for `missing` and "
    "false\n"
    "  for `never`. `SANDBOX_EXTRA_DOMAINS` has commas between rules. An empty variable counts as unset.\n"
    "- Spell a long flag in full. Its value follows a space or `=`.\n"
    "- A key such as `limits.memory` is written `{\"limits\": {\"memory\": \"1G\"}}`.\n"
    "- The defaults are those of each command's default policy. `cordon explain` prints what holds for yours.\n"
    "- A command that a row does not name refuses the flag, or accepts it to no effect.\n";

/* Most options of a policy are for these. */
static const struct subcommand *const usual[] = {
    &run_subcommand,   &build_subcommand, &shell_subcommand, &agent_subcommand, &start_subcommand, &explain_subcommand,
    &setup_subcommand, &learn_subcommand, &mcp_subcommand,   &serve_subcommand, &wasm_subcommand};

/* The sections of --help. */
static const char *const sections[] = {"Policy",  "Files",   "Network", "Environment", "Limits",
                                       "Backend", "Command", "Output",  "Program",     "Server"};

static bool is_usual(const struct subcommand *subcommand)
{
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (usual[i] == subcommand)
            return true;
    return false;
}

static bool is_listed(const struct subcommand *subcommand, const cordon_option *option)
{
    struct option_list list = list_options(subcommand);
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i] == option)
            return true;
    return false;
}

static void print_text(const char *text)
{
    print_escaped(text, (const char *const[]){"|\\|", "*\\*", "[\\[", NULL});
}

static void print_code_cell(const char *text)
{
    if (text)
        printf(" `%s`", text);
    fputs(" |", stdout);
}

/* Prints the name of each subcommand whose bit is set. */
static void print_names(const char *before, uint64_t set)
{
    for (size_t i = 0; subcommands[i]; i++) {
        if (set >> i & 1) {
            printf("%s`%s`", before, subcommands[i]->name);
            before = ", ";
        }
    }
}

static void print_commands(const cordon_option *option)
{
    uint64_t listing = 0;
    uint64_t group = 0;
    uint64_t all = 0;
    for (size_t i = 0; subcommands[i]; i++) {
        listing |= (uint64_t)is_listed(subcommands[i], option) << i;
        group |= (uint64_t)is_usual(subcommands[i]) << i;
        all |= (uint64_t)1 << i;
    }
    if (__builtin_popcountll(all & ~listing) < 3) {
        fputs(" all", stdout);
        print_names(" except ", all & ~listing);
    } else if (__builtin_popcountll(group & ~listing) < 5) {
        fputs(" policy commands", stdout);
        print_names(" except ", group & ~listing);
        print_names("; also ", listing & ~group);
    } else {
        print_names(" ", listing);
    }
}

/* The table's default, then each other one with the subcommands that have it. */
static void print_defaults(const cordon_option *option)
{
    struct option_text common = describe_option(NULL, option);
    bool has_printed = common.by_default[0];
    uint64_t done = 0;
    printf("%s%s", has_printed ? " " : "", common.by_default);
    for (size_t i = 0; subcommands[i]; i++) {
        struct option_text own = describe_option(option->name ? subcommands[i] : NULL, option);
        uint64_t sharing = 0;
        for (size_t j = i; subcommands[j] && !text_equal(own.by_default, common.by_default); j++)
            if (is_listed(subcommands[j], option) &&
                text_equal(describe_option(subcommands[j], option).by_default, own.by_default))
                sharing |= (uint64_t)1 << j;
        if (!(sharing & ~done))
            continue;
        print_names(has_printed ? "; for " : " for ", sharing);
        printf(": %s", own.by_default);
        has_printed = true;
        done |= sharing;
    }
}

static const char *variable_of(const cordon_option *option)
{
    const struct variable *variable = NULL;
    for (size_t i = 0; option->name && (variable = environment_variable_at(i)); i++)
        if (variable->option && text_equal(variable->option, option->name))
            break;
    return variable ? variable->name : NULL;
}

static void print_row(const cordon_option *option, bool has_key_columns, const char *key)
{
    fputs("|", stdout);
    if (option->letter)
        printf(" `-%c`,", option->letter);
    if (option->name) {
        printf(" `--%s%s", option->name, option->argument ? " " : "");
        print_escaped(option->argument ? option->argument : "", (const char *const[]){"|\\|", NULL});
        putchar('`');
    }
    fputs(" | ", stdout);
    print_text(describe_option(NULL, option).summary);
    fputs(" |", stdout);
    print_defaults(option);
    fputs(" |", stdout);
    if (has_key_columns) {
        print_code_cell(key);
        print_code_cell(variable_of(option));
    }
    if (option->name)
        print_commands(option);
    puts(" |");
}

static bool is_in(const cordon_option *option, const char *section)
{
    return option->section && text_equal(option->section, section);
}

static void print_section(const char *section)
{
    bool has_keys = false;
    for (size_t i = 0; option_at(i); i++)
        has_keys |= is_in(&option_at(i)->flag, section);
    printf("\n## %s\n\n| flag | meaning | default |%s commands |\n| --- | --- | --- |%s --- |\n", section,
           has_keys ? " policy key | variable |" : "", has_keys ? " --- | --- |" : "");
    for (size_t i = 0; option_at(i); i++)
        if (is_in(&option_at(i)->flag, section))
            print_row(&option_at(i)->flag, has_keys, option_at(i)->key);
    for (size_t i = 0; cordon_serve_option_at(i); i++)
        if (is_in(cordon_serve_option_at(i), section))
            print_row(cordon_serve_option_at(i), has_keys, NULL);
    for (size_t i = 0; i < FLAG_COUNT; i++)
        if (is_in(&flag_options[i], section))
            print_row(&flag_options[i], has_keys, NULL);
}

void print_options_page(void)
{
    uint64_t group = 0;
    for (size_t i = 0; subcommands[i]; i++)
        group |= (uint64_t)is_usual(subcommands[i]) << i;
    fputs(introduction, stdout);
    print_names("- The policy commands are ", group);
    puts(".");
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        print_section(sections[i]);

    puts("\n## Variables with no flag\n\n| variable | meaning | default |\n| --- | --- | --- |");
    const struct variable *variable = NULL;
    for (size_t i = 0; (variable = environment_variable_at(i)); i++) {
        if (variable->option)
            continue;
        struct option_text text = describe_option(NULL, &(cordon_option){.help = variable->help});
        printf("| `%s` | %s | %s |\n", variable->name, text.summary, text.by_default);
    }
}
