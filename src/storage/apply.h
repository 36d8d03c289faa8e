/* Applies changed files and deletions to a workspace: all of them, or none. */
#pragma once

#include "plan/plan.h"
#include "storage/rows.h"

struct change {
    const char *path;    /* relative to the workspace */
    struct entry before; /* what the workspace held when the command saw it */
    mode_t mode;         /* the new type and permissions; 0 deletes */
    bool is_stale;       /* already known to have been changed by the user */
    bool is_whole;       /* a folder where nothing was; what it holds comes along, and has no changes of its own */
    bool is_tracked;
    const char *ignored_at; /* the ignored path that this is or lies in, or NULL; ignore_mark sets these two */
};

struct changes LIST_OF(struct change);

struct application {
    int workspace;
    int files;   /* a folder with the new files and links, at their paths */
    int journal; /* a private folder that outlasts a crash, opened for reading and locked by the caller */
    /* In any order. A new folder and a deleted one each need a change of their own, as does all that they hold. */
    struct changes changes;
    struct strings protected; /* relative paths */
    const char *name;         /* for messages, if this is not the workspace itself; else NULL */
    bool is_copy;             /* the files come from cordon cp, so there is no stage to turn to */
    bool may_move;            /* files is private and not needed afterwards, so its entries may be renamed away */
};

bool apply_is_protected(const struct strings *protected, const struct change *change);
/* Refuses, and changes nothing, if a path is protected or is no longer as before. The caller holds the apply lock. */
bool apply_changes(struct application *application, cordon_error **error);
/* The same for several folders, each with its own journal and lock. None changes until all are ready. */
bool apply_together(struct application *applications, size_t count, cordon_error **error);
/* Finishes an apply that was cut short, or tidies up after one that had changed nothing yet. */
bool apply_resume(int workspace, int journal, cordon_error **error);
/* Starts afresh an apply that was cut short before it changed the workspace. */
bool apply_repeat(int workspace, int files, int journal, cordon_error **error);
/* Removes the temporary files of an apply that will never be finished. */
void apply_abandon(int workspace, int journal);
/* The rows of an apply that was cut short, sorted by path; none if there is no such apply. */
bool apply_read_paths(struct arena *arena, int journal, struct rows *paths, cordon_error **error);
/* Whether an apply has begun to change the workspace, and not finished. */
bool apply_is_unfinished(int journal);
