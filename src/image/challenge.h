/* A registry's WWW-Authenticate field. Pure. */
#pragma once

#include "base/arena.h"

enum challenge_scheme {
    CHALLENGE_UNKNOWN,
    CHALLENGE_BASIC,
    CHALLENGE_BEARER,
};

struct challenge {
    enum challenge_scheme scheme;
    const char *realm, *service, *scope; /* of a Bearer challenge, which always has a realm; else NULL */
};

/* The field may list several challenges. Bearer is preferred to Basic. */
struct challenge challenge_parse(struct arena *arena, const char *field);
