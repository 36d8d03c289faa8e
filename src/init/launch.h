/* Starting one program. */
#pragma once

#include "init/user.h"

#include <sys/types.h>

struct launch {
    const struct strings *argv;
    const struct strings *env;
    const struct user *user; /* NULL keeps cordon-init's */
    int directory;
    mode_t umask;
    const int *stdio;
    bool is_on_terminal; /* stdio becomes its controlling terminal */
    bool is_supervised;
    uint32_t file_limit; /* the soft RLIMIT_NOFILE, as far as the hard one allows; 0 keeps cordon-init's */
};

/* The program leads a session of its own, with default signal handling. Returns the errno of exec, or 0. */
int launch_program(const struct launch *launch, pid_t *pid);
