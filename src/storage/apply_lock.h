/*
 * One apply at a time changes a workspace. The lock is the folder applies/HASH in the state folder, out of any
 * command's reach. It says where the holder's journal is, so whoever finds it abandoned can finish that apply.
 */
#pragma once

#include "base/caller.h"
#include "base/interrupt.h"
#include "base/log.h"

/* What becomes of an abandoned apply. The numbers are stored. */
enum recovery {
    RECOVERY_KEEP = 0,   /* undone if it had changed nothing yet, else finished; the journal's folder stays */
    RECOVERY_REPEAT = 1, /* finished in either case, and the journal's folder is removed */
};

struct apply_lock {
    const struct caller *caller;
    const struct log *log;
    const char *workspace;
    const char *journal; /* the folder with the journal and "files"; if NULL, the lock's own folder becomes that */
    enum recovery recovery;

    struct arena arena;
    const char *path;
    bool is_held;
    int folder;
    sigset_t deferred; /* the signals that wait for the release */
};

/* The caller fills the first five fields. Waits up to ten minutes, and first finishes an abandoned apply. */
bool apply_lock_take(struct apply_lock *lock, cordon_error **error);
void apply_lock_release(struct apply_lock *lock);
/* Finishes the abandoned applies, and counts them. If workspace is not NULL, only failures in it are reported. */
bool apply_lock_recover(const struct caller *caller, const struct log *log, const char *workspace, size_t *count,
                        cordon_error **error);

#define auto_apply_lock __attribute__((cleanup(apply_lock_release)))
