/*
 * What the manager and cordon-init say to each other. Each line gives a frame's values in order.
 * Every request gets one reply with the same id: the one named, or MESSAGE_FAILED.
 */
#pragma once

#define LINK_VERSION 3

/* cordon-init's command lines. */
#define INIT_MODE_CONNECT "connect"         /* cordon-init connect SOCKET: PID 1 of a container */
#define INIT_MODE_STREAM "stream"           /* cordon-init stream: the same, with the stream link on stdin and stdout */
#define INIT_MODE_HOST "host"               /* cordon-init host: a subreaper, with the link as INIT_LINK_FD */
#define INIT_MODE_NATIVE "native"           /* builds the walls in a user namespace; the link is INIT_LINK_FD */
#define INIT_MODE_NATIVE_ROOT "native-root" /* builds them as root, and enters the user namespace last */
#define INIT_MODE_NATIVE_IMAGE "native-image" /* either of those, with an image as the root */
#define INIT_MODE_TRY "try"                   /* cordon-init try TRIAL: says TRIAL_PASSED or the cause on stderr */
#define INIT_NO_LINK_TAG "[no-link] "         /* starts the message on stderr when INIT_MODE_CONNECT cannot connect */
#define TRIAL_NAMESPACES "namespaces"
#define TRIAL_OVERLAY "overlay"
#define TRIAL_PASSED "passed"
#define INIT_LINK_FD 3

#define INSIDE_HOSTNAME "cordon"
#define DRAFT_PREFIX ".cordon-" /* and hex digits: the name of a file until it is whole */
#define DRAFT_ID_LENGTH 16
#define LINK_FILE_LIMIT ((size_t)64 << 10)
#define LINK_READ_LIMIT ((size_t)4 << 20) /* a file read whole, such as the table of some thousand mounts */
#define LINK_TREE_DEPTH_LIMIT 128
/*
 * A batch of files ends after this many entries and pieces, so that a slow sandbox still answers in time; or once it
 * has LINK_FILE_LIMIT bytes, so that it fits in the socket of a reader that is stopped.
 */
#define LINK_BATCH_STEP_LIMIT 256

enum message {
    /* From the manager. */
    MESSAGE_SPAWN = 1, /* flags, time-out or 0, soft limit on open files << 32 | umask, directory,
                          arguments, environment -> STARTED */
    MESSAGE_SIGNAL,    /* signal, for the command's process group; no reply */
    MESSAGE_KILL,      /* ends the command and all that it started; no reply but its EXITED */
    MESSAGE_LISTEN,    /* numeric address or path, port, SOCK_STREAM or SOCK_DGRAM -> DONE, with the socket */
    MESSAGE_READ,      /* path of a small file -> DONE: content */
    MESSAGE_WRITE,     /* path of a new file, content -> DONE */
    MESSAGE_WALLS,     /* native only, and first: cgroup version and folders, count, mounts. While the plan is still
                          being made, those are built. Then again: uid, gid, count, mounts -> HELLO. For an image,
                          a third comes between them: see read_image in init/walls.c */
    MESSAGE_CONFINE,   /* flags, writable paths, scratch paths, supervised memory, pids and millicpus, a folder to make
                          or "" -> DONE. A sandbox spawns nothing before it */
    MESSAGE_SURVEY,    /* -> DONE: CPU nanoseconds, peak memory, memory kills, how often the pids limit was met */
    MESSAGE_CONNECT,   /* address inside or "" for localhost, port -> DONE, with the socket */

    MESSAGE_ACTIVITY = 24, /* -> DONE: the two fields of struct activity */
    MESSAGE_FREEZE,        /* enum freeze_level -> DONE */
    MESSAGE_COVER,         /* to the native monitor, on the socket that came with the first WALLS: path, whether to
                              hide it -> DONE: errno or 0 */
    MESSAGE_USAGE,         /* -> DONE: pid, memory, CPU nanoseconds, processes; first with a pid of 0 for the whole
                              sandbox, and then for what is beneath each exec helper */

    /* The first -> DONE, with the link to a new exec helper. That greets, and takes SPAWN, SIGNAL, KILL and the rest.
     */
    MESSAGE_EXEC_HELPER = 32,
    MESSAGE_RELEASE,      /* 0 for stdout or 1 for stderr, whose reader has gone; no reply */
    MESSAGE_FILE_OPEN,    /* path, enum open_purpose, mode, umask -> DONE: size */
    MESSAGE_FILE_GET,     /* -> DONE: the next bytes, or names that each end in NUL; none at the end */
    MESSAGE_FILE_PUT,     /* bytes, or none to close the file -> DONE */
    MESSAGE_FILE_MAKE,    /* path, a link's target or "" for a folder, mode, umask -> DONE */
    MESSAGE_FILE_INSPECT, /* path, whether to follow a last link -> DONE: mode, a link's target */
    /* Only the HTTP server sends these, and only to the cordon-init that came with it. */
    MESSAGE_FILE_DESCRIBE, /* path -> DONE: the members of struct file_entry, with a name and value for each label */
    MESSAGE_FILE_LABEL,    /* path, names and values in turn -> DONE */
    MESSAGE_FILE_MOVE,     /* path, new path -> DONE */
    MESSAGE_FILE_REMOVE,   /* path -> DONE */
    MESSAGE_FILE_WATCH,    /* a folder, or "" and a watch to end -> DONE: the watch; the first time, with a pipe */
    MESSAGE_FILE_CHANGES,  /* -> DONE: watch, mask, cookie and name of each */
    MESSAGE_FILE_USER,     /* NAME, UID[:GID] or "" -> DONE: home */
    /*
     * A folder's path, or "" to go on -> DONE: the next records. A record is 0, a number and bytes; an errno in place
     * of one ends the walk. A folder is its entries, and then an empty name. An entry is a record with its name, one
     * with its mode and a link's target, and then a folder, or a file: a record with its size, and pieces up to that
     * size or an empty one.
     */
    MESSAGE_TREE_READ,
    MESSAGE_TREE_WRITE, /* umask; then path, mode and content or target of each -> DONE: how many were made, and the
                           errno of the next or 0 */

    MESSAGE_RESIZE = 48, /* rows << 16 | columns, for the command's terminal; no reply */

    MESSAGE_LIMIT_DISK = 56, /* bytes, paths of overlays, paths of plain folders -> DONE */
    MESSAGE_CHECK_DISK,      /* whether to measure -> DONE: how often that cap has been passed, bytes or 0 */

    MESSAGE_ASSUME_ROOT = 60, /* in a container, before CONFINE: uid, gid, count, groups of commands -> DONE */

    /* From cordon-init. */
    MESSAGE_HELLO = 64, /* LINK_VERSION, Landlock version; sent once, when the walls are built */
    MESSAGE_DONE,
    MESSAGE_FAILED,  /* errno or 0, what failed, the remedy, enum error_cause. With a remedy, the text is whole */
    MESSAGE_STARTED, /* errno of exec or 0; with the far ends of stdin, stdout and stderr. An exec helper adds its
                        pid, and the CPU nanoseconds of its earlier commands */
    MESSAGE_EXITED,  /* wait status, whether it ran out of time, CPU nanoseconds, peak resident bytes,
                        whether it left processes beneath its exec helper, and for each wall of struct refusals that
                        it met, the wall << 16 | its entry */
};

enum freeze_level {
    FREEZE_NONE,
    FREEZE_COMMANDS, /* exec helpers go on, and with them time-outs and file transfers */
    FREEZE_ALL,      /* only PID 1 goes on, and time-outs stand still */
};

enum spawn_flag {
    SPAWN_INHERIT_ENVIRONMENT = 1, /* start from the image's. The names that keep its values follow the environment */
    SPAWN_SOLE = 2,                /* the sandbox's only command: when it ends, everything else is killed */
    SPAWN_AWAIT_ALL = 4,           /* beneath an exec helper: it has ended only when all that it started has */
    SPAWN_USER = 32,               /* NAME or UID[:GID] comes last. Its account gives HOME, USER and LOGNAME */
    SPAWN_KEEP_HOME = 64,          /* but HOME stays as given */
    SPAWN_TERMINAL = 16, /* its size follows the environment. stdin and stdout are its far end; stderr is empty */
};

enum open_purpose {
    OPEN_TO_READ,
    OPEN_TO_WRITE,
    OPEN_TO_LIST,
};

enum confine_flag {
    CONFINE_ALLOW_NAMESPACES = 1,
    CONFINE_LANDLOCK = 2,
    CONFINE_SOCKETS = 4, /* Landlock also keeps the command from Unix sockets that were made outside */
    CONFINE_ALLOW_NESTED = 8,
};

/* A mount of MESSAGE_WALLS is: step, flags, target, text, size. */
enum step {
    STEP_BIND,    /* text is the source */
    STEP_DEVICE,  /* likewise */
    STEP_SCRATCH, /* size */
    STEP_EMPTY,
    STEP_FILE, /* text is the content */
    STEP_HIDDEN,
    STEP_LINK, /* text is where it points */
    STEP_PROC,
    STEP_TERMINALS,
    STEP_OVERLAY, /* text is the source, which is size bytes long, and then the upper folder of a stage */
    STEP_PIN,     /* text is a folder, which cannot be renamed afterwards; nothing is mounted at the target */
    STEP_COUNT,
};

enum step_flag {
    STEP_IS_FOLDER = 1,
    STEP_IS_WRITABLE = 2,
    STEP_IN_MADE_UP = 4, /* it lies in a folder of cordon's own, where a mount point may be made */
    STEP_IN_FROZEN = 8,  /* that folder ends up read-only, so a file can be made in place */
    STEP_AS_OWNER = 16,  /* root's files there are the command's own */
};
