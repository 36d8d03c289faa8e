/* Finds programs to run on the host, such that nothing that a sandbox's command can write has a say in what runs. */
#pragma once

#include "policy/policy.h"

/* The workspace and what --write names, with links followed. A caller may add more. */
struct strings host_exposed_folders(struct arena *arena, const struct policy *policy);
/* Whether an absolute path, or any link on the way to it, lies in one of the folders. */
bool host_path_is_exposed(struct arena *arena, const struct strings *exposed, const char *path);
/* Whether an argument or a variable's value names something in one of the folders. */
bool host_text_is_exposed(struct arena *arena, const struct strings *exposed, const char *text);
/* name is an absolute path, or is looked up in the caller's PATH. NULL if no such program is out of reach. */
const char *host_program_find(struct arena *arena, const struct caller *caller, const struct strings *exposed,
                              const char *name);
/* The caller's PATH, without relative and exposed folders. */
const char *host_search_path(struct arena *arena, const struct caller *caller, const struct strings *exposed);
/* The caller's, less the exposed folders of PATH, and any other variable that names one, as PYTHONPATH may. */
struct strings host_program_environment(struct arena *arena, const struct caller *caller,
                                        const struct strings *exposed);
