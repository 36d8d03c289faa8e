/*
 * The one sandbox object, with its policy, plan, backend instance, proxy and guard. A one-shot run is open, exec,
 * close, on the caller's thread. A long-lived sandbox has any number of execs, and the event loop serves its proxy and
 * guard.
 */
#pragma once

#include "backend/backend.h"
#include "base/loop.h"
#include "guard/guard.h"
#include "image/store.h"
#include "network/network.h"
#include "policy/config.h"
#include "report/report.h"
#include "sandbox/handle.h"
#include "sandbox/processes.h"
#include "sandbox/stamp.h"
#include "storage/cache.h"
#include "storage/git_notices.h"
#include "storage/home.h"
#include "storage/stage.h"

#include <pthread.h>

#define IDLE_HELPER_LIMIT 4
#define SANDBOX_FD_COUNT 2

enum sandbox_state {
    SANDBOX_PLANNED, /* no command can have run */
    SANDBOX_OPEN,
    SANDBOX_PAUSED, /* open, with every process stopped */
    SANDBOX_CLOSED,
    SANDBOX_FAILED, /* it ended by itself, or cordon had to end it; failure says why */
};

/* The search for planted files. */
struct search {
    bool is_due; /* something may have written since the last whole search */
    struct timespec since;
    int64_t ended_at, duration; /* of the last */
    uint64_t writes;            /* counts the calls that may write */
};

struct sandbox {
    cordon_sandbox handle;

    /* Fixed once it is open. */
    struct arena arena;
    const struct log *caller_log;
    struct log log; /* passes each line on, and keeps it for the running commands, or else for the next report */
    struct policy policy;
    struct facts *facts;
    struct plan plan;
    struct wasm *wasm; /* NULL unless the command is a WebAssembly module */
    bool is_one_shot;  /* it ends with one command, whose status --atomic can follow */
    bool uses_loop;    /* its guard shares the process's inotify instance */
    unsigned attempts;
    bool needs_stream;  /* the engine looked local, and is not */
    struct stamp stamp; /* only while it waits in a pool */

    pthread_mutex_t lock; /* over all below; the two inner locks are taken after it, or alone */
    enum sandbox_state state;
    cordon_error *failure;
    struct instance instance;
    bool has_instance;            /* the backend has yet to close it */
    pthread_mutex_t storage_lock; /* over the backend's download, update_stage and close */
    bool has_downloaded;
    bool defers_teardown; /* no command is left in it, so sandbox_close leaves its empty walls to a pool's thread */
    cordon_error *download_error;
    struct audit *audit; /* NULL unless events are recorded */
    char audit_id[AUDIT_ID_SIZE];
    struct network *network;
    struct guard *guard;
    struct planted exposed; /* the protected files that the guard has warned of, until a report takes them */
    struct stage *stage;    /* NULL unless changes are staged */
    struct cache cache;
    struct home home;
    struct held_image image; /* where the backend takes images from the store */
    struct upper upper;      /* with a writable root from the store */
    struct search search;
    struct git_baseline git;  /* has a lock of its own */
    struct report report;     /* of the sandbox itself: totals, and what no command's report has taken */
    pthread_mutex_t log_lock; /* over the notices of every report */
    struct exec *execs;
    int64_t measured_at, memory_killed_at;
    bool has_background; /* some command has left a process running */

    cordon_config *config; /* its own copy, if it is long-lived or from a pool */

    /* Only for a long-lived sandbox. */
    struct lender *lender; /* NULL without a stage */
    struct poller poller;
    struct loop_watch watch;
    size_t calls; /* exec helpers that are lent */
    pthread_cond_t call_ended;
    bool is_closing;
    bool is_in_snapshot;            /* paused for it, or for an apply; call_ended is signalled afterwards */
    int64_t paused_at, paused_time; /* when the latest pause began, and how long the finished ones took */
    bool has_told_end;              /* some call has returned the failure, or the result of closing */
    int idle_helpers[IDLE_HELPER_LIMIT];
    size_t idle_count;
    uint64_t last_process_id;
    struct processes processes; /* has a lock of its own */
    struct usage shown_usage;   /* the highest live readings */
    int64_t traffic_at;         /* when the proxy last had news */
    int end_fd;                 /* an eventfd of the owner's, written when the sandbox fails; or -1 */
};

/* For work that runs no command: any folder will do, and the process's own may be one that is refused as a workspace.
 */
extern const struct call_choices no_workspace;

/* Resolves the policy. The sandbox must not move, and sandbox_free follows in any case. */
bool sandbox_resolve(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error);
/* The same, and refuses a policy under which nothing may run. */
bool sandbox_prepare(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error);

/* How long it has been paused in all. It takes the lock. */
int64_t sandbox_paused_time(struct sandbox *sandbox);

/* build.c */

/* Chooses a backend, with retries, and checks that it answers. */
bool sandbox_probe(struct sandbox *sandbox, cordon_error **error);
/* Makes the plan that sandbox_open would follow. It starts no container, proxy or command. */
bool sandbox_plan(struct sandbox *sandbox, cordon_error **error);
/* Plans and stamps it as if the other's backend had been probed, and with what is the other's alone. */
bool sandbox_plan_like(struct sandbox *sandbox, struct sandbox *other);
/* Plans and builds, with retries. No command has started, so each attempt is safe. */
bool sandbox_open(struct sandbox *sandbox, int cancel_fd, cordon_error **error);
/* Removes what dead runs left, on every backend. */
bool sandbox_collect(struct sandbox *sandbox, size_t *removed, cordon_error **error);

/* image.c */

/* After facts_gather: holds the policy's image, makes its upper folder if need be, and adds both to the facts. */
bool sandbox_take_image(struct sandbox *sandbox, const char *made_upper, cordon_error **error);
/* Reads the accounts as the open sandbox has them now. It needs the lock. */
bool sandbox_read_accounts(struct sandbox *sandbox, struct arena *arena, struct image_facts *image,
                           cordon_error **error);
void sandbox_release_image(struct sandbox *sandbox);

/* snapshot.c */

/* Both need the lock. Between them the sandbox is paused, and new calls and its closing wait. */
bool sandbox_hold_still(struct sandbox *sandbox, bool *was_paused, cordon_error **error);
void sandbox_let_go(struct sandbox *sandbox, bool stays_paused);

/* The rest need the lock wherever another thread may know the sandbox. */

static inline bool sandbox_is_open(const struct sandbox *sandbox)
{
    return sandbox->state == SANDBOX_OPEN || sandbox->state == SANDBOX_PAUSED;
}

/* Fills in what a report says about the sandbox. */
void sandbox_describe(const struct sandbox *sandbox, struct report *report);
/* What the guard and the proxy wait for. sandbox_serve handles it, and fails if the sandbox must be ended at once. */
void sandbox_awaited(const struct sandbox *sandbox, struct pollfd awaited[SANDBOX_FD_COUNT]);
bool sandbox_serve(struct sandbox *sandbox, const struct pollfd ready[SANDBOX_FD_COUNT], cordon_error **error);
/* Brings report.usage up to date. */
void sandbox_measure(struct sandbox *sandbox);
/* Before each command or file transfer. */
void sandbox_expect_writes(struct sandbox *sandbox);
/* Moves those of the guard to the sandbox's list of planted files, and to a command's unless that is NULL. */
void sandbox_take_exposed(struct sandbox *sandbox, struct planted *commands);
/* Fetches a remote sandbox's changes. After a failure, download_error says why, and it may be tried again. */
void sandbox_download(struct sandbox *sandbox);
/* Takes the walls down; no process of the sandbox remains. What the report needs stays. */
void sandbox_close(struct sandbox *sandbox);
void sandbox_free(struct sandbox *sandbox);
#define auto_sandbox __attribute__((cleanup(sandbox_free)))
