/* What cordon-proxy needs from the caller's side: the values of secrets, and the certificates that the caller trusts.
 */
#pragma once

#include "network/secrets.h"

#define TRUST_LIMIT ((size_t)8 << 20)

/* Whether every secret has a usable value, and every extra CA file a certificate. */
bool network_settings_check(const struct policy *policy, cordon_error **error);
/* Sends PROXY_CONFIGURE, and wipes the copies of secrets that this took. */
bool network_settings_send(int socket, const struct plan *plan, const struct secret_supplies *supplies,
                           int64_t deadline, cordon_error **error);
/* Appends the caller's roots and the extra CAs, as PEM. */
bool network_settings_roots(const struct policy *policy, struct buffer *roots, cordon_error **error);
