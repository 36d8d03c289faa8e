/* The trust store: for each trusted policy file, a record of its path and its whole text, in cordon's state folder. */
#pragma once

#include "base/caller.h"

/* *text is what was pinned for this path, or NULL. The path's folder has its links followed. */
bool trust_find(struct arena *arena, const struct caller *caller, const char *path, const char **text,
                cordon_error **error);
bool trust_pin(struct arena *arena, const struct caller *caller, const char *path, const char *text,
               cordon_error **error);
/* Gives the command that trusts the file as the error's remedy. */
void trust_hint(struct arena *arena, const char *path, cordon_error **error);
