/* What policies/secrets.json knows about credentials: the files that hold them, and how keys begin. */
#pragma once

#include "facts/facts.h"

/* For --hide @secrets: the credential files in the workspace that git does not track, before any exception. */
bool credential_files_find(struct arena *arena, const char *workspace, struct locations *found, cordon_error **error);
/* `git add -A` fails on a file that it cannot read, so git inside ignores these, besides the user's own list. */
void credential_files_ignore(struct arena *arena, const char *workspace, const struct locations *hidden,
                             struct git_facts *git);
/* The longest well-known prefix of the secret's value, or "". It is text of the table, never of the value. */
const char *credentials_prefix(struct arena *arena, const struct caller *caller, const struct secret *secret);
