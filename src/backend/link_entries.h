/* Folders, attributes and changes inside a sandbox. Paths and errors are as in link_files.h. */
#pragma once

#include "backend/link.h"

struct file_entry {
    mode_t mode;
    mode_t followed_mode; /* of where a link leads; 0 if nowhere */
    uint64_t size;
    uint32_t uid, gid;
    struct timespec modified;
    const char *target;    /* of a link, resolved if it can be */
    struct strings labels; /* name, value, name...: the extended attributes below user.e2b. */
};

struct file_change {
    int watch;
    uint32_t mask, cookie; /* as inotify has them */
    const char *name;
};

struct file_changes LIST_OF(struct file_change);

/* Whose rights the helper has for files from now on; "" is the usual user. *home is "" if the account has none. */
bool link_file_user(struct link *helper, const char *user, struct arena *arena, const char **home,
                    cordon_error **error);
bool link_file_describe(struct link *helper, const char *path, struct arena *arena, struct file_entry *entry,
                        cordon_error **error);
/* Replaces all of its labels. */
bool link_file_label(struct link *helper, const char *path, const struct strings *labels, cordon_error **error);
/* Makes the parents of to. */
bool link_file_move(struct link *helper, const char *from, const char *to, cordon_error **error);
bool link_file_remove(struct link *helper, const char *path, cordon_error **error);
/* Comes before any watch. Returns a pipe, which gets a byte when there are changes to ask for; or -1. */
int link_file_open_watches(struct link *helper, cordon_error **error);
/* A folder has the same number however often it is watched. */
bool link_file_watch(struct link *helper, const char *path, int *watch, cordon_error **error);
bool link_file_unwatch(struct link *helper, int watch, cordon_error **error);
/* Adds the next changes, if there are any. */
bool link_file_changes(struct link *helper, struct arena *arena, struct file_changes *changes, cordon_error **error);
