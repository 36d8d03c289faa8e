/* Points an image's apt sources at the host's mirrors. Pure. */
#pragma once

#include "policy/policy.h"

/*
 * Both texts are in either of apt's formats. Each address that the policy denies gives way to an allowed one of the
 * host's that has the same suite, or else the same last folder. NULL if nothing changes.
 */
const char *apt_sources_redirect(struct arena *arena, const struct network_policy *network, const char *of_image,
                                 const char *of_host);
