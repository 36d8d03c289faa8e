/* A system call that waits for PID 1's answer. Its caller can change its own memory and files at any moment. */
#pragma once

#include "init/filter.h"

#include <stddef.h>

/* Answers besides 0 and an errno. */
#define ANSWER_CONTINUE (-1) /* the kernel runs the call; never after a check of what the caller can change */
#define ANSWER_REFUSED (-2)  /* the rule's wall stands in the way */
#define ANSWER_LATER (-3)    /* a child of PID 1 answers */
#define ANSWER_IN_PROC (-4)  /* EPERM, since the file is in the node's /proc */
#define ANSWER_UNSEEN (-5)   /* PID 1 cannot inspect the caller: a bind goes on to the kernel, and the rest get EPERM */

struct stopped_call {
    const struct filter *filter;
    bool has_many_ids; /* so the caller may be another user than PID 1 */
    const struct filter_rule *rule;
    struct seccomp_notif request;
    int result; /* what the call returns if the answer is 0 */
};

/* These fail with EPERM if the caller cannot be inspected, as when it has made itself undumpable. */
bool stopped_call_read(const struct stopped_call *call, uint64_t address, void *bytes, size_t size);
bool stopped_call_read_text(const struct stopped_call *call, uint64_t address, char *text, size_t size);
bool stopped_call_write(const struct stopped_call *call, uint64_t address, void *bytes, size_t size);
/* An O_PATH descriptor of the file that the call names, or -1 with the errno that the call should give. */
int stopped_call_open_target(const struct stopped_call *call);
/* The same for a path that was read already. folder is one of the caller's descriptors, or AT_FDCWD. */
int stopped_call_open_path(const struct stopped_call *call, int folder, const char *path);
/* False once the caller has gone, and its pid may be another process's. */
bool stopped_call_is_waiting(const struct stopped_call *call);
