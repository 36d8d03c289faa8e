/* The state of cordon-init. */
#pragma once

#include "init/disk_state.h"
#include "init/filter.h"
#include "init/supervisor.h"
#include "init/user.h"
#include "wire/frame.h"
#include "wire/messages.h"

#include <sys/types.h>

#define COMMAND_LIMIT 64
#define HELPER_LIMIT 1024

struct command {
    uint32_t id;
    pid_t pid; /* 0: this slot is free */
    int64_t deadline;
    int terminal; /* the far end, or -1 */
    bool is_sole;
    bool timed_out;
    bool is_killed;
    bool awaits_all;
    bool lingers; /* its first process has ended like this, and others have not */
    int status;
};

/* A file is written as a draft, which takes its place only when it is whole. */
struct draft_file {
    char *path;      /* where it belongs; NULL if nothing is being written */
    char *temporary; /* the draft's name; NULL if it has none, and must be copied into the file at path */
};

/* In whose name files are used, if not in the usual user's. */
struct file_user {
    bool is_chosen;
    struct user user;
    struct arena arena;
};

struct file_watch {
    bool is_open;
    bool has_rung; /* since changes were last asked for */
    int inotify, bell;
};

struct pids LIST_OF(pid_t);

struct freezer {
    bool is_frozen;
    int64_t held_since; /* when the exec helpers were stopped too, or 0 */
    struct arena arena;
    struct pids shells; /* those that have a job */
    struct pids stopped_before;
};

struct init {
    int link;
    bool is_pid_1; /* of a sandbox; else a subreaper on the host */
    bool is_confined;
    bool is_supervised; /* by PID 1, whether that is this process or its parent */
    int oom_score;      /* its own oom_score_adj, opened while that was still possible; or -1 */
    struct supervisor supervisor;
    struct disk_watch disk;
    struct freezer freezer;
    _Atomic int64_t *paused_time; /* how long the exec helpers were stopped in all; shared with them, or NULL */
    struct filter filter;
    struct users users;
    struct refusals *refusals;        /* of this process's commands, as PID 1 notes them; or NULL */
    struct refusals *helper_refusals; /* one for each slot of helpers; or NULL */
    struct command commands[COMMAND_LIMIT];
    int signals;     /* a signalfd; -1 until this process has greeted the manager */
    bool has_stream; /* a thread bridges the link */
    bool has_helpers;
    pid_t helpers[HELPER_LIMIT]; /* 0: this slot is free */

    /* Only in an exec helper. */
    bool is_helper;
    int kept_output[2];
    int64_t reported_cpu_time;
    int file;
    struct draft_file draft; /* what file is, while it is being written */
    DIR *folder;
    struct tree_walk *walk; /* or NULL */
    struct file_user file_user;
    struct file_watch file_watch;
};
