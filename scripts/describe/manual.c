#include "scripts/describe/describe.h"

/* The zero-width character keeps a line that starts with a dot from being a request. */
static void print_roff(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    print_escaped(text, (const char *const[]){"\\\\e", "-\\-", "'\\(aq", "~\\(ti", "`\\(ga", NULL});
    fputs(after, stdout);
}

static void print_top_page(void)
{
    puts(".TH CORDON 1 \"\" \"cordon " CORDON_VERSION "\"\n.SH NAME\ncordon \\- run a command in a sandbox\n"
         ".SH SYNOPSIS\n.B cordon\nCOMMAND [OPTIONS]\n.SH DESCRIPTION\n" OVERVIEW "\n.SH COMMANDS");
    for (const struct subcommand *const *each = subcommands; *each; each++) {
        printf(".TP\n.BR cordon\\-%s (1)\n", (*each)->name);
        print_roff("", (*each)->summary, "\n");
    }
    puts(".SH FILES\n.TP\n.I cordon.json\nat the top of the workspace: its policy, once trusted\n"
         ".TP\n.I \\(ti/.config/cordon/config.json\nyour groups of hosts, and what cordon setup found\n"
         ".TP\n.I \\(ti/.local/state/cordon\nstages, trust records and live runs\n"
         ".SH SEE ALSO\nThe whole manual is in share/doc/cordon, under the prefix that cordon is installed in.");
}

void print_manual(const struct subcommand *subcommand)
{
    if (!subcommand) {
        print_top_page();
        return;
    }
    printf(".TH CORDON\\-%s 1 \"\" \"cordon " CORDON_VERSION "\"\n.SH NAME\ncordon\\-%s \\- ", subcommand->name,
           subcommand->name);
    print_roff("", subcommand->summary, "\n");
    print_roff(".SH SYNOPSIS\n.nf\n", subcommand->usage, ".fi\n.SH OPTIONS\n");
    struct option_list list = list_options(subcommand);
    for (size_t i = 0; i < list.count; i++) {
        const cordon_option *option = list.items[i];
        if (opens_section(&list, i))
            printf(".SS %s\n", option->section);
        puts(".TP");
        if (option->letter)
            printf("\\fB\\-%c\\fR, ", option->letter);
        print_roff("\\fB\\-\\-", option->name, "\\fR");
        if (option->argument)
            print_roff(" \\fI", option->argument, "\\fR");
        print_roff("\n", describe_option(subcommand, option).line, "\n");
    }
    if (subcommand->takes_program)
        print_roff(".SH EXIT STATUS\n", EXIT_STATUSES, "\n");
    print_roff(".SH EXAMPLES\n.nf\n", subcommand->examples, ".fi\n.SH SEE ALSO\n.BR cordon (1)\n");
}
