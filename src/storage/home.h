/*
 * A home that lasts, in the state folder. docs/homes.md states the format, which every later release must open.
 * Commands write in it, perhaps right now, so nothing here follows a link or opens anything but a plain file.
 */
#pragma once

#include "base/buffer.h"
#include "plan/plan.h"

struct home {
    bool is_held;
    const char *name;
    const char *files_path; /* what commands see as HOME */
    int folder;             /* the outer folder, which no command sees. Its shared lock keeps the home from removal */
    int files;
    uid_t uid; /* on the host, of what is put into it */
    gid_t gid;
};

/* Opens the home that the policy names, and makes it if need be. home starts zeroed, and the arena outlives it. */
bool home_open(struct home *home, struct arena *arena, const struct policy *policy, cordon_error **error);
void home_close(struct home *home);

#define auto_home __attribute__((cleanup(home_close)))

/* Paths are relative to HOME. These set errno when they fail. */

/* Writes a file in one step, in place of any file or link that is there. */
bool home_put(const struct home *home, const char *path, const void *bytes, size_t length, mode_t mode);
/* Makes a link, unless something is there already. */
bool home_add_link(const struct home *home, const char *path, const char *target);
/* Appends a plain file. */
bool home_read(const struct home *home, const char *path, struct buffer *content);

/* For a sandbox: opens the policy's home, if it names one, and sets facts->home and the placeholders' digits. */
bool home_hold(struct home *home, struct arena *arena, const struct policy *policy, struct facts *facts,
               cordon_error **error);
/* Refuses a user who could not share the home, and makes the plan's links to what cordon provides for this run. */
bool home_link(const struct home *home, const struct plan *plan, cordon_error **error);
