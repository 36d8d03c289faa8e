/*
 * A configuration records what the caller chose: a policy, the SANDBOX_* variables, and options. It is merged into
 * a policy for each run, because paths and trust depend on that run's workspace.
 */
#pragma once

#include "base/log.h"
#include "policy/policy.h"

/* What one call adds to the configuration. Any text may be NULL. */
struct call_choices {
    const char *workspace;
    const char *directory;
    const char *policy;
    const char *user;
    bool is_build;
    const struct mirrors *mirrors; /* in place of the saved ones */
    struct strings env;            /* "NAME=VALUE" */
    bool is_stand_in;              /* no command of the caller's will run in this workspace */
};

/* What a server's sandbox has in place of a workspace. With neither image nor home, it gives the operator's ceiling. */
struct served_choices {
    const char *empty_folder; /* stands in for the workspace, and is not shown */
    const char *image;        /* with a writable root, in place of the policy's image */
    const char *home;         /* a folder to show at GUEST_HOME */
    const char *boot_id;      /* a line to show in place of the kernel's, or NULL */
    const char *hidden[2];    /* normal paths, or NULL */
};

/* The caller as it was set, with this process's environment and directory for what was not. */
struct caller config_caller(const cordon_config *config, struct arena *arena);
void config_copy_caller(cordon_config *to, const cordon_config *from);
/* Makes hints name the sandbox, or say that their flags belong to cordon start. The name is not copied. */
void config_mark_named(cordon_config *config, const char *name);
/* Makes workspace-write the default policy of every call. */
void config_mark_build(cordon_config *config);
/* The text is not copied. */
void config_mark_served(cordon_config *config, struct served_choices choices);
/* As cordon_config_set, but the value ranks below all that is set already, and above policy files. */
bool config_set_beneath(cordon_config *config, const char *option, const char *value, cordon_error **error);
const struct log *config_log(const cordon_config *config);
uint16_t config_proxy_port(const cordon_config *config);
/* Finds the workspace, reads the files, checks trust and merges. Safe from many threads on one configuration. */
bool config_resolve(const cordon_config *config, const struct call_choices *call, struct arena *arena,
                    struct policy *policy, cordon_error **error);

static inline void config_release(cordon_config **config)
{
    cordon_config_free(*config);
}

#define auto_config __attribute__((cleanup(config_release)))
