/* Readers of git's files. cordon never runs git: it would obey the workspace, and costs more than a whole start. */
#pragma once

#include "base/buffer.h"
#include "facts/facts.h"

#define GIT_FILE_LIMIT ((size_t)1 << 20)
#define GIT_INCLUDE_DEPTH_LIMIT 10
#define GIT_FILTER_LIMIT 256
#define GIT_SHA1_SIZE 20
#define GIT_SHA256_SIZE 32
#define GIT_ID_SIZE (2 * GIT_SHA256_SIZE + 1) /* as text */

struct git_setting {
    const char *section;    /* lower case */
    const char *subsection; /* or NULL */
    const char *key;        /* lower case */
    const char *value;      /* NULL for a bare key */
    size_t start, end;      /* in the parsed text: from the key to past the end of its last line */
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
bool git_setting_is_true(const struct git_setting *setting);
/* The path that a setting's value means: without ":(optional)", and with "~", "~user" and "%(prefix)" expanded. */
const char *git_expand_path(struct arena *arena, const struct caller *caller, const char *path);

/* How a setting of the user's reaches the command. */
enum git_kind {
    GIT_LEFT_OUT,
    GIT_PLAIN,
    GIT_COMMAND, /* a filter, merge driver or the like */
    GIT_FILE,    /* names a file, which is copied */
    GIT_FOLDER,  /* names a folder, which --read can show */
};

enum git_kind git_setting_kind(const struct git_setting *setting);
/* The value itself, or a command that fails and says why if the value may hold a credential. */
const char *git_carried_value(struct arena *arena, const struct caller *caller, const struct git_setting *setting);
/* Makes every filter required. Otherwise git stores the raw bytes when the filter's program is missing. */
void git_require_filters(struct arena *arena, const struct git_settings *all, struct git_settings *carried);

/* The settings in the caller's environment, and the variables that give such settings to git. */
struct git_settings git_variable_settings(struct arena *arena, const struct caller *caller);
struct strings git_settings_as_variables(struct arena *arena, const struct git_settings *settings);

/* For git's binary files. git_open follows no link at the end, and never blocks. */
int git_open(int folder, const char *name);
uint64_t git_big_endian(const unsigned char *bytes, size_t size);
void git_format_id(char text[GIT_ID_SIZE], const unsigned char *id, size_t size);
/* Appends the object ids in one file of a reftable stack, a line each. */
void git_reftable_ids(const char *bytes, size_t length, struct buffer *ids);
/* Whether the repository that git would find from this folder names its objects by SHA-256. */
bool git_uses_sha256(struct arena *arena, const char *folder);

/* The system's and the user's config files, in the order that git reads them. */
struct strings git_user_files(struct arena *arena, const struct caller *caller);
/* The ignore file that core.excludesFile names for the workspace, or else the default one. */
const char *git_excludes_file(struct arena *arena, const struct policy *policy);
/* Fills in what comes from the user's settings. */
void git_gather_user(struct arena *arena, const struct policy *policy, struct facts *facts);
/* Fills git.alternates and git.unproven_stores. */
void git_gather_alternates(struct arena *arena, const struct policy *policy, struct facts *facts);
/* Fills git.tracked. */
void git_gather_tracked(struct arena *arena, const struct policy *policy, struct facts *facts);
/* Fills git.controls. */
bool git_gather_controls(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error);

/* Whether the checkout of this worktree's git folder lies in a --private folder, so that the host never runs git in it.
 */
bool git_worktree_is_private(struct arena *arena, const struct policy *policy, const char *folder);

/* Where the checkout's .git leads, or NULL. */
const char *git_named_folder(struct arena *arena, const char *checkout);
/* Follows a one-line file such as .git or commondir, whose path comes after prefix. NULL if it leads nowhere. */
const char *git_read_pointer(struct arena *arena, const char *folder, const char *name, const char *prefix);
