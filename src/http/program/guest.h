/* A sandbox as the server holds it: whose it is, when it expires, and who is using it. */
#pragma once

#include "base/json.h"
#include "http/program/events.h"
#include "http/program/guest_spec.h"
#include "http/program/jobs.h"
#include "http/program/keys.h"

#include <sys/queue.h>

#define GUEST_ID_SIZE 21
#define TOKEN_SIZE 65

enum guest_state {
    GUEST_OPENING,
    GUEST_RUNNING,
    GUEST_PAUSED,
    GUEST_ENDED, /* no request finds it; it is freed when the last holder lets go */
};

/* Something that lasts across requests and uses the sandbox, such as a process or a watcher. It holds the guest. */
struct tenant {
    const void *kind;                      /* tells one file's tenants from another's */
    void (*on_end)(struct tenant *tenant); /* the guest is ending: stop, and then leave, now or later */
    LIST_ENTRY(tenant) others;
    bool is_told;
};

/* Digests by which a create that is sent again finds its sandbox. */
struct creation {
    unsigned char key[32], body[32];
};

struct guest;

/* guest is NULL after a failure; a cap that is reached has ERROR_EXCEEDED. It may be called from within guest_open. */
typedef void guest_callback(void *context, struct guest *guest, const cordon_error *error);

struct guest {
    struct arena arena;
    char id[GUEST_ID_SIZE];
    char token[TOKEN_SIZE];         /* for commands and files */
    char traffic_token[TOKEN_SIZE]; /* for its ports */
    const struct key *owner;
    struct guest_spec spec; /* its text lies in the arena */
    enum guest_state state;
    int64_t started_at, ends_at; /* on the wall clock, in nanoseconds */
    cordon_sandbox *sandbox;     /* for tenants and guest_submit. NULL while only its files are kept */
    struct stored *kept;         /* its files, while it is paused; pause.c holds them */
    LIST_HEAD(, tenant) tenants;
    TAILQ_ENTRY(guest) others;
    struct creation creation;
    struct arena rules_arena; /* holds spec.allow and spec.deny after an update */
    bool is_changing_rules;
    double read_cpu_ms, read_elapsed_ms; /* at the last reading of its metrics */

    /* guest.c's own. */
    unsigned holds;
    struct timer expiry, closing;
    struct job job;
    struct fd_watch failure; /* an eventfd, which the sandbox writes when it ends by itself */
    bool is_counted;         /* against --max-sandboxes and --max-memory */
    const char *why_ended;
    const char *folder; /* holds /home/user where there is no image */
    guest_callback *on_change;
    void *change_context;
};

/* Oldest first. Ended ones have left it. */
extern TAILQ_HEAD(guest_list, guest) guests;

/* pause.c sets these before the first guest opens. */
extern struct guest_hooks {
    void (*on_pause_due)(
        struct guest *guest); /* one that pauses at expiry has expired, or a frozen one cannot stay so */
    void (*on_end)(struct guest *guest);
} guest_hooks;

int64_t wall_clock_now(void);

/* Copies the spec, and fits it to the operator's limits. Returns the opening guest, or NULL if on_open has been called.
 */
struct guest *guest_open(const struct key *owner, const struct guest_spec *spec, guest_callback *on_open,
                         void *context);
/* A paused guest with no sandbox, which counts against no cap. The spec has a predecessor, whose times it takes. */
struct guest *guest_add_at_rest(const struct key *owner, const struct guest_spec *spec, cordon_error **error);
/* One that is running or paused, or NULL. */
struct guest *guest_find(const char *id);
/* From now, but no longer than --max-life from started_at. */
void guest_set_life(struct guest *guest, int64_t life);
/* Tells its tenants, and closes the sandbox once they and its jobs are done. on_closed may be NULL. */
void guest_end(struct guest *guest, const char *why, guest_callback *on_closed, void *context);

/* Whether every sandbox is closed. */
bool guests_are_gone(void);

/* Holding keeps the memory, and not the sandbox. */
struct guest *guest_hold(struct guest *guest);
void guest_release(struct guest *guest);

/*
 * Between these two, the sandbox is not closed, so jobs may call guest->sandbox. Joining fails unless the guest is
 * running or paused and has a sandbox.
 */
bool guest_join(struct guest *guest, struct tenant *tenant);
void guest_leave(struct guest *guest, struct tenant *tenant);

/* The first three members are set, as for a struct job. */
struct guest_job {
    bool (*work)(void *context, cordon_error **error);
    void (*on_done)(void *context, const cordon_error *error);
    void *context;

    struct job job;
    struct guest *guest;
    struct tenant tenant;
};

/* job_submit for a caller that is no tenant. If the sandbox is gone, work is skipped and the error is ERROR_NOT_FOUND.
 */
void guest_submit(struct guest *guest, struct guest_job *job, enum job_queue queue);

/* The account for a request that names this user, which may be NULL; or NULL if the sandbox has only one. */
const char *guest_user(const struct guest *guest, const char *named);
