/* A stage on disk. docs/stages.md states the format, which every later release must open. */
#pragma once

#include "base/json.h"
#include "policy/policy.h"
#include "storage/file_index.h"
#include "storage/rows.h"

/* A stage with no git part is written as version 1, which earlier releases can open. */
#define STAGE_VERSION 2
#define STAGE_GIT "git"
#define STAGE_LAYER "files"
#define STORE_REMOVED_PREFIX ".gone-"

struct store {
    struct arena *arena;
    const char *name, *workspace_path;
    const char *path;
    int folder, workspace;
    const struct caller *caller;
    bool is_copy;                  /* the layer is a whole copy, not an overlay's upper folder */
    int64_t since;                 /* when the latest run began, on the clock of file times */
    struct file_index *file_index; /* of that run, while this process holds it; else NULL */
    struct store *git;             /* a stage within this one, for a git folder outside the workspace; or NULL */
    const char *checkout;          /* only in such a part: the folder in it that has the workspace's index */
};

#define NO_STORE ((struct store){.folder = -1, .workspace = -1})

enum store_mode {
    STORE_LOOK,
    STORE_HOLD, /* refuses if another holds it */
    STORE_DROP, /* the same, and accepts a header that is damaged */
    STORE_MAKE, /* like STORE_HOLD, and makes it if need be */
};

/* The folder with all stages of a workspace, or NULL. */
const char *store_parent_folder(struct arena *arena, const struct policy *policy, cordon_error **error);
/* store_close follows in any case. */
bool store_open(struct store *store, struct arena *arena, const struct policy *policy, const char *name,
                enum store_mode mode, cordon_error **error);
/* Opens the git part, if the stage has one. store_open does this. */
bool store_open_git(struct store *store, cordon_error **error);
/* Makes the folder of a git part. store_save must follow, for the stage first. */
bool store_add_git(struct store *store, const char *common, const char *checkout, cordon_error **error);
/* The folder with git's index, and the index, relative to what the store stages. */
const char *store_git_folder(const struct store *store);
const char *store_git_index(struct arena *arena, const struct store *store);
bool store_save(const struct store *store, cordon_error **error);
bool store_remove(const struct store *store, cordon_error **error);
/* Removes a folder of stored work, which no reader ever sees half removed. */
bool store_remove_folder(const char *path, cordon_error **error);
/* The workspace that the stage in this folder names, or NULL. */
const char *store_read_workspace(struct arena *arena, const char *path);
void store_close(struct store *store);

#define auto_store __attribute__((cleanup(store_close)))
