/* The library's end of the link to cordon-init. Everything that arrives on it is untrusted input. */
#pragma once

#include "base/buffer.h"
#include "base/caller.h"
#include "plan/plan.h"
#include "wire/frame.h"
#include "wire/messages.h"
#include "wire/pod_wall.h"
#include "wire/refusals.h"

#define LINK_EXIT_QUEUE_LIMIT 64

struct command_exit {
    uint32_t id;
    int status; /* as from wait */
    bool timed_out;
    int64_t cpu_time;
    uint64_t peak_memory;
    bool left_processes; /* beneath its exec helper */
    struct refusals refusals;
};

/* Counted over the life of the sandbox. 0 where the backend cannot tell. */
struct usage {
    int64_t cpu_time;
    uint64_t peak_memory;
    uint64_t memory_kills;
    uint64_t refused_forks;
    uint64_t disk_stops; /* how often the cap on disk was passed, and every command killed */
};

struct activity {
    uint64_t mark; /* the same twice only if no process ran in between; 0 if one is running, or nobody can tell */
    bool is_empty; /* there are only cordon's own processes */
};

struct link {
    int fd;
    const struct caller *caller; /* whose umask commands and new files get; NULL for this process */
    int loan;                    /* the connection to the keeper that lent this exec helper, if one did */
    int landlock;                /* the version that cordon-init found */
    enum pod_wall pod_wall;      /* known once it is confined */
    bool has_sidecar;            /* another container shares the pod's network */
    bool lacks_batches;          /* an older keeper lent it, and it knows no MESSAGE_TREE_READ or _WRITE */
    uint32_t last_id;
    struct {
        uint32_t confine, proxy, stub;
    } asked; /* the ids of those requests, once they are sent */
    /* Exits that arrived while a reply was awaited. */
    struct command_exit exits[LINK_EXIT_QUEUE_LIMIT];
    size_t exit_count;
};

#define NO_LINK ((struct link){.fd = -1})

struct spawn {
    const struct strings *argv;
    const struct strings *env;
    const struct strings *image_wins; /* with SPAWN_INHERIT_ENVIRONMENT: the names in env that are only defaults */
    const char *directory;
    int64_t timeout; /* kept by cordon-init, so that it holds while the caller is stopped or busy; 0 is none */
    unsigned flags;  /* enum spawn_flag */
    uint32_t terminal_size;
    const char *user; /* NAME or UID[:GID], which cordon-init looks up; NULL is the plan's. See SPAWN_USER */
};

/* Tells an exec helper's present command apart in the sandbox's usage. */
struct helper_mark {
    uint64_t pid;     /* inside */
    int64_t cpu_time; /* of its earlier commands */
};

struct command {
    uint32_t id;
    uint32_t pid; /* inside; only an exec helper tells it */
    struct helper_mark helper;
    int exec_errno; /* not 0: the program did not start, and an exit follows */
    int stdio[3];   /* the far ends of its pipes */
};

/* Takes over fd, and waits for cordon-init to say that it is ready. */
bool link_greet(struct link *link, int fd, int64_t deadline, cordon_error **error);
/* Sends the frame, and replaces it with the reply. */
bool link_ask(struct link *link, struct frame *frame, enum message wanted, cordon_error **error);
/* The same in two steps, for a request that MESSAGE_DONE answers. */
bool link_send(struct link *link, const struct frame *frame, cordon_error **error);
bool link_await(struct link *link, uint32_t id, struct frame *reply, cordon_error **error);
/* Call it once an answer has been read. It fails if the answer was malformed. */
bool link_check_whole(const struct frame *frame, cordon_error **error);
/* Starts an exec helper, which serves one command or file at a time. Close its link even after a failure. */
bool link_start_helper(struct link *link, struct link *helper, cordon_error **error);
/* An exec helper holds its command's stdout (0) and stderr (1) open. After this, a write to that one raises SIGPIPE. */
bool link_release_output(struct link *helper, size_t index);
/* Has cordon-init build the walls that all backends share, and start supervising limits. */
bool link_confine(struct link *link, const struct plan *plan, const struct strings *more_scratch, cordon_error **error);
/* What cordon-init has counted by looking at the processes. */
bool link_survey(struct link *link, struct usage *usage, cordon_error **error);
struct activity link_read_activity(struct link *link);
/* Stops processes, or lets them go on. */
bool link_freeze(struct link *link, enum freeze_level level, cordon_error **error);
/* A socket bound inside the sandbox, listening if type is SOCK_STREAM; or -1. */
int link_listen(struct link *link, const char *address, uint16_t port, int type, cordon_error **error);
/* Asks for the proxy's listener and the DNS stub, unless that has been done. Await link->asked.proxy, then .stub. */
bool link_ask_for_proxy(struct link *link, const struct plan *plan, cordon_error **error);
/*
 * Sends the requests of link_confine and link_ask_for_proxy, so that cordon-init need not wait for them. It is for a
 * plan that the greeting cannot change. Those two send what this could not, and report the failure.
 */
void link_ask_ahead(struct link *link, const struct plan *plan);
int link_await_socket(struct link *link, uint32_t id, cordon_error **error);
/* A socket connected to that port on the sandbox's loopback; or -1. */
int link_connect(struct link *link, const char *address, uint16_t port, cordon_error **error);
/* Appends a file of at most 64 KiB, as the sandbox sees it. */
bool link_read_file(struct link *link, const char *path, struct buffer *content, cordon_error **error);
/* The same in two steps. The request's id is link->last_id, and answers come in the order of the requests. */
bool link_ask_for_file(struct link *link, const char *path, cordon_error **error);
bool link_await_file(struct link *link, uint32_t id, const char *path, struct buffer *content, cordon_error **error);
bool link_write_file(struct link *link, const char *path, const void *bytes, size_t length, cordon_error **error);

/* Once this is called the command may have run, whatever it returns. */
bool link_spawn(struct link *link, const struct spawn *spawn, struct command *command, cordon_error **error);
bool link_signal(struct link *link, uint32_t id, int signal_number);
bool link_resize(struct link *link, uint32_t id, uint32_t terminal_size);
bool link_kill(struct link *link, uint32_t id);
/* The next exit of any command. Call it when exit_count is not 0 or fd is readable. */
bool link_wait(struct link *link, struct command_exit *exit, cordon_error **error);
/* Whether the error is no refusal by cordon-init, and only says that the link has closed. */
bool link_was_lost(const struct link *link, cordon_error **error);
/* cordon-init then kills everything and exits. */
void link_close(struct link *link);
