/* What a setting in git's config can make the host do. Pure. */
#pragma once

#include "facts/git.h"

/* It names a program, or another config file. */
bool git_setting_runs_a_program(const struct git_setting *setting);
/* Everyday work writes it, and it neither runs anything nor sends anything elsewhere. */
bool git_setting_is_harmless(const struct git_setting *setting);
