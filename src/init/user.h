/*
 * Users in a sandbox with root inside. There cordon-init is uid 0, and takes on a user's credentials for whatever it
 * does in that user's name.
 */
#pragma once

#include "base/arena.h"

#include <linux/capability.h>
#include <sys/types.h>

/* All that root inside has. */
#define ROOT_CAPABILITIES                                                                                              \
    (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID | 1U << CAP_KILL |                 \
     1U << CAP_SETGID | 1U << CAP_SETUID | 1U << CAP_NET_BIND_SERVICE)

struct user {
    uid_t uid;
    gid_t gid;
    struct LIST_OF(gid_t) groups;
    uint32_t capabilities;
    const char *name, *home; /* NULL unless it was found in /etc/passwd */
};

struct users {
    bool has_root;     /* uid 0 has ROOT_CAPABILITIES */
    bool has_many_ids; /* and other ids exist */
    struct user usual; /* with many ids: whom a command runs as, unless it names another */
};

/* text is NAME or UID, with an optional :GROUP or :GID. Reads the sandbox's /etc/passwd and /etc/group. */
bool user_find(struct user *user, struct arena *arena, const char *text, cordon_error **error);
/* The credentials with which a process of the sandbox uses files. */
bool user_of_process(struct user *user, struct arena *arena, pid_t pid);
bool user_set_capabilities(uint32_t permitted, uint32_t effective);
/* Leaves PID 1 with ROOT_CAPABILITIES and one more, since no command can trace a process that has more than itself. */
bool user_settle_capabilities(void);
/* Opens a file of /proc/PID, also of another user's process where PID 1 may not trace. */
int user_open_process_file(pid_t pid, const char *name, int flags);
/* For good, in a child that is about to exec. */
bool user_become(const struct user *user);
/* For files alone, until user_return, which must follow a failure too. */
bool user_borrow(const struct user *user);
void user_return(void);
