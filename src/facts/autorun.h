/* Files that shells, editors and agents run or load automatically when they enter a folder. */
#pragma once

#include "facts/facts.h"

/* Whether a file or folder of this name is one. Pure. */
bool autorun_is_name(const char *name);
/* Fills facts->autorun with those that exist in the working directory and above it, up to the workspace. */
void autorun_gather(struct arena *arena, const struct policy *policy, struct facts *facts);
