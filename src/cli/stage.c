#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *colour_of(const char *line, bool *in_heading)
{
    if (strncmp(line, "diff --git ", 11) == 0)
        *in_heading = true;
    else if (line[0] == '@')
        *in_heading = false;
    if (*in_heading)
        return "1";
    return line[0] == '@' ? "36" : line[0] == '+' ? "32" : line[0] == '-' ? "31" : NULL;
}

/* A command wrote these lines, so their control characters are shown and not obeyed. */
static void print_for_terminal(const char *patch, size_t length)
{
    const char *no_colour = getenv("NO_COLOR");
    bool in_heading = false;
    for (size_t at = 0; at < length; at++) {
        const char *colour = no_colour && *no_colour ? NULL : colour_of(patch + at, &in_heading);
        if (colour)
            printf("\033[%sm", colour);
        for (; at < length && patch[at] != '\n'; at++) {
            unsigned char byte = (unsigned char)patch[at];
            if (byte == 0xc2 && ((unsigned char)patch[at + 1] & 0xe0) == 0x80)
                printf("\\u%04x", (unsigned char)patch[++at]);
            else if ((byte < ' ' && byte != '\t') || byte == 127)
                printf("^%c", byte ^ 64);
            else
                putchar(byte);
        }
        puts(colour ? "\033[m" : "");
    }
}

static const char *const *chosen_paths(const struct invocation *invocation)
{
    return invocation->operand_count > 1 ? (const char *const *)invocation->operands + 1 : NULL;
}

static cordon_review_flags review_flags(const struct invocation *invocation)
{
    return invocation->flags[FLAG_SKIP_IGNORED] ? CORDON_REVIEW_SKIP_IGNORED : 0;
}

static int diff_main(struct invocation *invocation)
{
    if (invocation->operand_count < 1)
        return refuse_usage(invocation, "name a stage: cordon diff STAGE [PATH...]");
    if (invocation->flags[FLAG_JSON] && invocation->flags[FLAG_STAT])
        return refuse_usage(invocation, "choose --stat or --json, not both");
    cordon_diff_format format = invocation->flags[FLAG_JSON]   ? CORDON_DIFF_JSON
                                : invocation->flags[FLAG_STAT] ? CORDON_DIFF_STAT
                                                               : CORDON_DIFF_PATCH;
    cordon_error *error = NULL;
    size_t length = 0;
    /* Naming a path is the way to look into a folded folder. */
    bool folds = format == CORDON_DIFF_STAT && invocation->operand_count == 1 && isatty(STDOUT_FILENO);
    cordon_review_flags flags = review_flags(invocation) | (folds ? CORDON_REVIEW_FOLD_IGNORED : 0);
    char *text = cordon_stage_diff_with(invocation->config, invocation->operands[0], format, chosen_paths(invocation),
                                        flags, &length, &error);
    if (!text)
        return refuse(invocation, error);
    if (format == CORDON_DIFF_PATCH && isatty(STDOUT_FILENO))
        print_for_terminal(text, length);
    else
        fwrite(text, 1, length, stdout);
    free(text);
    return 0;
}

static int apply_main(struct invocation *invocation)
{
    if (invocation->operand_count < 1)
        return refuse_usage(invocation, "name a stage: cordon apply STAGE [PATH...]");
    cordon_error *error = NULL;
    return cordon_stage_apply_with(invocation->config, invocation->operands[0], chosen_paths(invocation),
                                   review_flags(invocation), &error)
               ? 0
               : refuse(invocation, error);
}

static int discard_main(struct invocation *invocation)
{
    if (invocation->operand_count != 1)
        return refuse_usage(invocation, "name one stage: cordon discard STAGE");
    cordon_error *error = NULL;
    return cordon_stage_discard(invocation->config, invocation->operands[0], &error) ? 0 : refuse(invocation, error);
}

static int stages_main(struct invocation *invocation)
{
    if (invocation->operand_count)
        return refuse_usage(invocation, "cordon stages takes no operand");
    cordon_error *error = NULL;
    bool as_json = invocation->flags[FLAG_JSON] != NULL;
    char *text = invocation->flags[FLAG_ALL] ? cordon_stage_list_all(invocation->config, as_json, &error)
                                             : cordon_stage_list(invocation->config, as_json, &error);
    if (!text)
        return refuse(invocation, error);
    fputs(text, stdout);
    free(text);
    return 0;
}

const struct subcommand diff_subcommand = {
    .name = "diff",
    .summary = "show the changes that wait in a stage, as a patch",
    .usage = "  cordon diff STAGE [PATH...] [--stat | --json] [--skip-ignored]\n",
    .examples = "  cordon run --stage fix -- make format\n  cordon diff fix\n  cordon diff fix src --skip-ignored\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON) | WITH(FLAG_STAT) | WITH(FLAG_SKIP_IGNORED),
    .takes_policy = true,
    .main = diff_main,
};

const struct subcommand apply_subcommand = {
    .name = "apply",
    .summary = "carry a stage's changes into the workspace, all or by path",
    .usage = "  cordon apply STAGE [PATH...] [--skip-ignored]\n",
    .examples = "  cordon apply fix\n  cordon apply fix src/main.c docs\n",
    .flags = WITH_COMMON | WITH(FLAG_SKIP_IGNORED),
    .takes_policy = true,
    .main = apply_main,
};

const struct subcommand discard_subcommand = {
    .name = "discard",
    .summary = "drop a stage and its changes",
    .usage = "  cordon discard STAGE\n  cordon discard ID\n",
    .examples = "  cordon discard fix\n",
    .flags = WITH_COMMON,
    .takes_policy = true,
    .main = discard_main,
};

const struct subcommand stages_subcommand = {
    .name = "stages",
    .summary = "list the workspace's stages",
    .usage = "  cordon stages [--all] [--json]\n",
    .examples = "  cordon stages\n  cordon stages --all\n",
    .flags = WITH_COMMON | WITH(FLAG_ALL) | WITH(FLAG_JSON),
    .takes_policy = true,
    .main = stages_main,
};
