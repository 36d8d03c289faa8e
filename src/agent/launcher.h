/*
 * An agent on the host, whose commands go to its sandbox through a launcher: a script that runs `cordon exec`. The
 * agent is given no other way to run them, so they fail once the sandbox is gone.
 */
#pragma once

#include "base/arena.h"

struct outside {
    struct strings argv, environment;
    const char *unconfined;
    const char *launcher; /* in cordon's state, which no sandbox shows */
    const char *shared;   /* a temporary folder, which gives the sandbox its name */
    int lock;             /* keeps `cordon gc` from both; set along with launcher */
};

/* Removes its files. */
void outside_release(const struct outside *outside);
