/*
 * A coding agent in a named sandbox. Its profile becomes options beneath the caller's own, so the sandbox is an
 * ordinary one, which every command on named sandboxes can reach.
 */
#pragma once

#include "agent/launcher.h"
#include "agent/profile.h"
#include "keeper/names.h"
#include "policy/config.h"

struct cordon_agent {
    struct arena arena;
    cordon_config *config; /* the caller's, with the profile's options beneath */
    struct policy policy;  /* from the caller's options alone */
    struct profile profile;
    struct strings argv; /* the program, and the profile's arguments */
    bool has_key;

    char name[NAME_LIMIT + 1]; /* of its sandbox */
    int tie;                   /* the sandbox ends when this is closed; -1 while there is none */
    cordon_sandbox *sandbox;
    struct outside outside; /* empty for an agent in the sandbox */
};

/* Reads the profile, and applies none of it. */
cordon_agent *agent_load(const char *profile, const cordon_config *config, cordon_error **error);

/* providers.c: turns the caller's keys into secrets, and allows the hosts of the caller's base URLs. */
bool providers_apply(cordon_agent *agent, cordon_error **error);
/* offers.c: copies the user's instructions and settings to the home. A file that fails is a warning. */
bool offers_apply(const cordon_agent *agent, cordon_error **error);
