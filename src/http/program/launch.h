/* The part of starting a guest's command that waits for the sandbox, and so runs in a job. */
#pragma once

#include "cordon.h"

struct launched {
    bool has_started; /* if not, the exec's result says why */
    uint32_t pid;     /* inside */
    int exec_errno;
};

/*
 * cordon_sandbox_exec, except that "~" and a relative directory start at the user's home, as they do for files. So does
 * a command with no directory, if that home exists.
 */
cordon_exec *launch_command(cordon_sandbox *sandbox, cordon_request *request, struct launched *launched,
                            cordon_error **error);
