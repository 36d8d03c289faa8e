/* Child processes, started without copying the host program's memory or running its fork handlers. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

#define PROCESS_FD_LIMIT 8

struct process {
    pid_t pid;
    int pidfd; /* readable once the process has ended; -1 when there is none */
};

#define NO_PROCESS ((struct process){.pidfd = -1})

/*
 * Starts argv[0], an absolute path, in a session of its own with default signal handling. It gets fds[i] as its
 * descriptor i, /dev/null where that is -1, and no other descriptor. env may be NULL for an empty environment.
 */
bool process_start(struct process *process, const char *const *argv, const char *const *env, const int *fds,
                   size_t fd_count, cordon_error **error);
/* The same for a program that is not cordon's own, which gets the limit on open files that cordon's caller had. */
bool process_start_external(struct process *process, const char *const *argv, const char *const *env, const int *fds,
                            size_t fd_count, cordon_error **error);
/*
 * Waits until the deadline, then kills the process, and reaps it. Returns its exit code, or -1 if it was killed or
 * the host program reaped it first. Does nothing when there is no process.
 */
int process_finish(struct process *process, int64_t deadline);
