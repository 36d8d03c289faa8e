/* What cordon knows of one coding agent: an entry of policies/agents.json, or a file of the user's. Plain data. */
#pragma once

#include "base/caller.h"

/* A service that answers the agent's prompts. In the arguments, "{key}" is the key's variable and "{url}" the URL. */
struct provider {
    struct strings keys, url_variables;
    const char *url;
    struct strings with_key;
    struct strings with_url; /* for a URL of the caller's, with no key */
};

/* A file or folder of the user's that is copied to the agent's home. */
struct offer {
    struct strings from;    /* the first whose variable is set counts */
    const char *to;         /* relative to the home */
    struct strings endings; /* of the files to take from a folder */
    struct strings keep;    /* the settings to take from a file; empty takes it whole */
};

#define OUTSIDE_SHELL_PREFIX "shell_prefix"
#define OUTSIDE_EXEC_SERVER "exec_server"

struct profile {
    const char *name, *title, *program;
    const char *file;    /* NULL for a built-in one */
    const char *install; /* a command to suggest, or NULL */
    const char *wheel;   /* the program's path in site-packages, or NULL */
    const char *outside; /* how it sends its commands from the host to a sandbox, or NULL */
    struct strings places, markers, config_folders, read, private_paths;
    struct strings hosts, env, pass_env, arguments, subscription_prefixes;
    struct strings unsandboxed_arguments, unsandboxed_env;
    struct LIST_OF(struct provider) providers;
    struct LIST_OF(struct offer) offers;
    uint16_t login_port; /* or 0 */
};

/* A file of the user's wins over a built-in profile. It is refused if workspace (or NULL) has a say in it. */
bool profile_load(struct arena *arena, const struct caller *caller, const char *workspace, const char *name,
                  struct profile *profile, cordon_error **error);
/* The built-in names, and then the user's in order. */
bool profile_names(struct arena *arena, const struct caller *caller, struct strings *names, cordon_error **error);
/* Expands a leading "~" or "$NAME". NULL if that is unknown, or the path is not absolute. */
const char *profile_path(struct arena *arena, const struct caller *caller, const char *text);
