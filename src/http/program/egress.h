/* Where a server's sandbox may connect: a part of what the operator allows, and never the server. */
#pragma once

#include "base/arena.h"

#define EGRESS_ENTRY_LIMIT 256

/* Adds deny rules for every address and name of the server. */
bool egress_name_server(struct arena *arena, struct strings *deny, cordon_error **error);
/* A host, a wildcard, an address or a range, as a client writes it. These add what egress_apply takes. */
bool egress_allow(struct arena *arena, const char *hosts, struct strings *allow, cordon_error **error);
bool egress_deny(struct arena *arena, const char *hosts, struct strings *deny, cordon_error **error);
/* Replaces the client's earlier rules. Here allow wins over deny. It blocks. */
bool egress_apply(cordon_sandbox *sandbox, const struct strings *allow, const struct strings *deny,
                  cordon_error **error);
