/* Tokens and certificates, from the configuration, a token file or an exec plug-in. */
#pragma once

#include "kube/types.h"

/* Makes kube->credentials current. A token file is read each time, and a plug-in runs when its last answer expires. */
bool kube_credentials_renew(struct kube *kube, cordon_error **error);
/* Replaces them. Each text may be NULL. */
bool kube_credentials_set(struct kube_credentials *credentials, const char *token, const char *certificate,
                          const char *key, cordon_error **error);
void kube_credentials_free(struct kube_credentials *credentials);
