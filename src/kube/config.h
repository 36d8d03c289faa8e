/* Which cluster to talk to, and as whom: from kubeconfig files as kubectl reads them, or a pod's own account. */
#pragma once

#include "policy/policy.h"

/* A program that prints credentials. */
struct kube_plugin {
    struct strings command; /* none: there is no plug-in */
    struct strings environment;
    const char *api_version, *install_hint;
    struct strings exposed; /* folders that sandboxes can write, from which it must not run */
    bool needs_terminal;
};

/* Certificates and keys are PEM text. What is absent is NULL. */
struct kube_config {
    const char *origin;    /* for messages: the context, or the pod's service account */
    const char *context;   /* its name; NULL for the pod's account */
    const char *namespace; /* a valid name, so it needs no escaping */
    const char *server;    /* with no slash at its end */
    const char *authority, *server_name, *proxy;
    bool skips_verification;
    const char *certificate, *key, *token, *token_file;
    struct strings impersonation; /* header lines */
    struct kube_plugin plugin;
};

struct kube_choice {
    const struct caller *caller;
    const char *workspace;           /* a kubeconfig in it must have been trusted; may be NULL */
    const char *context, *namespace; /* NULL: as kubectl would choose */
    const struct strings *writable;  /* other folders that commands can write, as the workspace; may be NULL */
    struct memo *login;              /* where clients share a plug-in's answer; may be NULL */
};

static inline struct kube_choice kube_choice_of(const struct policy *policy)
{
    const struct kube_policy *kube = &policy->kube;
    return (struct kube_choice){&policy->caller, kube->workspace, kube->context,
                                kube->namespace, &policy->write,  kube->login};
}

bool kube_config_load(struct arena *arena, const struct kube_choice *choice, struct kube_config *config,
                      cordon_error **error);
