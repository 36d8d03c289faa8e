/* Readers of git's files. cordon never runs git: it would obey the workspace, and costs more than a whole start. */
#pragma once

#include "facts/facts.h"

#define GIT_FILE_LIMIT ((size_t)1 << 20)
#define GIT_INCLUDE_DEPTH_LIMIT 10

struct git_setting {
    const char *section;    /* lower case */
    const char *subsection; /* or NULL */
    const char *key;        /* lower case */
    const char *value;      /* NULL for a bare key */
};

struct git_settings LIST_OF(struct git_setting);

/* Appends the settings up to the first line that git would reject. Pure. */
void git_config_parse(struct arena *arena, const char *text, size_t length, struct git_settings *settings);
/* A file that is missing has no settings. False, with errno, when there is one that cannot be read. */
bool git_config_read(struct arena *arena, const char *path, struct git_settings *settings);
/* Text that git parses back into these settings. Pure. */
const char *git_config_format(struct arena *arena, const struct git_settings *settings);
/* Whether the setting is section.key, in any subsection, and has a value that is not empty. */
bool git_setting_is(const struct git_setting *setting, const char *section, const char *key);
bool git_setting_is_include(const struct git_setting *setting);
/* Expands a leading "~/". */
const char *git_expand_home(struct arena *arena, const struct caller *caller, const char *path);

/* The user's own config files, in the order that git reads them. */
struct strings git_user_files(struct arena *arena, const struct caller *caller);
/* Fills git.settings and git.ignores. */
void git_gather_user(struct arena *arena, const struct policy *policy, struct facts *facts);
/* Fills git.alternates and git.unproven_stores. */
void git_gather_alternates(struct arena *arena, const struct policy *policy, struct facts *facts);
/* Fills git.tracked. */
void git_gather_tracked(struct arena *arena, const struct policy *policy, struct facts *facts);
/* Fills git.controls. */
bool git_gather_controls(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error);

/* Follows a one-line file such as .git or commondir, whose path comes after prefix. NULL if it leads nowhere. */
const char *git_read_pointer(struct arena *arena, const char *folder, const char *name, const char *prefix);
