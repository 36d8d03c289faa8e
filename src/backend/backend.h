/*
 * A backend builds the walls of a plan around cordon-init, and hands back the link to it. From there all backends
 * are alike: link.h spawns, signals and waits for any number of commands. A one-shot run is a sandbox with one.
 */
#pragma once

#include "backend/link.h"
#include "base/log.h"
#include "base/process.h"
#include "plan/plan.h"

#define RUN_ID_SIZE 25

/*
 * One attempt to build a sandbox on one backend. The caller fills the first part and zeroes the rest, except that link
 * starts as NO_LINK and exiting as NO_PROCESS.
 */
struct instance {
    const struct backend *backend;
    const struct policy *policy;
    const struct log *log;
    struct arena *arena;
    int cancel_fd; /* readable once the caller gives up: long waits then fail with ERROR_CANCELLED */
    char id[RUN_ID_SIZE];
    bool is_empty;     /* only cordon-init is left inside, so close need not wait for the teardown */
    bool is_paused;    /* by its owner, so the guard must not thaw it */
    bool needs_totals; /* measure must count all CPU time, since no command's exit will bring it */

    void *state; /* the backend's own */
    struct link link;
    struct process exiting; /* with is_empty, close may leave a helper here for the caller to reap */
    bool needs_stream;      /* open sets it if the engine only looked local; the caller then tries again with it set */
    const struct image_config *image_config; /* open sets it for an image that an engine holds */
    struct strings more_scratch; /* scratch space that open added to the plan's, as for the volumes of an image */
    cordon_error *loss;          /* measure sets it if it knows why the link was lost; close clears it */
};

/* A failure of probe or open that may be temporary is marked retryable. No command has run yet, so a retry is safe. */
struct backend {
    const char *name;
    struct features declared; /* those that callers need before a probe */
    /* Finds out what this machine can do. */
    bool (*probe)(struct instance *instance, struct features *features, cordon_error **error);
    /* After probe: builds the walls, confirms the limits, and leaves the link greeted. */
    bool (*open)(struct instance *instance, const struct plan *plan, cordon_error **error);
    /* After open. It answers as well as it can even when the link is lost, as after a memory kill of cordon-init. */
    void (*measure)(struct instance *instance, struct usage *usage);
    /*
     * After open: hides the path inside, or makes it read-only, unless it is so already. False, with errno, if it
     * cannot. NULL where a running sandbox can get no new mount.
     */
    bool (*cover)(struct instance *instance, const char *target, bool hides);
    /*
     * Before close: applies what the sandbox changed in files that were copied to it, not mounted. May be NULL.
     * CAUSE_NOT_SAVED means that the sandbox still has the only copy. It is intact, and download may be called again.
     * Any other failure is final, and its hint says where the files were saved, or that the sandbox was lost.
     */
    bool (*download)(struct instance *instance, cordon_error **error);
    /*
     * The same for a staged workspace alone, any number of times while the sandbox runs. May be NULL.
     * It uses neither the instance's link nor its arena, so other threads may use those and call measure meanwhile.
     * The caller keeps it from overlapping with itself, download and close.
     */
    bool (*update_stage)(struct instance *instance, cordon_error **error);
    /*
     * Stores the writable root as an image of this name, which any backend can then start from. The caller has paused
     * the sandbox through cordon-init. The rules of update_stage hold here too. NULL where the root lies in the store.
     */
    bool (*snapshot)(struct instance *instance, const char *name, cordon_error **error);
    /* After open: whether the image's name still means the same image. NULL where the plan says so, or nothing can. */
    bool (*is_current)(struct instance *instance);
    /* Closes the link and removes everything, however far probe and open came. No process of the sandbox remains. */
    void (*close)(struct instance *instance);
    /*
     * Removes what dead runs left, and adds to *removed. It needs no probe. With only_if_due, it does so at most once
     * in the policy's reaper_interval, and spares what is younger than its orphan_threshold. May be NULL.
     */
    bool (*collect)(struct instance *instance, bool only_if_due, size_t *removed, cordon_error **error);
};

/* Tries one backend, and cleans up after a failure. */
typedef bool backend_attempt(void *context, const struct backend *backend, cordon_error **error);

/* Calls attempt for each backend that the policy allows, best first, until one succeeds. */
bool backend_choose(const struct policy *policy, const struct log *log, backend_attempt *attempt, void *context,
                    cordon_error **error);
/* What is known of the backend that the policy names, with no probe and no I/O. */
const struct features *backend_declared(const struct policy *policy);
/* The backends that have a collect function. NULL ends the list. */
extern const struct backend *const backends_to_collect[];
/* Gives an error from making namespaces the remedy that fits this machine. */
void remedy_suggest(cordon_error **error);

/* Only src/backend may name these. */
extern const struct backend native_backend;
extern const struct backend docker_backend;
extern const struct backend kubernetes_backend;
extern const struct backend host_backend;
