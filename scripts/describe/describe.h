/*
 * Prints the manual pages, the completions, the policy schema and docs/options.md, from the tables that cordon itself
 * runs on.
 */
#pragma once

#include "cli/cli.h"

#include <stdio.h>

/* For NULL, the page of cordon itself. */
void print_manual(const struct subcommand *subcommand);
void print_bash(void);
void print_zsh(void);
void print_fish(void);
void print_options_page(void);
bool print_schema(void);

/* replacements is a NULL-terminated list: each is a character, and then what stands for it. */
void print_escaped(const char *text, const char *const *replacements);
